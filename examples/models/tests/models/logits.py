#!/usr/bin/env python3
"""Writes logits.json beside this file: PyTorch's logits for the picture that the tests paint. Needs timm and transformers."""

import json
from pathlib import Path

import timm
import torch
from transformers import ResNetForImageClassification


def prepared(shown: float) -> torch.Tensor:
    y, x = torch.meshgrid(torch.arange(300), torch.arange(400), indexing="ij")
    picture = torch.stack([((x - 180) ** 2 + (y - 140) ** 2) // scale % 256 for scale in (40, 70, 110)]).float()
    height = int(224 / shown)
    width = 400 * height // 300
    resized = torch.nn.functional.interpolate(picture[None], (height, width), mode="bicubic", antialias=True)
    middle = resized.narrow(2, (height - 224) // 2, 224).narrow(3, (width - 224) // 2, 224).clamp(0, 255) / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    return (middle - mean) / deviation


if __name__ == "__main__":
    small = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    large = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    logits = {"timm/resnet18.a1_in1k": small(prepared(0.95)), "microsoft/resnet-50": large(prepared(0.875)).logits}
    rounded = {model: [round(logit, 4) for logit in row[0].tolist()] for model, row in logits.items()}
    Path(__file__).with_suffix(".json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
