"""The GPT of examples/train_gpt in PyTorch, trained for the comparison, which starts this as it does peer.py.

For each line of JSON that it reads, it prints the first losses, the seconds per step, and the most bytes that tensors
held during a step. In bf16 it keeps f32 weights and uses autocast, as PyTorch's users do.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm, self.heads = nn.LayerNorm(width), nn.LayerNorm(width), heads
        self.attention_in, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_in, self.mlp_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.attention_in(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def loss(self, text: torch.Tensor) -> torch.Tensor:
        x = self.tokens(text[:, :-1]) + self.positions.weight[: text.shape[1] - 1]
        return F.cross_entropy(self.head(self.norm(self.blocks(x))).flatten(0, 1), text[:, 1:].flatten())


def peak_bytes(step: Callable[[], Any], kept: list[torch.Tensor], device: str) -> int:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        return int(torch.cuda.max_memory_allocated())
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted((e for e in profile.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns())
    return int(sum(tensor.nbytes for tensor in kept) + max(itertools.accumulate(event.nbytes() for event in events)))


def answer(request: dict[str, Any], device: str) -> dict[str, Any]:
    def read(name: str, path: str, shape: list[int]) -> torch.Tensor:
        return torch.from_numpy(np.fromfile(path, np.int64 if name == "text" else np.float32)).reshape(shape)

    state = {name: read(name, *place) for name, place in request["files"].items()}
    text, (vocabulary, width) = state.pop("text").to(device), state["tokens.weight"].shape
    model = Gpt(vocabulary, text.shape[1] - 1, width, request["heads"], request["layers"]).to(device)
    model.load_state_dict(state)
    optimizer = torch.optim.Adam(model.parameters(), request["rate"])

    def step() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=request["dtype"] == "bf16"):
            loss = model.loss(text)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def timed(steps: int) -> float:
        started = time.perf_counter()
        [step() for _ in range(steps)][-1].item()
        return (time.perf_counter() - started) / steps

    losses = [step().item() for _ in range(request["steps"])]
    once = timed(1)
    seconds = statistics.median(timed(max(1, int(0.01 / once))) for _ in range(max(5, min(31, int(1 / once)))))
    kept = [text, *model.parameters(), *(tensor for state in optimizer.state.values() for tensor in state.values())]
    return {"losses": losses, "seconds": seconds, "peak": peak_bytes(step, kept, device)}


def main() -> None:
    device = "cuda" if sys.argv[2] == "gpu" else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = False
    print(torch.__version__ + (f" on {torch.cuda.get_device_name()}" if device == "cuda" else ""), flush=True)
    for line in sys.stdin:
        try:
            print(json.dumps(answer(json.loads(line), device)), flush=True)
        except (RuntimeError, MemoryError) as error:
            print(repr(error), flush=True)


if __name__ == "__main__":
    main()
