#!/usr/bin/env python3
"""The twin of train_cnn in PyTorch: the same network, schedule and report. It takes the folder, and needs torch."""

import gzip
import math
import sys
import time
from pathlib import Path

import torch
from torch import nn

EPOCHS, BATCH, RATE = 2, 128, 3e-3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read(folder: Path, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    def array(file: str, header: int) -> torch.Tensor:
        data = bytearray(gzip.decompress((folder / file).read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header).to(DEVICE)

    images = array(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return images, array(f"{name}-labels-idx1-ubyte.gz", 8).long()


def stage(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def main() -> None:
    torch.manual_seed(0)
    (images, labels), test = read(Path(sys.argv[1]), "train"), read(Path(sys.argv[1]), "t10k")
    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    network = nn.Sequential(*stage(1, 32), *stage(32, 64), *head).to(DEVICE)
    steps = len(images) // BATCH
    total, rising = EPOCHS * steps, EPOCHS * steps // 10

    def share(step: int) -> float:
        return (step + 1) / rising if step < rising else (1 + math.cos(math.pi * (step - rising) / (total - rising))) / 2

    optimizer = torch.optim.AdamW(network.parameters(), RATE)
    schedule, started = torch.optim.lr_scheduler.LambdaLR(optimizer, share), time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        network.train()
        losses = []
        for picked in torch.randperm(len(images), device=DEVICE).split(BATCH)[:steps]:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(images[picked] / 255), labels[picked])
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        network.eval()
        with torch.inference_mode():
            found = torch.cat([network(part / 255).argmax(1) for part in test[0].split(256)])
        right, seconds = 100 * (found == test[1]).float().mean(), time.perf_counter() - started
        print(f"epoch {epoch}: loss {sum(losses[-50:]) / 50:.3f}, {right:.2f}% of the test set right, after {seconds:.1f} s")


if __name__ == "__main__":
    main()
