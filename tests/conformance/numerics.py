"""The cases of numerics.jsonl: transforms, solvers and contractions, with their gradients."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from networks import normal, words
from oracle import OPS, TOLERANCE, encode, gradient_case, sample
from torch import Tensor, linalg

NORMS = (None, "backward", "ortho", "forward")


def transform(name: str) -> Callable[..., list[Tensor]]:
    def run(x: Tensor, imaginary: Tensor | None = None, **args: Any) -> list[Tensor]:
        y = getattr(torch.fft, name)(x if imaginary is None else torch.complex(x, imaginary), **args)
        return [y.real, y.imag.resolve_neg()] if y.is_complex() else [y]

    return run


def sign_free_eigh(a: Tensor, **args: Any) -> list[Tensor]:
    values, vectors = linalg.eigh(a, **args)
    return [values, vectors * vectors[..., :1, :]]


def sign_free_svd(a: Tensor) -> list[Tensor]:
    u, s, vh = linalg.svd(a, full_matrices=False)
    return [u * u[..., :1, :], s, vh * u[..., :1, :].mT]


def sign_free_qr(a: Tensor) -> list[Tensor]:
    q, r = linalg.qr(a)
    signs = r.diagonal(0, -2, -1).sign()
    return [q * signs[..., None, :], r * signs[..., None]]


SOLVERS = """cholesky solve_triangular solve inv det slogdet lu qr eigh eigvalsh svd svdvals pinv matrix_rank matrix_power
    cross""".split()
OPS.update({f"linalg.{name}": getattr(linalg, name) for name in SOLVERS})
OPS.update({name: getattr(torch, name) for name in ("cholesky_solve", "trace", "kron", "tensordot")})
OPS.update({f"fft.{kind}fft{axes}": transform(f"{kind}fft{axes}") for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")})
OPS.update({"sign_free.eigh": sign_free_eigh, "sign_free.svd": sign_free_svd, "sign_free.qr": sign_free_qr})
OPS["linalg.lstsq"] = lambda a, b, **args: linalg.lstsq(a, b, driver="gelsd", **args).solution
OPS["linalg.matrix_norm"] = lambda a, ord, **args: linalg.matrix_norm(a, float(ord) if "inf" in str(ord) else ord, **args)
OPS["einsum"] = lambda *operands, equation: torch.einsum(equation, *operands)
OPS["cdist"] = lambda x, y, p: torch.cdist(x, y, float(p), compute_mode="donot_use_mm_for_euclid_dist")


def numeric(op: str, *inputs: Tensor, note: str = "", slopes: bool = True, constants: tuple[int, ...] = (), **args: Any) -> str:
    """A case with gradients, where there are any. Rounding spreads over a whole result, so `atol` follows the largest element."""
    name = ", ".join(filter(None, [note, *(f"{str(x.dtype)[6:]} {list(x.shape)}" for x in inputs), words(args)]))
    record: dict[str, Any] = {"name": f"{op}/{name}", "op": op, "inputs": [encode(x) for x in inputs], "args": args}
    try:
        result = OPS[op](*inputs, **args)
    except (RuntimeError, IndexError, ValueError) as error:
        return json.dumps({**record, "error": str(error).splitlines()[0][:100]}, separators=(",", ":"))
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    record["outputs"] = [encode(output) for output in outputs]
    if slopes and all(x.is_floating_point() and x.numel() for x in [*inputs, *outputs]):
        record = json.loads(gradient_case(name, op, *inputs, constants=constants, **args))
    data = [value for x in [*record["outputs"], *record.get("grads", [])] if x for value in x["data"]]
    record["rtol"] = TOLERANCE.get(outputs[0].dtype, 0)
    record["atol"] = float(f"{record['rtol'] * max([1, *(abs(value) for value in data if isinstance(value, float))]):.1e}")
    return json.dumps(record, separators=(",", ":"))


def transforms() -> Iterator[str]:
    lines: list[tuple[tuple[int, ...], int | None, int]] = [
        ((8,), None, -1), ((2, 7), None, 1), ((6, 2), None, 0), ((17,), None, 0), ((2, 1), 1, -1), ((2,), None, 0),
        ((2, 5), 8, -1), ((2, 5), 9, -1), ((9, 2), 4, 0), ((2, 6, 2), 3, -2), ((1,), 4, 0), ((4,), 6, 0),
    ]  # fmt: skip
    grids: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
        ("n", (3, 4), {}),
        ("n", (2, 3, 3), {"dim": [2, 0]}),
        ("n", (2, 3, 2), {"s": [2, 5]}),
        ("n", (3, 2, 3), {"s": [-1, 4], "dim": [-1, 0]}),
        ("n", (2, 4), {"s": [3, -1]}),
        ("n", (3, 2), {"dim": 0}),
        ("2", (2, 2, 3), {}),
    ]
    for turn, kind in enumerate(("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft")):
        calls = [("", shape, {"n": n, "dim": dim}) for shape, n, dim in lines]
        for number, (suffix, shape, args) in enumerate([*calls, *grids]):
            parts = 1 if kind == "fft.rfft" or number % 3 == 2 else 2
            inputs = [sample("f64" if number % 7 == 1 else "f32", *shape) for _ in range(parts)]
            yield numeric(kind + suffix, *inputs, norm=NORMS[(number + turn) % 4] if number > 2 else None, **args)
        yield numeric(kind, sample("i32", 5), dim=0)
        yield numeric(kind, sample("bool", 4), dim=0)
        yield numeric(kind, normal(2, 0), dim=1)
        yield numeric(kind, normal(4), n=0)
        yield numeric(kind, normal(4), dim=1)
        yield numeric(kind, normal())
        yield numeric(kind + "n", normal(2, 3), dim=[0, -2])
        yield numeric(kind + "n", normal(2, 3), s=[2], dim=[0, 1])
        yield numeric(kind + "n", normal(2, 3), s=[2, 2, 2])
    yield numeric("fft.irfft", normal(1))


def matrices(*shape: int, dtype: str = "f32") -> Tensor:
    """Well conditioned, with singular values that lie apart."""
    u, s, vh = linalg.svd(sample("f64", *shape), full_matrices=False)
    spaced = torch.linspace(3, 1, s.shape[-1], dtype=torch.float64)
    return ((u * spaced) @ vh).round(decimals=2).to(sample(dtype).dtype)


def positive(*shape: int, dtype: str = "f32") -> Tensor:
    root = matrices(*shape, dtype=dtype)
    return (root @ root.mT).round(decimals=2)


def square_solvers() -> Iterator[str]:
    for shape, dtype in [((1, 1), "f32"), ((4, 4), "f32"), ((2, 1, 3, 3), "f32"), ((3, 3), "f64")]:
        a, definite = matrices(*shape, dtype=dtype), positive(*shape, dtype=dtype)
        for op in ("inv", "det", "slogdet"):
            yield numeric(f"linalg.{op}", a)
        for upper in (False, True):
            # The half that is not read differs from the other.
            lopsided = definite + (a.tril(-1) if upper else a.triu(1))
            yield numeric("linalg.cholesky", lopsided, upper=upper)
            for op in ("linalg.eigvalsh", "sign_free.eigh"):
                yield numeric(op, lopsided - 4 * torch.eye(shape[-1]), UPLO="U" if upper else "L")
            factor, sides = linalg.cholesky(definite, upper=upper), sample(dtype, 2, shape[-1], 2)
            yield numeric("cholesky_solve", sides, factor, constants=(1,), upper=upper)
    for n in (0, 1, 2, 3, 6, -1, -3):
        yield numeric("linalg.matrix_power", matrices(2, 2, 2), n=n)
    for left, right in [((3, 3), (3,)), ((3, 3), (3, 2)), ((2, 3, 3), (3,)), ((2, 3, 3), (2, 3)), ((3, 3, 3), (3, 3)),
                        ((2, 1, 2, 2), (3, 2, 1)), ((3, 3), (2, 3, 2)), ((3, 3), (2, 3)), ((2, 2, 2), (3, 2, 1))]:  # fmt: skip
        yield numeric("linalg.solve", matrices(*left), normal(*right))
    yield numeric("linalg.solve", matrices(2, 3, 3, dtype="f64"), sample("f64", 2, 2, 3), left=False)
    for upper, on_left, unit in itertools.product((False, True), repeat=3):
        a, b = normal(*(2, 3, 3)[unit:]) + 4 * torch.eye(3), normal(*(2, 3, 2)[upper:])
        yield numeric("linalg.solve_triangular", a, b if on_left else b.mT, upper=upper, left=on_left, unitriangular=unit)

    singular = torch.tensor([[[1.0, 2], [3, 5]], [[1, 2], [2, 4]]])
    for op in ("inv", "cholesky", "slogdet", "det", "lu", "matrix_rank"):
        yield numeric(f"linalg.{op}", singular, note="singular", slopes=False)
    yield numeric("linalg.solve", singular, normal(2, 1), note="singular")
    yield numeric("linalg.matrix_power", singular, note="singular", n=-2)
    for op in ("cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh", "matrix_power", "solve", "solve_triangular"):
        extras: dict[str, dict[str, Any]] = {"matrix_power": {"n": -2}, "solve_triangular": {"upper": True}}
        for a in (normal(0, 0), normal(0, 2, 2), normal(2, 0, 0), normal(2, 3), normal(2), sample("i64", 2, 2)):
            sides = [a.new_ones(a.shape[-1], 3)] * op.startswith("solve")
            yield numeric(f"linalg.{op}", a, *sides, **extras.get(op, {}))
    yield numeric("linalg.solve", matrices(2, 2), normal(2, 0))
    yield numeric("linalg.solve", matrices(2, 2), sample("f64", 2, 1))


def rectangular_solvers() -> Iterator[str]:
    shapes = [((1, 1), "f32"), ((4, 4), "f32"), ((2, 4, 2), "f32"), ((2, 2, 4), "f32"), ((1, 3), "f32"), ((4, 3), "f64")]
    for shape, dtype in shapes:
        a = matrices(*shape, dtype=dtype)
        for op in ("linalg.lu", "sign_free.qr", "sign_free.svd", "linalg.svdvals", "linalg.pinv", "linalg.matrix_rank"):
            yield numeric(op, a)
        yield numeric("linalg.lstsq", a, sample(dtype, *shape[:-1], 2))
        yield numeric("linalg.lstsq", a, sample(dtype, *shape[:-1]))
    yield numeric("linalg.lstsq", matrices(1, 3, 2), normal(2, 3, 1))
    yield numeric("linalg.lstsq", matrices(3, 2), normal(2, 1))
    of_rank_two = torch.tensor([[1.0, 2, 3], [2, 0, 2], [0, 1, 1], [3, 1, 4]])
    yield numeric("linalg.lstsq", of_rank_two, normal(4, 2), note="rank 2", rcond=1e-4)
    for op in ("linalg.pinv", "linalg.matrix_rank"):
        yield numeric(op, of_rank_two, note="rank 2", rtol=1e-4)
        yield numeric(op, torch.zeros(2, 3), note="zero")
        yield numeric(op, matrices(2, 3, 3), slopes=False, rtol=0.5)
        yield numeric(op, matrices(2, 3, 3), slopes=False, atol=2.5)
        yield numeric(op, positive(3, 3).tril(), slopes=False, hermitian=True)
    for ord_ in ("fro", "nuc", 1, -1, 2, -2, "inf", "-inf"):
        yield numeric("linalg.matrix_norm", matrices(2, 3, 2), ord=ord_)
        yield numeric("linalg.matrix_norm", matrices(2, 2, 3).movedim(0, 1), ord=ord_, dim=[2, 0], keepdim=True)
        yield numeric("linalg.matrix_norm", normal(0, 2, 2), ord=ord_)
        yield numeric("linalg.matrix_norm", normal(2, 0), ord=ord_)
    yield numeric("linalg.matrix_norm", normal(2, 2), ord=3)
    for a in (normal(0, 3), normal(3, 0), normal(0, 3, 2), normal(3), sample("i64", 2, 2)):
        for op in ("lu", "qr", "svdvals", "pinv", "matrix_rank"):
            yield numeric(f"linalg.{op}", a)
        yield numeric("linalg.svd", a, full_matrices=False)
    yield numeric("linalg.lstsq", normal(3, 0), normal(3, 2))
    yield numeric("linalg.lstsq", normal(0, 3, 2), normal(0, 3, 1))


def contractions() -> Iterator[str]:
    sizes = {"i": 2, "j": 3, "k": 2, "l": 4, "A": 3, "z": 0, ".": 2, "1": 1}
    equations = """ij,jk ij,jk->ki ji ii ii->i iji->j iii->i ij-> ij->j i,i i,j ij,ij->ij ij,ji->i ijk,ikl->ijl iA Aj,jl,l
        ij,j,j->i ij,kl->k ,i i,i,i ij,Aj,lj->iAl ij,jk,kl,li ...i,...i i...,...->... i...j->j... ...ii->...i ...i->i
        i->...i iz,zj iz,j->j zi,ij ij,jk->ii ij->k i.j ......i i,j->i,j i$ i->i->i""".split()
    for equation in equations:
        terms = equation.split("->")[0].replace("...", ".").split(",")
        yield numeric("einsum", *(normal(*(sizes.get(letter, 2) for letter in term)) for term in terms), equation=equation)
    calls: list[tuple[str, list[tuple[int, ...]]]] = [
        ("i j , j -> i", [(2, 1), (3,)]), ("...ij,...j", [(2, 1, 2, 3), (3, 3)]), ("i,i->i", [(1,), (0,)]),
        ("...a,...a->a", [(2, 1, 3), (2, 3)]), ("ii", [(1, 3)]), ("i,i", [(2,), (3,)]), ("...,...", [(2,), (3,)]),
        ("ij", [(2,)]), ("i", [(2, 2)]), ("ij...", [(2,)]), ("i,j", [(2,)]), ("i", [(2,), (2,)]), ("", [()]),
    ]  # fmt: skip
    for equation, shapes in calls:
        yield numeric("einsum", *(normal(*shape) for shape in shapes), equation=equation)
    for dtype in ("f64", "f16", "bf16", "i32", "u8", "bool"):
        a, b = sample(dtype, 2, 3), sample(dtype, 3, 3)
        yield numeric("einsum", a, equation="ij->i")
        for equation in ("ij,jk", "ij,kj->ikj"):
            yield numeric("einsum", a, b, equation=equation)
        yield numeric("tensordot", a, b, dims=1)
        yield numeric("linalg.cross", a, b[:1])
        yield numeric("kron", a, b[0])
        if dtype in ("f64", "i32", "u8"):
            yield numeric("trace", a)
    pairs: list[tuple[tuple[int, ...], tuple[int, ...], Any]] = [
        ((2, 3, 2), (3, 2, 2), 2), ((2,), (3,), 0), ((2, 3), (3, 2), [[0, -1], [1, 0]]), ((2, 1), (3, 2), 1),
        ((2, 3), (1, 2), 1), ((2, 0), (0, 3), 1), ((), (2,), 0), ((2, 3), (2, 3), 1), ((2, 2), (2, 2), [[0, 0], [0, 1]]),
        ((2, 2), (2, 2), [[0], [0, 1]]), ((2, 2), (2, 2), [[2], [0]]),
    ]  # fmt: skip
    for left, right, dims in pairs:
        yield numeric("tensordot", normal(*left), normal(*right), dims=dims)
    for left, right, dim in [((3,), (3,), 0), ((3, 2), (3, 1), 0), ((1, 3, 2), (2, 3, 2), -2), ((0, 3), (1, 3), 1),
                             ((2, 2), (2, 2), 1), ((2, 3), (3,), -1), ((2, 3), (3, 3), 1), ((3,), (1,), 0)]:  # fmt: skip
        yield numeric("linalg.cross", normal(*left), normal(*right), dim=dim)
    for left, right in [((2, 2), (2, 3)), ((2,), (2, 1, 2)), ((), (2,)), ((), ()), ((2, 0), (2, 2))]:
        yield numeric("kron", normal(*left), normal(*right))
    yield numeric("kron", sample("i32", 2), normal(2))
    for shape in [(3, 3), (2, 4), (4, 2), (0, 2), (3,)]:
        yield numeric("trace", normal(*shape))
    corners = torch.tensor([[0.0, 0, 0], [1, 1, 0], [1, -2, 2]])
    for p in (0, 0.5, 1, 1.5, 2, 3, "inf"):
        yield numeric("cdist", normal(2, 1, 2, 3), normal(2, 3, 3), p=p)
        yield numeric("cdist", corners, corners.clone(), note="equal points and ties", p=p)
        yield numeric("cdist", normal(2, 0), normal(3, 0), p=p)
    yield numeric("cdist", sample("f64", 2, 5), sample("f64", 3, 5), p=2)
    for left, right in [((0, 2), (3, 2)), ((2, 2), (2, 3)), ((2,), (2, 2)), ((2, 2, 2), (3, 2, 2))]:
        yield numeric("cdist", normal(*left), normal(*right), p=2)
    yield numeric("cdist", corners, corners, p=-1)
    yield numeric("cdist", corners.long(), corners.long(), p=2)


def numerics() -> Iterator[str]:
    torch.manual_seed(0)
    for group in (transforms, square_solvers, rectangular_solvers, contractions):
        yield from group()
