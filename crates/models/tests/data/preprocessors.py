#!/usr/bin/env python3
"""Writes preprocessors.json beside this file: samples of the inputs that timm and transformers make of one picture.

Needs timm, transformers and Pillow.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
from PIL import Image
from transformers import AutoImageProcessor

SAMPLES = 40
OF_TIMM: list[dict[str, Any]] = [
    {"input_size": [3, 96, 96], "interpolation": "bilinear", "crop_pct": 0.875},
    {"input_size": [3, 101, 101], "crop_pct": 0.95, "mean": [0.5, 0.4, 0.3], "std": [0.3, 0.4, 0.5]},
    {"input_size": [3, 64, 96], "crop_mode": "squash", "crop_pct": 0.9},
]
CONVNEXT = {"image_processor_type": "ConvNextImageProcessor"}
OF_TRANSFORMERS: list[dict[str, Any]] = [
    {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 96, "resample": 2, "image_mean": [0.1, 0.2, 0.3]},
    CONVNEXT | {"size": {"shortest_edge": 101}, "crop_pct": 0.95, "image_std": 0.25},
    CONVNEXT | {"size": {"shortest_edge": 384}, "do_normalize": False, "rescale_factor": 0.01},
    {"image_processor_type": "ViTImageProcessor", "size": {"height": 64, "width": 96}, "do_rescale": False},
]


def painted() -> Image.Image:
    y, x = np.mgrid[:300, :400]
    rings = np.stack([((x - 180) ** 2 + (y - 140) ** 2) // scale for scale in (40, 70, 110)], axis=-1)
    return Image.fromarray((64 + rings * 9 % 256 // 2).astype(np.uint8))


def prepared(library: str, config: dict[str, Any], picture: Image.Image) -> Any:
    if library == "timm":
        settings = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
        return timm.data.create_transform(**settings)(picture)[None].numpy()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(config))
        processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(picture, return_tensors="np")["pixel_values"]


def case(library: str, config: dict[str, Any]) -> dict[str, Any]:
    values = prepared(library, config, painted())
    darker, lighter = (prepared(library, config, Image.new("RGB", (400, 300), (grey,) * 3)) for grey in (100, 101))
    samples = values.flatten()[:: values.size // SAMPLES][:SAMPLES]
    return {
        "library": library,
        "config": config,
        "shape": values.shape,
        "one_level": round(float((lighter - darker).max()), 5),
        "values": [round(sample, 4) for sample in samples.tolist()],
    }


if __name__ == "__main__":
    cases = [case("timm", {"pretrained_cfg": settings}) for settings in OF_TIMM]
    cases += [case("transformers", config) for config in OF_TRANSFORMERS]
    Path(__file__).with_suffix(".json").write_text(json.dumps(cases) + "\n")
