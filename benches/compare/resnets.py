"""The ResNet of crates/models in PyTorch. Its result is the logits, or the gradient of the first convolution."""

import numpy as np
import torch
import torch.nn.functional as F
from protocol import TORCH_DEVICE, Json, median_time, serve, set_up_torch

State = dict[str, torch.Tensor]


def forward(state: State, x: torch.Tensor, trains: bool) -> torch.Tensor:
    def conv_bn(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        weight = state[f"{conv}.weight"]
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[2] // 2)
        mean = state[f"{norm}.running_mean"]
        variance = state[f"{norm}.running_var"]
        return F.batch_norm(x, mean, variance, state[f"{norm}.weight"], state[f"{norm}.bias"], trains)

    x = F.max_pool2d(conv_bn(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    blocks = sorted(name.removesuffix(".conv2.weight") for name in state if name.endswith(".conv2.weight"))
    for block in blocks:
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        is_bottleneck = f"{block}.conv3.weight" in state
        out = conv_bn(x, f"{block}.conv1", f"{block}.bn1", 1 if is_bottleneck else stride).relu_()
        out = conv_bn(out, f"{block}.conv2", f"{block}.bn2", stride if is_bottleneck else 1)
        if is_bottleneck:
            out = conv_bn(out.relu_(), f"{block}.conv3", f"{block}.bn3")
        if f"{block}.downsample.0.weight" in state:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = out.add_(x).relu_()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def answer(request: Json) -> Json:
    def read(name: str, path: str, shape: list[int]) -> torch.Tensor:
        if name.endswith(("labels", "tracked")):
            return torch.from_numpy(np.fromfile(path, np.int64)).to(TORCH_DEVICE)
        dtype = torch.float16 if request["dtype"] == "f16" else torch.float32
        return torch.from_numpy(np.fromfile(path, np.float32)).reshape(shape).to(TORCH_DEVICE, dtype).clone()

    state = {name: read(name, *file) for name, file in request["files"].items()}
    trains = request["trains"]
    names = sorted(name for name in state if name.endswith(("weight", "bias")))
    parameters = [state[name].requires_grad_(trains) for name in names]
    first_convolution = names.index("conv1.weight")

    def run() -> torch.Tensor:
        logits = forward(state, state["images"], trains)
        if not trains:
            return logits
        loss = F.cross_entropy(logits.float(), state["labels"])
        return torch.autograd.grad(loss, parameters)[first_convolution]

    run().double().cpu().numpy().tofile(request["output"])
    return {"seconds": median_time(run)}


if __name__ == "__main__":
    serve(set_up_torch(), answer)
