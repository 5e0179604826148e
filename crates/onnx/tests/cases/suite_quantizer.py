"""Models as ONNX Runtime's quantiser writes them: small ones in each of its formats, and MiniLM.

A number that lies between two levels may round either way, and later layers spread that. So where activations are
quantised, the limit on the error is that of a few such levels. Weights have 7 bits, as in `suite_quantized`.
The 4-bit quantiser needs the package onnx-ir.
"""

import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import models
import onnx
import onnxruntime
from case import GENERATOR, Arrays, Case, answers, case, normal
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from suite_models import sentences

logging.disable(logging.WARNING)

PRODUCT = "cltensor.WeightMatMul"
LOOKUP = "cltensor.WeightGather"


def convolutional() -> Case:
    nodes = """
        c = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r = Relu(c)
        d = Conv<pads = [1, 1, 1, 1], group = 16>(r, w2, b1)  l = LeakyRelu(d)
        a = Add(l, r)  s = Sigmoid(a)  m = Mul(a, s)
        j = Concat<axis = 1>(m, r)  p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(j)
        o = MaxPool<kernel_shape = [2, 2]>(p)  g = GlobalAveragePool(o)  f = Flatten(g)
        y = Gemm<transB = 1>(f, w3, b3)  z = Softmax(y)
    """
    weights = {"w1": normal(16, 3, 3, 3) / 5, "b1": normal(16), "w2": normal(16, 1, 3, 3) / 3}
    weights |= {"w3": normal(10, 32) / 6, "b3": normal(10)}
    return case("cnn", nodes, [{"x": normal(4, 3, 12, 12)}, {"x": normal(1, 3, 9, 20)}], weights, outputs="m y z")


def transformer() -> Case:
    nodes = """
        e = Gather(table, ids)  n = LayerNormalization(e, gain, b)
        q = MatMul(n, wq)  k = MatMul(n, wk)  v = MatMul(n, wv)  t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t)  p = Softmax(s)  a = MatMul(p, v)  r = Add(a, e)
        u = MatMul(r, up)  h = Relu(u)  d = MatMul(h, down)  y = Add(d, b)
    """
    weights = {name: normal(64, 64) / 16 for name in ["wq", "wk", "wv"]}
    weights |= {"table": normal(100, 64), "gain": normal(64), "b": normal(64)}
    weights |= {"up": normal(64, 200) / 8, "down": normal(200, 64) / 14}
    runs = [{"ids": GENERATOR.integers(0, 100, shape)} for shape in [(3, 20), (1, 2)]]
    return case("transformer", nodes, runs, weights)


class Samples(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, runs: list[Arrays]) -> None:
        self.runs = iter(runs)

    def get_next(self) -> Arrays | None:
        return next(self.runs, None)


Quantizer = Callable[[Path, Path, list[Arrays]], None]


def static(quant_format: QuantFormat, activations: QuantType, **options: Any) -> Quantizer:
    options |= {"quant_format": quant_format, "activation_type": activations, "reduce_range": True}
    return lambda source, target, runs: quantize_static(source, target, Samples(runs), **options)


def dynamic(weights: QuantType, **options: Any) -> Quantizer:
    return lambda source, target, _: quantize_dynamic(source, target, weight_type=weights, reduce_range=True, **options)


def dynamic_and_optimized(source: Path, target: Path, runs: list[Arrays]) -> None:
    dynamic(QuantType.QInt8, per_channel=True)(source, source, runs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def weights_only(quant_format: QuantFormat, is_symmetric: bool) -> Quantizer:
    def quantize(source: Path, target: Path, _: list[Arrays]) -> None:
        config = DefaultWeightOnlyQuantConfig(32, is_symmetric, quant_format=quant_format)
        config.op_types_to_quantize = {"MatMul", "Gather"} if quant_format == QuantFormat.QOperator else {"MatMul"}
        quantizer = MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return quantize


def quantized(original: Case, name: str, quantize: Quantizer, relative_error: float, **settings: Any) -> Case:
    runs = [inputs for inputs, _ in original.runs]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "source.onnx"
        target = Path(folder) / "target.onnx"
        onnx.save(original.model, source)
        quantize(source, target, runs)
        model = onnx.load(target)
    settings |= {"relative_error": relative_error, "max_waits": 0}
    return Case(f"{original.name}_{name}", model, answers(model, runs), settings)


def minilm() -> Iterator[Case]:
    """In six layers, one level that rounds the other way can grow to an error of a tenth. ONNX Runtime's own answer
    moves that much if the norms' gains change in their last bit. So the first layer is also held to a tight limit.
    """
    path = models.minilm("model_quantized.onnx")
    runs = [sentences(2, 16), sentences(1, 3), sentences(3, 45)]
    settings = {
        "has": [PRODUCT],
        "lacks": ["MatMulInteger"],
        "max_waits": 0,
        "max_bytes": int(1.1 * path.stat().st_size),
    }
    yield Case("minilm", path, answers(path, runs), {"relative_error": 0.1, **settings})

    first_layer = onnx.load(path)
    first_layer.graph.output[0].name = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
    yield Case("minilm_first_layer", first_layer, answers(first_layer, runs), {"relative_error": 2e-3, **settings})


def cases() -> Iterator[Case]:
    yield from minilm()
    cnn = convolutional()
    encoder = transformer()
    for model in [cnn, encoder]:
        lacks = ["MatMulInteger", "ConvInteger"]
        yield quantized(model, "dynamic", dynamic(QuantType.QUInt8), 1e-3, has=[PRODUCT], lacks=lacks)
        yield quantized(model, "qdq", static(QuantFormat.QDQ, QuantType.QInt8), 1e-3, has=[PRODUCT])
        per_channel = static(QuantFormat.QDQ, QuantType.QUInt8, per_channel=True)
        yield quantized(model, "qdq_per_channel", per_channel, 1e-3, has=[PRODUCT])
        yield quantized(model, "qoperator", static(QuantFormat.QOperator, QuantType.QUInt8, per_channel=True), 1e-3)
    yield quantized(encoder, "optimized", dynamic_and_optimized, 1e-3, has=["com.microsoft.DynamicQuantizeMatMul"])
    for is_symmetric, name in [(True, "symmetric"), (False, "asymmetric")]:
        nbits = weights_only(QuantFormat.QOperator, is_symmetric)
        yield quantized(encoder, f"4_bits_{name}", nbits, 1e-5, has=[PRODUCT, LOOKUP], max_bytes=35_000)
        yield quantized(encoder, f"4_bits_qdq_{name}", weights_only(QuantFormat.QDQ, is_symmetric), 1e-5, has=[PRODUCT])
