#!/usr/bin/env python3
"""Writes vision.jsonl: warping, RoIAlign, deformable convolution and boxes. Needs PyTorch and torchvision."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from oracle import DTYPES, OPS, case, gradient_case, sample
from torch import Tensor
from torchvision import ops

V = "vision."
FLOATS = ("f32", "f64", "f16", "bf16")
PADDINGS = ("zeros", "border", "reflection")


def roi_align(x: Tensor, boxes: Tensor, batch_indices: Tensor, **args: Any) -> Tensor:
    rois = torch.cat([batch_indices[:, None].double(), boxes.double()], 1)
    return ops.roi_align(x.double(), rois, **args).to(x.dtype)


def deform_conv2d(x: Tensor, offset: Tensor, weight: Tensor, bias: Any, mask: Any, groups: int, **args: Any) -> Tensor:
    assert weight.shape[1] * groups == x.shape[1]
    wide = [None if operand is None else operand.double() for operand in (x, offset, weight, bias, mask)]
    return ops.deform_conv2d(*wide[:4], mask=wide[4], **args).to(x.dtype)


def multiclass_nms(boxes: Tensor, scores: Tensor, iou_threshold: float, score_threshold: float, limit: int) -> Tensor:
    rows = []
    for image, label in itertools.product(*map(range, scores.shape[:2])):
        own = scores[image, label]
        kept = [box for box in ops.nms(boxes[image], own, iou_threshold).tolist() if own[box] > score_threshold]
        rows += [[image, label, box] for box in kept[:limit]]
    return torch.tensor(rows, dtype=torch.int64).reshape(-1, 3)


OPS[V + "grid_sample"] = torch.nn.functional.grid_sample
OPS[V + "affine_grid"] = torch.nn.functional.affine_grid
OPS[V + "roi_align"] = roi_align
OPS[V + "deform_conv2d"] = deform_conv2d
OPS[V + "box_iou"] = ops.box_iou
OPS[V + "nms"] = ops.nms
OPS[V + "multiclass_nms"] = multiclass_nms


def dyadic(dtype: str, *shape: int, reach: float) -> Tensor:
    """Multiples of 1/32 up to `reach` either way. They land exactly on centres, ties and borders in every dtype."""
    return (torch.randint(-int(32 * reach), int(32 * reach) + 1, shape) / 32).to(DTYPES[dtype])


def random_boxes(*shape: int, extent: int) -> Tensor:
    starts = torch.randint(0, extent, (*shape, 2))
    return torch.cat([starts, starts + torch.randint(1, 9, (*shape, 2))], -1).float()


def warping() -> Iterator[str]:
    op = V + "grid_sample"
    for mode, padding, aligns in itertools.product(("nearest", "bilinear", "bicubic"), PADDINGS, (False, True)):
        args: dict[str, Any] = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        name = f"{mode}, {padding}, aligned {aligns}"
        grid = dyadic("f32", 2, 2, 3, 2, reach=1.25)
        grid[0, 0] = torch.tensor([[-1, 1], [0, 0], [3.375, -4.625]])
        yield gradient_case(name, op, sample("f32", 2, 2, 3, 4), grid, **args)
        yield gradient_case(f"one row, {name}", op, sample("f32", 1, 1, 1, 3), dyadic("f32", 1, 1, 4, 2, reach=2), **args)
        if mode != "bicubic":
            grid = dyadic("f32", 1, 2, 1, 3, 3, reach=1.5)
            yield gradient_case(f"a volume, {name}", op, sample("f32", 1, 2, 2, 3, 2), grid, **args)
    plain: dict[str, Any] = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": False}
    for dtype in FLOATS[1:]:
        yield gradient_case(dtype, op, sample(dtype, 1, 2, 3, 3), dyadic(dtype, 1, 2, 2, 2, reach=1), **plain)
    x = torch.tensor([[[[math.inf, 1, 2, 3], [4, 5, 6, math.nan]]]])
    grid = torch.tensor([[[[-3, -3], [0, 0], [-1, -1], [1, 1], [1e9, 0.0]]]])
    yield case("special values stay under their taps", op, x, grid, **plain)
    yield case("no images", op, sample("f32", 0, 2, 3, 3), sample("f32", 0, 2, 2, 2), **plain)
    yield case("other batches", op, sample("f32", 1, 2, 3, 3), sample("f32", 2, 2, 2, 2), **plain)
    for size, aligns in itertools.product(([2, 1, 3, 4], [1, 1, 1, 3], [2, 1, 2, 3, 2]), (False, True)):
        theta = sample("f32", size[0], len(size) - 2, len(size) - 1)
        yield gradient_case(f"{size}, aligned {aligns}", V + "affine_grid", theta, size=size, align_corners=aligns)


def regions() -> Iterator[str]:
    # Large, small, partly outside, wholly outside, empty, and inside out.
    boxes = torch.tensor([[0, 0, 6, 5], [1.25, 2, 2, 2.5], [-3, 1, 9, 7.5], [20, 20, 24, 22], [2, 2, 2, 2], [4, 3, 3.5, 1]])
    images = torch.tensor([1, 0, 1, 0, 0, 1])
    for ratio, aligned, (size, scale) in itertools.product((0, 1, 3), (False, True), [([2, 2], 1.0), ([1, 3], 0.5)]):
        args: dict[str, Any] = {"output_size": size, "spatial_scale": scale, "sampling_ratio": ratio, "aligned": aligned}
        name = f"ratio {ratio}, aligned {aligned}, scale {scale}"
        # torchvision would size its table of samples by the negative sides of the last box.
        count = 5 if aligned and ratio == 0 else 6
        x = sample("f32", 2, 2, 5, 6)
        yield gradient_case(name, V + "roi_align", x, boxes[:count], images[:count], constants=(1,), **args)
    for dtype in FLOATS[1:]:
        x, own = sample(dtype, 2, 1, 5, 6), boxes.to(DTYPES[dtype])
        yield gradient_case(dtype, V + "roi_align", x, own, images, constants=(1,), output_size=[2, 2])
    yield case("no boxes", V + "roi_align", sample("f32", 1, 2, 3, 3), boxes[:0], images[:0], output_size=[2, 2])


def deformations() -> Iterator[str]:
    # The input, the weight, the groups, the offset groups and the options.
    calls: list[tuple[tuple[int, ...], tuple[int, ...], int, int, dict[str, Any]]] = [
        ((2, 2, 3, 4), (3, 2, 2, 2), 1, 1, {}),
        ((1, 4, 4, 5), (2, 2, 2, 3), 2, 1, {"stride": 2, "padding": [1, 0]}),
        ((2, 4, 3, 3), (2, 4, 1, 2), 1, 2, {"dilation": [1, 2]}),
        ((1, 6, 2, 3), (3, 2, 2, 1), 3, 2, {"padding": 1}),
    ]
    for number, (shape, kernel, groups, offset_groups, args) in enumerate(calls):
        sizes = torch.nn.functional.conv2d(torch.zeros(shape), torch.zeros(kernel), groups=groups, **args).shape[2:]
        taps = offset_groups * kernel[2] * kernel[3]
        for dtype in FLOATS[:3] if number == 0 else FLOATS[:1]:
            # Never whole, since torchvision's gradient at -1 is not that of its own result.
            offset = dyadic(dtype, shape[0], 2 * taps, *sizes, reach=1.5) + 1 / 64
            bias, mask = (sample(dtype, kernel[0]), sample(dtype, shape[0], taps, *sizes)) if number % 2 else (None, None)
            operands = [sample(dtype, *shape) / 2, offset, sample(dtype, *kernel) / 2, bias, mask]
            yield gradient_case(f"{dtype} {list(shape)}", V + "deform_conv2d", *operands, groups=groups, **args)


def suppression() -> Iterator[str]:
    yield gradient_case("overlapping", V + "box_iou", random_boxes(3, extent=4) + 0.25, random_boxes(4, extent=4))
    for count, extent, threshold in [(0, 1, 0.5), (1, 1, 0.5), (30, 8, 0.0), (30, 8, 0.5), (1100, 70, 0.125)]:
        scores = torch.randint(0, count // 2 + 1, (count,)).float()
        yield case(f"{count} at {threshold}", V + "nms", random_boxes(count, extent=extent), scores, iou_threshold=threshold)
    starts = torch.arange(21.0)
    chain = torch.stack([starts, 0 * starts, starts + 2, 0 * starts + 1], 1)
    yield case("each box overlaps the next", V + "nms", chain, -starts, iou_threshold=0.25)
    yield case("empty boxes", V + "nms", torch.ones(3, 4), torch.tensor([1, math.inf, -math.inf]), iou_threshold=0.0)
    for shape, least, limit in [((2, 3, 20), 0.5, 3), ((2, 3, 20), 9.0, 3), ((1, 2, 9), -9.0, 0), ((1, 2, 700), -1.0, 250)]:
        boxes, scores = random_boxes(shape[0], shape[2], extent=shape[2] // 20 + 8), sample("f32", *shape)
        args: dict[str, Any] = {"iou_threshold": 0.25, "score_threshold": least, "limit": limit}
        yield case(f"{list(shape)} above {least}, at most {limit}", V + "multiclass_nms", boxes, scores, **args)


def main() -> None:
    torch.manual_seed(0)
    lines = [line for group in (warping, regions, deformations, suppression) for line in group()]
    Path(__file__).with_suffix(".jsonl").write_text("\n".join(lines) + "\n")
    print(f"vision.jsonl: {len(lines)} cases from PyTorch {torch.__version__} and torchvision {torchvision.__version__}")


if __name__ == "__main__":
    main()
