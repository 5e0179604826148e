"""The peers of the ONNX rows. A reply names the model's `file`, and the request's folder gets its inputs and its result.

ONNX Runtime runs the real models of cltensor-onnx's tests. PyTorch runs the same networks with random weights, and
exports them itself, since a machine with a GPU may have no network.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from protocol import TORCH_DEVICE, Json, median_time, serve, set_up_torch

Arrays = dict[str, np.ndarray]
# The file, the inputs, and a call that gives the first output.
Prepared = tuple[Path, Arrays, Callable[[], Any]]


def sentences(batch: int, length: int) -> Arrays:
    tokens = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def images(batch: int, side: int) -> Arrays:
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)}


def in_onnx_runtime(name: str, cases: str) -> Prepared:
    sys.path.insert(0, cases)
    models = importlib.import_module("models")
    samples = importlib.import_module("suite_models")
    file, inputs = {
        "minilm": lambda: (models.minilm(), sentences(8, 128)),
        "minilm_int8": lambda: (models.minilm("model_quantized.onnx"), sentences(8, 128)),
        "resnet50": lambda: (models.exported("resnet50", "torchscript"), images(1, 224)),
        "ocr_detector": lambda: (models.ocr("det"), {"x": samples.text_picture(640, 640)}),
        "piper": lambda: (models.piper(), samples.phonemes(100)),
    }[name]()
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(file, options)
    return file, inputs, lambda: session.run(None, inputs)[0]


def in_pytorch(name: str, folder: Path, small: bool) -> Prepared:
    torch = importlib.import_module("torch")
    transformers = importlib.import_module("transformers")
    torch.manual_seed(0)
    if name == "minilm":
        sizes = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536}
        model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1 if small else 6, **sizes))
        inputs = sentences(2, 16) if small else sentences(32, 128)
    else:
        depths = [1, 1, 1, 1] if small else [3, 4, 6, 3]
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(depths=depths, num_labels=1000))
        inputs = images(2, 40) if small else images(32, 224)

    # The exporter takes a module with positional inputs, and tensors as outputs.
    module = torch.nn.ModuleList([model]).eval().requires_grad_(False)
    module.forward = lambda *tensors: model(**dict(zip(inputs, tensors, strict=True)))[0]
    tensors = tuple(torch.from_numpy(array) for array in inputs.values())
    torch.onnx.export(module, tensors, folder / "model.onnx", input_names=list(inputs), dynamo=False)
    module.to(TORCH_DEVICE)
    on_device = [tensor.to(TORCH_DEVICE) for tensor in tensors]
    return folder / "model.onnx", inputs, lambda: module(*on_device)


@functools.lru_cache(maxsize=1)
def prepare(name: str, folder: Path, small: bool, cases: str) -> tuple[Prepared, float]:
    """Also gives how far cltensor may be from the result, as a share of its norm."""
    is_pytorch = sys.argv[1] == "PyTorch"
    file, inputs, run = in_pytorch(name, folder, small) if is_pytorch else in_onnx_runtime(name, cases)
    result = np.asarray(run().cpu().numpy() if is_pytorch else run(), np.float64)
    allowed_error = 1e-3 if name in ("ocr_detector", "piper") else 1e-4
    if name == "minilm_int8":
        # Rounding activations to 8 bits magnifies any difference in the last bit, also between two settings of ONNX
        # Runtime. So cltensor must be about as near to the f32 model as ONNX Runtime is.
        exact = np.asarray(in_onnx_runtime("minilm", cases)[2](), np.float64)
        allowed_error = 1.05 * float(np.linalg.norm(result - exact) / np.linalg.norm(exact))
        result = exact
    np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
    result.tofile(folder / "result")
    return (file, inputs, run), allowed_error


def answer(request: Json) -> Json:
    prepared, allowed_error = prepare(request["model"], Path(request["folder"]), request["small"], request["cases"])
    file, _, run = prepared
    return {"file": str(file), "allowed_error": allowed_error, "seconds": median_time(run)}


if __name__ == "__main__":
    serve(set_up_torch() if sys.argv[1] == "PyTorch" else importlib.import_module("onnxruntime").__version__, answer)
