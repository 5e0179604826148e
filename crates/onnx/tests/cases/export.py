"""Exports a model of transformers with one of PyTorch's exporters: export.py NAME torchscript|dynamo FILE"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers


@dataclass
class Export:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    # For each input, the names of its axes that may vary.
    axes: dict[str, dict[int, str]]
    outputs: list[str]


class Outputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.model(*inputs)
        return tuple(outputs[name] for name in self.names)


class WithCache(torch.nn.Module):
    """A language model whose KV cache is plain inputs and outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tokens, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        outputs = self.model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return outputs.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def vision(model: torch.nn.Module, axes: dict[int, str], outputs: list[str]) -> Export:
    inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    return Export(Outputs(model, outputs), inputs, {"pixel_values": axes}, outputs)


def smollm2() -> Export:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    inputs = {
        "input_ids": torch.randint(1000, (2, 5)),
        "attention_mask": torch.ones(2, 12, dtype=torch.int64),
        "position_ids": torch.arange(7, 12).repeat(2, 1),
    }
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "tokens"} for name in inputs}
    parts = [f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")]
    for part in parts:
        inputs[f"past.{part}"] = torch.randn(2, model.config.num_key_value_heads, 7, model.config.head_dim)
        axes[f"past.{part}"] = {0: "batch", 2: "past"}
    return Export(WithCache(model), inputs, axes, ["logits", *(f"present.{part}" for part in parts)])


ANY_PICTURE = {0: "batch", 2: "height", 3: "width"}
CLASSIFIER = transformers.AutoModelForImageClassification
DETECTOR = transformers.AutoModelForObjectDetection
EXPORTS: dict[str, Callable[[], Export]] = {
    "resnet50": lambda: vision(CLASSIFIER.from_pretrained("microsoft/resnet-50"), ANY_PICTURE, ["logits"]),
    "vit": lambda: vision(CLASSIFIER.from_pretrained("google/vit-base-patch16-224"), {0: "batch"}, ["logits"]),
    "detr": lambda: vision(DETECTOR.from_pretrained("facebook/detr-resnet-50"), ANY_PICTURE, ["logits", "pred_boxes"]),
    "smollm2": smollm2,
}


def main() -> None:
    name, exporter, file = sys.argv[1:]
    export = EXPORTS[name]()
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in export.axes.values())
        options: dict[str, object] = {"dynamo": True, "dynamic_shapes": (shapes,)}
    else:
        options = {"dynamo": False, "dynamic_axes": export.axes, "opset_version": 17}
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(export.inputs), "output_names": export.outputs}
    with torch.no_grad():
        torch.onnx.export(export.module.eval(), tuple(export.inputs.values()), file, **names, **options)


if __name__ == "__main__":
    main()
