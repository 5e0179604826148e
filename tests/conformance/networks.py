"""The cases of network.jsonl: convolutions, pools, resizing, the norms of images and attention, with their gradients."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import torch
from oracle import case, gradient_case, sample

INF, NAN = math.inf, math.nan
FLOATS = ("f32", "f64", "f16", "bf16")
F = "nn.functional."


def normal(*shape: int) -> torch.Tensor:
    return sample("f32", *shape)


def words(args: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in args.items())


def convolutions() -> Iterator[str]:
    # The input, the weight of the ordinary convolution, and the options.
    calls: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        ((2, 2, 7), (3, 2, 3), {}),
        ((2, 9), (2, 2, 2), {"stride": 3, "padding": 2, "dilation": 2}),
        ((1, 2, 9), (2, 2, 5), {"stride": 4, "dilation": 2, "padding": 1}),
        ((1, 2, 11), (2, 2, 2), {"stride": 5}),
        ((1, 1, 70), (1, 1, 5), {"padding": 3}),
        ((1, 2, 70), (2, 1, 3), {"groups": 2, "dilation": 2}),
        ((2, 2, 4, 5), (3, 2, 3, 3), {"padding": 1}),
        ((1, 3, 5, 6), (2, 3, 3, 2), {"stride": 2, "padding": [1, 0]}),
        ((1, 4, 3, 3), (2, 4, 1, 1), {}),
        ((1, 2, 4, 3), (3, 2, 1, 1), {"stride": 2}),
        ((4, 3, 4), (6, 2, 2, 2), {"groups": 2, "dilation": [1, 2]}),
        ((2, 4, 4, 4), (4, 1, 3, 3), {"groups": 4, "stride": [2, 1], "padding": 1}),
        ((1, 2, 4, 4), (6, 1, 2, 2), {"groups": 2, "stride": 2}),
        ((1, 4, 3, 3), (2, 2, 2, 2), {"groups": 2}),
        ((1, 1, 3, 3), (3, 1, 2, 2), {"padding": 3}),
        ((1, 2, 3, 4, 3), (2, 2, 2, 3, 2), {"stride": [1, 2, 2], "padding": [1, 1, 0]}),
        ((2, 3, 3, 3), (2, 1, 2, 2, 2), {"groups": 2, "dilation": [2, 1, 1]}),
    ]
    for number, (shape, kernel, args) in enumerate(calls):
        axes = len(kernel) - 2
        for dtype in FLOATS if number in (7, 11) else ("f32",):
            name = f"{dtype} {list(shape)} by {list(kernel)}, {words(args)}"
            x, weight = sample(dtype, *shape), sample(dtype, *kernel)
            bias = sample(dtype, kernel[0]) if number % 3 else None
            yield gradient_case(name, f"{F}conv{axes}d", x, weight, bias, **args)
            y = getattr(torch.nn.functional, f"conv{axes}d")(x, weight, **args)
            bias = sample(dtype, shape[-axes - 1]) if number % 2 else None
            extra: dict[str, Any] = {"output_padding": 1} if isinstance(args.get("stride"), int) and number % 2 else {}
            yield gradient_case(name, f"{F}conv_transpose{axes}d", sample(dtype, *y.shape), weight, bias, **args, **extra)
    for padding, kernel in itertools.product(("same", "valid"), [(2, 1, 3, 3), (2, 1, 2, 4)]):
        x, weight = normal(1, 1, 5, 4), normal(*kernel)
        yield gradient_case(f"{padding} {list(kernel)}", F + "conv2d", x, weight, None, padding=padding, dilation=[2, 1])
    x = normal(1, 2, 3)
    yield gradient_case("beyond the stride", F + "conv_transpose1d", x, normal(2, 1, 2), None, dilation=3, output_padding=2)
    x = torch.tensor([[1.0, INF, 2, 3, 4, NAN, 5, 6, 7]])
    for op, stride in itertools.product(("conv1d", "conv_transpose1d"), (1, 2, 4)):
        yield case(f"special values stay under their taps, stride {stride}", F + op, x, torch.ones(1, 1, 3), stride=stride)
    for op in ("conv2d", "conv_transpose2d"):
        x, weight = normal(1, 2, 3, 3), normal(2, 2, 2, 2)
        yield gradient_case("no images", F + op, normal(0, 2, 3, 3), weight, normal(2))
        yield case("other channels", F + op, normal(1, 3, 3, 3), weight)
        yield case("groups that do not divide", F + op, x, weight, groups=3)
        yield case("no stride", F + op, x, weight, stride=0)
        yield case("a short bias", F + op, x, weight, normal(3))
    yield case("a large kernel", F + "conv2d", normal(1, 1, 2, 5), normal(1, 1, 3, 3))
    yield case("same, with a stride", F + "conv1d", normal(1, 5), normal(1, 1, 3), padding="same", stride=2)


def pools() -> Iterator[str]:
    calls: list[tuple[tuple[int, ...], dict[str, Any]]] = [
        ((2, 7), {"kernel_size": 2}),
        ((1, 2, 7), {"kernel_size": 3, "stride": 2, "padding": 1}),
        ((1, 1, 5), {"kernel_size": 2, "stride": 3, "padding": 1}),
        ((1, 1, 3), {"kernel_size": 4, "stride": 2, "padding": 1}),
        ((2, 8, 3, 3), {"kernel_size": [3, 3], "stride": 2, "padding": 1}),
        ((2, 5, 6), {"kernel_size": [2, 3], "stride": [1, 2], "padding": [1, 0]}),
        ((1, 1, 4, 5, 4), {"kernel_size": [2, 3, 3], "stride": 2, "padding": [0, 1, 1]}),
    ]
    for (shape, args), ceil_mode in itertools.product(calls, (False, True)):
        axes = len(args["kernel_size"]) if isinstance(args["kernel_size"], list) else 1
        name, x = f"{list(shape)}, {words(args)}, ceil {ceil_mode}", normal(*shape)
        yield gradient_case(name, f"{F}max_pool{axes}d", x, ceil_mode=ceil_mode, return_indices=ceil_mode, **args)
        for counts in (True, False):
            more = {"ceil_mode": ceil_mode, "count_include_pad": counts, **args}
            yield gradient_case(f"{name}, counts padding {counts}", f"{F}avg_pool{axes}d", x, **more)
    yield gradient_case("dilated", F + "max_pool2d", normal(1, 6, 7), kernel_size=[2, 3], stride=1, dilation=2, padding=1)
    yield gradient_case("divisor", F + "avg_pool2d", normal(1, 4, 5), kernel_size=2, divisor_override=3, ceil_mode=True)
    awkward = torch.tensor([[[1, 1, 1, 0, NAN, 2, NAN, -INF, -INF, -INF, INF, 3]]])
    yield gradient_case("ties and special values", F + "max_pool2d", awkward, kernel_size=[1, 3], stride=1, return_indices=True)
    for op in ("max_pool2d", "avg_pool2d"):
        for dtype in FLOATS[1:]:
            yield gradient_case(dtype, F + op, sample(dtype, 1, 2, 4, 4), kernel_size=3, stride=1)
        yield gradient_case("no images", F + op, normal(0, 2, 4, 4), kernel_size=2)
        yield case("a large window", F + op, normal(1, 2, 2), kernel_size=3)
        yield case("wide padding", F + op, normal(1, 4, 4), kernel_size=2, padding=2)
    yield gradient_case("a sum beyond f16", F + "avg_pool2d", torch.full((1, 2, 2), 6e4).half(), kernel_size=2)
    sizes = [((2, 7), [3]), ((1, 1, 3), [5]), ((2, 2, 3, 4), [1, 1]), ((1, 6, 5), [3, 4]), ((1, 3, 4, 2), [2, 2, 3])]
    for shape, size in sizes:
        yield gradient_case(f"{list(shape)} to {size}", f"{F}adaptive_avg_pool{len(size)}d", normal(*shape), output_size=size)
    yield case("special values", F + "adaptive_avg_pool1d", torch.tensor([[INF, 1, 2, 3, NAN, 4, 5]]), output_size=4)


def resizing() -> Iterator[str]:
    shapes = {1: (1, 2, 5), 2: (1, 1, 4, 7), 3: (1, 1, 2, 3, 3)}
    modes = [(mode, axes) for mode in ("nearest", "nearest-exact", "area") for axes in shapes]
    for mode, axes in [*modes, ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)]:
        is_smooth = (mode, axes) not in modes
        goals: list[dict[str, Any]] = [{"size": [8, 3, 4][:axes]}, {"size": [1, 7, 2][:axes]}]
        # Where a factor leaves the size as it was, PyTorch's own kernels for "nearest" disagree with each other.
        goals += [{"scale_factor": 1.7}, {"scale_factor": [0.6, 1.4 if mode == "nearest" else 1.1, 2.0][:axes]}]
        goals += [{"scale_factor": 0.6, "recompute_scale_factor": True}] * (axes == 2)
        for goal, aligns, antialias in itertools.product(goals, (False, True), (False, True)):
            if (is_smooth or not aligns) and (mode.startswith("bi") or not antialias):
                args = {**goal, "mode": mode, "align_corners": aligns if is_smooth else None, "antialias": antialias}
                x = normal(*shapes[axes])
                if antialias and not aligns and goal.get("scale_factor") == [0.6, 1.1]:
                    # PyTorch leaves the second axis alone, but its gradient blurs it, and fails its own gradcheck.
                    # So the answers are those for a factor of 1, which gives the same result.
                    twin, resize = {**args, "scale_factor": [0.6, 1.0]}, torch.nn.functional.interpolate
                    assert resize(x, **twin).equal(resize(x, **args))
                    line = json.loads(gradient_case(words(args), F + "interpolate", x, **twin))
                    line["args"]["scale_factor"] = args["scale_factor"]
                    yield json.dumps(line, separators=(",", ":"))
                else:
                    yield gradient_case(words(args), F + "interpolate", x, **args)
    for dtype, mode in itertools.product(FLOATS[1:], ("nearest", "bilinear", "bicubic")):
        yield gradient_case(f"{dtype} {mode}", F + "interpolate", sample(dtype, 1, 1, 3, 4), size=[5, 3], mode=mode)
    yield case("bytes", F + "interpolate", sample("u8", 1, 1, 2, 3), scale_factor=2.0, mode="nearest")
    yield gradient_case("no images", F + "interpolate", normal(0, 1, 2, 2), size=[3, 3], mode="bilinear")


def norms() -> Iterator[str]:
    for shape, dtype in [((4, 3), "f32"), ((2, 2, 5), "f32"), *(((2, 4, 2, 3), dtype) for dtype in FLOATS)]:
        x, name = sample(dtype, *shape) + 3, f"{dtype} {list(shape)}"
        mean, variance, weight, bias = (sample(dtype, shape[1]).abs() + 0.25 for _ in range(4))
        for training, affine in itertools.product((False, True), [(weight, bias), (None, None)][: 1 + (dtype == "f32")]):
            title = f"{name}, training {training}, affine {affine[0] is not None}"
            args = {"training": training, "eps": 1e-3}
            yield gradient_case(title, F + "batch_norm", x, mean, variance, *affine, constants=(1, 2), **args)
        for groups in sorted({1, shape[1] // 2, shape[1] if len(shape) > 2 else 1}):
            yield gradient_case(f"{name} in {groups}", F + "group_norm", x, weight, bias, num_groups=groups, eps=1e-3)
    yield gradient_case("bare", F + "group_norm", normal(2, 4, 3), None, None, num_groups=2, eps=1e-5)
    yield case("groups that do not divide", F + "group_norm", normal(2, 4, 3), None, None, num_groups=3, eps=1e-5)


def attention() -> Iterator[str]:
    op = F + "scaled_dot_product_attention"
    # The queries' shape, the heads and positions of the keys, and the values' width.
    calls = [((3, 4), (5,), 4), ((2, 1, 8), (2, 7), 3), ((2, 2, 6, 3), (1, 6), 2), ((1, 4, 5, 4), (2, 3), 4)]
    for (shape, of_keys, width), is_causal in itertools.product(calls, (False, True)):
        front = shape[: -len(of_keys) - 1]
        for dtype in FLOATS if shape[-2] == 5 else ("f32",):
            q, k, v = sample(dtype, *shape), sample(dtype, *front, *of_keys, shape[-1]), sample(dtype, *front, *of_keys, width)
            args: dict[str, Any] = {"is_causal": is_causal, "scale": 0.3 if is_causal else None, "enable_gqa": len(shape) > 2}
            yield gradient_case(f"{dtype} {list(shape)}, {words(args)}", op, q, k, v, None, **args)
    for count in (2, 6):
        q, k, v = normal(2, 2, count, 2), normal(2, 2, 3, 2), normal(2, 2, 3, 2)
        for shape in [(count, 3), (2, 1, 1, 3), (2, 2, count, 3), (count, 1)]:
            seen = sample("bool", *shape)
            yield gradient_case(f"bools {list(shape)} for {count}", op, q, k, v, seen)
            yield gradient_case(f"floats {list(shape)} for {count}", op, q, k, v, normal(*shape).masked_fill(~seen, -INF))
        yield gradient_case(f"large scores for {count}", op, q.round() * 64, k.round(), v, None, scale=1.0)
        yield gradient_case(f"f32 on halves for {count}", op, q.half(), k.half(), v.half(), normal(count, 3))
    yield gradient_case("batches broadcast", op, normal(2, 1, 1, 2, 2), normal(3, 1, 3, 2), normal(1, 3, 2), normal(3, 1, 1, 3))
    yield gradient_case("no batches", op, normal(0, 2, 3, 4), normal(0, 2, 3, 4), normal(0, 2, 3, 4), None)
    yield case("no keys", op, normal(1, 3, 4), normal(1, 0, 4), normal(1, 0, 2), None)
    yield case("heads that do not divide", op, normal(3, 2, 4), normal(2, 2, 4), normal(2, 2, 4), None, enable_gqa=True)
    yield case("other widths", op, normal(2, 4), normal(2, 3), normal(2, 3), None)


def networks() -> Iterator[str]:
    for group in (convolutions, pools, resizing, norms, attention):
        yield from group()
