"""What the runner does. A new benchmark, model or check is one more line in `COMMANDS`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    """A line of shell, run in the unpacked folder, with `$OUT` for the results and `$PYTHON` for the interpreter.

    The builder packs what the line names: `examples/NAME` and `benches/NAME`, and `models/benchmark` and
    `models/compare.py` from `crates/models`. Every test program is packed, as `test-programs/NAME`.
    """

    name: str
    line: str
    # What a quick folder adds to the line. With None it leaves the part out.
    quick: str | None = None
    # The Python modules without which the part is skipped.
    needs: tuple[str, ...] = ()


# The report runs first, then the test suite, then the others.
COMMANDS = [
    Command("report", 'examples/gpuinfo --report "$OUT/report.md" --time-limit 120', "--only dev --only transfers"),
    Command("sweep-accuracy", "test-programs/suite --ignored accuracy::sweep_of_kernels --show-output"),
    Command("sweep-model", "CLTENSOR_SPECIALIZE=always test-programs/suite --ignored model::"),
    Command("sweep-gemm", "test-programs/lib --ignored every_other_kernel every_kind_of_kernel"),
    Command("sweep-networks", "test-programs/lib --ignored every_configuration_convolves every_variant_attends"),
    Command("sweep-matrix-units", "test-programs/lib --ignored every_multiply_gives matrix_units_read_quantised every_tiled_kernel_takes soft_caps_and"),
    Command("examples", "examples/kmeans && examples/pca && examples/train && examples/mandelbrot"),
    Command("compare-gemm", "benches/compare GEMM", "--small"),
    Command("compare-memory", "benches/compare --skip=GEMM --skip=training --skip=layer: --skip=ResNet --skip=quantised --skip=FFT --skip=solver --skip=ONNX", "--small softmax upload"),
    Command("compare-layers", "benches/compare layer:", "--small --skip=filter --skip=x --skip=query --skip=LSTM --skip=backward"),
    Command("compare-resnet-18", "benches/compare ResNet-18", "--small --skip=backward"),
    Command("compare-resnet-50", "benches/compare ResNet-50 --skip=ONNX"),
    Command("compare-training", "benches/compare training", "--small --skip=example"),
    Command("compare-fft", "benches/compare FFT", "--small --skip=complex --skip=prime"),
    Command("compare-solvers", "benches/compare solver"),
    Command("compare-quantised", "benches/compare quantised --skip=mixture --skip=Qwen3.5", "--small --skip=Q8_0"),
    Command("compare-mixture", "benches/compare mixture", "--small --skip=prefill"),
    Command("compare-qwen3-5", "benches/compare Qwen3.5", "--small --skip=prefill"),
    Command("compare-integer-dots", "CLTENSOR_INTEGER_DOTS=1 benches/compare quantised --skip=decoding --skip=one --skip=Qwen3.5"),
    Command("compare-no-integer-dots", "CLTENSOR_INTEGER_DOTS=0 benches/compare quantised --skip=decoding --skip=Qwen3.5"),
    Command("compare-half-arithmetic", "CLTENSOR_HALF_ARITHMETIC=1 benches/compare 'f16 GEMM' --skip=bf16"),
    Command("compare-onnx", "benches/compare ONNX", "--small --skip=ResNet", ("torch", "transformers", "onnx")),
    Command("compare-sizes", "benches/compare --sweep", "--small 256x"),
    Command("yardsticks", "benches/yardsticks", "--small pow"),
    Command("scaling", "benches/scaling --bench --quiet --discard-baseline", "--test cumsum/1048576"),
    Command("gpt2-cold", "models/benchmark --random --cold", "--small"),
    Command("gpt2-f32", '"$PYTHON" models/compare.py --random', "--small", ("torch", "transformers")),
    Command("gpt2-f16", '"$PYTHON" models/compare.py --random --dtype f16', None, ("torch", "transformers")),
    Command("tune", "examples/tune && benches/compare GEMM"),
]

# A longer test program is divided into several parts.
TESTS_IN_A_PART = 40
# A quick folder runs the first few tests of each program on plain Rust, and those with these words on the device.
QUICK_TESTS = 2
QUICK_ON_DEVICE = ("a_gpu_that_does_not_open", "platforms_with_no_device")
