"""Warping, the RoI pools, non-maximum suppression and Col2Im."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import GENERATOR, Case, case, normal

# Large, small, partly outside, wholly outside, and empty.
ROIS = np.array([[0, 0, 13, 11], [2.5, 4, 4, 5.5], [-5, 2, 19, 15], [40, 40, 48, 44], [4, 4, 4, 4]], np.float32)
IMAGES = np.array([1, 0, 1, 0, 1])


def warping() -> Iterator[Case]:
    modes = ("nearest", "bilinear", "bicubic")
    for mode, padding, aligns in itertools.product(modes, ("zeros", "border", "reflection"), (0, 1)):
        nodes = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligns}>(x, grid)'
        # Eighths land on the pixels' centres and edges.
        grid = (normal(2, 5, 6, 2) * 8).round() / 8
        inputs = {"x": normal(2, 3, 4, 5), "grid": grid}
        yield case(f"grid_{mode}_{padding}_{aligns}", nodes, inputs, opset=16, max_waits=0)
    cubic = 'y = GridSample<mode = "cubic">(x, grid)'
    yield case("grid_line", cubic, {"x": normal(2, 2, 5), "grid": normal(2, 4, 1)}, reference=True)
    yield case(
        "grid_cubic_volume", cubic, {"x": normal(1, 2, 3, 4, 3), "grid": normal(1, 2, 2, 2, 3) / 2}, reference=True
    )
    inputs = {"x": np.arange(20, dtype=np.uint8).reshape(1, 1, 4, 5), "grid": normal(1, 3, 3, 2)}
    yield case("grid_bytes", 'y = GridSample<mode = "nearest">(x, grid)', inputs, reference=True)
    yield case("grid_of_other_batch", cubic, {"x": normal(2, 2, 5), "grid": normal(1, 4, 1)}, error="grid")
    yield case(
        "affine_huge",
        "y = AffineGrid(x, size)",
        {"x": normal(1, 2, 3)},
        {"size": [1, 1, 2**62, 2**62]},
        error="AffineGrid",
    )

    attributes = "group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]"
    nodes = f"y = DeformConv<{attributes}>(x, w, offset, b, mask)"
    inputs = {"x": normal(2, 4, 5, 6), "offset": normal(2, 24, 3, 4), "mask": normal(2, 12, 3, 4)}
    weights = {"w": normal(6, 2, 2, 3), "b": normal(6)}
    yield case("deform", nodes, inputs, weights, max_waits=0)
    yield case("deform_short_offset", nodes, {**inputs, "offset": normal(2, 12, 3, 4)}, weights, error="24 channels")
    yield case("deform_volume", nodes, {**inputs, "x": normal(1, 4, 2, 2, 2)}, weights, error="two spatial axes")


def regions() -> Iterator[Case]:
    inputs = {"x": normal(2, 3, 6, 7), "rois": ROIS, "images": IMAGES}
    for mode, ratio, opset in itertools.product(("avg", "max"), (0, 2), (10, 16)):
        attributes = (
            f'mode = "{mode}", sampling_ratio = {ratio}, output_height = 2, output_width = 3, spatial_scale = 0.5'
        )
        nodes = f"y = RoiAlign<{attributes}>(x, rois, images)"
        name = f"align_{mode}_{ratio}_opset_{opset}"
        yield case(name, nodes, inputs, opset=opset, max_waits=0 if ratio else 2)
        if opset == 16:
            yield case(f"{name}_none", nodes, {**inputs, "rois": ROIS[:0], "images": IMAGES[:0]})
            yield case(f"{name}_bad_image", nodes, {**inputs, "images": IMAGES + 1}, error="out of range")
        if opset == 16 and ratio == 0:
            yield case(f"{name}_huge", nodes, {**inputs, "rois": ROIS * 1e30}, error="RoiAlign")
    nodes = f'y = RoiAlign<mode = "max", sampling_ratio = {2**30}, output_height = {2**30}>(x, rois, images)'
    yield case("align_max_huge_attributes", nodes, inputs, error="would read more")
    inputs = {"x": inputs["x"], "rois": np.column_stack([IMAGES.astype(np.float32), ROIS])}
    for scale in (0.5, 1.0):
        yield case(
            f"max_pool_{scale}", f"y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = {scale}>(x, rois)", inputs
        )


def suppression() -> Iterator[Case]:
    def boxes(*shape: int, is_centred: int) -> np.ndarray:
        places = GENERATOR.random((*shape, 2), np.float32) * 40
        # Corners may come in either order.
        return np.concatenate(
            [places, np.abs(normal(*shape, 2)) * 6 if is_centred else places + normal(*shape, 2) * 6], -1
        )

    calls = {
        "corners": (2, 3, 40, 5, 0.0, 0),
        "centres": (2, 3, 40, 5, 0.0, 1),
        "several_blocks": (1, 2, 1500, 2**63 - 1, -1.0, 0),
        "limit_in_a_later_block": (2, 2, 900, 400, -2.0, 0),
    }
    for name, (batch, classes, count, limit, least, is_centred) in calls.items():
        nodes = f"y = NonMaxSuppression<center_point_box = {is_centred}>(boxes, scores, limit, iou, least)"
        inputs = {"boxes": boxes(batch, count, is_centred=is_centred), "scores": normal(batch, classes, count)}
        constants: dict[str, Any] = {"limit": [limit], "iou": [0.3], "least": [least]}
        yield case(f"nms_{name}", nodes, inputs, constants, opset=10)
    inputs = {"boxes": boxes(1, 9, is_centred=0), "scores": normal(1, 2, 9)}
    yield case("nms_no_limit_keeps_nothing", "y = NonMaxSuppression(boxes, scores)", inputs)
    nodes = "y = NonMaxSuppression(boxes, scores, limit, iou)"
    yield case("nms_no_boxes", nodes, {"boxes": normal(1, 0, 4), "scores": normal(1, 2, 0)}, {"limit": 3, "iou": 0.5})
    yield case("nms_bad_threshold", nodes, inputs, {"limit": 3, "iou": 1.5}, error="from 0 to 1")
    yield case("nms_few_scores", nodes, {**inputs, "scores": normal(1, 2, 8)}, {"limit": 3, "iou": 0.5}, error="scores")


def columns() -> Iterator[Case]:
    nodes = "y = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]>(x, image, block)"
    shapes = {"image": [5, 6], "block": [2, 3]}
    yield case("col2im", nodes, {"x": normal(2, 18, 12)}, shapes, max_waits=0)
    yield case("col2im_other_blocks", nodes, {"x": normal(2, 18, 11)}, shapes, error="does not hold")
    yield case(
        "col2im_line",
        "y = Col2Im<strides = [2]>(x, image, block)",
        {"x": normal(1, 8, 3)},
        {"image": [9], "block": [4]},
    )


def cases() -> Iterator[Case]:
    for group in (warping, regions, suppression, columns):
        yield from group()
