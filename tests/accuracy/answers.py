#!/usr/bin/env python3
"""Writes the true values of the functions of floats, worked out by mpmath, for `cargo test --test suite accuracy::`.

    answers.py                  rewrites answers.npz beside this file
    answers.py FILE MULTIPLE    writes that many times as many random points to FILE

The arrays `x` and `y` are the operands. For each function, `NAME` is its value rounded to f64, and `NAME.rest` is what
that rounding dropped, in 128ths of the last place. NaN stands wherever IEEE 754 fixes the result instead: at an operand
that is zero or not finite, outside the domain, at a pole, and at an exact zero.
"""

import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.prec = 160
# Beyond this, an exponential has overflowed or vanished, and mpmath need not say by how much.
FAR = 5000


def near(x: mpf) -> mpf:
    return max(-FAR, min(x, FAR))


def sigmoid(x: mpf) -> mpf:
    return 1 / (1 + mp.exp(-near(x)))


def power(x: mpf, y: mpf) -> mpf:
    sign = 1 if x > 0 else (-1) ** (int(y) % 2) if y == int(y) else mp.nan
    return sign * mp.exp(near(y * mp.log(abs(x))))


def off_the_poles(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda x: mp.nan if x < 0 and x == int(x) else function(x)


def exactly(function: Callable[[Fraction, Fraction], Fraction | int]) -> Callable[[mpf, mpf], Fraction]:
    return lambda x, y: Fraction(function(Fraction(float(x)), Fraction(float(y))))


Function = Callable[..., mpf | Fraction]
UNARY: dict[str, Function] = {
    **{name: getattr(mp, name) for name in "sqrt log log10 log1p sin cos tan asin acos atan asinh acosh atanh".split()},
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp": lambda x: mp.exp(near(x)),
    "exp2": lambda x: 2 ** near(x),
    "expm1": lambda x: mp.expm1(near(x)),
    "log2": lambda x: mp.log(x, 2),
    "sinh": lambda x: mp.sinh(near(x)),
    "cosh": lambda x: mp.cosh(near(x)),
    "tanh": lambda x: mp.tanh(near(x)),
    "erf": lambda x: mp.erf(near(x)),
    "erfc": lambda x: mp.erfc(near(x)),
    "erfinv": lambda x: mp.erfinv(x) if abs(x) < 1 else mp.nan,
    "lgamma": off_the_poles(lambda x: mp.re(mp.loggamma(x))),
    "digamma": off_the_poles(mp.digamma),
    "sigmoid": sigmoid,
    "ndtr": lambda x: mp.ncdf(near(x)),
    "gelu": lambda x: x * mp.ncdf(near(x)),
    "gelu_tanh": lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mpf("0.044715") * x**3)),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: max(x, 0) + mp.log1p(mp.exp(-near(abs(x)))),
}
BINARY: dict[str, Function] = {
    "div": exactly(lambda x, y: x / y),
    "pow": power,
    "atan2": mp.atan2,
    "hypot": mp.hypot,
    "logaddexp": lambda x, y: max(x, y) + mp.log1p(mp.exp(-near(abs(x - y)))),
    "fmod": exactly(lambda x, y: x - y * math.trunc(x / y)),
    "remainder": exactly(lambda x, y: x % y),
    "floor_divide": exactly(lambda x, y: x // y),
}


def operands(multiple: int) -> Iterator[tuple[float, float]]:
    draw = random.Random(1)

    def signed(size: float) -> float:
        return draw.choice((-1, 1)) * size

    sizes = [0.0, 0.5, 1.0, 3.0, 4.0, 5e-324, sys.float_info.min, sys.float_info.max, math.inf]
    yield from itertools.product([*sizes, *(-size for size in sizes), math.nan], repeat=2)
    # The angle that is nearest to a multiple of pi / 2, and the last operands that do not overflow.
    yield 6381956970095103 * 2.0**797, 1.0
    for last, back in itertools.product((709.782712893384, 710.4758600739439, 1023.9999999999999), (0, 1.5e-6, 4e-6)):
        yield from [(last - back, -last), (back - last, last), (math.nextafter(last + back, math.inf), last)]

    # Where erfc, the activations, exp, sinh and exp2 pass through the denormals or overflow.
    ends = [(26, 27.4), (-38.7, -37.3), (-21.7, -21), (-752, -705), (708, 711), (-1076, -1020), (1022, 1025)]
    kinds: list[Callable[[], float]] = [
        lambda: signed(2 ** draw.uniform(-1074, 1023.99)),
        lambda: signed(2 ** draw.uniform(-60, 60)),
        lambda: draw.gauss(0, 2),
        lambda: draw.uniform(-1, 1),
        lambda: draw.uniform(-45, 45),
        lambda: draw.uniform(-760, 760),
        lambda: draw.uniform(*draw.choice(ends)),
        lambda: signed(1 + signed(2 ** draw.uniform(-53, -1))),
        lambda: signed(round(2 ** draw.uniform(0, 50)) * math.pi / 2),
    ]
    partners: list[Callable[[float], float]] = [
        lambda x: draw.choice(kinds)(),
        lambda x: draw.randint(-20, 20) / 2,
        lambda x: x / signed(round(2 ** draw.uniform(0, 56))),  # a quotient close to a whole number
        lambda x: draw.uniform(-1080, 1030) / (math.log2(abs(x)) or 1),  # a power that is within range, or nearly
    ]
    for _, kind, partner in itertools.product(range(20 * multiple), kinds, partners):
        x = kind()
        yield x, partner(x)

    # The zeros of lgamma and digamma, some of their poles, and where their method changes. Each has a partner that
    # brings logaddexp near zero.
    centres = [2.0, 1.4616321449683622, -0.5040830082644554, -2.4570247382208006, -3.955294284858598, -1.0, -8.0, -16.0, 8.0]
    for _, centre in itertools.product(range(20 * multiple), centres):
        x = centre + signed(2 ** draw.uniform(-53, -1))
        yield x, math.log1p(-math.exp(-abs(x)))


def answer(function: Function, arguments: tuple[float, ...]) -> tuple[float, int]:
    if not all(math.isfinite(argument) and argument != 0 for argument in arguments):
        return math.nan, 0
    value = function(*map(mpf, arguments))
    if isinstance(value, mpf) and mp.isfinite(value):
        exponent = int(mp.frexp(value)[1])
        value = int(mp.ldexp(value, mp.prec - exponent)) * Fraction(2) ** (max(exponent, -FAR) - mp.prec)
    if not isinstance(value, Fraction) or value == 0:
        return math.nan, 0
    try:
        rounded = float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf, 0
    return rounded, round((value - Fraction(rounded)) / Fraction(math.ulp(rounded)) * 128)


def main() -> None:
    path, multiple = (sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else (Path(__file__).with_suffix(".npz"), 1)
    pairs = list(operands(multiple))
    arrays = {"x": np.array(pairs)[:, 0], "y": np.array(pairs)[:, 1]}
    for name, function in (UNARY | BINARY).items():
        values, rests = zip(*(answer(function, pair if name in BINARY else pair[:1]) for pair in pairs))
        arrays |= {name: np.array(values), f"{name}.rest": np.array(rests, np.int8)}
    np.savez_compressed(path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
