"""The GPT of examples/train_gpt in PyTorch.

A reply also has the first `losses`, and the `peak` bytes that tensors held during a step. In bf16 it keeps f32 weights
and uses autocast, as PyTorch's users do.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from protocol import ON_GPU, TORCH_DEVICE, Json, median_time, serve, set_up_torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.attention_in(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def loss(self, text: torch.Tensor) -> torch.Tensor:
        x = self.tokens(text[:, :-1]) + self.positions.weight[: text.shape[1] - 1]
        return F.cross_entropy(self.head(self.norm(self.blocks(x))).flatten(0, 1), text[:, 1:].flatten())


def peak_bytes(step: Callable[[], Any], kept: list[torch.Tensor]) -> int:
    """`kept` are the tensors that live between steps, which the CPU's profiler does not see."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        step()
        return int(torch.cuda.max_memory_allocated())
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    peak_of_step = max(itertools.accumulate(event.nbytes() for event in events))
    return int(sum(tensor.nbytes for tensor in kept) + peak_of_step)


def answer(request: Json) -> Json:
    def read(name: str, path: str, shape: list[int]) -> torch.Tensor:
        return torch.from_numpy(np.fromfile(path, np.int64 if name == "text" else np.float32)).reshape(shape)

    state = {name: read(name, *file) for name, file in request["files"].items()}
    text = state.pop("text").to(TORCH_DEVICE)
    vocabulary, width = state["tokens.weight"].shape
    model = Gpt(vocabulary, text.shape[1] - 1, width, request["heads"], request["layers"]).to(TORCH_DEVICE)
    model.load_state_dict(state)
    optimizer = torch.optim.Adam(model.parameters(), request["rate"])

    def step() -> torch.Tensor:
        with torch.autocast(TORCH_DEVICE, torch.bfloat16, enabled=request["dtype"] == "bf16"):
            loss = model.loss(text)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    losses = [step().item() for _ in range(request["steps"])]
    seconds = median_time(step)
    kept = [text, *model.parameters(), *(tensor for state in optimizer.state.values() for tensor in state.values())]
    return {"losses": losses, "seconds": seconds, "peak": peak_bytes(step, kept)}


if __name__ == "__main__":
    serve(set_up_torch(), answer)
