"""Writes blocks.gguf with PyPI's gguf: three random blocks of each format, and the weights that it expands them to.

A format has the tensors NAME, NAME.bytes and NAME.expanded. `floats` is rounded to Q8_0.rounded and Q4_0.rounded.
"""

from pathlib import Path

import gguf
import numpy as np

FORMATS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()


def main() -> None:
    random, out = np.random.default_rng(13), gguf.GGUFWriter(Path(__file__).with_suffix(".gguf"), "none")
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name]
        tries = random.integers(0, 256, (4000, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        with np.errstate(all="ignore"):
            weights = gguf.dequantize(tries, kind)
            # Sizes as in a model, and a spread that shows every code.
            blocks = tries[(np.abs(weights).max(1) < 2) & (weights.std(1) > 0.05)][:3]
        out.add_tensor(name, blocks, raw_dtype=kind)
        out.add_tensor(f"{name}.bytes", blocks.view(np.int8))
        out.add_tensor(f"{name}.expanded", gguf.dequantize(blocks, kind))
    floats = random.standard_normal((5, 64)).astype(np.float32)
    floats[1, :32], floats[2], floats[3, :32] = 0, np.arange(64) - 47.5, np.resize([-127, 127, 0.5, -2.5], 32)
    out.add_tensor("floats", floats)
    for name in ("Q8_0", "Q4_0"):
        kind = gguf.GGMLQuantizationType[name]
        out.add_tensor(f"{name}.rounded", gguf.dequantize(gguf.quantize(floats, kind), kind))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()


if __name__ == "__main__":
    main()
