"""The real models that CI leaves out. Exporting them needs PyTorch, onnxscript, transformers and timm."""

from collections.abc import Iterator
from pathlib import Path

import models
import numpy as np
from case import GENERATOR, Arrays, Case, normal, session
from suite_models import real


def conversation(model: Path, batch: int) -> list[Arrays]:
    """A prompt with an empty cache, and then more tokens, each time with the cache that the step before left."""
    runtime = session(model)
    past = {port.name: np.zeros((batch, 3, 0, 64), np.float32) for port in runtime.get_inputs()[3:]}
    runs = []
    total = 0
    for count in [9, 1, 3]:
        positions = np.tile(np.arange(total, total + count), (batch, 1))
        total += count
        mask = np.ones((batch, total), np.int64)
        tokens = GENERATOR.integers(100, 40000, (batch, count))
        runs.append({"input_ids": tokens, "attention_mask": mask, "position_ids": positions, **past})
        past = dict(zip(past, runtime.run(None, runs[-1])[1:]))
    return runs


def utterance(count: int) -> Arrays:
    tokens = GENERATOR.integers(16, 150, (1, count))
    return {"input_ids": tokens, "style": normal(1, 256) * 0.1, "speed": np.ones(1, np.float32)}


def cases() -> Iterator[Case]:
    yield real("kokoro", models.kokoro(), [utterance(8), utterance(21)], 1e-3)
    pictures = {
        "resnet50": [(1, 3, 224, 224), (2, 3, 97, 130)],
        "vit": [(1, 3, 224, 224), (2, 3, 224, 224)],
        "detr": [(1, 3, 224, 224), (2, 3, 160, 300)],
    }
    for exporter in ["torchscript", "dynamo"]:
        for name, shapes in pictures.items():
            runs = [{"pixel_values": normal(*shape)} for shape in shapes]
            yield real(f"{name}_{exporter}", models.exported(name, exporter), runs)
        model = models.exported("smollm2", exporter)
        yield real(f"smollm2_{exporter}", model, conversation(model, 1) + conversation(model, 2))
