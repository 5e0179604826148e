"""What the node tests leave out of the basic operators: old opsets, edges, special values and errors."""

import itertools
from collections.abc import Iterator

import numpy as np
from case import Case, case, normal

SPECIAL = np.array([0.0, -0.0, 1.5, -2.5, 0.5, np.inf, -np.inf, np.nan, 1e-30, 3e38], np.float32)
INT64_MAX = 2**63 - 1


def elementwise() -> Iterator[Case]:
    unary = (
        "Abs Ceil Floor Round Neg Reciprocal Sqrt Exp Log Erf Sign IsNaN IsInf Elu Selu LeakyRelu Softplus Relu Atan"
    )
    for operator in unary.split():
        yield case(f"special_{operator}", f"y = {operator}(x)", {"x": SPECIAL})
    pairs = {"a": SPECIAL[:, None], "b": SPECIAL}
    for operator in "Add Sub Mul Div Pow Max Min Less GreaterOrEqual Equal PRelu".split():
        yield case(
            f"special_{operator}",
            f"y = {operator}(a, b)",
            {**pairs, "a": np.tile(pairs["a"], 10)},
            reference=operator != "PRelu",
        )
    for dtype in [np.int32, np.int64]:
        signs = {"a": np.array([[7], [-7], [6], [-6], [0]], dtype), "b": np.array([3, -3, 1, 8], dtype)}
        nodes = "q = Div(a, b) floored = Mod(a, b) truncated = Mod<fmod = 1>(a, b)"
        yield case(f"division_{dtype.__name__}", nodes, signs, outputs="q floored truncated")
    large = {"a": [2**62 + 1, -(2**62) - 1], "b": [3, 3]}
    yield case("division_is_exact", "y = Div(a, b)", large, expected={"y": [(2**62 + 1) // 3, -((2**62 + 1) // 3)]})
    yield case("integer_to_float_power", "y = Pow(a, b)", {"a": [3, 5, 7, 10], "b": [2.0, 3.0, 0.5, 9.0]})
    yield case(
        "constant_powers", "a = Pow(x, two) y = Pow(x, half)", {"x": normal(5)}, {"two": 2, "half": [[0.5]]}, "a y"
    )
    yield case("clip_attributes", "y = Clip<min = -0.5>(x)", {"x": normal(9)}, opset=9)
    yield case("clip_crossed", "y = Clip(x, low, high)", {"x": normal(9), "low": 1.0, "high": -1.0})
    yield case(
        "half_chain",
        "a = Mul(x, c) b = Sigmoid(a) y = Add(b, c)",
        {"x": normal(9, dtype=np.float16)},
        {"c": np.float16(0.3)},
        rtol=2e-3,
    )
    for operator, opset in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [9, 13]):
        yield case(
            f"{operator}_{opset}",
            f"a = {operator}(x) y = {operator}<axis = 0>(x)",
            {"x": normal(2, 3, 4)},
            outputs="a y",
            opset=opset,
        )
    rows = np.array([[0, -np.inf, 1], [np.nan, 0, 1], [np.inf, 0, 1], [-np.inf] * 3], np.float32)
    finite = [-np.log1p(np.e), -np.inf, -np.log1p(1 / np.e)]
    yield case(
        "special_log_softmax",
        "y = LogSoftmax(x)",
        {"x": rows},
        expected={"y": np.array([finite, *[[np.nan] * 3] * 3], "f")},
    )


def shapes() -> Iterator[Case]:
    x = normal(2, 1, 5)
    yield case(
        "attributes_as_lists",
        "a = Squeeze<axes = [1]>(x) b = Unsqueeze<axes = [3, 0]>(a) y = Slice<starts = [-4], ends = [99], axes = [2]>(b)",
        {"x": x},
        opset=9,
    )
    yield case("squeeze_all", "y = Squeeze(x)", {"x": x})
    yield case(
        "squeeze_wrong_axis", "y = Squeeze(x, axes)", {"x": x}, {"axes": [0]}, error="do not all have the size 1"
    )
    yield case("split_attribute", "a, y = Split<axis = -1, split = [2, 3]>(x)", {"x": x}, outputs="a y", opset=11)
    yield case("split_uneven", "a, y = Split<axis = 2>(x)", {"x": x}, opset=13, error="does not split evenly")
    yield case("pad_attributes", "y = Pad<pads = [0, 1, -1, 1, 0, 2], value = 2.5>(x)", {"x": x}, opset=10)
    for mode in ["reflect", "edge", "wrap"]:
        expected = np.pad(x, [(0, 0), (3, 1), (11, 7)], mode)  # type: ignore[call-overload]
        yield case(
            f"long_pad_{mode}",
            f'y = Pad<mode = "{mode}">(x, pads)',
            {"x": x},
            {"pads": [0, 3, 11, 0, 1, 7]},
            expected={"y": expected},
        )
        yield case(
            f"crop_and_pad_{mode}", f'y = Pad<mode = "{mode}">(x, pads)', {"x": x}, {"pads": [0, 0, -1, 0, 0, 2]}
        )
    bounds = [-INT64_MAX, -7, -5, -1, 0, 2, 5, 9, INT64_MAX]
    slices = [
        {"x": normal(5), "start": [start], "end": [end], "step": [step]}
        for start in bounds
        for end in bounds
        for step in [1, 2, -1, -3, 99]
    ]
    yield case("every_slice", "y = Slice(x, start, end, axis, step)", slices, {"axis": [0]})
    yield case(
        "reshape_empty_batch",
        "y = Reshape(x, shape)",
        {"x": normal(0, 4, 3)},
        {"shape": [0, -1]},
        error="could be any size",
    )
    yield case("reshape_mismatch", "y = Reshape(x, shape)", {"x": x}, {"shape": [3, -1]}, error="Reshape node")
    yield case("concat_empty_cache", "y = Concat<axis = 1>(past, x)", {"past": normal(2, 0, 5), "x": x})
    nodes = "s = Shape(x) n = Gather(s, last) u = Unsqueeze(n, first) t = Concat<axis = 0>(u, rest) r = Reshape(x, t) y = Neg(r)"
    yield case(
        "shapes_stay_on_the_host",
        nodes,
        {"x": x},
        {"last": -1, "first": [0], "rest": [-1]},
        max_launches=1,
        max_waits=0,
    )
    nodes = "s = Shape(x) c = ConstantOfShape<value = float[1] {2}>(s) y = Mul(x, c)"
    yield case("large_constant_fuses", nodes, {"x": normal(50, 50)}, max_launches=1, max_waits=0)
    nodes = "t = Transpose(w) d = Add(t, t) y = Mul(x, d)"
    yield case(
        "constants_fold",
        nodes,
        {"x": normal(40, 50)},
        {"w": normal(50, 40)},
        lacks=["Transpose", "Add"],
        max_bytes=9000,
    )
    ranges = [
        {"start": start, "limit": limit, "delta": delta}
        for start, limit, delta in [(0, 5, 2), (5, 0, -2), (5, 0, 1), (0, 3000, 1)]
    ]
    yield case("integer_ranges", "y = Range(start, limit, delta)", ranges)


def indexing() -> Iterator[Case]:
    x = normal(4, 3)
    lists = [[-1, 0, -4], [1, 2, 3], [-2, -1, 0], [3, 3, 1]]
    yield case("gather_either_sign", "y = Gather(x, i)", [{"x": x, "i": indices} for indices in lists])
    yield case(
        "gather_without_waiting", "y = Gather(x, i)", {"x": x, "i": [[-1, 2], [0, 0]]}, max_launches=1, max_waits=0
    )
    yield case("gather_nothing", "y = Gather(x, i)", {"x": x, "i": np.zeros((0, 2), np.int64)})
    for index in [4, -5]:
        yield case(f"gather_at_{index}", "y = Gather(x, i)", {"x": x, "i": [0, index]}, error="out of range")
        yield case(f"gather_nd_at_{index}", "y = GatherND(x, i)", {"x": x, "i": [[0, index]]}, error="out of range")
        scatter = {"x": x, "i": [[0, index]], "u": [1.0]}
        yield case(f"scatter_nd_at_{index}", 'y = ScatterND<reduction = "max">(x, i, u)', scatter, error="out of range")
    yield case(
        "gather_nd_batches",
        "y = GatherND<batch_dims = 1>(x, i)",
        {"x": normal(2, 4, 3, 2), "i": [[[-1, 0], [1, 2]], [[3, -3], [0, 0]]]},
    )
    nodes = "m = Greater(x, limit) n = NonZero(m) i = Transpose(n) g = GatherND(x, i) u = Neg(g) y = ScatterND(x, i, u)"
    yield case("masked_assignment", nodes, [{"x": x, "limit": limit} for limit in [0.0, 99.0]], outputs="n y")
    for reduction in ["add", "mul", "max", "min"]:
        repeats = {"x": x, "i": np.arange(26).reshape(13, 2) % 5 - 2, "u": normal(13, 2)}
        yield case(f"scatter_repeats_{reduction}", f'y = ScatterElements<reduction = "{reduction}">(x, i, u)', repeats)
    yield case("top_k_attribute", "y, i = TopK<k = 2, axis = 0>(x)", {"x": x}, outputs="y i", opset=9)
    nodes = "y, first, inverse, counts = Unique<axis = 1, sorted = 0>(x)"
    yield case("unique_columns", nodes, {"x": (normal(3, 20) > 0).astype(np.int64)}, outputs="y first inverse counts")


def reductions() -> Iterator[Case]:
    for operator in "Sum Mean Max Min Prod L1 SumSquare".split():
        integers = (normal(3, 4, 2) * 9).astype(np.int32)
        yield case(
            f"reduce_{operator}_int32",
            f"y = Reduce{operator}<axes = [-1, 0], keepdims = 0>(x)",
            {"x": integers},
            opset=11,
        )
    yield case(
        "cumsum_int32",
        "y = CumSum<exclusive = 1, reverse = 1>(x, axis)",
        {"x": np.arange(6, dtype=np.int32)},
        {"axis": 0},
    )
    statistics = {name: np.abs(normal(3)) for name in "w b m v".split()}
    yield case("batch_norm_matrix", "y = BatchNormalization(x, w, b, m, v)", {"x": normal(5, 3)}, statistics, opset=7)
    statistics = {name: np.abs(normal(3, 2)) for name in "w b m v".split()}
    yield case(
        "batch_norm_not_spatial",
        "y = BatchNormalization<spatial = 0>(x, w, b, m, v)",
        {"x": normal(5, 3, 2)},
        statistics,
        opset=7,
    )
    x, scale, bias = normal(2, 4, 3), normal(2), normal(2)
    groups = x.reshape(2, 2, 6)
    normalized = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + np.float32(1e-5))
    expected = {"y": (normalized * scale[:, None] + bias[:, None]).reshape(x.shape)}
    yield case(
        "group_norm_18",
        "y = GroupNormalization<num_groups = 2>(x, w, b)",
        {"x": x, "w": scale, "b": bias},
        opset=18,
        expected=expected,
    )


def convolutions() -> Iterator[Case]:
    options = ["pads = [0, 2, 1, 0], strides = [2, 1]", "dilations = [2, 1], pads = [3, 3, 3, 3]", 'auto_pad = "VALID"']
    options += [f'auto_pad = "SAME_{side}", strides = [2, 3]' for side in ["UPPER", "LOWER"]]
    operands = {"x": normal(2, 4, 7, 6), "w": normal(4, 2, 3, 4), "b": normal(4)}
    for number, option in enumerate(options):
        yield case(f"conv_{number}", f"y = Conv<group = 2, {option}>(x, w, b)", operands, atol=1e-4)
    options += [
        "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]",
        "strides = [3, 3], output_shape = [18, 20]",
    ]
    for number, option in enumerate(options):
        yield case(f"conv_transpose_{number}", f"y = ConvTranspose<group = 2, {option}>(x, w, b)", operands, atol=1e-4)
    yield case(
        "conv_3d", "y = Conv<pads = [1, 0, 0, 0, 1, 0]>(x, w)", {"x": normal(1, 2, 3, 4, 5), "w": normal(3, 2, 2, 2, 2)}
    )
    yield case(
        "matmul_vectors",
        "a = MatMul(v, m) b = MatMul(m, v) y = MatMul(v, v)",
        {"v": normal(3), "m": normal(2, 3, 3)},
        outputs="a b y",
    )
    yield case("matmul_integers", "y = MatMul(m, m)", {"m": (normal(3, 3) * 1e8).astype(np.int64)})


def control() -> Iterator[Case]:
    x = normal(3)
    nodes = """y = If(c) <then_branch = yes () => (float[N] a) { a = Add(x, x) },
        else_branch = no () => (float[N] b) { b = If(d) <then_branch = inner () => (float[N] e) { e = Neg(x) },
            else_branch = other () => (float[N] f) { f = Concat<axis = 0>(x, x) }> }>"""
    flags = [{"x": x, "c": c, "d": d} for c in [True, False] for d in [True, False]]
    yield case("nested_branches", nodes, flags, max_waits=0)
    nodes = """y, all = Loop(n, go, x) <body = body (int64 i, bool c, float[3] s) => (bool more, float[3] t, float[3] out) {
        f = Cast<to = 1>(i) u = Mul(s, two) t = Add(u, f) out = Sub(t, x) top = ReduceMax<keepdims = 0>(t) more = Less(top, limit) }>"""
    loops = [
        {"x": x, "n": n, "go": go, "limit": limit}
        for n, go, limit in [(4, True, 1e9), (99, True, 50.0), (0, True, 1e9), (4, False, 1e9)]
    ]
    counted = """y = Loop(n, "") <body = body (int64[1] i, bool c) => (bool more, float[1] out) {
        more = Identity(c) out = Gather(x, i) }>"""
    yield case("loop_counter_with_axis", counted, {"x": x, "n": 2})
    drawn = """all = Loop(n, "") <body = body (int64 i, bool c) => (bool more, float[1] out) {
        more = Identity(c) out = RandomUniform<shape = [1], seed = 1.0>() }>
        high = ReduceMax(all) low = ReduceMin(all) y = Greater(high, low)"""
    yield case("seeded_draws_differ_in_a_loop", drawn, {"n": 3})
    yield case("loop_ends", nodes, loops, {"two": 2.0}, "y all")
    nodes = """e = SequenceEmpty<dtype = 1>()
        s = Loop(n, , e) <body = body (int64 i, bool c, seq(float[N]) before) => (bool more, seq(float[N]) after) {
            more = Identity(c) f = Cast<to = 1>(i) item = Mul(x, f) after = SequenceInsert(before, item) }>
        t = SequenceErase(s, one) u = SequenceInsert(t, x, minus_one) y = ConcatFromSequence<axis = -1, new_axis = 1>(u)
        length = SequenceLength(s) last = SequenceAt(s, minus_one)"""
    yield case("loop_fills_sequence", nodes, {"x": x, "n": 5}, {"one": 1, "minus_one": -1}, "y length last")
    nodes = """s = SplitToSequence<axis = 1>(m, two) t = SplitToSequence<keepdims = 0>(m)
        u = SequenceMap(s, x) <body = body (float[3, N] part, float[3] whole) => (float[N] out) { out = MatMul(whole, part) }>
        y = ConcatFromSequence<axis = 0>(u) row = SequenceAt(t, two)"""
    yield case("split_and_map", nodes, {"x": x, "m": normal(3, 5)}, {"two": 2}, "y row")
    yield case(
        "sequence_too_short",
        "s = SequenceConstruct(x) y = SequenceAt(s, one)",
        {"x": x},
        {"one": 1},
        error="outside a sequence of 1",
    )
    nodes = """y, all = Scan(x, m, m) <num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = body (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] out) { u = Mul(s, a) t = Add(u, b) out = Neg(t) }>"""
    yield case("scan_both_ways", nodes, {"x": x, "m": normal(3, 5)}, outputs="y all")
    nodes = """y = If(c) <then_branch = yes () => (float[N] a) { a = Identity(x) },
        else_branch = no () => (float[N] b) { b = Reshape(w, wrong) }>"""
    yield case("fault_in_untaken_branch", nodes, {"x": x, "c": True}, {"w": normal(4), "wrong": [5]}, expected={"y": x})


def random() -> Iterator[Case]:
    """The moments of many draws, since no other implementation draws the same numbers."""
    moments = "y = ReduceMean<keepdims = 0>(r) d = Sub(r, y) p = Mul(d, d) variance = ReduceMean<keepdims = 0>(p)"
    draws = {
        "normal": ("r = RandomNormal<shape = [300, 300], mean = 2.0, scale = 0.5>()", 2, 0.25),
        "normal_like": ("r = RandomNormalLike<seed = 3.0>(x)", 0, 1),
        "uniform": ("r = RandomUniform<shape = [300, 300], low = -1.0, high = 2.0>()", 0.5, 0.75),
        "uniform_like": ("a = RandomUniformLike(x) b = RandomUniformLike(x) r = Sub(a, b)", 0, 1 / 6),
        "bernoulli": ("r = Bernoulli(x)", 0.25, 3 / 16),
        "multinomial": ("s = Multinomial<sample_size = 90000>(logits) r = Cast<to = 1>(s)", 0.75, 3 / 16),
        "dropout": ("r = Dropout(x, ratio, training)", 0.25, 1 / 16),
    }
    constants = {"logits": np.log([[1, 3]]).astype(np.float32), "ratio": 0.5, "training": True}
    for name, (nodes, mean, variance) in draws.items():
        expected = {"y": float(mean), "variance": float(variance)}
        inputs = {"x": np.full((300, 300), 0.25, np.float32)}
        yield case(
            f"random_{name}", f"{nodes} {moments}", inputs, constants, "y variance", expected=expected, atol=0.02
        )


def cases() -> Iterator[Case]:
    for group in (elementwise, shapes, indexing, reductions, convolutions, control, random):
        yield from group()
