"""Attention in its several operators, RoPE, caches, and the nodes that ONNX Runtime's optimisers write.

Where ONNX Runtime has no CPU kernel for a form, the answers are those of an equivalent model that it can run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from case import GENERATOR, Case, case, normal
from transformer_attention import group_query_attention, multi_head_attention, projecting_attention, standard_attention
from transformer_nodes import F16, halves, i32, in_order, ms, node, outputs_of, tables, without


def rotary_embedding() -> Iterator[Case]:
    ids = {"offset": [3], "run": [[2, 3, 4]] * 2, "any": [[5, 0, 2], [1, 1, 7]]}
    for form, positions in ids.items():
        launches = 3 if form == "any" else 1
        for rank, x in ((3, normal(2, 3, 16)), (4, normal(2, 2, 3, 8))):
            inputs = {"x": x, "ids": np.array(positions), **tables(8, 4)}
            name = f"rotary_{form}_{rank}d"
            yield case(name, ms("RotaryEmbedding", "x ids cos sin"), inputs, max_launches=launches, max_waits=0)
            yield case(f"{name}_f16", ms("RotaryEmbedding", "x ids cos sin", interleaved=1), halves(inputs), **F16)
            text = ms("RotaryEmbedding", "x ids cos sin", num_heads=2, rotary_embedding_dim=4, scale=2.0)
            yield case(f"{name}_partial", text, {**inputs, **tables(8, 2)})
    inputs = {"x": normal(2, 3, 16), "ids": np.array(ids["run"]), **tables(8, 4)}
    text = node("RotaryEmbedding", "x cos sin ids", num_heads=2)
    yield case("rotary_standard", text, inputs, opset=23, max_launches=1, max_waits=0)
    yield case("rotary_bad_position", text, {**inputs, "ids": inputs["ids"] + 4}, opset=23, error="out of range")
    yield case("rotary_bad_tables", text, {**inputs, **tables(8, 3)}, opset=23, error="cos_cache is for 6")


def caches_and_states() -> Iterator[Case]:
    for name, starts, mode, axis in (
        ("same", [3, 3], "linear", -2),
        ("ragged", [0, 4], "linear", -2),
        ("circular", [5, 17], "circular", -2),
        ("last_axis", [1, 3], "linear", 3),
    ):
        update = normal(2, 3, 6, 2) if axis == 3 else normal(2, 3, 2, 5)
        inputs = {"cache": normal(2, 3, 6, 5), "update": update, "starts": np.array(starts)}
        text = node("TensorScatter", "cache update starts", mode=mode, axis=axis)
        yield case(f"tensor_scatter_{name}", text, inputs, opset=24, max_waits=0)
    yield case(
        "tensor_scatter_past_the_end", text, {**inputs, "starts": np.array([0, 4])}, opset=24, error="out of range"
    )

    for rule, gates in (("linear", ""), ("gated", "decay"), ("delta", "beta"), ("gated_delta", "decay beta")):
        for tokens, decay_width in ((1, 2), (70, 2), (20, 16)):
            keys = normal(2, tokens, 2, 8)
            inputs = {
                "q": normal(2, tokens, 32),
                "k": (keys / np.linalg.norm(keys, axis=3, keepdims=True)).reshape(2, tokens, 16),
                "v": normal(2, tokens, 12),
                "state": normal(2, 2, 8, 6),
                "decay": -np.abs(normal(2, tokens, decay_width)) / 4,
                "beta": GENERATOR.random((2, tokens, 2), np.float32),
            }
            inputs["decay"][0, tokens // 2] = -np.inf
            inputs = {name: inputs[name] for name in f"q k v state {gates}".split()}
            order = in_order("q k v state decay beta", inputs)
            text = node("LinearAttention", order, "y next", q_num_heads=4, kv_num_heads=2, update_rule=rule)
            limits: dict[str, Any] = {"max_waits": 0, "max_launches": 5 if tokens == 1 else 60}
            yield case(
                f"linear_attention_{rule}_{tokens}", text, inputs, outputs="y next", opset=29, reference=True, **limits
            )
    for tokens in (1, 12):
        # As in Qwen3.5, which has more heads of values than of queries and keys.
        inputs = {"q": normal(1, tokens, 16), "k": normal(1, tokens, 16) / 3, "v": normal(1, tokens, 24)}
        inputs |= {
            "state": normal(1, 4, 8, 6),
            "decay": -np.abs(normal(1, tokens, 4)),
            "beta": np.abs(normal(1, tokens, 4)) / 3,
        }
        text = ms("LinearAttention", "q k v state decay beta", "y next", q_num_heads=2, kv_num_heads=4)
        yield case(f"linear_attention_microsoft_{tokens}", text, inputs, outputs="y next")

    for taps, length, dilation in ((4, 1, 1), (4, 9, 1), (6, 9, 2)):
        inputs = {
            "x": normal(2, 5, length),
            "w": normal(5, 1, taps),
            "b": normal(5),
            "state": normal(2, 5, (taps - 1) * dilation),
        }
        text = ms("CausalConvWithState", "x w b state", "y next", activation="silu", dilation=dilation)
        yield case(f"causal_conv_{taps}_taps_{length}", text, inputs, outputs="y next", max_waits=0)
    yield case("causal_conv_2d", ms("CausalConvWithState", "x w", ndim=2), inputs, error="ndim = 2")

    for name, chosen in {
        "few_tokens": GENERATOR.integers(0, 5, (2, 2)),
        "many_tokens": GENERATOR.integers(0, 5, (37, 2)),
        "one_expert": np.full((23, 1), 3),
        "most_blocks": np.repeat(np.arange(5), [6, 6, 6, 6, 1])[:, None],
    }.items():
        inputs = {"x": normal(len(chosen), 7), "w": normal(5, 7, 3), "chosen": chosen, "b": normal(5, 3)}
        expected = {"y": np.einsum("mk,mskn->msn", inputs["x"], inputs["w"][chosen]) + inputs["b"][chosen]}
        text = node("GroupedMatMul", "x w chosen b")
        yield case(f"grouped_matmul_{name}", text, inputs, opset=29, expected=expected, max_waits=0)
    yield case("grouped_matmul_no_such_group", text, {**inputs, "chosen": chosen + 1}, opset=29, error="out of range")


def norms() -> Iterator[Case]:
    vectors = {"gamma": normal(16), "beta": normal(16), "bias": normal(16)}
    for operator, name, inputs in (
        ("SkipLayerNormalization", "skip_layer_norm", "x skip gamma beta bias"),
        ("SkipSimplifiedLayerNormalization", "skip_rms_norm", "x skip gamma bias"),
    ):
        given = {"x": normal(2, 3, 16), "skip": normal(2, 3, 16)}
        with_sum = ms(operator, inputs, "y _ _ sum", epsilon=0.25)
        small = {name: array / 1000 for name, array in given.items()}
        yield case(name, ms(operator, "x skip gamma"), small, vectors, max_launches=1, max_waits=0)
        yield case(f"{name}_sum", with_sum, given, vectors, "y sum", max_launches=2)
        yield case(f"{name}_f16", with_sum, halves(given), halves(vectors), "y sum", **F16)
        yield case(f"{name}_shared_skip", with_sum, {**given, "skip": normal(3, 16)}, vectors, "y sum")
        yield case(f"{name}_tokens", with_sum, {"x": normal(3, 16), "skip": normal(3, 16)}, vectors, "y sum")
        yield case(f"{name}_statistics", ms(operator, inputs, "y mean inverse"), given, vectors, "y mean inverse")
        projected = {"h": normal(2, 3, 80), "skip": given["skip"]}
        constants = {**vectors, "w": normal(80, 16)}
        yield case(
            f"{name}_after_product", f"x = MatMul(h, w) {with_sum}", projected, constants, "y sum", max_launches=2
        )
        yield case(f"{name}_bad_skip", with_sum, {**given, "skip": normal(2, 16)}, vectors, error="does not suit")

    constants = {"words": normal(90, 16), "places": normal(9, 16), "segments": normal(2, 16), **vectors}
    tokens = {"ids": i32(GENERATOR.integers(0, 90, (2, 4))), "types": i32([[0, 0, 1, 1], [0, 1, 1, 1]])}
    tokens |= {"mask": i32([[1, 1, 1, 1], [1, 1, 0, 0]]), "at": i32([[3, 1, 8, 0]])}
    for name, inputs, launches in (
        ("bert", "ids types words places segments gamma beta mask", 4),
        ("distilbert", "ids _ words places _ gamma beta", 4),
        ("position_ids", "ids types words places segments gamma beta mask at", 5),
    ):
        text = ms("EmbedLayerNormalization", inputs, "y lengths sum")
        yield case(f"embed_{name}", text, tokens, constants, "y lengths sum", max_launches=launches, max_waits=0)
    yield case("embed_f16", text, tokens, halves(constants), "y lengths sum", **F16)
    yield case("embed_bad_token", text, {**tokens, "ids": tokens["ids"] + 90}, constants, error="out of range")

    images = {"x": normal(2, 16, 3, 5), "skip": normal(2, 16)}
    constants = {**vectors, "last": [2, 3]}
    text = "rows = Unsqueeze(skip, last) t = Add(x, rows) sum = Add(t, shift)"
    text += " plain = GroupNormalization<num_groups = 4>(x, gamma, beta) n = GroupNormalization<num_groups = 4>(sum, gamma, beta)"
    text += " s = Sigmoid(n) y = Mul(n, s)"
    answers = outputs_of(case("", text, images, {**constants, "shift": vectors["bias"][:, None, None]}, "plain y sum"))
    text = ms("GroupNorm", "x gamma beta", groups=4, activation=0, channels_last=0)
    yield case("group_norm_channels_first", text, images, vectors, expected={"y": answers["plain"]})
    nhwc = {name: array.transpose(0, 2, 3, 1) for name, array in {**answers, "x": images["x"]}.items()}
    text = ms("GroupNorm", "x gamma beta", groups=4, activation=1)
    yield case("group_norm_silu", text, {"x": nhwc["sum"]}, vectors, expected={"y": nhwc["y"]})
    text = ms("SkipGroupNorm", "x gamma beta skip bias", "y sum", groups=4, activation=1)
    yield case("group_norm_skip", text, {**images, "x": nhwc["x"]}, vectors, "y sum", expected=without(nhwc, "plain x"))


def fused_nodes() -> Iterator[Case]:
    rows = {"x": normal(2, 3, 8) * 2, "bias": normal(8), "skip": normal(2, 3, 8)}
    for name, text in {
        "gelu": ms("Gelu", "x"),
        "fast_gelu": ms("FastGelu", "x"),
        "fast_gelu_bias": ms("FastGelu", "x bias"),
        "bias_gelu": ms("BiasGelu", "x bias"),
        "quick_gelu": ms("QuickGelu", "x"),
        "quick_gelu_as_silu": ms("QuickGelu", "x", alpha=1.0),
    }.items():
        yield case(name, text, rows, max_launches=1)
        yield case(f"{name}_f16", text, halves(rows), **F16)
    geglu = case("", "s = Add(x, bias) a, b = Split<axis = 2, num_outputs = 2>(s) g = Gelu(b) y = Mul(a, g)", rows)
    yield case("bias_split_gelu", ms("BiasSplitGelu", "x bias"), rows, expected=outputs_of(geglu), max_launches=1)
    yield case("bias_add", ms("BiasAdd", "x bias skip"), rows, expected={"y": sum(rows.values())}, max_launches=1)
    yield case("bias_gelu_bad_bias", ms("BiasGelu", "x bias"), {**rows, "bias": normal(3)}, error="does not suit")

    for name, a, b, attributes in (
        ("scaled", (2, 3, 4), (4, 5), {"alpha": 0.5}),
        ("both_transposed", (2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1, "alpha": -2.0}),
        ("batch_a", (3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        (
            "batches_transposed",
            (4, 2, 6, 3),
            (5, 2, 6, 4),
            {"transBatchA": 1, "transBatchB": 1, "transA": 1, "transB": 1},
        ),
        ("vector", (4,), (5, 4), {"transA": 1, "transB": 1, "alpha": 3.0}),
        ("vectors", (4,), (4,), {"alpha": 3.0}),
    ):
        yield case(f"fused_matmul_{name}", ms("FusedMatMul", "a b", **attributes), {"a": normal(*a), "b": normal(*b)})

    matrices = {"a": normal(3, 4), "b": normal(5, 4), "c": normal(5)}
    for activation, parameters in {
        **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
        **{name: {"activation_alpha": 0.3} for name in ("Elu", "LeakyRelu", "ThresholdedRelu")},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.25},
    }.items():
        text = ms("FusedGemm", "a b c", transB=1, activation=activation, **parameters)
        yield case(f"fused_gemm_{activation}", text, matrices, max_launches=1)
    yield case("fused_gemm_unknown", ms("FusedGemm", "a b", activation="Mish"), matrices, error='activation "Mish"')

    image = {"x": normal(2, 4, 6, 5), "z": normal(2, 6, 3, 5)}
    weights = {"w": normal(6, 2, 3, 2), "b": normal(6)}
    window: dict[str, Any] = {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}
    for activation, numbers in {
        "Relu": [],
        "Tanh": [],
        "LeakyRelu": [0.1],
        "Clip": [0.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }.items():
        listed = {"activation_params": numbers} if numbers else {}
        yield case(
            f"fused_conv_{activation}",
            ms("FusedConv", "x w b", activation=activation, **listed, **window),
            image,
            weights,
        )
    yield case("fused_conv_residual", ms("FusedConv", "x w b z", activation="Relu", **window), image, weights)
    y = outputs_of(case("", node("Conv", "x w b", **window), image, weights))["y"]
    x, w, y = (array.transpose(0, 2, 3, 1) for array in (image["x"], weights["w"], y))
    yield case("nhwc_conv", ms("NhwcConv", "x w b", **window), {"x": x}, {**weights, "w": w}, expected={"y": y})


def cases() -> Iterator[Case]:
    yield from standard_attention()
    yield from group_query_attention()
    yield from multi_head_attention()
    yield from projecting_attention()
    yield from rotary_embedding()
    yield from caches_and_states()
    yield from norms()
    yield from fused_nodes()
