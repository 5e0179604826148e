"""The ResNet of crates/models in PyTorch, for the comparison, which starts this as it does peer.py.

For each line of JSON that it reads, it prints the seconds per pass, and leaves the logits or the first convolution's
gradient, as float64, in the file that the request names.
"""

import json
import statistics
import sys
import time
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

State = dict[str, torch.Tensor]


def forward(state: State, x: torch.Tensor, trains: bool) -> torch.Tensor:
    def unit(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        weight = state[f"{conv}.weight"]
        vectors = (state[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        mean, variance, scale, shift = vectors
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[2] // 2), mean, variance, scale, shift, trains)

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in sorted(name.removesuffix("conv2.weight") for name in state if name.endswith("conv2.weight")):
        stride, is_bottleneck = 2 if block.endswith(".0.") and block != "layer1.0." else 1, f"{block}conv3.weight" in state
        out = unit(x, block + "conv1", block + "bn1", 1 if is_bottleneck else stride).relu_()
        out = unit(out, block + "conv2", block + "bn2", stride if is_bottleneck else 1)
        if is_bottleneck:
            out = unit(out.relu_(), block + "conv3", block + "bn3")
        if f"{block}downsample.0.weight" in state:
            x = unit(x, block + "downsample.0", block + "downsample.1", stride)
        x = out.add_(x).relu_()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def answer(request: dict[str, Any], device: str) -> float:
    def read(name: str, path: str, shape: list[int]) -> torch.Tensor:
        if name.endswith(("labels", "tracked")):
            return torch.from_numpy(np.fromfile(path, np.int64)).to(device)
        dtype = torch.float16 if request["dtype"] == "f16" else torch.float32
        return torch.from_numpy(np.fromfile(path, np.float32)).reshape(shape).to(device, dtype).clone()

    state, trains = {name: read(name, *place) for name, place in request["files"].items()}, request["trains"]
    trained = [state[name].requires_grad_(trains) for name in sorted(state) if name.endswith(("weight", "bias"))]
    first = next(place for place, tensor in enumerate(trained) if tensor is state["conv1.weight"])

    def run() -> torch.Tensor:
        logits = forward(state, state["images"], trains)
        return torch.autograd.grad(F.cross_entropy(logits.float(), state["labels"]), trained)[first] if trains else logits

    def timed(passes: int) -> float:
        started = time.perf_counter()
        [run() for _ in range(passes)][-1].flatten()[0].item()
        return (time.perf_counter() - started) / passes

    run().double().cpu().numpy().tofile(request["output"])
    once = min(timed(1), timed(1))
    return statistics.median(timed(max(1, int(0.01 / once))) for _ in range(max(5, min(31, int(1 / once)))))


def main() -> None:
    device = "cuda" if sys.argv[2] == "gpu" else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(torch.__version__ + (f" on {torch.cuda.get_device_name()}" if device == "cuda" else ""), flush=True)
    for line in sys.stdin:
        try:
            print(answer(json.loads(line), device), flush=True)
        except (RuntimeError, MemoryError) as error:
            print(repr(error), flush=True)


if __name__ == "__main__":
    main()
