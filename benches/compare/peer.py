"""Times one operation in NumPy, SciPy or PyTorch. A request's `python` is an expression over this file's names."""

import contextlib
import importlib
import os
import sys
from typing import Any

import numpy as np
from protocol import ON_GPU, Json, median_time, serve, set_up_torch

PEER = sys.argv[1]
IS_NUMPY = PEER in ("NumPy", "SciPy")
library: Any = np if IS_NUMPY else importlib.import_module("torch")
F: Any = None if IS_NUMPY else library.nn.functional
fft: Any = importlib.import_module("scipy.fft") if PEER == "SciPy" else library.fft
DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def gelu(x: Any) -> Any:
    return 0.5 * x * (1.0 + library.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def contiguous(x: Any) -> Any:
    return np.ascontiguousarray(x) if IS_NUMPY else x.contiguous()


def softmax(x: Any) -> Any:
    if not IS_NUMPY:
        return x.softmax(-1)
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    if not IS_NUMPY:
        return library.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def lstm_gradient(x: Any, input_weight: Any, hidden_weight: Any) -> Any:
    units = hidden_weight.shape[1]
    lstm = library.nn.LSTM(units, units, bias=False, device="meta").to_empty(device=x.device)
    with library.no_grad():
        for parameter, weight in zip(lstm.parameters(), (input_weight, hidden_weight), strict=True):
            parameter.copy_(weight * (0.5 / units**0.5))
    return library.autograd.grad(lstm(x)[0].square().sum(), list(lstm.parameters()))[1]


def attention_gradient(queries: Any, keys: Any, values: Any) -> Any:
    operands = [operand.detach().requires_grad_() for operand in (queries, keys, values)]
    result = library.nn.functional.scaled_dot_product_attention(*operands, is_causal=True)
    return library.autograd.grad((result * queries).sum(), operands)[1]


def upload(x: Any) -> Any:
    """The input of this one stays on the host."""
    if ON_GPU:
        return x.cuda()
    return x.copy() if IS_NUMPY else x.clone()


def load(path: str, shape: list[int], dtype: str, on_gpu: bool) -> Any:
    data = np.fromfile(path, np.uint8)
    element_type = getattr(library, DTYPES[dtype])
    if IS_NUMPY:
        return data.view(element_type).reshape(shape)
    tensor = library.from_numpy(data).view(element_type).reshape(shape)
    # A clone lies in PyTorch's own, aligned memory.
    return tensor.cuda() if on_gpu else tensor.clone()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def answer(request: Json) -> Json:
    expression = request["python"]
    on_gpu = ON_GPU and not expression.startswith("upload")
    inputs = {name: load(path, shape, request["dtype"], on_gpu) for name, (path, shape) in request["files"].items()}
    if expression.startswith("fft.") and "y" in inputs:
        inputs = {"x": inputs["x"] + 1j * inputs["y"]}
    function = eval(f"lambda {', '.join(inputs)}: {expression}")
    arguments = list(inputs.values())
    if PEER == "torch.compile":
        function = library.compile(function)
    with fft.set_workers(cores()) if PEER == "SciPy" else contextlib.nullcontext():
        seconds = median_time(lambda: function(*arguments))
    result = function(*arguments)
    if "complex" in str(result.dtype):
        result = library.stack([result.real, result.imag])
    np.asarray(result if IS_NUMPY else result.double().cpu(), np.float64).tofile(request["output"])
    return {"seconds": seconds}


if __name__ == "__main__":
    serve(importlib.import_module(PEER.lower()).__version__ if IS_NUMPY else set_up_torch(), answer)
