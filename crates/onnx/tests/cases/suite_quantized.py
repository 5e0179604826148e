"""The quantised operators, their rewrites, and near misses that must not be rewritten.

Signed weights stay within 7 bits, since ONNX Runtime saturates larger products on a CPU without VNNI.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from case import GENERATOR, Case, case, normal
from onnx import TensorProto, helper

PRODUCT = "cltensor.WeightMatMul"
LOOKUP = "cltensor.WeightGather"
SUB_BYTE = {
    "int4": (TensorProto.INT4, -8, 8),
    "uint4": (TensorProto.UINT4, 0, 16),
    "int2": (TensorProto.INT2, -2, 2),
    "uint2": (TensorProto.UINT2, 0, 4),
}


def u8(*shape: int) -> np.ndarray:
    return np.asarray(GENERATOR.integers(0, 256, shape), np.uint8)


def i8(*shape: int) -> np.ndarray:
    return np.asarray(GENERATOR.integers(-64, 64, shape), np.int8)


def scales(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.asarray(GENERATOR.uniform(0.01, 0.03, shape), dtype)


def sub_byte(kind: str, *shape: int) -> TensorProto:
    element_type, low, end = SUB_BYTE[kind]
    return helper.make_tensor("", element_type, shape, GENERATOR.integers(low, end, shape).flatten().tolist())


def conversions() -> Iterator[Case]:
    round_trip = "q = QuantizeLinear<{0}>(x, s, z) y = DequantizeLinear<{0}>(q, s, z)"
    x = {"x": normal(3, 40, 30) * 0.2}
    for kind in SUB_BYTE:
        constants = {"s": scales(3, 3, 30), "z": sub_byte(kind, 3, 3, 30)}
        nodes = round_trip.format("axis = 1, block_size = 16")
        yield case(f"blocks_of_{kind}", nodes, x, constants, opset=25, reference=True)
    yield case("last_axis", round_trip.format("axis = -1"), x, {"s": scales(30) / 9, "z": i8(30)}, outputs="q y")
    yield case("named_int4", "q = QuantizeLinear<output_dtype = 22>(x, s) y = DequantizeLinear(q, s)", x, {"s": 0.02})
    ties = {"x": [0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -1e9, np.inf, -np.inf]}
    yield case("ties_and_saturation", "y = QuantizeLinear(x, s, z)", ties, {"s": 1.0, "z": np.uint8(3)})
    nodes = "q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z)"
    yield case("microsoft_16_bits", nodes, x, {"s": 1e-5, "z": np.uint16(30000)}, outputs="q y")
    yield case("microsoft_4_bits", nodes, x, {"s": 0.02, "z": sub_byte("uint4")})
    yield case("i32", "y = DequantizeLinear<axis = 0>(x, s)", {"x": np.int32([2**31 - 1, -7])}, {"s": scales(2)})

    ranges = [normal(5, 300), abs(normal(5, 300)), -abs(normal(1, 1)), np.zeros((2, 2), np.float32)]
    nodes = "y, s, z = DynamicQuantizeLinear(x)"
    yield case("dynamic", nodes, [{"x": x} for x in ranges], outputs="y s z", max_waits=0)
    yield case("dynamic_scalar", nodes, {"x": -2.0}, outputs="y s z")

    nodes = "y = DequantizeLinear<axis = 1, block_size = 16>(x, s)"
    yield case("too_few_scales", nodes, {"x": u8(2, 40)}, {"s": scales(2, 2)}, error="needs [2, 3]")
    yield case("other_zero_point", "y = DequantizeLinear(x, s, z)", {"x": u8(2)}, {"s": 1.0, "z": i8()}, error="is i8")
    yield case("float8", "y = QuantizeLinear<output_dtype = 17>(x, s)", x, {"s": 1.0}, error="float8e4m3fn")
    nodes = "y = DequantizeLinear<axis = 1, block_size = 9000000000000000000>(x, s)"
    yield case("huge_block", nodes, {"x": np.uint8([[1, 2]])}, {"s": [[3.0]]}, expected={"y": [[3.0, 6.0]]})


def integer_products() -> Iterator[Case]:
    # These sums pass 2^24.
    large = {"a": u8(2, 3, 3000) | 128, "b": u8(3000, 5) | 128}
    yield case("matmul_integer_is_exact", "y = MatMulInteger(a, b)", large)
    yield case("matmul_integer_per_column", "y = MatMulInteger(a, b, az, bz)", large, {"az": u8(), "bz": u8(5) // 9})
    a, b, az = u8(4, 7), i8(7, 3), u8(4)
    expected = {"y": (a.astype(np.int32) - az[:, None]) @ b}
    yield case("matmul_integer_per_row", "y = MatMulInteger(a, b, az)", {"a": a, "b": b, "az": az}, expected=expected)
    nodes = "y = MatMulInteger(a, b, az)"
    yield case("matmul_integer_bad_zero_point", nodes, {"a": a, "b": b, "az": u8(7)}, error="does not suit")

    conv = "ConvInteger<pads = [1, 0, 1, 2], strides = [1, 2], group = {}>(x, w, xz, wz)"
    for name, group, channels in [("deep", 2, 128), ("depthwise", 6, 1)]:
        x = {"x": u8(2, group * channels, 5, 6) | 128}
        constants = {"w": u8(6, channels, 3, 3) | 128, "xz": np.uint8(3), "wz": np.uint8(1)}
        yield case(f"conv_integer_{name}", f"y = {conv.format(group)}", x, constants)
        nodes = f"i = {conv.format(group)} y = Cast<to = 1>(i)"
        yield case(f"conv_integer_{name}_to_float", nodes, x, constants, has=["Conv"], lacks=["ConvInteger"])
        constants["bias"] = GENERATOR.integers(-90000, 90000, (6, 1, 1)).astype(np.int32)
        nodes = f"i = {conv.format(group)} j = Add(i, bias) y = Cast<to = 1>(j)"
        yield case(f"conv_integer_{name}_with_bias", nodes, x, constants, rtol=1e-6, lacks=["ConvInteger"])
        yield case(f"conv_integer_{name}_read_twice", nodes, x, constants, outputs="y j", has=["ConvInteger"])


def dynamic_products() -> Iterator[Case]:
    def layer(name: str, zero_point: str = "z") -> str:
        return f"""i{name} = MatMulInteger(q, w{name}, {zero_point}, wz) f{name} = Cast<to = 1>(i{name})
            s{name} = Mul(s, ws) m{name} = Mul(f{name}, s{name}) {name} = Add(bias, m{name}) """

    start = "q, s, z = DynamicQuantizeLinear(x) "
    runs = [{"x": normal(2, 20, 96)}, {"x": normal(1, 1, 96)}]
    constants = {"wy": i8(96, 50), "wv": i8(96, 50), "wz": i8(50) // 8, "ws": scales(50), "bias": normal(50)}
    limits: dict[str, Any] = {"has": [PRODUCT], "lacks": ["MatMulInteger", "cltensor.Center"], "max_waits": 0}
    nodes = start + layer("y") + layer("v")
    yield case("dynamic_layers", nodes, runs, constants, outputs="y v", max_launches=6, max_bytes=12_000, **limits)
    yield case("dynamic_levels_are_outputs", start + layer("y"), runs, constants, outputs="y q s z", **limits)
    nodes = start + layer("y", "other")
    yield case("dynamic_other_zero_point", nodes, runs, {**constants, "other": u8()}, has=[PRODUCT, "cltensor.Center"])
    yield case("dynamic_no_zero_point", start + layer("y", '""'), runs, constants, has=[PRODUCT, "cltensor.Center"])
    yield case("dynamic_sums_are_outputs", start + layer("y"), runs, constants, outputs="y iy", lacks=[PRODUCT])
    batched = {**constants, "wy": i8(2, 96, 50), "wz": i8()}
    yield case("dynamic_batched_weights", start + layer("y"), runs, batched, lacks=[PRODUCT])
    nodes = start + "i = MatMulInteger(q, wy, z) j = Add(c, i) y = Cast<to = 1>(j)"
    yield case("dynamic_integer_bias", nodes, runs, {**constants, "c": u8(50).astype(np.int32)}, rtol=0, **limits)
    nodes = start + "i = MatMulInteger(q, wy, z) y = Cast<to = 7>(i)"
    yield case("dynamic_cast_to_i64", nodes, runs, constants, lacks=[PRODUCT])


def scaled_products() -> Iterator[Case]:
    """Each has its weights once as constants, and once as inputs."""
    shared = {"as": scales(), "az": u8(), "bs": scales(24), "ys": 0.4, "yz": u8(), "bias": normal(24)}
    shared["c"] = GENERATOR.integers(-9000, 9000, 24).astype(np.int32)
    gemm = "com.microsoft.QGemm<alpha = 0.5, transA = {}, transB = {}>(a, as, az, b, bs, bz, c{})"
    products = {
        "qlinear_matmul": ("QLinearMatMul(a, as, az, b, bs, bz, ys, yz)", u8(2, 19, 70), i8(70, 24)),
        "qgemm": (gemm.format(0, 1, ", ys, yz"), u8(19, 70), i8(24, 70)),
        "qgemm_to_float": (gemm.format(1, 0, ""), u8(70, 3), i8(70, 24)),
        "to_float": ("com.microsoft.MatMulIntegerToFloat(a, b, as, bs, az, bz, bias)", u8(2, 19, 70), i8(70, 24)),
        "dynamic_matmul": ("com.microsoft.DynamicQuantizeMatMul(a, b, bs, bz, bias)", normal(19, 70), i8(70, 24)),
    }
    for name, (node, a, b) in products.items():
        constants = {**shared, "bz": i8(24) // 8}
        yield case(name, f"y = {node}", {"a": a}, {**constants, "b": b}, max_waits=0, max_bytes=3000)
        yield case(f"{name}_of_inputs", f"y = {node}", {"a": a, "b": b}, constants)

    node = "y = QLinearConv<pads = [1, 1, 0, 0], group = 2>(x, as, az, w, bs, wz, ys, yz, c)"
    constants = {**shared, "wz": np.zeros(24, np.int8)}
    x, w = u8(2, 12, 7, 6), i8(24, 6, 3, 3)
    yield case("qlinear_conv", node, {"x": x}, {**constants, "w": w}, max_waits=0)
    yield case("qlinear_conv_of_inputs", node, {"x": x, "w": w}, constants)


def dequantized_weights() -> Iterator[Case]:
    matmul = "w = DequantizeLinear{}(levels, s, z) y = MatMul(x, w)"
    x = {"x": normal(2, 9, 80)}
    small: dict[str, Any] = {"has": [PRODUCT], "lacks": ["DequantizeLinear"], "max_waits": 0}
    missed: dict[str, Any] = {"lacks": [PRODUCT, LOOKUP]}
    per_tensor = {"levels": u8(80, 64), "s": scales(), "z": u8()}
    per_column = {"levels": i8(80, 64), "s": scales(64), "z": i8(64)}
    per_row = {"levels": i8(80, 64), "s": scales(80), "z": i8(80)}
    yield case("matmul_per_tensor", matmul.format(""), x, per_tensor, max_bytes=7000, **small)
    yield case("matmul_per_column", matmul.format(""), x, per_column, max_bytes=7000, **small)
    yield case("matmul_per_row", matmul.format("<axis = 0>"), x, per_row, **missed)
    for kind, limit in [("int4", 4500), ("uint2", 3000)]:
        blocks = {"levels": sub_byte(kind, 80, 64), "s": scales(3, 64), "z": sub_byte(kind, 3, 64)}
        nodes = matmul.format("<axis = 0, block_size = 32>")
        yield case(f"matmul_{kind}", nodes, x, blocks, opset=25, reference=True, max_bytes=limit, **small)
    blocks = {"levels": i8(80, 64), "s": scales(4, 64), "z": i8(4, 64)}
    yield case("matmul_blocks_of_20", matmul.format("<axis = 0, block_size = 20>"), x, blocks, **missed)
    blocks = {"levels": i8(80, 64), "s": scales(80, 2), "z": i8(80, 2)}
    yield case("matmul_blocks_of_outputs", matmul.format("<axis = 1, block_size = 32>"), x, blocks, **missed)
    yield case("matmul_batched", matmul.format(""), x, {**per_tensor, "levels": u8(2, 80, 4)}, **missed)
    halves = {**per_column, "s": scales(64, dtype=np.float16)}
    yield case(
        "matmul_f16", matmul.format(""), {"x": normal(3, 80, dtype=np.float16)}, halves, relative_error=1e-3, **small
    )

    quantized_x = (
        "q = QuantizeLinear<axis = 2>(floats, xs, xz) x = DequantizeLinear<axis = 2>(q, xs, xz) " + matmul.format("")
    )
    floats = {"floats": normal(2, 9, 80)}
    yield case("qdq", quantized_x, floats, {**per_column, "xs": scales(), "xz": u8()}, **small)
    for name, xs, xz in [("per_axis", scales(80), u8(80)), ("16_bits", np.float32(1e-4), np.uint16(30000))]:
        constants = {**per_column, "xs": xs, "xz": xz}
        yield case(f"qdq_{name}", quantized_x, floats, constants, has=[PRODUCT], lacks=["cltensor.Center"])

    gemm = "w = DequantizeLinear<axis = 0>(levels, s, z) y = Gemm<transB = 1{}>(x, w, c)"
    constants = {**per_row, "c": normal(80)}
    square = {"x": normal(64, 64)}
    yield case("gemm", gemm.format(""), square, constants, **small)
    for name, attribute in [("alpha", "alpha = 2.0"), ("beta", "beta = 0.5"), ("transposed", "transA = 1")]:
        yield case(f"gemm_{name}", gemm.format(f", {attribute}"), square, constants, **missed)

    # As weights of their own, these would take 50 MB.
    nodes = " ".join(f"w{i} = DequantizeLinear(levels, s) x{i + 1} = MatMul(x{i}, w{i})" for i in range(200))
    constants = {"levels": np.eye(512, dtype=np.uint8), "s": np.float32(1)}
    yield case("one_constant_many_times", nodes, {"x0": normal(1, 512)}, constants, outputs="x200", max_bytes=40 << 20)

    tied = "w = DequantizeLinear<axis = 0>(levels, s, z) e = Gather(w, ids) t = Transpose{}(w) y = MatMul(e, t)"
    ids = {"ids": [[0, 63, -1], [5, 5, -64]]}
    constants = {"levels": i8(64, 64), "s": scales(64), "z": i8(64)}
    yield case("tied_embedding", tied.format(""), ids, constants, outputs="e y", has=[PRODUCT, LOOKUP], max_bytes=5000)
    yield case("transpose_that_keeps", tied.format("<perm = [0, 1]>"), ids, constants, lacks=[PRODUCT])
    yield case("index_out_of_range", tied.format(""), {"ids": [64]}, constants, error="out of range")
    yield case(
        "gather_columns",
        "w = DequantizeLinear<axis = 0>(levels, s, z) y = Gather<axis = 1>(w, ids)",
        ids,
        constants,
        **missed,
    )


def blockwise_weights() -> Iterator[Case]:
    node = "y = com.microsoft.MatMulNBits<K = {}, N = 37, bits = {}, block_size = {}>(a, b, s{})"
    for bits, k, block in [(4, 96, 32), (4, 70, 16), (8, 100, 64), (2, 160, 32), (4, 40, 128)]:
        blocks = -(-k // block)
        runs = [{"a": normal(2, 10, k)}, {"a": normal(1, 1, k)}]
        constants = {"b": u8(37, blocks, block * bits // 8), "s": scales(37 * blocks)}
        limits: dict[str, Any] = {"has": [PRODUCT], "max_waits": 0, "max_bytes": 37 * (k + 32) * bits // 8 + 1200}
        name = f"nbits_{bits}_{k}_{block}"
        yield case(name, node.format(k, bits, block, ""), runs, constants, **limits)
        constants |= {"z": u8(37, -(-blocks * bits // 8)), "bias": normal(37)}
        yield case(f"{name}_zero_points", node.format(k, bits, block, ', z, "", bias'), runs, constants, **limits)

    a = {"a": normal(3, 64)}
    constants = {"b": u8(37, 2, 16), "s": scales(37, 2), "z": normal(37, 2) + 8, "g": (u8(64) % 2).astype(np.int32)}
    yield case("nbits_float_zero_points", node.format(64, 4, 32, ", z"), a, constants, lacks=[PRODUCT])
    yield case("nbits_block_indices", node.format(64, 4, 32, ', "", g'), a, constants, lacks=[PRODUCT])
    plain = node.format(64, 4, 32, "")
    halves = {**constants, "s": scales(37, 2, dtype=np.float16)}
    yield case("nbits_f16", plain, {"a": normal(3, 64, dtype=np.float16)}, halves, relative_error=1e-3, has=[PRODUCT])
    yield case("nbits_left_out", plain, a, {**constants, "b": u8(0, 2, 16)})
    yield case("nbits_too_few_bytes", plain, a, {**constants, "b": u8(37, 2, 8)}, error="[37, 32] is needed")
    yield case("nbits_3_bits", node.format(64, 3, 32, ""), a, constants, error="MatMulNBits with 3 bits")
    yield case("nbits_huge", node.format(2**62, 4, 2**62, ""), a, constants, error="too large")

    node = "y = com.microsoft.GatherBlockQuantized<block_size = 16{}>(data, ids, s{})"
    ids = {"ids": [[0, 39, -1], [7, 7, 3]]}
    for kind in ["int4", "uint4"]:
        constants = {"data": sub_byte(kind, 40, 42), "s": scales(40, 3), "z": sub_byte(kind, 40, 3)}
        yield case(f"table_{kind}", node.format("", ""), ids, constants, has=[LOOKUP])
        yield case(f"table_{kind}_zero_points", node.format("", ", z"), ids, constants, has=[LOOKUP])
        yield case(f"table_{kind}_columns", node.format(", gather_axis = 1", ", z"), ids, constants, lacks=[LOOKUP])
    constants = {"data": sub_byte("int4", 40, 20, 3), "s": scales(40, 2, 3, dtype=np.float16)}
    yield case("table_of_three_axes", node.format("", ""), ids, constants, lacks=[LOOKUP])
    for bits in [2, 4, 8]:
        constants = {"data": u8(40, 6 * bits), "s": scales(40, 3), "z": u8(40, -(-3 * bits // 8))}
        yield case(f"table_packed_{bits}", node.format(f", bits = {bits}", ""), ids, constants, has=[LOOKUP])
        yield case(
            f"table_packed_{bits}_zero_points", node.format(f", bits = {bits}", ", z"), ids, constants, has=[LOOKUP]
        )


def packed() -> Iterator[Case]:
    newest: dict[str, Any] = {"opset": 29, "reference": True}
    for radix, group, word in [(2, 1, 2), (8, 1, 12), (128, 1, 2), (256, 1, 12), (3, 5, 2), (5, 27, 12), (256, 7, 2)]:
        spelling = f"radix = {radix}, group_size = {group}, axis = 1"
        nodes = f"p = Pack<{spelling}, output_type = {word}>(x) y = Unpack<{spelling}>(p, count)"
        x = {"x": GENERATOR.integers(0, radix, (2, 61, 3)).astype(np.uint8)}
        yield case(f"pack_{radix}_{group}", nodes, x, {"count": 61}, outputs="p y", **newest)
    yield case(
        "unpack_huge_count", "y = Unpack<bits = 3>(x, n)", {"x": u8(3)}, {"n": 2**63 - 1}, opset=29, error="too large"
    )
    yield case("pack_huge_group", "y = Pack<radix = 3, group_size = 60>(x)", {"x": u8(3)}, opset=29, error="too large")

    # With no byte above 63, each scale is finite.
    blocks = {"blocks": u8(40 * 144) // 4}
    weight = 'w = DequantizePacked<format = "gguf:{}", shape = [40, 256]>(blocks) '
    x = {"x": normal(3, 256)}
    nodes = weight.format("q4_k") + "y = Gemm<transB = 1>(x, w)"
    yield case("gguf_gemm", nodes, x, blocks, has=[PRODUCT], max_bytes=7000, relative_error=1e-5, **newest)
    nodes = weight.format("q4_0") + "y = MatMul(x, w)"
    yield case("gguf_blocks_of_outputs", nodes, {"x": normal(3, 40)}, blocks, lacks=[PRODUCT], **newest)
    yield case("gguf_unknown_format", weight.format("iq1_s") + "y = Add(x, w)", x, blocks, opset=29, error="gguf:iq1_s")


def float_operators() -> Iterator[Case]:
    """ONNX Runtime orders their arithmetic otherwise, or uses a table, so a level may differ by one."""
    for levels in [u8, i8]:
        constants = {"s": 0.05, "z": levels(), "t": 0.03, "v": levels(), "ys": 0.06, "yz": levels(), "fine": 1 / 256}
        constants["lowest"] = np.uint8(0) if levels is u8 else np.int8(-128)
        inputs = {"x": levels(2, 6, 7, 8), "w": levels(2, 6, 1, 8), "mask": normal(7, 1) > 0}
        pool = "kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]"
        nodes = {
            "add": "QLinearAdd(x, s, z, w, t, v, ys, yz)",
            "mul": "QLinearMul(x, s, z, w, t, v, ys, yz)",
            "sigmoid": "QLinearSigmoid(x, s, z, fine, lowest)",
            "sigmoid_with_no_zero_points": 'QLinearSigmoid(x, s, "", fine, "")',
            "leaky_relu": "QLinearLeakyRelu<alpha = 0.3>(x, s, z, ys, yz)",
            "concat": "QLinearConcat<axis = -2>(ys, yz, x, s, z, w, t, v, x, ys, yz)",
            "softmax": "QLinearSoftmax<opset = 13, axis = 1>(x, s, z, fine, lowest)",
            "softmax_flattens": "QLinearSoftmax<opset = 12, axis = 2>(x, s, z, fine, lowest)",
            "where": "QLinearWhere(mask, x, s, z, w, t, v, ys, yz)",
            "global_pool": "QLinearGlobalAveragePool(x, s, z, t, z)",
            "global_pool_nhwc": "QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, z)",
            "pool": f"QLinearAveragePool<{pool}>(x, s, z, ys, yz)",
            "pool_nhwc": f"QLinearAveragePool<{pool}, channels_last = 1, count_include_pad = 1>(x, s, z, ys, yz)",
        }
        for name, node in nodes.items():
            yield case(
                f"qlinear_{name}_{levels.__name__}", f"y = com.microsoft.{node}", inputs, constants, atol=1, rtol=0
            )


def cases() -> Iterator[Case]:
    yield from conversions()
    yield from integer_products()
    yield from dynamic_products()
    yield from scaled_products()
    yield from dequantized_weights()
    yield from blockwise_weights()
    yield from packed()
    yield from float_operators()
