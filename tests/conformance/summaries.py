"""The cases of statistics.jsonl: special functions, statistics, sets and the arranging of axes, with their gradients."""

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import torch
from oracle import CANCELLING, DTYPES, INEXACT, OPS, Value, case, encode, gradient_case, sample

INF, NAN = math.inf, math.nan
FLOATS = ("f32", "f64", "f16", "bf16")
EDGES = [0.0, -0.0, 0.25, -0.5, 0.875, 1.0, -1.0, 1.5, 2.0, -2.25, -3.0, 7.5, 9.0, -11.5, 300.0, INF, -INF, NAN]
AWKWARD = torch.tensor([[2, NAN, -1, 2, NAN, 5], [3, 3, 1, 1, 3, 0], [-INF, -INF, 0, INF, 4, INF], [1, 5, 5, 0, 0, -2]])
NAMES = """lgamma digamma erfinv signbit nan_to_num copysign nextafter logaddexp bitwise_left_shift bitwise_right_shift
count_nonzero nansum nanmean median quantile cummax cummin histc bincount unique isin searchsorted corrcoef
take_along_dim repeat_interleave movedim full_like unbind broadcast_tensors meshgrid""".split()


def listed(name: str) -> Any:
    def run(*inputs: Value, **args: Any) -> Any:
        result = getattr(torch, name)(*inputs, **args)
        return list(result) if isinstance(result, tuple) else result

    return run


def assign_masked_rows(x: torch.Tensor, mask: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    x = x.clone()
    x[mask] = value
    return x


def assign_add(x: torch.Tensor, value: torch.Tensor, start: int, step: int) -> torch.Tensor:
    x, rows = x.clone(), list(range(start, len(x)))[::step]
    x[rows] += value
    return x


def quantile(x: torch.Tensor, q: Any, **args: Any) -> torch.Tensor:
    """PyTorch gives NaN at or beside an infinity. The answer there is the sum of the two neighbours: that infinity."""
    result = torch.quantile(x, q, **args)
    lower, higher = (torch.quantile(x.detach(), q, **{**args, "interpolation": way}) for way in ("lower", "higher"))
    return torch.where(result.isnan(), (lower + higher).detach(), result)


OPS.update({name: listed(name) for name in NAMES})
OPS.update(
    quantile=quantile,
    cov=lambda x, fweights=None, aweights=None, **args: torch.cov(x, fweights=fweights, aweights=aweights, **args),
    diff=lambda x, prepend=None, append=None, **args: torch.diff(x, prepend=prepend, append=append, **args),
    masked_rows=lambda x, mask: x[mask],
    assign_masked_rows=assign_masked_rows,
    assign_add=assign_add,
)
INEXACT.append("erfinv")
CANCELLING.extend("lgamma digamma logaddexp nansum nanmean quantile cov corrcoef bincount".split())


def normal(*shape: int) -> torch.Tensor:
    return sample("f32", *shape)


def few(dtype: str, *shape: int) -> torch.Tensor:
    """With many ties."""
    return torch.randint(0 if dtype in ("bool", "u8") else -2, 2 if dtype == "bool" else 4, shape).to(DTYPES[dtype])


def refused(name: str, kind: str, op: str, *inputs: Value, **args: Any) -> str:
    try:
        OPS[op](*inputs, **args)
    except (RuntimeError, IndexError) as error:
        record = {"name": f"{op}/{name}", "op": op, "inputs": [encode(x) for x in inputs], "args": args}
        return json.dumps(record | {"error": str(error).splitlines()[0][:100], "kind": kind}, separators=(",", ":"))
    raise AssertionError(f"PyTorch accepts {op}/{name}")


def elementwise() -> Iterator[str]:
    for dtype in FLOATS:
        x = torch.tensor(EDGES, dtype=DTYPES[dtype])
        yield from (case(dtype, op, x) for op in ("lgamma", "digamma", "erfinv", "signbit", "nan_to_num"))
        pairs = x[[0, 1, 5, 6, 9, 15, 16, 17]]
        yield from (case(dtype, op, pairs[:, None], pairs) for op in ("nextafter", "logaddexp"))
        yield case(dtype, "copysign", pairs[:, None], pairs[:-1])
        smooth = x[[2, 3, 4, 5, 7, 8, 9, 11, 12, 13, 14]]
        # Even in f64, PyTorch's derivative for digamma has only nine digits.
        yield from (gradient_case(dtype, op, smooth) for op in ("lgamma", "digamma") if (op, dtype) != ("digamma", "f64"))
        yield gradient_case(dtype, "erfinv", x[:5])
        yield gradient_case(dtype, "nan_to_num", x, nan=0.5, posinf=8.0, neginf=-3.0)
        yield from (gradient_case(dtype, op, x[:10, None], sample(dtype, 3)) for op in ("copysign", "logaddexp"))
        yield gradient_case(dtype, "nextafter", x[2:7, None], x[3:6])
    yield from (case("i32", op, few("i32", 7)) for op in ("lgamma", "digamma", "erfinv", "signbit", "nan_to_num"))
    yield case("integers", "copysign", few("i32", 7), few("i8", 7))
    yield gradient_case("scalar", "copysign", normal(4), -0.0)
    yield gradient_case("far apart", "logaddexp", torch.tensor([1e4, -1e4, -INF, 3]), torch.tensor([1e4 - 1, 0, 2, 3]))
    for op in ("bitwise_left_shift", "bitwise_right_shift"):
        for dtype in ("u8", "i8", "i16", "i32", "i64"):
            counts = torch.tensor([0, 1, 7, 8, 15, 16, 31, 32, 63, 64, 100, -1]).to(DTYPES[dtype])
            yield case(dtype, op, torch.tensor([[1], [-1], [100], [-101]]).to(DTYPES[dtype]), counts)
        yield case("scalar", op, sample("i32", 5), 3)
        yield case("promotes", op, sample("u8", 5), torch.tensor([4]))
        yield refused("floats", "DType", op, normal(2), 1)


def reductions() -> Iterator[str]:
    gaps = normal(2, 3, 4).masked_fill(torch.arange(24).reshape(2, 3, 4) % 5 == 0, NAN)
    for op in ("nansum", "nanmean"):
        for dim, keepdim in [(None, False), (0, True), (-1, False), ([0, 2], True)]:
            yield gradient_case(f"{dim} {keepdim}", op, gaps, dim=dim, keepdim=keepdim)
        yield gradient_case("f16", op, gaps.half(), dim=2)
        yield case("special values", op, torch.cat([AWKWARD, torch.full((1, 6), NAN)]), dim=1)
        yield case("empty", op, normal(2, 0), dim=1)
    yield case("i32", "nansum", sample("i32", 2, 3), dim=0)
    for dim in (None, 1, [0, -1]):
        yield case(f"{dim}", "count_nonzero", AWKWARD, dim=dim)

    for op in ("median", "cummax", "cummin"):
        yield from (gradient_case(f"special values along {dim}", op, AWKWARD, dim=dim) for dim in (0, 1))
        yield from (gradient_case(dtype, op, few(dtype, 2, 7, 2), dim=-2) for dtype in FLOATS)
        yield from (case(dtype, op, few(dtype, 2, 9), dim=1) for dtype in ("u8", "i8", "i64"))
        yield case("every i64", op, torch.tensor([0, -(2**63), 2**63 - 2, 2**63 - 1, -1]), dim=0)
        yield gradient_case("no axes", op, normal(), dim=0)
        yield case("no rows", op, normal(0, 3), dim=1)
    yield case("bool", "cummin", few("bool", 9), dim=0)
    yield gradient_case("kept", "median", normal(3, 4), dim=0, keepdim=True)
    for name, x in [("odd", normal(3, 3)), ("even", normal(2, 3)), ("ties", few("f32", 4, 5)), ("NaN", AWKWARD)]:
        yield gradient_case(f"of all, {name}", "median", x)
    yield case("of all, i32", "median", sample("i32", 6))
    yield case("of nothing", "median", normal(0))
    yield refused("empty axis", "Shape", "median", normal(2, 0), dim=1)

    for interpolation in ("linear", "lower", "higher", "midpoint", "nearest"):
        q = torch.tensor([0, 0.125, 0.375, 0.5, 0.8125, 1])
        for dtype, axis, keepdim in [("f32", None, True), ("f32", 0, False), ("f64", -1, True)]:
            args: dict[str, Any] = {"dim": axis, "keepdim": keepdim, "interpolation": interpolation}
            # PyTorch's sort is not stable here, so which of two equal elements gets the gradient is not defined.
            distinct = sample(dtype, 5, 1, 4) + torch.arange(4) / 512 + torch.arange(5)[:, None, None] / 4096
            yield gradient_case(f"{dtype} {args}", "quantile", distinct, q.to(DTYPES[dtype]), **args)
        yield case(f"tenths {interpolation}", "quantile", normal(11), torch.arange(11) / 10, interpolation=interpolation)
        yield case(f"scalar {interpolation}", "quantile", normal(2, 11), 0.3, dim=1, interpolation=interpolation)
        yield case(f"special values {interpolation}", "quantile", AWKWARD, q, dim=1, interpolation=interpolation)
    yield case("no axes", "quantile", normal(), torch.tensor(0.4))
    yield refused("past 1", "InvalidArgument", "quantile", normal(3), 1.5)
    yield refused("NaN", "InvalidArgument", "quantile", normal(3), torch.tensor([0.5, NAN]))
    yield refused("a matrix", "Shape", "quantile", normal(3), torch.full((1, 1), 0.5))
    yield refused("empty", "Shape", "quantile", normal(0), 0.5)

    for n, dim in [(0, 0), (1, -1), (2, 0), (3, 1), (9, 1)]:
        yield gradient_case(f"{n} along {dim}", "diff", normal(3, 5), n=n, dim=dim)
    yield from (case(dtype, "diff", few(dtype, 9), n=2) for dtype in ("bool", "u8", "f16"))
    yield gradient_case("with ends", "diff", normal(2, 3), normal(2, 1), normal(2, 2))
    yield refused("no axes", "Shape", "diff", normal())


def covariances() -> Iterator[str]:
    often, importance = torch.tensor([1, 3, 0, 2, 1]), normal(5).abs() + 0.25
    for correction, fweights, aweights in itertools.product((0, 1, 2), (None, often), (None, importance)):
        name = f"correction {correction}, weights {fweights is not None} {aweights is not None}"
        yield gradient_case(name, "cov", normal(3, 5), fweights, aweights, correction=correction)
    for op in ("cov", "corrcoef"):
        yield from (gradient_case(dtype, op, sample(dtype, 3, 6) + 5) for dtype in FLOATS)
        yield from (gradient_case(f"{shape}", op, normal(*shape)) for shape in [(4,), (1, 4)])
        yield from (case(f"{shape}", op, normal(*shape)) for shape in [(), (2, 1), (2, 0), (0, 2), (0,)])
        yield case("i32", op, few("i32", 2, 8))
        yield case("constant and NaN", op, torch.tensor([[1, 1, 1], [1, 2, 4], [0, NAN, 1]]))
        yield refused("three axes", "Shape", op, normal(2, 2, 2))
        yield refused("bool", "DType", op, few("bool", 2, 3))
    yield case("too few", "cov", normal(2, 2), correction=3)
    yield refused("negative", "InvalidArgument", "cov", normal(2, 5), -often)
    yield refused("all zero", "InvalidArgument", "cov", normal(2, 5), None, importance * 0)
    yield refused("fractions", "DType", "cov", normal(2, 5), importance)
    yield refused("short", "Shape", "cov", normal(2, 6), often)


def sets() -> Iterator[str]:
    for dtype, (bins, low, high) in itertools.product(FLOATS[:2], [(7, 0, 0), (10, -1, 1), (1, -9, 0), (30, -1.5, 1.5)]):
        yield case(f"{dtype} {bins} from {low}", "histc", sample(dtype, 3, 20), bins=bins, min=low, max=high)
    yield case("tenths", "histc", torch.arange(11) / 10, bins=10, min=0, max=1)
    yield case("special values", "histc", AWKWARD, bins=4, min=-1, max=3)
    yield case("constant", "histc", torch.full((3,), 2.0), bins=4, min=7, max=7)
    yield case("empty", "histc", normal(0), bins=3)
    yield refused("infinite", "InvalidArgument", "histc", AWKWARD, bins=3)
    yield refused("descending", "InvalidArgument", "histc", normal(3), bins=3, min=1, max=0)
    yield refused("no bins", "InvalidArgument", "histc", normal(3), bins=0)

    bins = torch.tensor([3, 0, 3, 7, 1])
    yield from (case(f"at least {least}", "bincount", bins.byte(), minlength=least) for least in (0, 12))
    yield from (case(dtype, "bincount", bins, sample(dtype, 5)) for dtype in ("f32", "f64", "f16", "i32"))
    yield case("empty", "bincount", bins[:0], normal(0), minlength=2)
    yield refused("negative", "InvalidArgument", "bincount", bins - 1)
    yield refused("floats", "DType", "bincount", normal(3))
    yield refused("a matrix", "Shape", "bincount", bins[None])
    yield refused("short weights", "Shape", "bincount", bins, normal(4))

    inputs = {dtype: few(dtype, 3, 5) for dtype in ("bool", "i8", "i64", "f16", "f32")} | {"empty": normal(0), "one": normal()}
    for name, x in inputs.items():
        yield case(name, "unique", x, return_inverse=True, return_counts=True)
    yield case("special values", "unique", AWKWARD)
    for dtype, count in itertools.product(("f32", "i64"), (0, 1, 3, 40)):
        yield case(f"{dtype} among {count}", "isin", few(dtype, 2, 6) * 3, sample(dtype, count).round() % 9)
    yield case("special values", "isin", AWKWARD, torch.tensor([NAN, INF, -0.0, 2]))
    yield case("promotes", "isin", few("i32", 9), torch.tensor([0.5, 1.0]), invert=True)
    yield case("scalar", "isin", few("i32", 9), 1)
    for right in (False, True):
        for dtype, length in [("f32", 0), ("f32", 1), ("f32", 8), ("i64", 13), ("f16", 5)]:
            lines = few(dtype, 2, length).sort().values
            yield case(f"{dtype} lines of {length}, {right}", "searchsorted", lines, few(dtype, 2, 6), right=right)
        edges = torch.tensor([-INF, 0, 2, 2, 3, INF])
        yield case(f"special values, {right}", "searchsorted", edges, AWKWARD, right=right)
        yield case(f"scalar, {right}", "searchsorted", torch.tensor([1, 2, 2, 3]), 2.5, right=right)
    yield refused("other lines", "Shape", "searchsorted", torch.zeros(2, 3), normal(3, 3))


def arrangements() -> Iterator[str]:
    x = normal(2, 3, 4)
    moves: list[tuple[Any, Any]] = [(0, -1), (2, 0), ([0, 1], [2, 0]), ([], [])]
    yield from (gradient_case(f"{a} to {b}", "movedim", x, source=a, destination=b) for a, b in moves)
    yield refused("twice", "Shape", "movedim", x, source=[0, 1], destination=[1, 1])
    yield refused("uneven", "Shape", "movedim", x, source=[0, 1], destination=[1])
    yield gradient_case("middle", "unbind", x, dim=1)
    yield case("truncates", "full_like", few("i32", 2, 2), fill_value=2.5)
    yield gradient_case("three", "broadcast_tensors", normal(2, 1), normal(3), normal())
    yield refused("shapes differ", "Shape", "broadcast_tensors", normal(2), normal(3))
    for indexing, count in itertools.product(("ij", "xy"), (1, 3)):
        yield gradient_case(f"{count} {indexing}", "meshgrid", *[normal(2), normal(3), normal()][:count], indexing=indexing)
    yield refused("a matrix", "Shape", "meshgrid", normal(2), normal(2, 2), indexing="ij")
    yield refused("dtypes differ", "DType", "meshgrid", normal(2), few("i32", 2), indexing="ij")

    for repeats, dim in [(2, None), (3, 1), (0, 0), (torch.tensor([2, 0, 3]), 1), (torch.tensor([2]), -1)]:
        yield gradient_case(f"{repeats} along {dim}", "repeat_interleave", normal(2, 3), repeats, dim=dim)  # type: ignore[arg-type]
    yield refused("negative", "InvalidArgument", "repeat_interleave", normal(2), torch.tensor([1, -1]))
    yield refused("short", "Shape", "repeat_interleave", normal(3), torch.tensor([1, 1]))
    spots = torch.tensor([[2, 0, 2, 1]])
    yield gradient_case("index broadcasts", "take_along_dim", normal(2, 3), spots, dim=1)
    yield gradient_case("both broadcast", "take_along_dim", normal(3, 1), spots, dim=0)
    yield gradient_case("flat", "take_along_dim", normal(2, 3), spots * 2, dim=None)
    yield refused("other axes", "Shape", "take_along_dim", x, spots, dim=1)
    yield refused("out of range", "Index", "take_along_dim", normal(2), spots, dim=None)

    for mask in (torch.tensor([False, True]), sample("bool", 2, 3), x > 0, torch.tensor(True), x[:, 0, 0] > 9):
        name = f"{int(mask.sum())} of {list(mask.shape)}"
        yield gradient_case(name, "masked_rows", x, mask)
        for value in (normal(), normal(*x[mask].shape)):
            yield gradient_case(f"{name} from {list(value.shape)}", "assign_masked_rows", x, mask, value)
    yield refused("the last axis", "Shape", "masked_rows", x, sample("bool", 4))
    yield refused("too many", "Shape", "assign_masked_rows", x, torch.tensor([False, True]), normal(2, 3, 4))
    for step, shape in [(1, (2,)), (2, (2, 2)), (-1, (4, 1)), (-3, (2, 2))]:
        yield gradient_case(f"step {step}", "assign_add", normal(5, 2), normal(*shape), start=1, step=step)
    yield refused("floats to integers", "DType", "assign_add", few("i32", 3), normal(2), start=1, step=1)
    yield refused("shapes differ", "Shape", "assign_add", normal(3), normal(3), start=1, step=1)


def summaries() -> Iterator[str]:
    torch.manual_seed(0)
    for group in (elementwise, reductions, covariances, sets, arrangements):
        yield from group()
