#!/usr/bin/env python3
"""Writes logits.json beside this file: PyTorch's logits for the picture that the tests paint. Needs timm and transformers."""

import json
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torchvision.transforms.functional import center_crop as crop_of_timm
from transformers import ResNetForImageClassification
from transformers.image_transforms import center_crop


def crop_of_transformers(images: torch.Tensor, side: int) -> torch.Tensor:
    return torch.tensor(center_crop(images[0].numpy(), (side, side)))[None]


def prepared(shown: float, crop: Callable[[torch.Tensor, int], torch.Tensor]) -> torch.Tensor:
    y, x = torch.meshgrid(torch.arange(300), torch.arange(400), indexing="ij")
    picture = torch.stack([((x - 180) ** 2 + (y - 140) ** 2) // scale % 256 for scale in (40, 70, 110)]).float()
    height = int(224 / shown)
    width = 400 * height // 300
    resized = torch.nn.functional.interpolate(picture[None], (height, width), mode="bicubic", antialias=True)
    middle = crop(resized, 224).clamp(0, 255) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    return (middle - mean) / deviation


if __name__ == "__main__":
    small = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    large = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    logits = {
        "timm/resnet18.a1_in1k": small(prepared(0.95, crop_of_timm)),
        "microsoft/resnet-50": large(prepared(0.875, crop_of_transformers)).logits,
    }
    rounded = {model: [round(logit, 4) for logit in row[0].tolist()] for model, row in logits.items()}
    Path(__file__).with_suffix(".json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
