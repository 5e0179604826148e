"""The pools, with the windows that cltensor's own pools do and do not take directly."""

import itertools
from collections.abc import Iterator

import numpy as np
from case import Case, case, normal

# The spatial sizes, and the attributes.
WINDOWS = {
    "tensorflow": ((6, 8), "kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]"),
    "pads_at_the_start": ((5, 6), "kernel_shape = [3, 2], pads = [1, 1, 0, 0]"),
    "pads_at_the_end": ((5, 6), "kernel_shape = [2, 2], pads = [0, 0, 1, 1]"),
    "wide_pads": ((7,), "kernel_shape = [4], strides = [2], pads = [3, 2]"),
    "ceil": ((6, 7), "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1"),
    "ceil_uneven": ((6, 7), "kernel_shape = [3, 3], strides = [2, 3], pads = [0, 2, 2, 0], ceil_mode = 1"),
    "ceil_valid": ((5,), 'kernel_shape = [2], strides = [2], auto_pad = "VALID", ceil_mode = 1'),
    "same_upper": ((5, 6), 'kernel_shape = [2, 3], strides = [1, 2], auto_pad = "SAME_UPPER"'),
    "same_lower": ((5, 6), 'kernel_shape = [2, 3], strides = [1, 2], auto_pad = "SAME_LOWER"'),
    "dilated": (
        (7, 8),
        "kernel_shape = [2, 3], dilations = [3, 2], strides = [2, 1], pads = [1, 2, 0, 1], ceil_mode = 1",
    ),
    "volume": ((3, 4, 5), "kernel_shape = [2, 3, 2], strides = [1, 2, 2], pads = [1, 0, 1, 0, 2, 1]"),
    "kernel_too_tall": ((2, 6), "kernel_shape = [3, 2], strides = [3, 2]"),
    "no_window": ((2,), "kernel_shape = [3]"),
}


def windows() -> Iterator[Case]:
    for name, (sizes, attributes) in WINDOWS.items():
        x = {"x": normal(2, 3, *sizes)}
        for flag in (0, 1):
            nodes = f"y, i = MaxPool<{attributes}, storage_order = {flag}>(x)"
            yield case(f"max_{name}_order_{flag}", nodes, x, outputs="y i")
            yield case(f"average_{name}_{flag}", f"y = AveragePool<{attributes}, count_include_pad = {flag}>(x)", x)
        yield case(f"lp_{name}", f"y = LpPool<{attributes}, p = 3>(x)", x)


def dtypes_and_opsets() -> Iterator[Case]:
    attributes = WINDOWS["wide_pads"][1]
    for dtype in (np.int8, np.uint8, np.float16, np.float64):
        x = (normal(1, 2, 7) * 50 - 60).clip(-128, 127).astype(np.int8).astype(dtype)
        yield case(f"max_{np.dtype(dtype)}", f"y = MaxPool<{attributes}>(x)", {"x": x})
    large = np.full((1, 1, 7), 6e4, np.float16)
    yield case(
        "average_of_large_halves", f"y = AveragePool<{attributes}>(x)", {"x": large}, expected={"y": large[..., :5]}
    )
    for operator in ("MaxPool", "AveragePool", "LpPool"):
        yield case(f"{operator}_7", f"y = {operator}<{attributes}>(x)", {"x": normal(1, 2, 7)}, opset=7)
    for operator, sizes in itertools.product(("Average", "Max", "Lp"), ((5,), (2, 3, 4))):
        yield case(
            f"global_{operator}_{len(sizes)}", f"y = Global{operator}Pool(x)", {"x": normal(2, 3, *sizes)}, opset=7
        )
    nodes = """z, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
               y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(z, i)"""
    yield case("unpool", nodes, {"x": normal(2, 3, 4, 6)}, opset=11, max_waits=0)


def costs() -> Iterator[Case]:
    x = {"x": normal(1, 40, 6, 8)}
    # One launch makes the input NHWC.
    yield case(
        "tensorflow_needs_no_padding", f"y = MaxPool<{WINDOWS['tensorflow'][1]}>(x)", x, max_launches=2, max_waits=0
    )


def refusals() -> Iterator[Case]:
    x = {"x": normal(1, 1, 4)}
    bad = {
        "no_kernel": ("strides = [1]", "kernel_shape is missing"),
        "long_kernel": ("kernel_shape = [2, 2]", "kernel_shape"),
        "zero_stride": ("kernel_shape = [2], strides = [0]", "strides"),
        "negative_pads": ("kernel_shape = [2], pads = [-1, 0]", "pads"),
        "huge_dilation": (f"kernel_shape = [{2**30}], dilations = [{2**30}]", "does not fit"),
        "huge_pads": (f"kernel_shape = [2], pads = [{2**30}, {2**30}]", "limit"),
    }
    for operator, (name, (attributes, error)) in itertools.product(("MaxPool", "AveragePool"), bad.items()):
        yield case(f"{operator}_{name}", f"y = {operator}<{attributes}>(x)", x, error=error)
    nodes = "y = MaxUnpool<kernel_shape = [2]>(x, i)"
    yield case("unpool_out_of_range", nodes, {**x, "i": [[[0, 1, 2, 5]]]}, error="out of range")


def cases() -> Iterator[Case]:
    for group in (windows, dtypes_and_opsets, costs, refusals):
        yield from group()
