#!/usr/bin/env python3
"""Fills in speech.json beside this file: what transformers hears when espeak-ng reads each text there.

A variant has `settings` that replace those of the model's generation_config.json.

Needs transformers, SciPy and espeak-ng.
"""

import copy
import io
import json
import math
import subprocess
import wave
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor

MODEL = "openai/whisper-tiny"
# The bands and frames at which the tests look.
SPOTS = (slice(3, None, 19), slice(0, 330, 7))


def resampled(wav: bytes) -> NDArray[Any]:
    """With a filter of the same design as the example's, so that both models hear the same."""
    with wave.open(io.BytesIO(wav)) as file:
        samples, rate = np.frombuffer(file.readframes(len(wav)), "<i2") / 32768, file.getframerate()
    up, down = (hertz // math.gcd(rate, 16000) for hertz in (16000, rate))
    band = 0.95 * up / down
    taps = scipy.signal.firwin(2 * math.ceil(52 / band) * up + 1, band / up, window=("kaiser", 8.0), scale=False)
    return np.asarray(scipy.signal.resample_poly(samples, up, down, window=taps), np.float32)


def main() -> None:
    path = Path(__file__).with_suffix(".json")
    cases = json.loads(path.read_text())
    processor, model = WhisperProcessor.from_pretrained(MODEL), WhisperForConditionalGeneration.from_pretrained(MODEL)
    for name, case in cases.items():
        wav = subprocess.check_output(["espeak-ng", "-v", case["voice"], "--stdout", case["text"]])
        samples = resampled(wav)
        is_long = len(samples) > 30 * 16000
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        features = processor(samples, sampling_rate=16000, return_tensors="pt", **whole).input_features
        with torch.inference_mode():
            tokens = model.generate(features, return_timestamps=is_long)[0]
            for variant in case.get("variants", []):
                settings = copy.deepcopy(model.generation_config)
                for key, value in variant["settings"].items():
                    setattr(settings, key, value)
                variant["tokens"] = model.generate(features, generation_config=settings)[0].tolist()
                print(variant["settings"], processor.decode(variant["tokens"]))
        levels = [round(level, 5) for level in features[0][SPOTS].flatten().tolist()]
        case |= {"crc32": zlib.crc32(wav), "tokens": tokens.tolist(), "levels": levels if name == "short" else []}
        print(f"{len(samples) / 16000:.1f} s:", processor.decode(tokens, decode_with_timestamps=True))
    path.write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
