#!/usr/bin/env python3
"""Fills in speech.json beside this file: what transformers hears when espeak-ng reads each text there.

Needs transformers, SciPy and espeak-ng.
"""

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
    for case in cases.values():
        wav = subprocess.check_output(["espeak-ng", "-v", "en-us", "--stdout", case["text"]])
        samples = resampled(wav)
        is_long = len(samples) > 30 * 16000
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        features = processor(samples, sampling_rate=16000, return_tensors="pt", **whole).input_features
        with torch.inference_mode():
            tokens = model.generate(features, language="en", task="transcribe", return_timestamps=is_long)[0]
        levels = [round(level, 5) for level in features[0][SPOTS].flatten().tolist()]
        case |= {"crc32": zlib.crc32(wav), "tokens": tokens.tolist(), "levels": [] if is_long else levels}
        print(f"{len(samples) / 16000:.1f} s:", processor.decode(tokens, decode_with_timestamps=True))
    path.write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
