"""Fourier transforms, windows and the mel filter bank."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from case import Case, case, normal


def transforms() -> Iterator[Case]:
    kinds = {"real": (1, 0, 0), "complex": (2, 0, 0), "onesided": (1, 0, 1), "inverse": (2, 1, 0), "to_real": (2, 1, 1)}
    for (name, (parts, inverse, onesided)), length in itertools.product(kinds.items(), (5, 12)):
        flags = f"inverse = {inverse}, onesided = {onesided}"
        x = {"x": normal(2, 7, 6, parts)}
        yield case(f"dft_17_{name}_{length}", f"y = DFT<{flags}>(x, n)", x, {"n": length}, opset=17, reference=True)
        yield case(f"dft_20_{name}_{length}", f"y = DFT<{flags}>(x, n)", x, {"n": length}, reference=True)
    x = {"x": normal(2, 8, 4, 2)}
    yield case("dft_axis_input", "y = DFT(x, , axis)", x, {"axis": -3}, max_waits=0)
    yield case("dft_last_axis", "y = DFT(x, , axis)", x, {"axis": -1}, error="last axis")
    yield case("dft_no_length", "y = DFT(x, n)", x, {"n": 0}, error="dft_length")
    yield case("dft_huge_length", "y = DFT(x, n)", x, {"n": 2**62}, error="length")
    yield case("dft_three_parts", "y = DFT(x)", {"x": normal(2, 4, 3)}, error="1 or 2")


def frames() -> Iterator[Case]:
    constants = {"step": 3, "window": normal(8), "length": 8}
    for name, shape, onesided in [
        ("real", (2, 30, 1), 1),
        ("both_sides", (2, 30, 1), 0),
        ("complex", (1, 30, 2), 0),
        ("matrix", (2, 30), 1),
    ]:
        nodes = f"y = STFT<onesided = {onesided}>(x, step, window, length)"
        yield case(f"stft_{name}", nodes, {"x": normal(*shape)}, constants, opset=17, max_waits=0)
    nodes = "y = STFT(x, step, window, length)"
    x = {"x": normal(1, 30, 1)}
    yield case("stft_one_frame", nodes, x, {**constants, "step": 2**62})
    yield case("stft_no_step", nodes, x, {**constants, "step": 0}, error="frame_step")
    yield case("stft_short_signal", nodes, {"x": normal(1, 7, 1)}, constants, error="do not fit")
    yield case("stft_other_window", nodes, x, {**constants, "length": 6}, error="window")


def tables() -> Iterator[Case]:
    for name, periodic in itertools.product(("Hann", "Hamming", "Blackman"), (0, 1)):
        nodes = f"y = {name}Window<periodic = {periodic}, output_datatype = 11>(size)"
        yield case(f"{name}_{periodic}", nodes, {"size": 1500}, opset=17, reference=True, rtol=1e-12, atol=1e-12)
    yield case("window_huge", "y = HannWindow(size)", {"size": 2**40}, error="limit")
    nodes = "y = MelWeightMatrix(bins, length, rate, low, high)"
    inputs: dict[str, Any] = {"bins": 80, "length": 400, "rate": 16000, "low": 20.0, "high": 7600.0}
    yield case("mel", nodes, inputs)
    yield case("mel_huge", nodes, {**inputs, "bins": 2**62}, error="elements")
    yield case("mel_no_band", nodes, {**inputs, "low": np.nan}, error="no band")


def cases() -> Iterator[Case]:
    for group in (transforms, frames, tables):
        yield from group()
