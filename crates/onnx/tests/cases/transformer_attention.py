"""The attention operators' cases in the suite `transformer`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from case import GENERATOR, Arrays, Case, case, normal
from transformer_nodes import F16, halves, i32, in_order, ms, node, outputs_of, tables, without

# A mask adds -10,000 to the scores of a row that is all padding, which leaves them three decimal places in f32.
ALL_PADDING = {"atol": 2e-3}


def standard(name: str, inputs: Arrays, outputs: str = "y", settings: Any = None, **attributes: Any) -> Case:
    text = node("Attention", in_order("q k v mask past_k past_v lengths", inputs), outputs, **attributes)
    settings = {"reference": True, "opset": 25, **(settings or {})}
    return case(f"standard_{name}", text, inputs, outputs=outputs.replace("_", ""), **settings)


def standard_attention() -> Iterator[Case]:
    def operands(queries: int, keys: int) -> Arrays:
        return {"q": normal(2, 4, queries, 8), "k": normal(2, 2, keys, 8), "v": normal(2, 2, keys, 6)}

    one_launch = {"max_launches": 1, "max_waits": 0}
    yield standard("causal", operands(70, 70), settings=one_launch, is_causal=1)
    yield standard("window", operands(9, 12), settings=one_launch, left_window_size=2, right_window_size=3)
    yield standard("left_window", operands(9, 12), settings=one_launch, left_window_size=2)
    yield standard("right_window", operands(9, 12), settings=one_launch, right_window_size=1)
    yield standard("huge_window", operands(3, 5), left_window_size=2**63 - 1, right_window_size=2**63 - 1)
    yield standard("same_lengths", {**operands(2, 9), "lengths": np.array([5, 5])}, settings=one_launch, is_causal=1)
    for lengths in ([0, 0], [2, 2], [0, 7], [9, 4]):
        inputs = {**operands(4, 9), "lengths": np.array(lengths), "mask": normal(4, 9)}
        name = "_".join(map(str, lengths))
        yield standard(f"lengths_{name}", inputs, settings={"max_waits": 0}, is_causal=1, left_window_size=2)
        yield standard(f"lengths_{name}_softcap", inputs, is_causal=1, softcap=2.0)
        yield standard(f"lengths_{name}_weights", inputs, "y _ _ w", is_causal=1, qk_matmul_output_mode=3)
    yield standard("softcap_in_chunks", {**operands(300, 310), "mask": normal(300, 310) > 0}, is_causal=1, softcap=2.0)
    for past in (0, 5):
        inputs = {**operands(3, 3), "past_k": normal(2, 2, past, 8), "past_v": normal(2, 2, past, 6)}
        yield standard(f"past_{past}", inputs, "y pk pv", {"max_launches": 5, "max_waits": 0}, is_causal=1)
    yield standard("f64_softmax", operands(3, 5), softmax_precision=11)
    yield standard("f16", halves(operands(5, 5)), settings={**F16, **one_launch}, is_causal=1)
    yield standard("no_keys", operands(3, 0), settings={"expected": {"y": np.zeros((2, 4, 3, 6), np.float32)}})

    clean = {**operands(2, 6), "lengths": np.array([3, 5])}
    unused = (np.arange(6) >= clean["lengths"][:, None])[:, None, :, None]
    dirty = {**clean, "k": np.where(unused, np.nan, clean["k"]), "v": np.where(unused, np.nan, clean["v"])}
    for softcap in (0.0, 2.0):
        settings = {"expected": outputs_of(standard("", clean, softcap=softcap))}
        yield standard(f"nan_in_unused_cache_{softcap}", dirty, settings=settings, softcap=softcap)

    yield standard(
        "bad_heads", {**operands(2, 2), "q": normal(2, 3, 2, 8)}, settings={"error": "do not suit each other"}
    )
    yield standard("bad_mask", {**operands(2, 2), "mask": normal(3, 2)}, settings={"error": "does not broadcast"})
    bad_past = {**operands(2, 2), "past_k": normal(2, 2, 3, 8), "past_v": normal(2, 2, 4, 6)}
    yield standard("bad_past", bad_past, settings={"error": "the past value has the shape [2, 2, 4, 6]"})


def gqa_inputs(new: int, past: int, lengths: list[int], total: int | None = None) -> Arrays:
    """Four heads of 16, on two KV heads. A cache of fixed capacity has zeros where it is unused."""
    batch = len(lengths)
    total = total or max(lengths)
    is_used = np.arange(past) < np.array(lengths)[:, None] - new if total <= past else np.ones((batch, past))
    return {
        "q": normal(batch, new, 64),
        "k": normal(batch, new, 32),
        "v": normal(batch, new, 32),
        "past_k": normal(batch, 2, past, 16) * is_used[:, None, :, None].astype(np.float32),
        "past_v": normal(batch, 2, past, 16) * is_used[:, None, :, None].astype(np.float32),
        "last": i32(lengths) - 1,
        "total": i32(total),
    }


def gqa(name: str, inputs: Arrays, settings: Any = None, **attributes: Any) -> Case:
    order = "q k v past_k past_v last total cos sin ids bias sinks k_scale v_scale q_norm k_norm counts"
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int("cos" in inputs), **attributes}
    text = ms("GroupQueryAttention", in_order(order, without(inputs, "is_token")), "y pk pv", **attributes)
    if "is_token" in inputs:
        text = text.replace("y,", "padded,", 1) + "y = Mul(padded, is_token)"
    return case(f"gqa_{name}", text, inputs, outputs="y pk pv", **{"max_waits": 0, **(settings or {})})


def group_query_attention() -> Iterator[Case]:
    # New tokens, the past, the sequences' lengths and the total length. Then the most launches, with RoPE.
    steps: dict[str, tuple[Any, int]] = {
        "prompt": ((6, 0, [6, 6], 6), 3),
        "first_token": ((1, 0, [1], 1), 3),
        "ragged_prompt": ((6, 0, [6, 2, 1], 6), 4),
        "step": ((1, 7, [8, 8], 8), 6),
        "ragged_step": ((1, 7, [8, 3, 1], 8), 9),
        "padded_step": ((1, 7, [5], 8), 5),
        "prompt_after_past": ((5, 4, [9], 9), 6),
        "padded_prompt_after_past": ((3, 6, [7], 9), 6),
        "fixed_prompt": ((5, 12, [5, 3], 5), 5),
        "fixed_step": ((1, 12, [7], 7), 4),
        "fixed_ragged_step": ((1, 12, [7, 12, 1], 12), 12),
        "fixed_prompt_after_past": ((5, 12, [9], 9), 4),
    }
    for step, (sizes, launches) in steps.items():
        inputs = gqa_inputs(*sizes)
        new, _, lengths, total = sizes
        rotary = {**inputs, **tables(16, 8)}
        packed = {**without(rotary, "k v"), "q": np.concatenate([inputs[name] for name in "qkv"], 2)}
        sinks = {**inputs, "sinks": normal(4)}
        bias = normal(len(lengths), 1, new, total)
        yield gqa(step, inputs, scale=0.1)
        yield gqa(f"{step}_rotary", rotary, {"max_launches": launches})
        yield gqa(f"{step}_rotary_f16", halves(rotary), F16)
        yield gqa(f"{step}_packed", packed, {"max_launches": launches}, rotary_interleaved=1)
        yield gqa(f"{step}_position_ids", {**rotary, "ids": GENERATOR.integers(0, 8, (len(lengths), new))})
        yield gqa(f"{step}_window", inputs, local_window_size=3)
        yield gqa(f"{step}_bias", {**inputs, "bias": bias})
        yield gqa(f"{step}_sinks", sinks)
        yield gqa(f"{step}_softcap_bias", {**inputs, "bias": bias}, softcap=1.5)
        # With a window and a bias, ONNX Runtime has other results for a prompt's padding, which nothing reads.
        tokens = {"bias": bias, "is_token": np.float32(np.arange(new) < np.array(lengths)[:, None])[:, :, None]}
        yield gqa(f"{step}_sinks_window_bias", {**sinks, **tokens}, local_window_size=3)
        yield gqa(f"{step}_softcap_window_bias", {**inputs, **tokens}, softcap=1.5, local_window_size=3)
        yield gqa(f"{step}_not_causal", inputs, causal=0)

    prompt = gqa_inputs(4, 0, [4, 4])
    yield gqa("no_past", without(prompt, "past_k past_v"))
    yield gqa("partial_rotary", {**gqa_inputs(1, 3, [4]), "q": normal(1, 1, 128), **wide_heads(), **tables(8, 8)})
    yield gqa("smooth_softmax", prompt, smooth_softmax=1)
    yield gqa("sinks_softcap", {**prompt, "sinks": normal(4)}, softcap=1.5)
    yield gqa("sinks_f16", halves({**prompt, "sinks": normal(4)}), F16)
    yield gqa("softcap_f16", halves(prompt), F16, softcap=1.5)
    hidden_row = np.where(np.arange(4)[:, None] == 2, np.float32(-np.inf), normal(1, 4, 4, 4))
    yield gqa("fully_masked_row", {**prompt, "bias": hidden_row})
    yield gqa("lengths_as_a_column", halves({**without(prompt, "last"), "last": i32([[3], [1]])}), F16)
    yield gqa("shared_cache", {**gqa_inputs(0, 6, [6]), "q": normal(1, 1, 64), **tables(8, 8)})

    # ONNX Runtime takes a prompt after a past for one sequence at a time.
    batch = {**gqa_inputs(3, 5, [8, 6]), **tables(8, 8)}
    rows = [
        {**batch, **{name: array[[row]] for name, array in without(batch, "total cos sin").items()}} for row in (0, 1)
    ]
    alone = [outputs_of(gqa("", row)) for row in rows]
    joined = {name: np.concatenate([outputs[name] for outputs in alone]) for name in alone[0]}
    yield gqa("batch_of_prompts_after_past", batch, {"expected": joined})

    def normalized(x: np.ndarray, weight: np.ndarray, epsilon: float) -> np.ndarray:
        heads = x.reshape(2, 4, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

    normed = {**prompt, **tables(8, 8), "q_norm": normal(16), "k_norm": normal(16)}
    by_hand = {
        "q": normalized(prompt["q"], normed["q_norm"], 0.5),
        "k": normalized(prompt["k"], normed["k_norm"], 0.25),
    }
    expected = outputs_of(gqa("", {**without(normed, "q_norm k_norm"), **by_hand}))
    yield gqa("qk_norm", normed, {"expected": expected}, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)

    # As exporters write it. A mask of more than 1,024 elements is summed on the device.
    # There that sum, and attention to so many keys, may each take two launches.
    from_mask = """
        sums = ReduceSum(mask, one) positions = Sub(sums, one) last = Cast<to = 6>(positions)
        shape = Shape(mask) width = Gather(shape, second) total = Cast<to = 6>(width)
    """ + ms(
        "GroupQueryAttention",
        "q k v past_k past_v last total cos sin",
        "y pk pv",
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )
    for past, launches in ((20, 6), (1100, 12)):
        inputs = {**without(gqa_inputs(1, past, [past + 1]), "last total"), "mask": np.ones((1, past + 1), np.int64)}
        constants = {**tables(1200, 8), "one": [1], "second": 1}
        yield case(f"gqa_from_mask_{past}", from_mask, inputs, constants, "y pk pv", max_launches=launches, max_waits=0)

    yield gqa("bad_total", gqa_inputs(1, 3, [4], 7), {"error": "total_sequence_length is 7"})
    yield gqa("bad_tables", {**gqa_inputs(4, 0, [4]), **tables(3, 8)}, {"error": "out of range for a cos_cache of 3"})
    yield gqa("bad_heads", prompt, {"error": "do not divide"}, num_heads=2**62)
    yield gqa("quantized_cache", prompt, {"error": "a quantised KV cache"}, k_quant_type="PER_TENSOR")
    yield gqa("windowed_cache", prompt, {"error": "sliding_window_cache = 1"}, sliding_window_cache=1)
    yield gqa("padded_chunks", {**prompt, "counts": i32([4, 4])}, {"error": "query_seqlens"})
    text = ms("GroupQueryAttention", "q k v past_k past_v last total", num_heads=4, kv_num_heads=2)
    yield case("gqa_bad_length", text, without(prompt, "last"), {"last": i32([3, 4])}, error="seqlens_k has 4")


def wide_heads() -> Arrays:
    """ONNX Runtime rotates a multiple of 16 elements, so a partial rotation needs heads of 32."""
    return {"k": normal(1, 1, 64), "v": normal(1, 1, 64), "past_k": normal(1, 2, 3, 32), "past_v": normal(1, 2, 3, 32)}


def masks(queries: int, keys: int) -> Arrays:
    """Each form of a padding mask, for two sequences."""
    by_query = i32(normal(2, queries, keys) > 0)
    by_query[:, :, 0] = 1
    return {"lengths": i32([keys, 2]), "by_key": i32([np.arange(keys) != 1, np.arange(keys) < 2]), "by_query": by_query}


def mha(name: str, inputs: Arrays, outputs: str = "y", settings: Any = None, **attributes: Any) -> Case:
    order = "q k v bias mask attention_bias past_k past_v used beams"
    text = ms("MultiHeadAttention", in_order(order, inputs), outputs, num_heads=2, **attributes)
    return case(f"mha_{name}", text, inputs, outputs=outputs, **{"max_waits": 0, **(settings or {})})


def multi_head_attention() -> Iterator[Case]:
    cross = {"q": normal(2, 3, 16), "k": normal(2, 5, 16), "v": normal(2, 5, 12)}
    own = {"q": normal(2, 5, 16), "k": normal(2, 5, 16), "v": normal(2, 5, 16)}
    yield mha("cross", cross, settings={"max_launches": 1}, scale=0.2)
    yield mha("bias", {**cross, "bias": normal(44)}, settings={"max_launches": 4})
    yield mha("f16", halves({**own, "bias": normal(48), "mask": masks(5, 5)["by_key"]}), settings=F16)
    for form, mask in {**masks(3, 5), "running_totals": i32([5, 2, 0, 3, 6, 0, 5, 10])}.items():
        yield mha(f"mask_{form}", {**cross, "mask": mask}, settings={"max_launches": 1})
    yield mha("mask_filter_value", {**cross, "mask": i32([4, 1])}, mask_filter_value=-1.5)
    yield mha("all_padding", {**cross, "mask": i32([0, 3])}, settings=ALL_PADDING)
    yield mha(
        "causal_all_padding", {**own, "mask": i32([[0, 0, 1, 1, 1], [0] * 5])}, "y", ALL_PADDING, unidirectional=1
    )
    for batch, heads in ((1, 1), (1, 2), (2, 1), (2, 2)):
        yield mha(
            f"attention_bias_{batch}_{heads}",
            {**cross, "mask": i32([4, 2]), "attention_bias": normal(batch, heads, 3, 5)},
        )
    for new, old in ((1, 4), (3, 4), (3, 0)):
        inputs = {name: normal(2, new, 16) for name in "qkv"} | {
            name: normal(2, 2, old, 8) for name in ("past_k", "past_v")
        }
        yield mha(f"past_{old}_new_{new}", inputs, "y pk pv", {"max_launches": 5}, unidirectional=1)
        inputs |= {"bias": normal(48), "mask": masks(new, old + new)["by_key"]}
        yield mha(f"past_{old}_new_{new}_masked", inputs, "y pk pv", unidirectional=1)
    cached = {"q": normal(2, 1, 16), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 8), "bias": normal(48)}
    yield mha("cached_cross", cached)
    yield mha("present_without_past", {**own, "bias": normal(48)}, "y pk pv")

    plain = outputs_of(mha("", own, "y pk pv"))
    queries = own["q"].reshape(2, 5, 2, 8).transpose(0, 2, 1, 3)
    bias = normal(1, 2, 5, 5)
    biased = outputs_of(mha("", {**own, "attention_bias": bias}, "y pk pv", scale=0.5))
    scores = queries @ plain["pk"].transpose(0, 1, 3, 2) * 0.5 + bias
    yield mha(
        "scores", {**own, "attention_bias": bias}, "y pk pv qk", {"expected": {**biased, "qk": scores}}, scale=0.5
    )

    packed = np.stack([own[name].reshape(2, 5, 2, 8) for name in "qkv"], 3)
    settings = {"expected": {"y": plain["y"]}, "max_launches": 1}
    yield mha("packed_qkv", {"q": packed}, settings=settings)
    yield mha("packed_kv", {"q": own["q"], "k": packed[:, :, :, 1:]}, settings=settings)
    bias = normal(48)
    yield mha(
        "packed_qkv_bias",
        {"q": packed, "bias": bias},
        settings={"expected": outputs_of(mha("", {**own, "bias": bias}))},
    )

    past = {"past_k": normal(2, 2, 3, 8), "past_v": normal(2, 2, 3, 8)}
    grown = outputs_of(mha("", {**own, **past}, "y pk pv", unidirectional=1))
    fixed = {**own, **{name: with_room(array, 7) for name, array in past.items()}, "used": i32([3])}
    expected = {"y": grown["y"], "pk": with_room(grown["pk"], 2), "pv": with_room(grown["pv"], 2)}
    yield mha("fixed_cache", fixed, "y pk pv", {"expected": expected}, unidirectional=1)
    yield mha("full_cache", {**fixed, "used": i32([6])}, settings={"error": "do not fit a cache of 10"})
    yield mha("beams", {**fixed, "beams": i32(np.zeros((2, 1, 10)))}, settings={"error": "cache_indirection"})
    yield mha("bad_mask", {**cross, "mask": i32([1, 2, 3])}, settings={"error": "does not suit 2 sequences"})
    yield mha("causal_cross", cross, settings={"error": "unidirectional"}, unidirectional=1)


def with_room(cache: np.ndarray, positions: int) -> np.ndarray:
    return np.pad(cache, [(0, 0)] * (cache.ndim - 2) + [(0, positions), (0, 0)], constant_values=7)


def projecting(name: str, inputs: Arrays, outputs: str = "y", settings: Any = None, **attributes: Any) -> Case:
    text = ms(
        "Attention", in_order("x w bias mask past attention_bias used", inputs), outputs, num_heads=2, **attributes
    )
    return case(f"projecting_{name}", text, inputs, outputs=outputs, **{"max_waits": 0, **(settings or {})})


def projecting_attention() -> Iterator[Case]:
    bert = {"x": normal(2, 5, 12), "w": normal(12, 48) / 3, "bias": normal(48) / 3}
    yield projecting("plain", bert, settings={"max_launches": 2}, scale=0.2)
    yield projecting("f16", halves({**bert, "mask": i32([5, 2])}), settings=F16)
    yield projecting(
        "hidden_sizes", {**bert, "bias": normal(44), "w": normal(12, 44) / 3}, qkv_hidden_sizes=[16, 16, 12]
    )
    yield projecting("attention_bias", {**bert, "mask": i32([5, 2]), "attention_bias": normal(1, 2, 5, 5)})
    yield projecting("all_padding", {**bert, "mask": i32([0, 2])}, settings=ALL_PADDING)
    yield projecting("ends_and_starts", {**bert, "mask": i32([5, 4, 2, 0])}, settings={"max_launches": 2})
    for form, mask in masks(5, 5).items():
        yield projecting(f"mask_{form}", {**bert, "mask": mask}, settings={"max_launches": 2})
    for past in (0, 3):
        for form, mask in masks(5, past + 5).items():
            inputs = {**bert, "mask": mask, "past": normal(2, 2, 2, past, 8)}
            yield projecting(f"past_{past}_{form}", inputs, "y present", unidirectional=1)
    yield projecting(
        "step", {**bert, "x": normal(2, 1, 12), "past": normal(2, 2, 2, 4, 8)}, "y present", unidirectional=1
    )

    gpt = {**bert, "past": normal(2, 2, 2, 3, 8)}
    megatron = i32(np.tril(np.ones((2, 1, 10, 10))))
    grown = outputs_of(projecting("", gpt, "y present", unidirectional=1))
    yield projecting("megatron_mask", {**gpt, "mask": megatron}, "y present", {"expected": grown})
    fixed = {**gpt, "past": with_room(gpt["past"], 7), "used": i32(3)}
    settings = {"expected": {**grown, "present": with_room(grown["present"], 2)}}
    yield projecting("fixed_cache", fixed, "y present", settings, unidirectional=1, past_present_share_buffer=1)

    for rotary_dim in (8, 4):
        angles = np.arange(8)[:, None] * 10_000.0 ** (-np.arange(0, rotary_dim, 2) / rotary_dim)
        constants = {
            "cos": np.float32(np.cos(angles)),
            "sin": np.float32(np.sin(angles)),
            "start": [3],
            "zero": 0,
            "one": 1,
        }
        written_out = (
            "product = MatMul(x, w) qkv = Add(product, bias) q, k, v = Split<axis = 2, num_outputs = 3>(qkv) "
            + "past_k = Gather(past, zero) past_v = Gather(past, one) "
            + "".join(
                ms("RotaryEmbedding", f"{x} start cos sin", f"r{x}", num_heads=2, rotary_embedding_dim=rotary_dim)
                for x in "qk"
            )
            + ms("MultiHeadAttention", "rq rk v _ _ _ past_k past_v", "y pk pv", num_heads=2, unidirectional=1)
        )
        y, keys, values = outputs_of(case("", written_out, gpt, constants, "y pk pv")).values()
        settings = {"expected": {"y": y, "present": np.stack([keys, values])}}
        attributes = {"unidirectional": 1, "do_rotary": 1, "rotary_embedding_dim": rotary_dim}
        yield projecting(f"rotary_{rotary_dim}", gpt, "y present", settings, **attributes)
    yield projecting("bad_sizes", bert, settings={"error": "48 columns"}, qkv_hidden_sizes=[16, 16, 2**62])

    # Weights of 7 bits, since ONNX Runtime's products of u8 and i8 saturate on some CPUs.
    for name, columns, dtype in (("by_tensor", (), np.uint8), ("by_column", (48,), np.int8)):
        inputs = {
            "x": GENERATOR.integers(0, 256, (2, 5, 12), np.uint8),
            "mask": i32([8, 4]),
            "past": normal(2, 2, 2, 3, 8),
        }
        constants = {
            "w": GENERATOR.integers(0, 64, (12, 48)).astype(dtype),
            "bias": normal(48),
            "x_scale": 0.02,
            "w_scale": GENERATOR.uniform(0.005, 0.02, columns).astype(np.float32),
            "x_zero": np.uint8(120),
            "w_zero": GENERATOR.integers(28, 36, columns).astype(dtype),
        }
        text = ms(
            "QAttention", "x w bias x_scale w_scale mask x_zero w_zero past", "y present", num_heads=2, unidirectional=1
        )
        yield case(f"quantized_attention_{name}", text, inputs, constants, "y present", max_waits=0)
    text = ms("QAttention", "x w bias x_scale w_scale", num_heads=2, scale=0.001)
    yield case("quantized_attention_no_zero_points", text, {"x": inputs["x"] // 8}, constants, max_launches=3)
