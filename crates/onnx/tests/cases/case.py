"""A test case, and the folder that the Rust tests read it from."""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Arrays = dict[str, np.ndarray]

SAFETENSORS_NAMES = {"bool": "BOOL", "bfloat16": "BF16"}
onnxruntime.set_default_logger_severity(4)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto | Path
    # The inputs and the expected outputs of each run.
    runs: list[tuple[Arrays, Arrays]]
    # What tests/onnx/case.rs checks, and with what tolerance. Its `Settings` lists the keys.
    settings: dict[str, Any] = field(default_factory=dict)

    def write(self, suite: Path) -> None:
        folder = suite / self.name
        folder.mkdir(parents=True)
        settings = {"runs": len(self.runs), **self.settings}
        if isinstance(self.model, Path):
            settings["model"] = str(self.model.absolute())
        else:
            onnx.save(self.model, folder / "model.onnx")
        (folder / "case.json").write_text(json.dumps(settings))
        for index, (inputs, outputs) in enumerate(self.runs):
            save(inputs, folder / f"inputs{index}.safetensors")
            save(outputs, folder / f"outputs{index}.safetensors")


def save(arrays: Arrays, path: Path) -> None:
    """Writes safetensors. Its own package has no bfloat16 for NumPy."""
    header = {}
    data = bytearray()
    for name, array in arrays.items():
        dtype = SAFETENSORS_NAMES.get(array.dtype.name, f"{array.dtype.kind.upper()}{8 * array.itemsize}")
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def session(model: onnx.ModelProto | Path) -> onnxruntime.InferenceSession:
    """ONNX Runtime with no optimisation, which runs the nodes as the file has them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)


def answers(model: onnx.ModelProto | Path, runs: Sequence[Arrays]) -> list[tuple[Arrays, Arrays]]:
    """Each set of inputs, with ONNX Runtime's outputs."""
    runtime = session(model)
    names = [output.name for output in runtime.get_outputs()]
    return [(inputs, dict(zip(names, runtime.run(None, inputs)))) for inputs in runs]


def port(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)


def case(
    name: str,
    nodes: str,
    inputs: dict[str, Any] | list[dict[str, Any]],
    constants: dict[str, Any] | None = None,
    outputs: str = "y",
    opset: int = 21,
    functions: str = "",
    expected: dict[str, Any] | None = None,
    reference: bool = False,
    **settings: Any,
) -> Case:
    """A case from nodes in ONNX's text syntax, such as `y = Softmax<axis = 1>(x)`.

    A list of inputs makes several runs. A constant is an array or a `TensorProto`. The answers are ONNX Runtime's, or
    with `reference` those of ONNX's reference implementation, or else `expected`. A case with `error` needs none.
    """
    runs = [
        {key: as_array(value) for key, value in run.items()}
        for run in (inputs if isinstance(inputs, list) else [inputs])
    ]
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> graph () => () {{ {nodes} }} {functions}"
    )
    graph = model.graph
    graph.input.extend(port(key, value) for key, value in runs[0].items())
    graph.output.extend(onnx.ValueInfoProto(name=output) for output in outputs.split())
    for key, value in (constants or {}).items():
        graph.initializer.append(
            value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(as_array(value))
        )
        graph.initializer[-1].name = key

    if expected is not None or "error" in settings:
        given = expected or dict.fromkeys(outputs.split(), 0.0)
        answered = [(run, {key: as_array(value) for key, value in given.items()}) for run in runs]
    elif reference:
        evaluator = ReferenceEvaluator(model)
        answered = [(run, dict(zip(outputs.split(), map(np.asarray, evaluator.run(None, run))))) for run in runs]
    else:
        answered = answers(model, runs)
    del graph.output[:]
    graph.output.extend(port(key, value) for key, value in answered[0][1].items())
    return Case(name, model, answered, settings)


def as_array(value: Any) -> np.ndarray:
    """Python's floats become f32, and its integers i64."""
    array = np.asarray(value)
    is_python_float = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if is_python_float else array


GENERATOR = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """The generator starts again for each suite."""
    return GENERATOR.standard_normal(shape).astype(dtype)
