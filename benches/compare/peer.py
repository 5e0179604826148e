"""Times NumPy, SciPy or PyTorch for the comparison, which starts this with the peer's name and "gpu" or "cpu".

It first prints the peer's version. Then, for each line of JSON that it reads, it prints the seconds per call and leaves
the result, as float64, in the file that the request names. The method is that of gpuinfo's `median_time`.
"""

import contextlib
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

PEER, ON_GPU = sys.argv[1], sys.argv[2] == "gpu"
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


def upload(x: Any) -> Any:
    """The input of this one stays on the host."""
    return x.cuda() if ON_GPU else x.copy() if IS_NUMPY else x.clone()


def load(path: str, shape: list[int], dtype: str, on_gpu: bool) -> Any:
    data = np.fromfile(path, np.uint8)
    array = (data if IS_NUMPY else library.from_numpy(data)).view(getattr(library, DTYPES[dtype])).reshape(shape)
    # A clone lies in PyTorch's own, aligned memory.
    return array if IS_NUMPY else array.cuda() if on_gpu else array.clone()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def time_calls(call: Callable[[], Any], calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        call()
    if ON_GPU:
        library.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def median_time(call: Callable[[], Any]) -> float:
    time_calls(call, 1)
    once = min(time_calls(call, 1) for _ in range(2))
    calls = max(1, int(0.01 / once))
    return statistics.median(time_calls(call, calls) for _ in range(max(5, min(31, int(1 / once)))))


def answer(request: dict[str, Any]) -> float:
    on_gpu = ON_GPU and not request["python"].startswith("upload")
    inputs = [load(path, shape, request["dtype"], on_gpu) for path, shape in request["inputs"]]
    if request["python"].startswith("fft.") and len(inputs) == 2:
        inputs = [inputs[0] + 1j * inputs[1]]
    function = eval(f"lambda {', '.join('xyz'[: len(inputs)])}: {request['python']}")
    if PEER == "torch.compile":
        function = library.compile(function)
    with fft.set_workers(cores()) if PEER == "SciPy" else contextlib.nullcontext():
        seconds = median_time(lambda: function(*inputs))
    result = function(*inputs)
    if "complex" in str(result.dtype):
        result = library.stack([result.real, result.imag])
    np.asarray(result if IS_NUMPY else result.double().cpu(), np.float64).tofile(request["output"])
    return seconds


def main() -> None:
    if ON_GPU:
        library.backends.cuda.matmul.allow_tf32 = library.backends.cudnn.allow_tf32 = False
    version = importlib.import_module("scipy").__version__ if PEER == "SciPy" else library.__version__
    print(version + (f" on {library.cuda.get_device_name()}" if ON_GPU else ""), flush=True)
    for line in sys.stdin:
        try:
            print(answer(json.loads(line)), flush=True)
        except (RuntimeError, TypeError, AttributeError, MemoryError) as error:
            # One workload that a peer cannot run must not end the comparison.
            print(repr(error), flush=True)


if __name__ == "__main__":
    main()
