"""The real models that CI leaves out. Exporting them needs PyTorch, onnxscript, transformers and timm."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import models
import numpy as np
import onnx
from case import GENERATOR, Arrays, Case, normal, port, session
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


def kokoro() -> Iterator[Case]:
    """Its vocoder takes the phase of STFT bins that hold only rounding noise. So ONNX Runtime's own waveform changes by
    half its norm when an input changes in its last bit, and the model is compared on each side of that step."""
    runs = [utterance(8), utterance(21)]
    spectrum = "/decoder/decoder/generator/STFT_output_0"
    features = "/decoder/decoder/generator/Concat_3_output_0"
    source = onnx.load(models.kokoro())

    def variant(name: str, edit: Callable[[onnx.GraphProto], None]) -> Path:
        model = copy.deepcopy(source)
        edit(model.graph)
        onnx.save(model, path := models.CACHE / f"kokoro-{name}.onnx")
        return path

    def end_early(graph: onnx.GraphProto) -> None:
        # The waveform must have the right length, and no NaN.
        graph.node.append(onnx.helper.make_node("IsNaN", ["waveform"], ["is_nan"]))
        del graph.output[:]
        graph.output.extend([port(spectrum, normal(1, 1, 1, 1)), port(features, normal(1, 1, 1))])
        graph.output.append(port("is_nan", np.zeros((1, 1), bool)))

    def start_late(graph: onnx.GraphProto) -> None:
        graph.node.remove(next(node for node in graph.node if features in node.output))
        graph.input.append(port(features, normal(1, 1, 1)))

    before = real("kokoro_to_its_spectrum", variant("before", end_early), runs, 5e-3)
    late_runs = [{**inputs, features: outputs.pop(features)} for inputs, outputs in before.runs]
    yield before
    yield real("kokoro_from_its_phases", variant("after", start_late), late_runs, 1e-3)


def cases() -> Iterator[Case]:
    yield from kokoro()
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
