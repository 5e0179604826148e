"""LSTM, GRU, RNN and DynamicQuantizeLSTM, with the options that the node tests leave out: nearly all."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Case, case, normal

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
FEATURES = 3
UNITS = 5
LENGTHS = np.array([4, 1, 0, 3], np.int32)


def operands(operator: str, directions: int, time: int = 4, batch: int = 4) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs, and the weights."""
    rows = GATES[operator] * UNITS
    inputs = {"x": normal(time, batch, FEATURES), "h0": normal(directions, batch, UNITS)}
    if operator == "LSTM":
        inputs["c0"] = normal(directions, batch, UNITS)
    shapes = {"w": (rows, FEATURES), "r": (rows, UNITS), "b": (2 * rows,)}
    return inputs, {name: normal(directions, *shape) / 2 for name, shape in shapes.items()}


def recurrent(
    name: str,
    operator: str,
    attributes: str,
    inputs: dict[str, Any],
    constants: dict[str, Any],
    **more: Any,
) -> Case:
    """A node that takes whichever of its optional inputs are there."""
    slots = ["x", "w", "r", "b", "lengths", "h0", "c0", "p", "w_scale", "w_zero", "r_scale", "r_zero"]
    given = ", ".join(slot if slot in inputs or slot in constants else "" for slot in slots).rstrip(", ")
    outputs = ["y", "h", "c"] if operator.endswith("LSTM") else ["y", "h"]
    nodes = f"{', '.join(outputs)} = {operator}<hidden_size = {UNITS}, {attributes}>({given})"
    return case(name, nodes, inputs, constants, outputs=" ".join(outputs), **more)


VARIANTS = {
    "lstm": ("LSTM", ""),
    "lstm_clip": ("LSTM", ", clip = 0.75"),
    "lstm_coupled": ("LSTM", ", input_forget = 1"),
    "lstm_peepholes": ("LSTM", ""),
    "gru": ("GRU", ""),
    "gru_linear": ("GRU", ", linear_before_reset = 1"),
    "gru_linear_clip": ("GRU", ", linear_before_reset = 1, clip = 0.75"),
    "rnn": ("RNN", ""),
    "rnn_clip": ("RNN", ", clip = 0.75"),
}


def directions_and_lengths() -> Iterator[Case]:
    directions = {"forward": 1, "reverse": 1, "bidirectional": 2}
    for (name, (operator, options)), (direction, count) in itertools.product(VARIANTS.items(), directions.items()):
        inputs, weights = operands(operator, count)
        if name == "lstm_peepholes":
            weights["p"] = normal(count, 3 * UNITS)
        attributes = f'direction = "{direction}"{options}'
        yield recurrent(f"{name}_{direction}", operator, attributes, inputs, weights, opset=7)
        # The padding may hold anything.
        padded = np.where((np.arange(4)[:, None] < LENGTHS)[..., None], inputs["x"], np.nan)
        inputs = {**inputs, "x": padded, "lengths": LENGTHS}
        yield recurrent(f"{name}_{direction}_lengths", operator, attributes, inputs, weights)


def activations() -> Iterator[Case]:
    both = 'direction = "bidirectional"'
    named = {
        "LSTM": """activations = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Elu"],
                   activation_alpha = [0.25, 0.1, 0.8, 0.6], activation_beta = [0.4, 1.5]""",
        "GRU": """activations = ["HardSigmoid", "Softplus", "Affine", "ThresholdedRelu"],
                  activation_alpha = [0.2, 0.1, 0.3], activation_beta = [0.5, 0.4]""",
        "RNN": 'activations = ["Relu", "Sigmoid"]',
    }
    for operator, attributes in named.items():
        yield recurrent(f"activations_{operator}", operator, f"{both}, {attributes}", *operands(operator, 2))
    defaults = 'activations = ["HardSigmoid", "LeakyRelu", "Elu"]'
    yield recurrent("activations_default_parameters", "LSTM", defaults, *operands("LSTM", 1))


def layouts_and_dtypes() -> Iterator[Case]:
    both = 'direction = "bidirectional"'
    for operator in GATES:
        inputs, weights = operands(operator, 2, time=3, batch=2)
        swapped = {name: x.swapaxes(0, 1) for name, x in inputs.items()}
        yield recurrent(f"batch_first_{operator}", operator, f"{both}, layout = 1", swapped, weights, reference=True)
        yield recurrent(f"weights_as_inputs_{operator}", operator, both, inputs | weights, {})
        del weights["b"]
        yield recurrent(f"bare_{operator}", operator, both, {"x": inputs["x"]}, weights)
    inputs, weights = ({name: x.astype(np.float16) for name, x in part.items()} for part in operands("LSTM", 2))
    yield recurrent("halves", "LSTM", both, {**inputs, "lengths": LENGTHS}, weights, rtol=4e-3, atol=4e-3)


def quantized() -> Iterator[Case]:
    both = 'direction = "bidirectional"'
    operator = "com.microsoft.DynamicQuantizeLSTM"
    for dtype, shape in itertools.product((np.int8, np.uint8), ((2,), (2, 4 * UNITS))):
        inputs, weights = operands("LSTM", 2)
        zero = 0 if dtype is np.int8 else 120
        constants = {"b": weights["b"]}
        for name in "wr":
            scale = (0.01 + np.abs(normal(*shape)) / 500).astype(np.float32)
            per_row = scale.reshape(2, -1, 1)
            levels = (weights[name] / per_row).round().clip(-120, 120)
            weights[name] = levels * per_row
            constants[name] = (levels + zero).astype(dtype).swapaxes(1, 2)
            constants[f"{name}_scale"] = scale
            constants[f"{name}_zero"] = np.full(shape, zero, dtype)
        name = f"quantized_{np.dtype(dtype)}_{len(shape)}"
        exact = recurrent("", "LSTM", both, inputs, weights).runs[0][1]
        yield recurrent(f"{name}_as_floats", operator, both, inputs, constants, expected=exact)
        # ONNX Runtime also rounds the input and the state to 8 bits.
        yield recurrent(name, operator, both, inputs, constants, relative_error=0.02)


def costs() -> Iterator[Case]:
    time = 64
    limits = {"lstm": 4, "gru_linear": 3, "gru": 3 * time + 8, "rnn": time + 8, "lstm_clip": 2 * time + 8}
    for name, limit in limits.items():
        operator, options = VARIANTS[name]
        inputs, weights = operands(operator, 1, time=time)
        attributes = f'direction = "forward"{options}'
        yield recurrent(f"launches_{name}", operator, attributes, inputs, weights, max_launches=limit, max_waits=0)
    inputs, weights = operands("LSTM", 2, time=time)
    inputs["lengths"] = LENGTHS * 16
    both = 'direction = "bidirectional"'
    yield recurrent("launches_lengths", "LSTM", both, inputs, weights, max_launches=48, max_waits=0)


def refusals() -> Iterator[Case]:
    forward = 'direction = "forward"'
    inputs, weights = operands("LSTM", 1)
    bad: dict[str, tuple[str, dict[str, Any], str]] = {
        "direction": ('direction = "sideways"', {}, "must be one of"),
        "one_direction_of_two": ('direction = "bidirectional"', {}, "W is"),
        "activation": ('activations = ["Sigmoid", "Tanh", "Gelu"]', {}, "no activation"),
        "few_activations": ('activations = ["Sigmoid"]', {}, "needs 3 activations"),
        "clip": ("clip = -1.0", {}, "clip"),
        "long_length": (forward, {"lengths": LENGTHS + 1}, "from 0 to 4"),
        "negative_length": (forward, {"lengths": LENGTHS - 1}, "from 0 to 4"),
        "few_lengths": (forward, {"lengths": LENGTHS[:2]}, "batch of 4"),
        "state": (forward, {"c0": normal(1, 3, UNITS)}, "input 6"),
        "features": ("clip = 1.0", {"x": normal(4, 4, 2)}, "LSTM"),
        "peepholes": (forward, {"p": normal(1, UNITS)}, "P is"),
    }
    for name, (attributes, changed, error) in bad.items():
        yield recurrent(f"bad_{name}", "LSTM", attributes, inputs | changed, weights, error=error)


def cases() -> Iterator[Case]:
    for group in (directions_and_lengths, activations, layouts_and_dtypes, quantized, costs, refusals):
        yield from group()
