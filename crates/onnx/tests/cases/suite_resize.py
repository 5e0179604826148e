"""Resize and Upsample: old opsets, and the combinations of options that the node tests miss."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Case, case, normal

COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
NOTHING = np.zeros(0, np.float32)


def resize(name: str, attributes: str, x: np.ndarray, target: list[Any], **more: Any) -> Case:
    """The target is scales if it has floats, and otherwise sizes."""
    inputs = "x, , target" if isinstance(target[-1], float) else "x, , , target"
    return case(name, f"y = Resize<{attributes}>({inputs})", {"x": x}, {"target": target}, **more)


def old_opsets() -> Iterator[Case]:
    for mode, (number, scales) in itertools.product(("nearest", "linear"), enumerate(([2.0, 3.0], [1.0, 1.7]))):
        x = {"x": normal(2, 3, 4, 5)}
        nodes = f'y = Upsample<mode = "{mode}", scales = {[1.0, 1.0, *scales]}>(x)'
        yield case(f"upsample_7_{mode}_{number}", nodes, x, opset=7)
        nodes = f'y = Upsample<mode = "{mode}">(x, scales)'
        yield case(f"upsample_9_{mode}_{number}", nodes, x, {"scales": [1.0, 1.0, *scales]}, opset=9)
    for mode in ("nearest", "linear"):
        nodes = f'y = Resize<mode = "{mode}">(x, scales)'
        yield case(f"10_{mode}", nodes, {"x": normal(1, 2, 10, 5)}, {"scales": [1.0, 1.0, 0.7, 1.5]}, opset=10)
    nodes = 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">(x, none, none, sizes)'
    yield case("11_empty_inputs", nodes, {"x": normal(1, 2, 4, 7)}, {"none": NOTHING, "sizes": [1, 2, 7, 3]}, opset=11)


def combinations() -> Iterator[Case]:
    targets: dict[str, list[Any]] = {"scales": [1.0, 1.0, 0.6, 2.3], "sizes": [1, 2, 21, 4]}
    for coordinates, (kind, target) in itertools.product(COORDINATES, targets.items()):
        shared = f'coordinate_transformation_mode = "{coordinates}"'
        for rounding in ROUNDINGS:
            attributes = f'{shared}, nearest_mode = "{rounding}"'
            yield resize(f"{coordinates}_{kind}_{rounding}", attributes, normal(1, 2, 14, 6), target)
        for mode, antialias in itertools.product(("linear", "cubic"), (0, 1)):
            outside = int(mode == "cubic" and kind == "sizes")
            attributes = f'{shared}, mode = "{mode}", antialias = {antialias}, exclude_outside = {outside}'
            yield resize(f"{coordinates}_{kind}_{mode}_{antialias}", attributes, normal(1, 2, 14, 6), target)
    for mode in ("nearest", "linear", "cubic"):
        attributes = (
            f'mode = "{mode}", coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 7.0'
        )
        roi = [0.0, 0.0, -0.2, 0.9, 1.0, 1.0, 0.7, 0.1]
        nodes = f"y = Resize<{attributes}>(x, roi, , sizes)"
        yield case(f"crop_{mode}", nodes, {"x": normal(1, 2, 6, 7), "roi": roi}, {"sizes": [1, 2, 5, 4]})


def shapes_and_dtypes() -> Iterator[Case]:
    linear = 'mode = "linear"'
    yield resize("audio_down", linear, normal(1, 2, 2100), [1.0, 1.0, 1 / 300])
    yield resize("audio_up", linear, normal(1, 2, 7), [1.0, 1.0, 300.0])
    yield resize("volume", linear, normal(1, 2, 3, 4, 5), [1, 2, 5, 3, 7])
    yield resize("volume_by_whole_factors", 'mode = "nearest"', normal(1, 2, 3, 4, 5), [1, 2, 6, 12, 10])
    yield resize("nhwc", linear, normal(1, 4, 5, 3), [1, 7, 9, 3])
    yield resize("matrix", 'mode = "cubic"', normal(4, 5), [7, 3])
    yield resize("every_axis", 'mode = "nearest"', normal(2, 3, 4), [2.0, 0.5, 3.0])
    yield resize("negative_axes", f"{linear}, axes = [-1, -2]", normal(1, 2, 4, 5), [3, 9])
    yield resize("no_images", linear, normal(0, 2, 3, 3), [1.0, 1.0, 2.0, 2.0], reference=True)
    pixels = (normal(1, 2, 4, 5) * 80 + 128).clip(0, 255)
    yield resize("bytes", 'mode = "nearest"', pixels.astype(np.uint8), [1, 2, 7, 10])
    yield resize("bytes_saturate", 'mode = "cubic"', pixels.astype(np.uint8), [1, 2, 8, 10], reference=True)
    yield resize("halves", linear, pixels.astype(np.float16), [1, 2, 7, 9], reference=True, rtol=1e-3)
    yield resize("doubles", linear, pixels.astype(np.float64), [1, 2, 7, 9], reference=True, rtol=1e-12, atol=0)
    special = np.array([[[[np.inf, 1, np.nan, -np.inf]]]], np.float32)
    yield resize("special_values", 'mode = "nearest"', special, [1, 1, 2, 7])


def costs() -> Iterator[Case]:
    x = normal(1, 8, 12, 12)
    yield resize(
        "whole_factors_are_one_launch", 'mode = "nearest"', x, [1.0, 1.0, 2.0, 3.0], max_launches=1, max_waits=0
    )
    yield resize("bilinear_launches", 'mode = "linear"', x, [1, 8, 30, 17], max_launches=4, max_waits=0)


def refusals() -> Iterator[Case]:
    x = normal(1, 1, 2, 2)
    yield resize("unknown_mode", 'mode = "area"', x, [1, 1, 4, 4], error="must be one of")
    yield resize("few_scales", 'mode = "nearest"', x, [2.0, 2.0], error="2 scales for 4 axes")
    yield resize("nan_scale", 'mode = "nearest"', x, [1.0, 1.0, 1.0, np.nan], error="positive and finite")
    yield resize("negative_size", 'mode = "nearest"', x, [1, 1, -1, 4], error="negative")
    yield resize("huge_size", 'mode = "linear"', x, [1, 1, 1, 2**40], error="limit")
    yield resize("huge_scales", 'mode = "linear"', x, [1e30] * 4, error="Resize")
    yield resize("from_nothing", 'mode = "linear"', normal(1, 1, 0, 2), [1, 1, 2, 2], error="empty")
    yield resize(
        "no_roi", 'coordinate_transformation_mode = "tf_crop_and_resize"', x, [1, 1, 2, 2], error="needs a roi"
    )


def cases() -> Iterator[Case]:
    for group in (old_opsets, combinations, shapes_and_dtypes, costs, refusals):
        yield from group()
