"""The cases of train.jsonl: the gradient of every operation, at ordinary values and at its kinks and ties."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from oracle import DTYPES, UNARY, case, gradient_case, sample

INF, NAN = math.inf, math.nan
FLOATS = ("f32", "f64", "f16", "bf16")
REDUCTIONS = ("mean", "sum", "none")
F = "nn.functional."


def normal(*shape: int) -> torch.Tensor:
    return sample("f32", *shape)


def elementwise() -> Iterator[str]:
    points = [0.0, 0.25, -0.5, 0.875, 1.0, -1.0, 1.5, 3.0, -3.0, -6.25, 9.0, 30.0, -30.0, NAN]
    extras: dict[str, dict[str, Any]] = {F + "leaky_relu": {"negative_slope": 0.2}, F + "elu": {"alpha": 1.5}}
    names = [op for op in UNARY if not op.startswith(("is", "logical"))]
    for op in [*names, "ndtr", *extras, F + "hardswish", F + "hardsigmoid", F + "mish"]:
        # At NaN, what PyTorch's kernels give for these depends on how they compare.
        values = points[:-1] if op.startswith((F + "hard", F + "elu")) else points
        # Even in f64, PyTorch's derivative for hardsigmoid is the f32 nearest to a sixth.
        for dtype in (dtype for dtype in FLOATS if (op, dtype) != (F + "hardsigmoid", "f64")):
            x = torch.tensor([x for x in values if dtype != "f16" or not abs(x) > 9], dtype=DTYPES[dtype])
            yield gradient_case(dtype, op, x, **extras.get(op, {}))
    yield gradient_case("overflow on the other side", F + "elu", torch.tensor([200.0, -200.0]), alpha=1.0)
    for op in "add sub mul div pow remainder fmod atan2 hypot maximum minimum".split():
        edges = torch.tensor([0.0, 1.0, -2.0, 0.75, 3.0])
        grid = [side.contiguous() for side in torch.meshgrid(edges, edges, indexing="ij")]
        if op in ("remainder", "fmod"):
            grid = [side[:, 1:] for side in grid]
        yield gradient_case("zeros and ties", op, *grid)
        for dtype in FLOATS:
            left, right = sample(dtype, 2, 1, 3).abs() + 0.5, sample(dtype, 2, 1).abs() + 0.25
            yield gradient_case(f"broadcast {dtype}", op, left, right)
        if op in ("add", "sub", "mul", "div", "remainder", "fmod"):
            yield gradient_case("scalar", op, normal(5), 1.5)
    for exponent in (0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 2.5, 0.3, -1.7):
        yield gradient_case(f"scalar {exponent}", "pow", torch.tensor([0.0, 0.5, 1.0, 2.0, -1.5]), exponent)
    yield gradient_case("promotes", "mul", sample("f16", 3), sample("f32", 2, 3))
    yield gradient_case("with integers", "mul", normal(4), torch.tensor([1, -2, 0, 3]))
    yield gradient_case("empty", "add", normal(0, 3), normal(3))
    yield gradient_case("no axes", "mul", normal(), normal())
    yield gradient_case("at the bounds", "clamp", torch.tensor([-2.0, -1.0, 0.0, 2.0, 3.0, NAN]), -1.0, 2.0)
    bounds = [side.flatten() for side in torch.meshgrid(*[torch.tensor([0.0, 1.0, 2.0])] * 3, indexing="ij")]
    yield gradient_case("every order of tensors", "clamp", *bounds)
    yield gradient_case("broadcast", "where_cond", sample("bool", 3, 1), normal(4), normal())
    yield gradient_case("scalar", "masked_fill", normal(3, 4), sample("bool", 4), 2.0)
    yield gradient_case("tensor", "masked_fill", normal(3, 4), sample("bool", 3, 4), normal())


def reductions() -> Iterator[str]:
    awkward = torch.tensor([[2.0, 5.0, 5.0, 2.0], [0.0, 0.0, 0.0, 0.0], [3.0, 0.0, -1.0, 2.0], [0.0, -3.0, 0.0, 3.0]])
    calls: list[tuple[str, dict[str, Any]]] = [(op, {}) for op in "sum prod mean max min logsumexp".split()]
    calls += [(op, {"correction": correction}) for op in ("var", "std") for correction in (0, 1)]
    calls += [("norm", {"p": p}) for p in (0.5, 1, 1.5, 2, 3, "inf", "-inf")]
    for op, extra in calls:
        name = " ".join(map(str, extra.values()))
        for axes, keep in [(None, False), ([1], True), ([0, 2], False)]:
            yield gradient_case(f"{name} axes {axes}", op, normal(2, 3, 2), axes=axes, keep=keep, **extra)
        yield gradient_case(f"{name} zeros and ties", op, awkward, axes=[1], keep=False, **extra)
        for dtype in ("f64", "bf16"):
            yield gradient_case(f"{name} {dtype}", op, sample(dtype, 2, 5), axes=[1], keep=False, **extra)
    yield gradient_case("masked", "logsumexp", torch.tensor([[-INF, 0, 1], [80, 79, -INF]]), axes=[1], keep=False)
    for op in ("sum", "prod", "max"):
        yield gradient_case("no axes", op, normal(), axes=None, keep=False)
    yield gradient_case("empty axis", "sum", normal(2, 0), axes=[1], keep=False)
    for op in ("cumsum", "cumprod", "softmax", "log_softmax"):
        for dtype, axis in [("f32", 0), ("f32", 1), ("f32", -1), ("f64", -1), ("bf16", -1)]:
            yield gradient_case(f"{dtype} axis {axis}", op, sample(dtype, 2, 3, 4), axis=axis)
        yield gradient_case("zeros and ties", op, awkward, axis=1)
        yield gradient_case("no axes", op, normal(), axis=0)
    yield gradient_case("masked", "softmax", torch.tensor([[1e4, 1e4 - 1, 0], [-INF, 0, 1]]), axis=1)
    for dtype in FLOATS:
        x, weight, bias = sample(dtype, 2, 2, 9), sample(dtype, 9), sample(dtype, 9)
        yield gradient_case(dtype, "layer_norm", x, weight, bias, eps=1e-5)
        yield gradient_case(dtype, "rms_norm", x, weight, eps=1e-6)
    yield gradient_case("constant row", "layer_norm", torch.full((1, 8), 3.0), eps=1e-2)
    yield gradient_case("weights alone", "layer_norm", normal(3, 4), normal(4), normal(4), constants=(0,), eps=1e-5)
    yield gradient_case("a vector", "rms_norm", normal(5), eps=1e-6)
    for descending, axis in itertools.product((False, True), (0, 1)):
        yield gradient_case(f"{descending} {axis}", "sort", awkward, axis=axis, descending=descending)
        yield gradient_case(f"{descending} {axis}", "topk", awkward, axis=axis, descending=descending, k=2)


def products() -> Iterator[str]:
    shapes = [
        ((5,), (5,)), ((3, 5), (5,)), ((5,), (5, 4)), ((1, 1), (1, 1)), ((4, 3), (3, 5)), ((2, 3, 4), (4, 2)),
        ((3, 4), (2, 4, 2)), ((2, 3, 4), (2, 4, 2)), ((2, 1, 3, 2), (3, 2, 2)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)),
        ((1, 3, 2), (2, 2, 4)), ((3, 0), (0, 4)), ((0, 3), (3, 4)), ((3, 1), (1, 4)),
    ]  # fmt: skip
    for a, b in shapes:
        yield gradient_case(f"{list(a)} by {list(b)}", "matmul", normal(*a), normal(*b))
    for dtype in FLOATS:
        yield gradient_case(dtype, "matmul", sample(dtype, 3, 5), sample(dtype, 5, 2))
        yield gradient_case(dtype, F + "linear", sample(dtype, 2, 2, 3), sample(dtype, 4, 3), sample(dtype, 4))
    yield gradient_case("f32", "dot", normal(7), normal(7))
    yield gradient_case("f32", "outer", normal(3), normal(4))
    yield gradient_case("bias row", "addmm", normal(4), normal(3, 5), normal(5, 4), beta=0.5, alpha=-2.0)
    yield gradient_case("beta 0", "addmm", normal(3, 4), normal(3, 2), normal(2, 4), beta=0.0, alpha=1.0)
    yield gradient_case("no depth", "addmm", normal(3, 1), normal(3, 0), normal(0, 4), beta=2.0, alpha=1.0)
    yield gradient_case("a vector", F + "linear", normal(3), normal(4, 3), None)
    yield gradient_case("no rows", F + "linear", normal(0, 3), normal(4, 3), normal(4))
    yield gradient_case("no inputs", F + "linear", normal(2, 0), normal(4, 0), normal(4))
    yield gradient_case("frozen", F + "linear", normal(2, 3), normal(4, 3), normal(4), constants=(1,))


def views_and_copies() -> Iterator[str]:
    calls: list[tuple[str, dict[str, Any]]] = [
        ("reshape", {"shape": [4, -1]}), ("expand", {"shape": [2, 2, 3, 2, 4]}), ("permute", {"order": [3, 0, 2, 1]}),
        ("transpose", {"a": 0, "b": -1}), ("flip", {"axis": 1}), ("narrow", {"axis": 3, "start": 1, "len": 2}),
        ("narrow", {"axis": 3, "start": 4, "len": 0}), ("select", {"axis": 1, "index": -1}), ("flatten", {}), ("t", {}),
        ("unfold", {"axis": 3, "size": 3, "step": 1}), ("unfold", {"axis": 3, "size": 2, "step": 2}),
        ("unfold", {"axis": 1, "size": 1, "step": 2}), ("diagonal", {"offset": 1}), ("contiguous", {}),
        ("split", {"axis": 3, "sizes": [1, 0, 3]}), ("chunk", {"axis": 1, "count": 2}), ("squeeze", {"axis": 2}),
        ("unsqueeze", {"axis": 1}), ("repeat", {"times": [2, 1, 1, 2, 2]}), ("roll", {"axis": 3, "shift": -5}),
        ("pad", {"axis": 1, "before": 1, "after": 2, "value": -1.0}),
    ]  # fmt: skip
    for op, args in calls:
        yield gradient_case(" ".join(map(str, args.values())), op, normal(2, 3, 1, 4), **args)
    for op, offset in itertools.product(("tril", "triu", "diagonal"), (0, -1)):
        yield gradient_case(f"offset {offset}", op, normal(2, 3, 4), offset=offset)
    for mode, pad in itertools.product(("constant", "reflect", "replicate", "circular"), ([2, 1, 0, 2], [-1, 2, 1, -1])):
        yield gradient_case(f"{mode} {pad}", F + "pad", normal(1, 3, 4), pad=pad, mode=mode, value=None)
    yield gradient_case("with an empty part", "cat", normal(2, 3), normal(2, 0), normal(2, 2), axis=-1)
    yield gradient_case("promotes", "cat", sample("f16", 2), normal(3), torch.tensor([1, 2]), axis=0)
    yield gradient_case("middle", "stack", normal(2, 3), normal(2, 3), axis=1)


def indexing() -> Iterator[str]:
    rows, spots = torch.tensor([3, 0, 3]), torch.tensor([[2, 0], [1, 2], [0, 1]])
    for dtype in ("f32", "f64", "f16"):
        x = sample(dtype, 4, 3)
        yield gradient_case(dtype, "index_select", x, rows, axis=0)
        yield gradient_case(dtype, "gather", x, spots // 2, axis=1)
        yield gradient_case(dtype, "scatter_add", x, spots // 2, sample(dtype, 3, 2), axis=1)
        yield gradient_case(dtype, "index_add", x, rows, sample(dtype, 3, 3), axis=0)
        yield gradient_case(dtype, F + "embedding", spots, x)
    x = normal(4, 3)
    yield gradient_case("columns", "index_select", x, rows // 2, axis=1)
    yield gradient_case("none", "index_select", x, rows[:0], axis=0)
    yield gradient_case("one token", F + "embedding", torch.tensor(2), x)
    yield gradient_case("tensor", "scatter", x, spots, normal(3, 2), axis=1)
    yield gradient_case("scalar", "scatter", x, spots, 9.0, axis=1)
    yield gradient_case("source alone", "scatter", x, spots, normal(3, 2), constants=(0,), axis=1)
    yield gradient_case("rows", "index_copy", x, rows[:2], normal(2, 3), axis=0)
    yield gradient_case("broadcast mask", "masked_select", x, torch.tensor([True, False, True]))
    yield gradient_case("broadcast tensor", "masked_select", normal(3), x > 0)
    yield gradient_case("in order", "masked_scatter", x, x > 0, normal(2, 7))
    yield case("out of range", F + "embedding", spots + 2, x)
    yield case("matrix", F + "one_hot", spots, num_classes=4)
    yield case("out of range", F + "one_hot", spots, num_classes=2)


def losses() -> Iterator[str]:
    for reduction in REDUCTIONS:
        x = torch.tensor([[0.0, 1.0, -1.0], [0.5, 4.0, -2.0]])
        extras: dict[str, dict[str, Any]] = {"mse_loss": {}, "l1_loss": {}, "huber_loss": {"delta": 1.0}}
        for op, extra in extras.items():
            yield gradient_case(f"{reduction} kinks", F + op, x, torch.zeros(2, 3), reduction=reduction, **extra)
            yield gradient_case(reduction, F + op, sample("bf16", 5), sample("bf16", 5), reduction=reduction, **extra)
        for weight, pos_weight in [(None, None), (normal(2, 1), None), (normal(3), normal(3).abs())]:
            inputs = (x * 20, normal(2, 3).sigmoid(), weight, pos_weight)
            name = f"{reduction}, {weight is not None}, {pos_weight is not None}"
            yield gradient_case(name, F + "binary_cross_entropy_with_logits", *inputs, constants=(2, 3), reduction=reduction)
        for shape, weighted, ignored in itertools.product([(3,), (4, 3), (2, 3, 2)], (False, True), (-100, 1)):
            x, weight = normal(*shape) * 3, normal(3).abs() + 0.5 if weighted else None
            labels = torch.arange(x.numel() // 3).reshape(shape[:1] + shape[2:] if shape[1:] else ()) % 3
            name = f"{reduction}, {list(shape)}, weighted {weighted}, ignoring {ignored}"
            args: dict[str, Any] = {"constants": (2,), "ignore_index": ignored, "reduction": reduction}
            yield gradient_case(name, F + "nll_loss", x, labels, weight, **args)
            for smoothing in (0.0, 0.2):
                args["label_smoothing"] = smoothing
                yield gradient_case(f"{name}, smoothing {smoothing}", F + "cross_entropy", x, labels, weight, **args)
                if ignored < 0:
                    shares = normal(*shape).sigmoid()
                    yield gradient_case(f"{name}, shares {smoothing}", F + "cross_entropy", x, shares, weight, **args)
        special = [
            ("large and masked", torch.tensor([[1e4, 1e4 - 1, -INF], [-INF, 0, 1]]), torch.tensor([1, 2])),
            ("all ignored", normal(2, 3), torch.tensor([-100, -100])),
            ("no examples", normal(0, 3), torch.zeros(0, dtype=torch.int64)),
            ("bytes", normal(2, 3), torch.tensor([2, 0], dtype=torch.uint8)),
            *((dtype, sample(dtype, 3, 5), torch.tensor([4, 0, -100])) for dtype in FLOATS[1:]),
        ]
        for name, x, labels in special:
            yield gradient_case(f"{reduction}, {name}", F + "cross_entropy", x, labels, None, reduction=reduction)
    for op, label in itertools.product(("cross_entropy", "nll_loss"), (3, -1)):
        yield case(f"label {label}", F + op, normal(2, 3), torch.tensor([0, label]), None, reduction="mean")
    yield case("too few labels", F + "cross_entropy", normal(2, 3), torch.tensor([0]), None, reduction="mean")


def gradients() -> Iterator[str]:
    for group in (elementwise, reductions, products, views_and_copies, indexing, losses):
        yield from group()
