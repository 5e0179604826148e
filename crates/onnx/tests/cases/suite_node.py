"""ONNX's own node tests: those of the default domain whose inputs and outputs are tensors of cltensor's dtypes.

The random ones, image decoding and TF-IDF are left out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from case import Arrays, Case
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

ELEMENT_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}
LEFT_OUT = {"Bernoulli", "RandomUniformLike", "ImageDecoder", "TfIdfVectorizer"}


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def is_counted(name: str, graph: onnx.GraphProto) -> bool:
    is_random_dropout = "training_dropout" in name and "zero_ratio" not in name
    has_our_types = all(port.type.tensor_type.elem_type in ELEMENT_TYPES for port in [*graph.input, *graph.output])
    has_our_operators = all(node.domain in ("", "ai.onnx") and node.op_type not in LEFT_OUT for node in nodes(graph))
    return has_our_types and has_our_operators and not is_random_dropout


def named(ports: Any, values: Any) -> Arrays:
    arrays = [
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value) for value in values
    ]
    return {port.name: array for port, array in zip(ports, arrays)}


def exact_inverse_dft(pairs: np.ndarray) -> np.ndarray:
    result = np.fft.ifft(pairs.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([result.real, result.imag], -1).astype(pairs.dtype)


def cases() -> Iterator[Case]:
    for test in load_model_tests(kind="node"):
        graph = test.model.graph
        if is_counted(test.name, graph):
            runs = [(named(graph.input, inputs), named(graph.output, outputs)) for inputs, outputs in test.data_sets]
            if test.name.startswith("test_dft_inverse"):
                # The given answer has the rounding noise of an f32 FFT, which is larger than the test's own tolerance.
                runs = [(inputs, {"y": exact_inverse_dft(inputs["x"])}) for inputs, _ in runs]
            # These write out log(1 + tiny), which is 0 unless the log-softmax is recognised.
            needs_rewrites = "logsoftmax_small_log_probability" in test.name and "expanded" in test.name
            settings = {"rtol": test.rtol, "atol": test.atol, "needs_rewrites": needs_rewrites}
            if test.name == "test_attention_4d_causal_fp16_expanded":
                # Its answer rounds each step of the softmax to f16, and ours rounds once. They differ by two units.
                settings["known_miss"] = 2e-3
            yield Case(test.name.removeprefix("test_"), test.model, runs, settings)
