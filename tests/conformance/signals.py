#!/usr/bin/env python3
"""Writes signals.jsonl: complex arithmetic, windows, short-time transforms and convolution. Needs PyTorch and SciPy.

A complex operand or result is two tensors. A real second operand has null for its imaginary parts.
"""

import itertools
import json
import math
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import scipy.signal
import torch
from oracle import DTYPES, OPS, TOLERANCE, Value, encode, gradient_case, sample
from torch import Tensor

INF, NAN = math.inf, math.nan
S = "signal."
FLOATS = ("f32", "f64")
WINDOWS = [f"{name}_window" for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")]
UNARY = "abs angle conj exp log sqrt neg adjoint".split()
PRODUCTS = "matmul dot vdot outer".split()


def joined(re: Tensor, im: Tensor | None) -> Tensor:
    return re if im is None else torch.complex(re, im)


def parts(z: Tensor) -> list[Tensor]:
    return [z.resolve_conj().real, z.resolve_conj().imag] if z.is_complex() else [z]


def unary(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    return lambda re, im, **args: parts(function(joined(re, im), **args))


def binary(function: Callable[..., Tensor], promotes: bool = False) -> Callable[..., list[Tensor]]:
    def run(a: Tensor, b: Tensor | None, c: Tensor, d: Tensor | None, **args: Any) -> list[Tensor]:
        x, y = joined(a, b), joined(c, d)
        return parts(function(x, y.to(x.dtype) if promotes else y, **args))

    return run


def short_time(function: Callable[..., Tensor], **fixed: Any) -> Callable[..., list[Tensor]]:
    return lambda re, im, window, **args: parts(function(joined(re, im), window=window, **fixed, **args))


def like(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    """The input gives only the dtype."""
    return lambda x, length, **args: [function(length, *args.values(), dtype=torch.float64).to(x.dtype)]


def convolved(x: Tensor, y: Tensor, axes: list[int], mode: str) -> Tensor:
    """SciPy's result, as a sum over pairs of elements, which PyTorch can differentiate."""
    exact = torch.tensor(scipy.signal.fftconvolve(x.detach().numpy(), y.detach().numpy(), mode, axes).copy())
    units = [torch.eye(side.numel(), dtype=torch.float64).reshape(-1, *side.shape).numpy() for side in (x, y)]
    rows = [[scipy.signal.fftconvolve(a, b, mode, axes).round().tolist() for b in units[1]] for a in units[0]]
    direct = torch.einsum("i,j,ij...->...", x.flatten(), y.flatten(), torch.tensor(rows).to(x.dtype))
    assert torch.allclose(direct, exact.to(direct.dtype), atol=1e-4)
    return direct


OPS |= {S + name: unary(getattr(torch, name)) for name in [*UNARY, "sum", "mean"]}
OPS |= {S + name: binary(getattr(torch, name), name in PRODUCTS) for name in ["add", "sub", "mul", "div", *PRODUCTS]}
OPS |= {S + name: like(getattr(torch, name)) for name in WINDOWS}
OPS |= {S + name: like(getattr(torch.fft, name)) for name in ("fftfreq", "rfftfreq")}
OPS |= {S + name: unary(getattr(torch.fft, name)) for name in ("fftshift", "ifftshift")}
OPS |= {
    S + "abs_square": unary(lambda z: z.abs() ** 2),
    S + "polar": lambda size, angle: parts(torch.polar(size, angle)),
    S + "stft": short_time(torch.stft, return_complex=True),
    S + "istft": short_time(torch.istft),
    S + "istft_complex": short_time(torch.istft, return_complex=True),
    S + "fftconvolve": binary(convolved),
}


def record(name: str, op: str, inputs: tuple[Value, ...], args: dict[str, Any], **rest: Any) -> str:
    line = {"name": f"{S}{op}/{name}", "op": S + op, "inputs": [encode(x) for x in inputs], "args": args, **rest}
    return json.dumps(line, separators=(",", ":"))


def values(name: str, op: str, *inputs: Value, atol: float = 0.0, **args: Any) -> str:
    """With no gradient. PyTorch works in f64, and by default each part's error is relative to that part alone."""
    first = inputs[0]
    assert isinstance(first, Tensor)
    wide = [x.double() if isinstance(x, Tensor) else x for x in inputs]
    outputs = [encode(y.to(first.dtype)) for y in OPS[S + op](*wide, **args)]
    return record(name, op, inputs, args, outputs=outputs, rtol=TOLERANCE[first.dtype], atol=atol)


def refusal(name: str, op: str, kind: str, *inputs: Value, **args: Any) -> str:
    try:
        OPS[S + op](*inputs, **args)
    except (RuntimeError, IndexError, ValueError) as error:
        return record(name, op, inputs, args, error=str(error).splitlines()[0][-100:], kind=kind)
    raise AssertionError(f"{op}/{name} is not refused")


def pair(dtype: str, *shape: int) -> list[Tensor]:
    return [sample(dtype, *shape), sample(dtype, *shape)]


def grid(dtype: str, numbers: list[complex]) -> list[Tensor]:
    return [part.to(DTYPES[dtype]) for part in parts(torch.tensor(numbers, dtype=torch.complex128))]


def arithmetic() -> Iterator[str]:
    for dtype in FLOATS:
        for op in [*UNARY, "abs_square", "polar"]:
            re, im = pair(dtype, 2, 3)
            yield gradient_case(dtype, S + op, re.abs() if op == "polar" else re, im)
        for op in ("add", "sub", "mul", "div"):
            left, right = pair(dtype, 2, 1, 2), pair(dtype, 3, 1)
            yield gradient_case(dtype, S + op, *left, *right)
            yield gradient_case(f"{dtype} by real", S + op, *left, right[0], None)
            yield gradient_case(f"real by {dtype}", S + op, left[0], None, *right)
        for op, (a, b) in zip(PRODUCTS, [((2, 2, 3), (3, 2)), ((3,), (3,)), ((3,), (3,)), ((2,), (3,))]):
            yield gradient_case(dtype, S + op, *pair(dtype, *a), *pair(dtype, *b))
            yield gradient_case(f"{dtype} by real", S + op, *pair(dtype, *a), sample(dtype, *b), None)
    for op in ("sum", "mean"):
        yield gradient_case("columns", S + op, *pair("f32", 3, 2), dim=[0])
    for op in ("abs", "angle", "exp"):
        yield gradient_case("on the axes", S + op, *grid("f32", [0, 1, -2, 3j, -0.5j]))
    for op in ("log", "sqrt"):
        yield gradient_case("on the axes", S + op, *grid("f32", [1, -2, 3j, -0.5j]))
    yield gradient_case("empty", S + "div", *pair("f32", 0, 2), *pair("f32", 2))
    for op in ("mul", "div", "matmul", "vdot"):
        yield refusal("shapes differ", op, "Shape", *pair("f32", 2), *pair("f32", 3))


def extremes() -> Iterator[str]:
    specials = (0.0, -0.0, INF, -INF, NAN)
    edges = [complex(re, im) for re in (4.0, -4.0, *specials) for im in (2.0, *specials)]
    for dtype, (huge, tiny) in {"f32": (3e38, 2e-38), "f64": (1.7e308, 3e-308)}.items():
        far = [complex(huge, huge), complex(-huge, huge / 2), complex(tiny, -tiny), complex(-tiny, 2 * tiny)]
        for op in ("abs", "angle", "log", "sqrt"):
            yield values(f"{dtype} edges", op, *grid(dtype, edges + far))
        top = math.log(huge)
        yield values(dtype, "exp", *grid(dtype, [complex(top + 0.3, 0.8), 3000, -3000 + 1j, INF, -INF, NAN]))
        large, small = far[0], far[2]
        quotients = [(large, large), (large, far[1]), (large, 2 + 1j), (small, far[3]), (8 + 4j, 1e30 - 1e30j)]
        quotients += [(1 + 1j, 0), (0, 0), (-2, 0), (1 + 2j, INF), (1, complex(1, -INF)), (1, NAN)]
        # PyTorch overflows in some of these, so the finite ones come from exact arithmetic.
        inputs = (*grid(dtype, [x for x, _ in quotients]), *grid(dtype, [y for _, y in quotients]))
        re, im = (part.double() for part in OPS[S + "div"](*inputs))
        for at in range(5):
            a, b, c, d = (Fraction(part[at].item()) for part in inputs)
            re[at], im[at] = (float(total / (c * c + d * d)) for total in (a * c + b * d, b * c - a * d))
        outputs = [encode(part.to(DTYPES[dtype])) for part in (re, im)]
        yield record(f"{dtype} extremes", "div", inputs, {}, outputs=outputs, rtol=TOLERANCE[DTYPES[dtype]], atol=0)
    yield values("near one", "log", *grid("f32", [1 + 1e-4j, 1e-3 - 1j, -1.0000001]))
    for dtype, op in itertools.product(("f16", "bf16"), ("mul", "div")):
        yield values(dtype, op, *grid(dtype, [200 + 190j, 1.5 - 2j]), *grid(dtype, [150 + 149j, 3 + 0.25j]))


def tables() -> Iterator[str]:
    f32, f64 = sample("f32"), sample("f64")
    for op, periodic, length in itertools.product(WINDOWS, (True, False), (0, 1, 2, 7, 8)):
        extra = {"beta": 12.0} if op == "kaiser_window" else {}
        yield values(f"{length} periodic {periodic}", op, f64, atol=1e-15, length=length, periodic=periodic, **extra)
    for beta in (0.0, -3.0, 24.9, 25.1, 600.0):
        yield values(f"beta {beta}", "kaiser_window", f64, length=21, periodic=False, beta=beta)
    for dtype in ("f32", "f16", "bf16"):
        yield values(dtype, "hamming_window", sample(dtype), length=5, periodic=True)
    for op, length in itertools.product(("fftfreq", "rfftfreq"), (0, 1, 4, 5)):
        yield values(str(length), op, f32, length=length, spacing=0.3)
    for op in ("fftshift", "ifftshift"):
        for dim in (None, [0], [-1, 1]):
            yield gradient_case(f"axes {dim}", S + op, sample("f32", 3, 2, 5), None, dim=dim)
        yield gradient_case("complex", S + op, *pair("f32", 5), dim=None)
        yield refusal("no such axis", op, "Shape", sample("f32", 3), None, dim=[1])


def taper(dtype: str, length: int) -> Tensor:
    return sample(dtype, length).abs() + 0.5


def frames() -> Iterator[str]:
    options: list[dict[str, Any]] = [
        {"n_fft": 8}, {"n_fft": 7, "hop_length": 3}, {"n_fft": 8, "win_length": 5, "hop_length": 3, "normalized": True},
        {"n_fft": 6, "hop_length": 6, "center": False}, {"n_fft": 5, "hop_length": 2, "onesided": False},
        {"n_fft": 11, "hop_length": 1, "center": False}, {"n_fft": 2, "hop_length": 1},
    ]  # fmt: skip
    for args, dtype in itertools.product(options, FLOATS):
        name, batch = f"{dtype} {args}", (2,) if dtype == "f32" else ()
        window = taper(dtype, args.get("win_length", args["n_fft"]))
        x = sample(dtype, *batch, 13)
        yield gradient_case(name, S + "stft", x, None, window, **args)
        spectra = pair(dtype, *OPS[S + "stft"](x, None, window, **args)[0].shape)
        yield gradient_case(name, S + "istft", *spectra, window, **args)
    x, window, spectra = sample("f32", 11), taper("f32", 6), pair("f32", 4, 4)
    six: dict[str, Any] = {"n_fft": 6, "hop_length": 2}
    for mode in ("constant", "replicate", "circular"):
        yield gradient_case(mode, S + "stft", x, None, window, pad_mode=mode, **six)
    yield gradient_case("no window", S + "stft", x, None, None, win_length=3, **six)
    yield gradient_case("gaps", S + "stft", x, None, None, n_fft=2, hop_length=5)
    aligned: dict[str, Any] = six | {"win_length": 2, "center": False, "align_to_window": True}
    yield gradient_case("aligned", S + "stft", x, None, window[:2], **aligned)
    yield gradient_case("complex", S + "stft", x, x.flip(0), window, **six)
    yield gradient_case("complex", S + "istft_complex", *pair("f32", 6, 4), window, normalized=True, **six)
    yield gradient_case("no window", S + "istft", *spectra, None, **six)
    for length in (3, 8, 12):
        yield gradient_case(f"length {length}", S + "istft", *spectra, window, length=length, **six)
    yield values("f16", "stft", x.half(), None, window.half(), atol=1e-5, **six)
    yield values("f16", "istft", *pair("f16", 4, 4), window.half(), atol=1e-5, **six)

    yield refusal("too short to reflect", "stft", "Shape", x[:3], None, None, **six)
    yield refusal("shorter than a frame", "stft", "Shape", x[:5], None, None, center=False, **six)
    yield refusal("empty", "stft", "Shape", x[:0], None, None, **six)
    yield refusal("no hop", "stft", "InvalidArgument", x, None, None, n_fft=3)
    yield refusal("wide window", "stft", "InvalidArgument", x, None, None, win_length=7, **six)
    yield refusal("window of another size", "stft", "Shape", x, None, window[:5], **six)
    yield refusal("complex and onesided", "stft", "InvalidArgument", x, x, None, onesided=True, **six)
    yield refusal("aligned and centred", "stft", "InvalidArgument", x, None, None, align_to_window=True, **six)
    yield refusal("zero at the start", "istft", "InvalidArgument", *spectra, torch.hann_window(6), center=False, **six)
    yield refusal("zero at each hop", "istft", "InvalidArgument", *spectra, torch.hann_window(6), n_fft=6, hop_length=6)
    yield refusal("gaps", "istft", "InvalidArgument", *spectra, None, n_fft=6, hop_length=7)
    yield refusal("frequencies", "istft", "Shape", *pair("f32", 5, 4), None, **six)
    yield refusal("no frames", "istft", "Shape", *pair("f32", 4, 0), None, **six)
    yield refusal("onesided", "istft_complex", "Shape", *spectra, None, **six)


def convolutions() -> Iterator[str]:
    shapes = [
        ((9,), (4,), [0]), ((3,), (8,), [-1]), ((5,), (5,), [0]), ((1,), (4,), [0]), ((4,), (1,), [0]),
        ((2, 7), (1, 3), [1]), ((5, 2), (2, 2), [0]), ((4, 5), (3, 2), [0, 1]), ((3, 1, 2), (2, 3, 2), [2, 0, 1]),
    ]  # fmt: skip
    for number, ((a, b, axes), mode) in enumerate(itertools.product(shapes, ("full", "same", "valid"))):
        dtype, name = FLOATS[number % 2], f"{mode} {list(a)} by {list(b)}"
        x, y = sample(dtype, *a), sample(dtype, *b)
        yield gradient_case(name, S + "fftconvolve", x, None, y, None, axes=axes, mode=mode)
    for taps in (1, 3):
        sides = [*pair("f32", 6), *pair("f32", taps)]
        yield gradient_case(f"complex by {taps}", S + "fftconvolve", *sides, axes=[0], mode="same")
    x, y = sample("f32", 2, 4), sample("f32", 3, 2)
    yield refusal("neither fits", "fftconvolve", "Shape", x, None, y, None, axes=[0, 1], mode="valid")
    yield refusal("batches differ", "fftconvolve", "Shape", x, None, y, None, axes=[1], mode="full")


def main() -> None:
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    lines = [line for group in (arithmetic, extremes, tables, frames, convolutions) for line in group()]
    Path(__file__).with_suffix(".jsonl").write_text("\n".join(lines) + "\n")
    print(f"signals.jsonl: {len(lines)} cases from PyTorch {torch.__version__} and SciPy {scipy.__version__}")


if __name__ == "__main__":
    main()
