"""The small real models, beside ONNX Runtime, each at several sizes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import models
import numpy as np
from case import GENERATOR, Arrays, Case, answers, normal, session


def real(name: str, model: Path, runs: list[Arrays], relative_error: float = 1e-4, **settings: Any) -> Case:
    return Case(name, model, answers(model, runs), {"relative_error": relative_error, **settings})


def sentences(batch: int, length: int) -> Arrays:
    """Each sentence is a token shorter than the one before it."""
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    tokens = GENERATOR.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def phonemes(count: int, noise: float = 0.0) -> Arrays:
    """With no noise, a Piper voice says the same on every run."""
    scales = np.array([noise, 1.0, noise], np.float32)
    return {"input": GENERATOR.integers(3, 120, (1, count)), "input_lengths": np.array([count]), "scales": scales}


def text_picture(height: int, width: int) -> np.ndarray:
    """Words in black on white, as PP-OCR takes them."""
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (width, height), "white")
    for top in range(4, height - 30, 60):
        ImageDraw.Draw(picture).text((6, top), "Tensors on any GPU", fill="black", font_size=30)
    return (np.asarray(picture, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None].copy()


def speech_chunks(rate: int, samples: int, batch: int) -> list[Arrays]:
    """Three chunks in a row, each with the state that the one before it left."""
    runs = []
    state = np.zeros((2, batch, 128), np.float32)
    for _ in range(3):
        runs.append({"input": normal(batch, samples) * 0.1, "state": state, "sr": np.array(rate)})
        _, state = session(models.silero_vad()).run(None, runs[-1])
    return runs


def cases() -> Iterator[Case]:
    sizes = [(2, 16), (1, 3), (3, 45), (1, 1), (9, 130)]
    weights = models.minilm().stat().st_size
    counts = {"max_launches": 60, "max_waits": 0, "max_bytes": int(weights * 1.1), "warms_up_once": True}
    # A large tensor is uploaded in pieces of 16 MiB.
    counts["max_bytes_loading"] = counts["max_bytes"] + (16 << 20)
    yield real("minilm", models.minilm(), [sentences(*size) for size in sizes], **counts)
    yield real("piper", models.piper(), [phonemes(20), phonemes(7)], 1e-3)
    yield real(
        "ocr_detector", models.ocr("det"), [{"x": text_picture(*size)} for size in [(96, 320), (160, 192)]], 1e-3
    )
    lines = [text_picture(48, 320), np.concatenate([text_picture(48, 120), -text_picture(48, 120)])]
    yield real("ocr_recogniser", models.ocr("rec"), [{"x": line} for line in lines], 1e-3)
    yield real(
        "silero_vad", models.silero_vad(), speech_chunks(16000, 576, 1) + speech_chunks(8000, 288, 3), max_waits=0
    )
