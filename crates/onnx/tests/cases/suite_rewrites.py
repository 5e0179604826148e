"""Each rewrite beside ONNX Runtime running the nodes as they are written, and near misses that must not match."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from case import Case, case, normal

NORM = "cltensor.Norm"
ATTENTION = "cltensor.Attention"
LOWEST = float(np.finfo(np.float32).min)


def activations() -> Iterator[Case]:
    numbers = {"half": 0.5, "one": 1.0, "three": 3.0, "root2": 2**0.5, "inverse_root2": 0.5**0.5, "cubic": 0.044715}
    numbers |= {"linear": (2 / np.pi) ** 0.5, "other": 1.4, "ones": [[[1.0]]]}
    x = normal(3, 5) * 3
    x[0, :3] = [np.inf, np.nan, -0.0]

    def activation(name: str, nodes: str, **settings: Any) -> Case:
        return case(name, nodes, {"x": x, "z": normal(3, 5)}, numbers, **settings)

    erf = "a = Div(x, root2) b = Erf(a) gate = Add(b, one)"
    gelu: dict[str, Any] = {"has": ["Gelu"], "lacks": ["Mul", "Erf", "Tanh", "cltensor.Scale"]}
    yield activation("gelu_half_last", f"{erf} c = Mul(x, gate) y = Mul(c, half)", **gelu)
    yield activation("gelu_half_first", f"{erf} c = Mul(half, x) y = Mul(gate, c)", **gelu)
    yield activation("gelu_half_gate", f"{erf} c = Mul(gate, half) y = Mul(x, c)", **gelu)
    yield activation("gelu_doubled", f"{erf} y = Mul(x, gate)", has=["Gelu", "cltensor.Scale"])
    yield activation(
        "gelu_by_product", "a = Mul(inverse_root2, x) b = Erf(a) g = Add(one, b) c = Mul(x, g) y = Mul(c, half)", **gelu
    )
    yield activation(
        "gelu_raises_rank", "a = Div(x, root2) b = Erf(a) g = Add(b, ones) c = Mul(g, half) y = Mul(x, c)", **gelu
    )
    tail = "t = Tanh(u) g = Add(t, one) h = Mul(x, half) y = Mul(h, g)"
    yield activation(
        "gelu_tanh", f"p = Pow(x, three) q = Mul(p, cubic) s = Add(x, q) u = Mul(s, linear) {tail}", **gelu
    )
    factored = "p = Mul(x, cubic) q = Mul(p, x) s = Add(q, one) l = Mul(x, linear) u = Mul(l, s)"
    yield activation("gelu_tanh_factored", f"{factored} {tail}", **gelu)
    yield activation("not_gelu_no_cube", f"u = Mul(x, linear) {tail}", lacks=["Gelu"])
    yield activation(
        "not_gelu_other_divisor", "a = Div(x, other) b = Erf(a) g = Add(b, one) y = Mul(x, g)", lacks=["Gelu"]
    )
    yield activation(
        "not_gelu_other_offset", "a = Div(x, root2) b = Erf(a) g = Add(b, half) y = Mul(x, g)", lacks=["Gelu"]
    )
    yield activation("not_gelu_other_input", f"{erf} y = Mul(z, gate)", lacks=["Gelu"])
    yield activation("silu", "s = Sigmoid(x) y = Mul(s, x)", has=["Swish"], lacks=["Mul"])
    yield activation("not_silu_scaled", "a = Mul(x, other) s = Sigmoid(a) y = Mul(s, x)", lacks=["Swish"])
    yield activation("not_silu_other_input", "s = Sigmoid(z) y = Mul(s, x)", lacks=["Swish"])
    yield activation("unit_factor", "a = Mul(z, ones) b = Dropout(a) y = Div(b, one)", lacks=["Mul", "Div", "Dropout"])

    def softmax(name: str, end: str, axis: int = 1, **settings: Any) -> Case:
        nodes = f"m = ReduceMax(x, one) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, axis) {end}"
        return case(name, nodes, {"x": normal(3, 3, 3)}, {"one": [1], "axis": [axis]}, **settings)

    yield softmax("softmax", "y = Div(e, s)", has=["Softmax"], lacks=["Exp"])
    yield softmax("log_softmax", "l = Log(s) y = Sub(d, l)", has=["LogSoftmax"], lacks=["Exp"])
    yield softmax("not_softmax_other_axis", "y = Div(e, s)", axis=2, lacks=["Softmax"])
    yield softmax("not_log_softmax_unshifted", "l = Log(s) y = Sub(x, l)", lacks=["LogSoftmax"])


def norms() -> Iterator[Case]:
    def norm(
        name: str, nodes: str, axes: tuple[int, ...] = (-1,), affine: tuple[int, ...] = (4,), **settings: Any
    ) -> Case:
        constants = {
            "axes": list(axes),
            "first": [0],
            "two": 2.0,
            "four": 4.0,
            "one": 1.0,
            "minus_half": -0.5,
            "eps": 1e-3,
        }
        constants |= {"w": normal(*affine), "b": normal(*affine)}
        return case(name, nodes, {"x": normal(4, 4, 4) + 2}, constants, **settings)

    centre = "m = ReduceMean(x, axes) d = Sub(x, m)"
    root = "v = ReduceMean(p, axes) e = Add(v, eps) r = Sqrt(e)"
    layer = f"{centre} p = Pow(d, two) {root} n = Div(d, r)"
    whole: dict[str, Any] = {"has": [NORM], "lacks": ["ReduceMean", "Mul", "Add", "Sub"]}
    yield norm("layer_norm", f"{layer} s = Mul(n, w) y = Add(b, s)", max_launches=1, **whole)
    yield norm("layer_norm_two_axes", f"{layer} s = Mul(n, w) y = Add(b, s)", (1, 2), (4, 4), max_launches=1, **whole)
    yield norm("layer_norm_middle_axis", f"{layer} s = Mul(n, w) y = Add(s, b)", (1,), (4, 1), max_launches=3, **whole)
    yield norm(
        "layer_norm_first_axis", f"{layer} s = Mul(n, w) y = Add(s, b)", (0,), (4, 1, 1), max_launches=3, **whole
    )
    yield norm("layer_norm_outer_axes", f"{layer} s = Mul(n, w) y = Add(s, b)", (2, 0), **whole)
    yield norm("layer_norm_middle_axis_raises_rank", f"{layer} y = Mul(n, w)", (1,), (2, 1, 4, 1), **whole)
    yield norm("layer_norm_scale_across_rows", f"{layer} s = Mul(n, w) y = Add(s, b)", affine=(4, 1), **whole)
    yield norm("layer_norm_scale_raises_rank", f"{layer} s = Mul(n, w) y = Add(s, b)", affine=(1, 1, 1, 4), **whole)
    yield norm("layer_norm_bias_then_scale", f"{layer} s = Add(n, b) y = Mul(s, w)", has=[NORM, "Mul"])
    yield norm("layer_norm_read_twice", f"{layer} y = Mul(n, w)", outputs="y n m", has=[NORM, "Mul"])
    yield norm("layer_norm_centred_twice", f"{centre} d2 = Sub(x, m) p = Mul(d2, d2) {root} y = Div(d, r)", **whole)
    yield norm(
        "rms_norm", f"p = Pow(x, two) {root} i = Div(one, r) n = Mul(x, i) y = Mul(w, n)", max_launches=1, **whole
    )
    cast = f"p = Pow(x, two) {root} n = Div(x, r) c = Cast<to = {{}}>(n)"
    yield norm("rms_norm_cast", f"{cast.format(1)} y = Mul(w, c)", max_launches=1, **whole)
    yield norm("rms_norm_truncated", f"{cast.format(6)} f = Cast<to = 1>(c) y = Mul(w, f)", has=[NORM, "Cast", "Mul"])
    yield norm("rms_norm_with_bias", f"p = Mul(x, x) {root} i = Reciprocal(r) n = Mul(i, x) y = Add(n, b)", **whole)
    yield norm("rms_norm_by_power", f"p = Mul(x, x) {root} i = Pow(e, minus_half) y = Mul(i, x)", **whole)
    yield norm(
        "rms_norm_after_other_mean",
        f"m = ReduceMean(x, first) d = Sub(x, m) p = Pow(d, two) {root} y = Div(d, r)",
        has=[NORM, "Sub"],
    )
    split = (
        centre
        + " t = Transpose<perm = [0, 2, 1]>(d) n = SimplifiedLayerNormalization<epsilon = 0.1>(t, w) y = Add(n, b)"
    )
    yield norm("layer_norm_split_by_transpose", split, (1,), **whole)
    yield norm("layer_norm_split_negative_axis", split, (-2,), **whole)
    yield norm("not_norm_split_other_axis", split, lacks=[NORM])
    yield norm("not_norm_fourth_power", f"{centre} p = Pow(d, four) {root} y = Div(d, r)", lacks=[NORM])
    yield norm("not_norm_uncentred", f"{centre} p = Pow(d, two) {root} y = Div(x, r)", lacks=[NORM])
    yield norm(
        "not_norm_drops_axis",
        "p = Mul(x, x) v = ReduceMean<keepdims = 0>(p, axes) e = Add(v, eps) r = Sqrt(e) y = Div(x, r)",
        lacks=[NORM],
    )
    yield norm(
        "not_norm_epsilon_outside",
        "p = Mul(x, x) v = ReduceMean(p, axes) r = Sqrt(v) e = Add(r, eps) y = Div(x, e)",
        lacks=[NORM],
    )


def attentions() -> Iterator[Case]:
    is_seen = normal(2, 1, 6, 7) > -0.5
    is_seen[..., 0] = True
    is_seen_or_padding = is_seen.copy()
    is_seen_or_padding[1, 0, 2] = False
    constants = {"scale": 0.3, "negative": -0.3, "lowest": LOWEST, "minus_inf": -np.inf, "low": -10.0, "zero": 0.0}
    constants |= {
        "two": [2],
        "repeated": [2, 2, 2, 7, 8],
        "merged": [2, 4, 7, 8],
        "one": [1],
        "four": [4],
        "seven": [7],
    }
    constants |= {
        "batch_and_heads": [2, 4],
        "by_head": [-1, 7, 8],
        "by_batch": [2, -1, 8],
        "turned_heads": [2, 4, 8, 7],
    }
    constants |= {"start": [0], "stop": [99], "last": [-1]}

    def attention(name: str, nodes: str, shapes: Mapping[str, tuple[int, ...]] | None = None, **settings: Any) -> Case:
        every = {"q": (2, 4, 6, 8), "k": (2, 4, 8, 7), "v": (2, 4, 7, 5), "mask": (2, 1, 1, 7), **(shapes or {})}
        inputs = {key: normal(*shape) for key, shape in every.items()}
        inputs |= {
            "seen": is_seen,
            "padded": is_seen_or_padding,
            "hidden": np.where(is_seen_or_padding, 0, -np.inf).astype("f"),
        }
        return case(name, nodes, inputs, constants, **{"has": [ATTENTION], "lacks": ["Softmax"], **settings})

    scores = "s = MatMul(q, k)"
    end = "p = Softmax(t) y = MatMul(p, v)"
    masked = f"{scores} d = Div(s, scale) t = Add(mask, d) {end}"
    # One launch puts the last axis of the keys together.
    yield attention("attention", masked, max_launches=2, max_waits=0)
    yield attention(
        "attention_scaled_operands", f"a = Mul(scale, q) b = Div(k, scale) t = MatMul(a, b) {end}", max_launches=2
    )
    for alpha in ["0.3", "-0.3"]:
        yield attention(f"attention_alpha_{alpha}", f"t = com.microsoft.FusedMatMul<alpha = {alpha}>(q, k) {end}")
    for flags, shapes in {
        "transB": {"k": (2, 4, 7, 8)},
        "transA": {"q": (2, 4, 8, 6)},
        "transBatchA transBatchB transB": {"q": (6, 2, 4, 8), "k": (7, 2, 4, 8)},
    }.items():
        fused = f"com.microsoft.FusedMatMul<{', '.join(f'{flag} = 1' for flag in flags.split())}>"
        yield attention(f"attention_{flags.replace(' ', '_')}", f"t = {fused}(q, k) {end}", shapes)
    turned = "b = Mul(k, mask) t = com.microsoft.FusedMatMul<transB = 1>(q, b)"
    yield attention("attention_transB_of_product", f"{turned} {end}", {"k": (2, 4, 7, 8), "mask": (8,)})
    yield attention("attention_negative_scale", f"{scores} t = Mul(s, negative) {end}")
    yield attention("attention_scale_for_each_key", f"{scores} t = Mul(mask, s) {end}")
    yield attention("attention_keys_times_tensor", f"b = Mul(k, mask) t = MatMul(q, b) {end}")
    yield attention("attention_filled", f"{scores} t = Where(seen, s, minus_inf) {end}")
    yield attention("attention_padding_row", f"{scores} a = Add(s, mask) t = Where(padded, a, lowest) {end}")
    yield attention(
        "attention_filled_where_true", f"{scores} n = Not(padded) a = Where(n, lowest, s) t = Add(a, mask) {end}"
    )
    guarded = "p = Softmax(t) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
    yield attention("attention_nan_guard", f"{scores} t = Add(s, hidden) {guarded}")
    yield attention("attention_nan_guard_composed", f"{scores} m = Mul(s, negative) t = Add(m, hidden) {guarded}")
    yield attention(
        "attention_casts", f"{scores} t = Cast<to = 1>(s) p = Softmax(t) c = Cast<to = 1>(p) y = MatMul(c, v)"
    )
    yield attention("attention_three_axes", masked, {"q": (3, 6, 8), "k": (3, 8, 7), "v": (3, 7, 5), "mask": (6, 7)})
    yield attention("attention_matrices", masked, {"q": (6, 8), "k": (8, 7), "v": (7, 5), "mask": (7,)})
    yield attention("attention_shared_queries", masked, {"q": (1, 6, 8)})
    yield attention("attention_shared_values", masked, {"v": (7, 5)})
    yield attention("attention_larger_mask", masked, {"mask": (3, 2, 1, 6, 7)})
    yield attention("attention_other_axis", "t = MatMul(q, k) p = Softmax<axis = 2>(t) y = MatMul(p, v)")
    yield attention("attention_flattening_softmax", f"t = MatMul(q, k) {end}", opset=11)

    def regroup(name: str, source: str, mask: str, merged: str = "together") -> str:
        return f"{name}1 = Reshape({source}, apart) {name}2 = Add({name}1, {mask}) {name} = Reshape({name}2, {merged})"

    constants |= {"apart": [2, -1, 6, 7], "together": [-1, 6, 7], "other_rows": [8, -1, 14]}
    flat: dict[str, tuple[int, ...]] = {"q": (8, 6, 8), "k": (8, 8, 7), "v": (8, 7, 5)}
    regrouped = f"{scores} {regroup('t', 's', 'mask')} {end}"
    # One launch copies the mask for each head.
    yield attention("attention_regrouped", regrouped, flat, max_launches=3)
    twice = f"{scores} a = Add(s, mask) {regroup('b', 'a', 'mask')} {regroup('t', 'b', 'hidden')} {guarded}"
    yield attention("attention_regrouped_twice", twice, flat | {"mask": (6, 7)})
    yield attention("attention_regrouped_larger_mask", regrouped, flat | {"mask": (3, 1, 1, 1, 7), "v": (24, 7, 5)})
    yield attention(
        "attention_regrouped_other_rows",
        f"{scores} {regroup('t', 's', 'mask', 'other_rows')} {end}",
        flat | {"v": (8, 14, 5)},
    )

    def repeat(name: str, axis: str) -> str:
        return f"{name}1 = Unsqueeze({name}, {axis}) {name}2 = Expand({name}1, repeated) {name}3 = Reshape({name}2, merged)"

    shared = {"k": (2, 2, 7, 8), "v": (2, 2, 7, 8)}
    products = (
        "kt = Transpose<perm = [0, 1, 3, 2]>(k3) s = MatMul(q, kt) t = Mul(s, {}) p = Softmax(t) y = MatMul(p, v3)"
    )
    grouped = f"{repeat('k', 'two')} {repeat('v', 'two')} {products}"
    yield attention("grouped_queries", grouped.format("scale"), shared, max_launches=1)
    yield attention("grouped_queries_composed", grouped.format("negative"), shared)
    optimized = "t = com.microsoft.FusedMatMul<transB = 1, alpha = 0.3>(q, k3) p = Softmax(t) y = MatMul(p, v3)"
    yield attention(
        "grouped_queries_transB", f"{repeat('k', 'two')} {repeat('v', 'two')} {optimized}", shared, max_launches=1
    )
    yield attention("tiled_heads", f"{repeat('k', 'one')} {repeat('v', 'two')} {products}".format("scale"), shared)

    def through_merge(merged: str) -> str:
        shapes = "size = Shape<start = 3>(k3) turned = Concat<axis = 0>(batch_and_heads, size, seven)"
        turn = f"m = Reshape(k3, {merged}) n = Transpose<perm = [0, 2, 1]>(m) kt = Reshape(n, turned)"
        return f"{repeat('k', 'two')} {repeat('v', 'two')} {shapes} {turn} t = MatMul(q, kt) p = Softmax(t) y = MatMul(p, v3)"

    yield attention("grouped_queries_merged", through_merge("by_head"), shared, max_launches=1)
    yield attention("grouped_queries_scrambled", through_merge("by_batch"), shared)
    turn = "m = Reshape(v, {}) n = Transpose<perm = [0, 2, 1]>(m) y = Reshape(n, turned_heads)"
    merged: dict[str, Any] = {"has": ["cltensor.MergedTranspose"]}
    yield attention("merged_transpose", turn.format("by_head"), {"v": (2, 4, 7, 8)}, **merged)
    yield attention("merged_scramble", turn.format("by_batch"), {"v": (2, 4, 7, 8)}, **merged)
    halves = "a = Slice(q, start, {0}, last) b = Slice(q, {0}, stop, last) n = Neg(b) r = Concat<axis = -1>(n, a) y = Add(q, r)"
    yield attention("rotate_half", halves.format("four"), has=["cltensor.LazyConcat"], max_launches=1)
    yield attention("rotate_unevenly", halves.format("two"), has=["cltensor.LazyConcat"])

    unfused: dict[str, Any] = {"has": ["Softmax"], "lacks": [ATTENTION]}
    yield attention("not_attention_weights_read", masked, outputs="y p", **unfused)
    yield attention("not_attention_scaled_mask", f"{scores} a = Add(s, mask) t = Mul(a, scale) {end}", **unfused)
    yield attention(
        "not_attention_scaled_regrouping",
        f"{scores} {regroup('a', 's', 'mask')} t = Mul(a, scale) {end}",
        flat,
        **unfused,
    )
    yield attention("not_attention_mild_fill", f"{scores} t = Where(padded, s, low) {end}", **unfused)
    yield attention("not_attention_divides_by_scores", f"{scores} t = Div(scale, s) {end}", rtol=1e-2, **unfused)


def products() -> Iterator[Case]:
    constants = {
        "w": normal(4, 4, 3, 3),
        "b": normal(4),
        "channels": normal(4, 1, 1),
        "columns": normal(4),
        "number": [1.5],
    }
    constants |= {
        "gamma": normal(4),
        "beta": normal(4),
        "mean": normal(4),
        "variance": np.abs(normal(4)),
        "inf": np.inf,
    }
    constants |= {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "crops": [0, 0, -1, 2, 0, 0, 0, 1], "matrix": normal(6, 4)}
    constants |= {"half": normal(4, 2, 3, 3), "wide": normal(1, 1, 1, 1, 1)}

    def product(name: str, nodes: str, **settings: Any) -> Case:
        return case(name, nodes, {"x": normal(2, 4, 6, 6)}, constants, atol=1e-4, **settings)

    batch_norm = "BatchNormalization(c, gamma, beta, mean, variance)"
    folded: dict[str, Any] = {"lacks": ["BatchNormalization", "Mul", "Add", "Pad"]}
    yield product("conv_batch_norm", f"c = Conv(x, w) y = {batch_norm}", **folded)
    yield product(
        "conv_affine", f"a = Conv(x, w, b) m = Mul(number, a) c = Add(m, channels) y = {batch_norm}", **folded
    )
    yield product("grouped_conv_batch_norm", f"c = Conv<group = 2>(x, half, b) y = {batch_norm}", **folded)
    yield product(
        "transposed_conv_batch_norm", f"c = ConvTranspose<strides = [2, 2]>(x, w, b) y = {batch_norm}", **folded
    )
    yield product(
        "grouped_transposed_conv", f"c = ConvTranspose<group = 2>(x, half) y = {batch_norm}", has=["BatchNormalization"]
    )
    yield product("conv_read_twice", f"c = Conv(x, w) y = {batch_norm}", outputs="y c", has=["BatchNormalization"])
    yield product("conv_shared_weight", f"a = Conv(x, w) c = Conv(a, w) y = {batch_norm}", has=["BatchNormalization"])
    yield product("conv_times_columns", "c = Conv(x, w) y = Mul(c, columns)", has=["Mul"])
    yield product("conv_raises_rank", "c = Conv(x, w) y = Add(c, wide)", has=["Add"])
    yield product("conv_times_infinity", "c = Conv(x, w) y = Mul(c, inf)", has=["Mul"])
    yield product("pad_conv", "p = Pad(x, pads) y = Conv<pads = [1, 0, 1, 0]>(p, w)", **folded)
    yield product("reflect_conv", 'p = Pad<mode = "reflect">(x, pads) y = Conv(p, w)', has=["Pad"])
    yield product("pad_value_conv", "p = Pad(x, pads, number) y = Conv(p, w)", has=["Pad"])
    yield product("crop_conv", "p = Pad(x, crops) y = Conv(p, w)", has=["Pad"])
    yield product("pad_same_conv", 'p = Pad(x, pads) y = Conv<auto_pad = "SAME_UPPER">(p, w)', has=["Pad"])
    yield product("matmul_bias", "m = MatMul(x, matrix) y = Add(b, m)", has=["Gemm"], max_launches=1)
    yield product("matmul_plus_channels", "m = MatMul(x, matrix) y = Add(channels, m)", lacks=["Gemm"])


def duplicates() -> Iterator[Case]:
    inputs = {"x": normal(50, 50)}
    constants = {"zero": 0.0, "also_zero": 0.0, "minus_zero": -0.0}
    twice = "a = Greater(x, zero) b = Greater(x, also_zero) i = NonZero(a) j = NonZero(b) y = Add(i, j)"
    yield case("repeated_nodes", twice, inputs, constants, max_waits=1)
    nodes = "a = Softmax<axis = 0>(x) b = Softmax<axis = 1>(x) y = Sub(a, b) p = Div(x, zero) n = Div(x, minus_zero)"
    yield case("nearly_repeated_nodes", nodes, inputs, constants, "y p n")


def extremes() -> Iterator[Case]:
    """Graphs that match a rule, with values or shapes that its usual form would get wrong."""
    half = np.float16
    nodes = "p = Mul(x, x) v = ReduceMean(p, axes) e = Add(v, eps) r = Sqrt(e) n = Div(x, r) c = Cast<to = 1>(n) y = Mul(c, w)"
    constants = {"axes": [-1], "eps": half(1e-3), "w": np.full(4, 1e5, np.float32)}
    yield case("norm_widened_then_scaled", nodes, {"x": normal(3, 4, dtype=half)}, constants, rtol=3e-3, has=[NORM])
    constants = {"w": (normal(2, 2, 1) * 30).astype(half), "scale": half(30000)}
    inputs = {"x": (normal(1, 2, 5) / 1000).astype(half)}
    yield case("half_conv_large_scale", "c = Conv(x, w) y = Mul(c, scale)", inputs, constants, rtol=3e-3)

    integers = {"q": (normal(3, 4) * 3).astype(np.int32), "k": (normal(4, 5) * 3).astype(np.int32), "v": normal(5, 2)}
    nodes = "s = MatMul(q, k) c = Cast<to = 1>(s) t = Div(c, eight) p = Softmax(t) y = MatMul(p, v)"
    yield case("attention_integer_scores", nodes, integers, {"eight": 8.0}, has=[ATTENTION])
    repeats = " ".join(
        f"{n}1 = Unsqueeze({n}, two) {n}2 = Expand({n}1, repeated) {n}3 = Reshape({n}2, merged)" for n in "kv"
    )
    nodes = f"{repeats} t = Transpose<perm = [0, 1, 3, 2]>(k3) f = Mul(t, factor) s = MatMul(q, f) p = Softmax(s) y = MatMul(p, v3)"
    for name, queries, factor in [
        ("one_head", (1, 1, 3, 8), ()),
        ("matrix", (3, 8), ()),
        ("factors", (1, 4, 3, 8), (4, 1, 1)),
    ]:
        inputs = {"q": normal(*queries), "k": normal(1, 2, 5, 8), "v": normal(1, 2, 5, 8)}
        constants = {
            "two": [2],
            "repeated": [1, 2, 2, 5, 8],
            "merged": [1, 4, 5, 8],
            "factor": np.full(factor, 0.5, "f"),
        }
        yield case(f"grouped_queries_{name}", nodes, inputs, constants, has=[ATTENTION])

    steps = " ".join(f"y{step}, h{step + 1} = GRU<hidden_size = 32>(x, w, r, , , h{step})" for step in range(8))
    constants = {"w": normal(1, 96, 32) / 6, "r": normal(1, 96, 32) / 6}
    inputs = {"x": normal(1, 1, 32), "h0": normal(1, 1, 32)}
    yield case("shared_recurrent_weights", steps, inputs, constants, "h8", max_bytes=30_000)
    nodes = "a = ConstantOfShape(large) b = ConstantOfShape(kernel) c = Conv(a, b) y = Add(c, x)"
    branches = f"y = If(go) <then_branch = yes () => (float[N] y) {{ {nodes} }}, else_branch = no () => (float[N] z) {{ z = Neg(x) }}>"
    constants = {"large": [1, 1, 1400, 1400], "kernel": [1, 1, 700, 700]}
    yield case(
        "heavy_constant_is_not_folded",
        branches,
        {"x": [1.0], "go": False},
        constants,
        expected={"y": [-1.0]},
        has=["Conv"],
    )


def cases() -> Iterator[Case]:
    for group in (activations, norms, attentions, products, duplicates, extremes):
        yield from group()
