"""What every Python peer shares. The comparison starts a peer's script with the peer's name, and "gpu" or "cpu".

The script first prints the peer's version. Then it reads requests, each a line of JSON, whose `files` give the path and
shape of each input by name. It replies with a line of JSON that has the `seconds` per call, or with an error's text.
If a request has an `output`, the script leaves its result in that file, as float64.
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
ON_GPU = sys.argv[-1] == "gpu"
TORCH_DEVICE = "cuda" if ON_GPU else "cpu"


def set_up_torch() -> str:
    """Turns TF32 off, since cltensor multiplies f32 at full precision. Gives PyTorch's version."""
    torch = importlib.import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    return f"{torch.__version__} on {torch.cuda.get_device_name()}" if ON_GPU else torch.__version__


def time_calls(call: Callable[[], Any], calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        call()
    if ON_GPU:
        sys.modules["torch"].cuda.synchronize()
    return (time.perf_counter() - started) / calls


def median_time(call: Callable[[], Any]) -> float:
    """The seconds per call, by the method of `median_time` in examples/gpuinfo/timing.rs."""
    time_calls(call, 1)
    once = min(time_calls(call, 1) for _ in range(2))
    calls = max(1, int(0.01 / once))
    samples = max(5, min(31, int(1 / once)))
    return statistics.median(time_calls(call, calls) for _ in range(samples))


def serve(version: str, answer: Callable[[Json], Json]) -> None:
    print(version, flush=True)
    for line in sys.stdin:
        try:
            print(json.dumps(answer(json.loads(line))), flush=True)
        except (RuntimeError, TypeError, AttributeError, MemoryError) as error:
            # One workload that a peer cannot run must not end the comparison.
            print(repr(error), flush=True)
