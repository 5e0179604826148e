"""What the cases of the suite `transformer` are written with."""

from typing import Any

import numpy as np
from case import Arrays, Case, normal

# Answers of about 1, after a few roundings to f16.
F16: dict[str, Any] = {"rtol": 4e-3, "atol": 4e-3}


def ms(operator: str, inputs: str, outputs: str = "y", /, **attributes: Any) -> str:
    return node(f"com.microsoft.{operator}", inputs, outputs, **attributes)


def node(operator: str, inputs: str, outputs: str = "y", /, **attributes: Any) -> str:
    """A node in ONNX's text syntax. `_` is an input or an output that is left out."""
    listed = ", ".join(f"{name} = {value!r}".replace("'", '"') for name, value in attributes.items())
    names = [", ".join('""' if name == "_" else name for name in side.split()) for side in (outputs, inputs)]
    return f"{names[0]} = {operator}{f'<{listed}>' if listed else ''}({names[1]}) "


def in_order(order: str, inputs: Arrays) -> str:
    """An operator's list of inputs, with those that are not given left out."""
    assert set(inputs) <= set(order.split())
    return " ".join(name if name in inputs else "_" for name in order.split()).rstrip("_ ")


def i32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def halves(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float16) if array.dtype == np.float32 else array for name, array in arrays.items()}


def outputs_of(other: Case) -> Arrays:
    return other.runs[0][1]


def tables(rows: int, pairs: int) -> Arrays:
    angles = normal(rows, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def without(inputs: Arrays, names: str) -> Arrays:
    return {name: array for name, array in inputs.items() if name not in names.split()}
