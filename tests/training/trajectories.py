#!/usr/bin/env python3
"""Writes answers.safetensors beside this file: PyTorch's optimisers, layers and training, from starts that it holds too.

It needs PyTorch and safetensors. Each name starts with its case, which the Rust tests know by the same words.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn, optim

sys.path.append(str(Path(__file__).parents[2] / "benches/compare"))
from training import Gpt

Named = Iterator[tuple[str, torch.Tensor]]
Cases = list[tuple[str, nn.Module, list[list[int]]]]

SLOWER = {"lr": 0.0125, "weight_decay": 0.5}
OPTIMIZERS: dict[str, Callable[[list[torch.Tensor]], optim.Optimizer]] = {
    "sgd": lambda p: optim.SGD(p, 0.02),
    "sgd momentum": lambda p: optim.SGD(p, 0.02, momentum=0.9, dampening=0.1, weight_decay=0.05),
    "sgd nesterov": lambda p: optim.SGD(p, 0.02, momentum=0.8, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.05),
    "adam options": lambda p: optim.Adam(p, 0.05, betas=(0.7, 0.8), eps=1e-3, weight_decay=0.1, amsgrad=True),
    "adamw": lambda p: optim.AdamW(p, 0.05),
    "adamw groups": lambda p: optim.AdamW([{"params": p[:1]}, {"params": p[1:], "weight_decay": 0}], 0.05, weight_decay=2),
    "adam two rates": lambda p: optim.Adam([{"params": p[:1]}, {"params": p[1:], **SLOWER}], 0.05),
    "adamw two rates": lambda p: optim.AdamW([{"params": p[:1]}, {"params": p[1:], **SLOWER}], 0.05),
    "rmsprop": lambda p: optim.RMSprop(p, 0.01),
    "rmsprop options": lambda p: optim.RMSprop(p, 0.01, 0.9, 1e-3, weight_decay=0.1, momentum=0.5, centered=True),
}


def under(prefix: str, named: Iterable[tuple[str, torch.Tensor]]) -> Named:
    return ((f"{prefix}.{name}", tensor.detach().clone()) for name, tensor in named)


def trajectories() -> Named:
    """Twelve steps on `sum((w @ w.T).tanh() * b + b**4)`, clipped, on a cosine from the optimiser's rate to a tenth."""
    start = [torch.randn(3, 4, dtype=torch.float64) / 2, torch.randn(3, dtype=torch.float64)]
    yield from under("start", zip("01", start))
    for name, make in OPTIMIZERS.items():
        w, b = parameters = [tensor.clone().requires_grad_() for tensor in start]
        optimizer, rows = make(parameters), []
        schedule: optim.lr_scheduler.LRScheduler
        if "two rates" in name:
            # CosineAnnealingLR has one floor for all groups. This keeps their ratio.
            schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.55 + 0.45 * math.cos(math.pi * step / 12))
        else:
            schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 12, optimizer.param_groups[0]["lr"] / 10)
        for _ in range(12):
            optimizer.zero_grad()
            ((w @ w.T).tanh() * b + b**4).sum().backward()
            norm = nn.utils.clip_grad_norm_(parameters, 5.0)
            optimizer.step()
            schedule.step()
            rows.append(torch.cat([norm[None], w.flatten(), b]).detach())
        yield name, torch.stack(rows)


def sitting_out() -> Named:
    """Six steps of three numbers. The loss uses the second in every other step, and the third is frozen for three."""
    for name in ["sgd momentum", "adam options", "adamw", "rmsprop options"]:
        parameters = [torch.tensor([value], dtype=torch.float64, requires_grad=True) for value in (1.0, 2.0, 3.0)]
        optimizer, rows = OPTIMIZERS[name](parameters), []
        for step in range(6):
            parameters[2].requires_grad_(step >= 3)
            optimizer.zero_grad()
            used = parameters if step % 2 else parameters[::2]
            torch.cat(used).pow(3).sum().backward()
            norm = nn.utils.clip_grad_norm_(parameters, 5.0)
            optimizer.step()
            rows.append(torch.cat([norm[None], *parameters]).detach())
        yield f"sitting out.{name}", torch.stack(rows)


def layers() -> Named:
    cases: Cases = [
        ("lstm", nn.LSTM(3, 4), [[5, 2, 3]]),
        ("lstm options", nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True), [[2, 4, 3], [4, 2, 2], [4, 2, 2]]),
        ("lstm unbatched", nn.LSTM(3, 2, bias=False), [[4, 3], [1, 2], [1, 2]]),
        ("gru", nn.GRU(3, 4), [[5, 2, 3]]),
        ("gru options", nn.GRU(3, 2, 2, batch_first=True, bidirectional=True), [[2, 4, 3], [4, 2, 2]]),
        ("rms norm", nn.RMSNorm(5), [[3, 5]]),
    ]
    return differentiated(cases)


def network_layers() -> Named:
    cases: Cases = [
        ("conv", nn.Conv2d(4, 6, (2, 3), stride=2, padding=1, groups=2), [[2, 4, 3, 4]]),
        ("transposed conv", nn.ConvTranspose1d(4, 6, 3, stride=2, output_padding=1, groups=2), [[2, 4, 3]]),
        ("group norm", nn.GroupNorm(2, 4), [[2, 4, 3]]),
        ("attention", nn.MultiheadAttention(6, 2, batch_first=True), [[2, 3, 6], [2, 4, 6], [2, 4, 6]]),
    ]
    for _, layer, _ in cases:
        for parameter in layer.parameters():
            nn.init.normal_(parameter, std=0.5)
    yield from differentiated(cases)
    norm, batches = nn.BatchNorm2d(3), torch.randn(3, 2, 3, 2, 2) * 2 + 1
    outputs = [norm(batches[0]), norm(batches[1]), norm.eval()(batches[2])]
    yield from under("batch norm.end", norm.state_dict().items())
    yield from under("batch norm", [("batches", batches), ("outputs", torch.stack(outputs))])


def differentiated(cases: Cases) -> Named:
    """The outputs, and the gradients of the sum of their sines."""
    for name, layer, shapes in cases:
        x, *state = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        if isinstance(layer, nn.MultiheadAttention):
            result = layer(*inputs, need_weights=False)[0]
        else:
            result = layer(x, *([tuple(state)] if len(state) == 2 else state))
        outputs = torch.utils._pytree.tree_leaves(result)
        torch.stack([output.sin().sum() for output in outputs]).sum().backward()
        both = [*((f"0.{key}", value) for key, value in layer.named_parameters())]
        both += [(f"1.{place}", value) for place, value in enumerate(inputs)]
        yield from under(f"{name}.at", both)
        yield from under(f"{name}.gradients", ((key, value.grad) for key, value in both if value.grad is not None))
        yield from under(f"{name}.outputs", ((str(place), output) for place, output in enumerate(outputs)))


def gpt() -> Named:
    model, text = Gpt(vocabulary=11, context=8, width=12, heads=3, layers=2), torch.randint(11, (30, 4, 9)).cumsum(-1) % 7
    yield from under("gpt.start", model.state_dict().items())
    optimizer, losses = optim.AdamW(model.parameters(), 0.01), []
    for pieces in text:
        optimizer.zero_grad()
        losses.append(model.loss(pieces))
        losses[-1].backward()
        optimizer.step()
    yield from under("gpt", [("text", text.byte()), ("losses", torch.stack(losses))])


if __name__ == "__main__":
    torch.manual_seed(0)
    groups = (trajectories, layers, gpt, network_layers, sitting_out)
    answers = {name: tensor.contiguous() for group in groups for name, tensor in group()}
    save_file(answers, Path(__file__).with_name("answers.safetensors"), {"torch": torch.__version__})
