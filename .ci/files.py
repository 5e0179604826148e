"""Writes files with NumPy and safetensors, passes them through the `convert` example, and reads what it wrote.

Each file goes into every format, so a mistake in a reader cannot be undone by the same one in a writer.
Hostile headers are given under a cap on memory and processor time, and a write is made to fail.
"""

import io
import itertools
import json
import os
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1,) * 14 + (2, 3), (131, 259)]
NAMES = ["重み", "вес", "وزن", "🙂", "layer.0/w b", 'a"\\b', "x.npy", ""]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
RANDOM = np.random.default_rng(3)


def sample(dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Any bits at all, so that NaNs, subnormals and the ends of each range are among them."""
    if dtype == bool:
        return np.asarray(RANDOM.random(shape) < 0.5)
    return np.frombuffer(RANDOM.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def big_endian(array: NDArray[Any]) -> NDArray[Any]:
    return array.byteswap().view(array.dtype.newbyteorder(">"))


def load(path: Path) -> Arrays:
    if path.suffix == ".safetensors":
        return dict(safetensors.numpy.load_file(path))
    arrays = {"arr_0": np.load(path)} if path.suffix == ".npy" else dict(np.load(path))
    return {name: a.view(DTYPES["bf16"]) if a.dtype == "V2" else a for name, a in arrays.items()}


def convert(
    *arguments: Path | str, device: str | None = "cpu", limits: dict[int, int] | None = None
) -> subprocess.CompletedProcess[str]:
    def restrict() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # so that a write past the limit fails, as on a full disk
        for kind, value in (limits or {}).items():
            resource.setrlimit(kind, (value, value))

    environment = os.environ | ({"CLTENSOR_DEVICE": device} if device else {})
    command = [sys.argv[1], *map(str, arguments)]
    return subprocess.run(
        command, env=environment, preexec_fn=restrict, capture_output=True, encoding="utf-8", check=False
    )


def converted(output: Path, *arguments: Path | str) -> Path:
    result = convert(*arguments, output)
    assert result.returncode == 0, result.stderr
    return output


def assert_refused(result: subprocess.CompletedProcess[str], words: str) -> None:
    """With one short line, which is the example's own: the library prints nothing."""
    brief = len(result.stderr) < 500 and len(result.stderr.splitlines()) == 1
    assert result.returncode == 1 and words in result.stderr and brief, f"{words}: {result.stderr[:1000]}"


def check(path: Path, expected: Arrays, *options: str, device: str | None = "cpu") -> None:
    suffixes = [".npz", ".safetensors"] + [".npy"] * (path.suffix == ".npy")
    outputs = [path.with_name("output" + suffix) for suffix in suffixes]
    result = convert(*options, path, *outputs, device=device)
    assert result.returncode == 0, result.stderr

    rows = (line.split("\t") for line in result.stdout.splitlines())
    listed = {name: (DTYPES[dtype], tuple(json.loads(shape))) for name, dtype, shape in rows}
    assert listed == {name: (a.dtype, a.shape) for name, a in expected.items()}, f"{path.name}: {listed}"
    for output in outputs:
        found = load(output)
        assert found.keys() == expected.keys(), f"{path.name} to {output.name}: {list(found)}"
        for name, a in expected.items():
            same = (found[name].dtype, found[name].shape, found[name].tobytes()) == (a.dtype, a.shape, a.tobytes())
            assert same, f"{path.name} to {output.name}: {name!r} differs"


def readable(folder: Path) -> Iterator[tuple[Path, Arrays]]:
    for name, dtype in DTYPES.items():
        for version, shape in zip((1, 2, 3), ((), (3, 0), (2, 3, 4)), strict=True):
            array = sample(dtype, shape)
            with (path := folder / f"{name}-version-{version}.npy").open("wb") as file:
                np.lib.format.write_array(file, array, version=(version, 0))
            yield path, {"arr_0": array}

    plain = {f"{name} {shape}": sample(dtype, shape) for name, dtype in DTYPES.items() for shape in SHAPES}
    plain |= {name: sample(DTYPES["f32"], (2, 3)) for name in NAMES}
    plain["zeros"] = np.zeros(1 << 25, np.uint8)  # as near to deflate's limit as real data gets
    arrangements: dict[str, dict[str, Any]] = {
        "plain": plain,
        "fortran": {name: a.copy(order="F") for name, a in plain.items()},
        "big-endian": {name: a if name.startswith("bf16") else big_endian(a) for name, a in plain.items()},
        "nothing": {},
    }
    for name, arrays in arrangements.items():
        for save in (np.savez, np.savez_compressed):
            save(path := folder / f"{name}-{save.__name__}.npz", **arrays)
            yield path, plain if arrays else {}
    for arrays in (plain, {}):
        safetensors.numpy.save_file(arrays, path := folder / "input.safetensors", metadata={"format": "pt"})
        yield path, arrays


def check_refusals(folder: Path) -> None:
    arrays: list[tuple[str, NDArray[Any]]] = [
        ("object", np.array([{}, None])),
        ("string", np.array(["text"])),
        ("string", np.array([b"bytes"])),
        ("complex", np.zeros(2, np.complex64)),
        ("datetime", np.zeros(2, "datetime64[ns]")),
        ("structured", np.zeros(2, [("é", "f4"), ("b", "i2", (2,))])),
        ("V1", np.zeros(2, ml_dtypes.float8_e4m3fn)),
    ]
    fine = np.arange(3.0)
    for word, array in arrays:
        np.save(folder / "refused.npy", array)
        np.savez(folder / "refused.npz", fine=fine, odd=array)
        paths = [folder / "refused.npy", folder / "refused.npz"]
        if word == "complex":
            paths.append(folder / "refused.safetensors")
            safetensors.numpy.save_file({"fine": fine, "odd": array}, paths[-1])
        for path in paths:
            assert_refused(result := convert(path), word)
            assert path.suffix == ".npy" or '"odd"' in result.stderr, result.stderr
        for path in paths[1:]:
            rows = convert("--list", path).stdout.splitlines()
            listed = "complex" if (word, path.suffix) == ("complex", ".npz") else "unsupported"
            assert rows[0] == "fine\tf64\t[3]" and rows[1].startswith(f"odd\t{listed} "), rows
            assert json.loads(rows[1].split("\t")[2]) == list(array.shape), rows
            assert np.array_equal(np.load(converted(folder / "fine.npy", "--only", "fine", path)), fine)


def check_spellings(folder: Path) -> int:
    """Whichever of these NumPy reads as one of the thirteen dtypes gives the same array, and no other dtype is read."""
    codes = [*np.typecodes["All"], *(f"{kind}{size}" for kind in "biufcV" for size in (1, 2, 3, 4, 8, 16))]
    spellings = [order + code for order in ("", "<", ">", "=", "|") for code in codes] + list(np.sctypeDict)
    expected: Arrays = {}
    unsupported, complex_rows = [], {}
    with zipfile.ZipFile(path := folder / "spellings.npz", "w") as archive, warnings.catch_warnings(action="ignore"):
        for literal in sorted({prefix + repr(spelling) for prefix in ("", "u") for spelling in spellings}):
            try:
                dtype = np.dtype(literal.removeprefix("u").strip("'"))
            except TypeError:
                continue
            if dtype.name in FLOAT8:
                continue
            native = DTYPES["bf16"] if dtype == "V2" else dtype.newbyteorder("=")
            # Raw bytes have no order in NumPy, but `ml_dtypes` writes the machine's.
            if literal.endswith(">V2'"):
                continue
            supported = native in DTYPES.values()
            if native in COMPLEX:
                complex_rows[literal] = f"complex f{4 * dtype.itemsize}"
            header = f"{{'descr': {literal}, 'fortran_order': False, 'shape': (3,)}}".encode()
            data = sample(native, (3,)).tobytes() if supported else bytes(3 * dtype.itemsize)
            file = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data
            archive.writestr(f"{literal}.npy", file)
            if supported:
                array = np.load(io.BytesIO(file))
                expected[literal] = (array if dtype.isnative else array.byteswap()).view(native)
            elif literal not in complex_rows:
                unsupported.append(literal)
    rows = [row.split("\t") for row in convert("--list", path).stdout.splitlines()]
    assert {name: dtype for name, dtype, _ in rows if dtype.startswith("complex")} == complex_rows
    refused = [name for name, dtype, _ in rows if dtype.startswith("unsupported")]
    assert refused == unsupported, set(refused) ^ set(unsupported)
    check(path, expected, *(word for name in expected for word in ("--only", name)))
    return len(expected)


def check_complex(folder: Path) -> None:
    """Every bit comes back, from either byte order and either order of axes."""
    arrays = {f"{dtype} {shape}": sample(dtype, shape) for dtype in COMPLEX for shape in SHAPES}

    def assert_same(path: Path, expected: Arrays) -> None:
        found, wanted = ({k: (a.dtype, a.shape, a.tobytes()) for k, a in x.items()} for x in (load(path), expected))
        assert found == wanted, path

    for swaps, fortran, save in itertools.product((False, True), (False, True), (np.savez, np.savez_compressed)):
        saved: dict[str, Any] = {k: big_endian(a) if swaps else a for k, a in arrays.items()}
        saved = {k: a.copy(order="F" if fortran else "C") for k, a in saved.items()}
        save(folder / "complex.npz", **saved)
        assert_same(converted(folder / "output.npz", "--complex", folder / "complex.npz"), arrays)
        for name in (f"{dtype} (2, 3, 4)" for dtype in COMPLEX):
            np.save(folder / "complex.npy", saved[name])
            assert_same(converted(folder / "output.npy", "--complex", folder / "complex.npy"), {"arr_0": arrays[name]})
    assert_refused(convert(folder / "complex.npy"), "read_npy_complex")
    np.save(folder / "real.npy", np.arange(3.0))
    assert_same(converted(folder / "output.npy", "--complex", folder / "real.npy"), {"arr_0": np.arange(3.0) + 0j})


def check_float8(folder: Path) -> None:
    """All 256 values of each kind."""
    arrays = {name: np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name)).reshape(16, 16) for name in FLOAT8}
    safetensors.numpy.save_file(arrays, folder / "float8.safetensors")
    np.savez(folder / "float8.npz", float8_e5m2=arrays["float8_e5m2"].copy(order="F"))
    for path, count in ((folder / "float8.safetensors", len(FLOAT8)), (folder / "float8.npz", 1)):
        widened = load(converted(folder / "widened.safetensors", path))
        assert len(widened) == count
        for name, array in widened.items():
            with np.errstate(invalid="ignore"):
                values = [str(a.astype(np.float32).tolist()) for a in (array, arrays[name])]
            assert array.dtype == DTYPES["bf16"] and values[0] == values[1], name


def check_shards_and_metadata(folder: Path) -> None:
    arrays = {f"layers.{number}.weight": sample(dtype, (4, 3)) for number, dtype in enumerate(DTYPES.values())}
    homes = {name: f"model-{number % 3 + 1:05}-of-00003.safetensors" for number, name in enumerate(arrays)}
    metadata = {"format": "pt"} | {name: name + "\n\0" for name in NAMES}
    for shard in set(homes.values()):
        safetensors.numpy.save_file({k: a for k, a in arrays.items() if homes[k] == shard}, folder / shard, metadata)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": homes}, indent=2))
    check(index, arrays)
    with safetensors.safe_open(folder / "output.safetensors", "numpy") as file:
        assert file.metadata() == metadata, file.metadata()


def check_gguf(folder: Path) -> None:
    """Any bits at all in blocks of each format, and every plain dtype, in three shards."""
    out, expected = gguf.GGUFWriter(folder / "model.gguf", "none", split_max_tensors=7), {}
    for name in "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split():
        kind = gguf.GGMLQuantizationType[name]
        blocks = sample(DTYPES["u8"], (3, 67, 11 * gguf.GGML_QUANT_SIZES[kind][1]))
        out.add_tensor(name, blocks, raw_dtype=kind)
        with np.errstate(all="ignore"):
            expected[name] = gguf.dequantize(blocks, kind)
    for name in ("i8", "i16", "i32", "i64", "f16", "f32", "f64"):
        expected[name] = sample(DTYPES[name], (2, 3, 5))
        out.add_tensor(name, expected[name])
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    arrays = load(converted(folder / "expanded.safetensors", folder / "model-00002-of-00003.gguf"))
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        assert array.dtype == expected[name].dtype and np.array_equal(array, expected[name], equal_nan=True), name


def check_archives(folder: Path) -> None:
    path, arrays = folder / "archive.npz", {name: sample(DTYPES["u8"], (2,)) for name in "abc"}
    np.savez(path, allow_pickle=False, **arrays)
    whole = path.read_bytes()
    path.write_bytes(whole[:-14] + struct.pack("<HH", 1, 1) + whole[-10:])
    assert load(path).keys() == arrays.keys()
    check(path, arrays)
    # Written to a pipe, each member is followed by its 64-bit sizes.
    with path.open("wb") as file, subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file) as pipe:
        assert pipe.stdin
        np.savez_compressed(pipe.stdin, allow_pickle=False, **arrays)
    assert path.read_bytes().count(b"PK\7\x08") == len(arrays)
    check(path, arrays)
    path.write_bytes(whole.replace(b"c.npy", b"a.npy"))
    assert_refused(convert(path), "two members have this name")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", b"")
    assert_refused(convert(path), "BZIP2")

    # More members than 16 bits can count, so that both directions need the 64-bit end record.
    with zipfile.ZipFile(path, "w") as archive:
        np.save(member := io.BytesIO(), arrays["a"])
        for number in range(65_540):
            archive.writestr(f"{number}.npy", member.getvalue())
    with np.load(converted(folder / "many.npz", path)) as many:
        assert len(many) == 65_540 and np.array_equal(many["65539"], arrays["a"])


def check_limits(folder: Path) -> None:
    shape = b"1," * 45_000_000 + b"1"
    header = b'{"a":{"dtype":"U8","data_offsets":[0,1],"shape":[' + shape + b"]}}"
    hostile = [
        ("axes.safetensors", struct.pack("<Q", len(header)) + header + b"\0", "more than 64"),
        ("axes.npy", b"\x93NUMPY\2\0" + struct.pack("<I", len(shape)) + shape, "the limit is 65535"),
        ("ends.npz", struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, 46, 0, 0) * 1_000_000, "damaged"),
        ("index.json", b'{"weight_map":{' + b'"a":"absent",' * 5_000_000, "absent"),
    ]
    for name, contents, words in hostile:
        (path := folder / name).write_bytes(contents)
        assert_refused(convert(path, limits={resource.RLIMIT_AS: 64 << 20, resource.RLIMIT_CPU: 1}), words)
        path.unlink()


def check_failed_writes(folder: Path) -> None:
    np.save(source := folder / "source.npy", np.zeros(10_000))
    (folder := folder / "full").mkdir()
    for suffix in ("npy", "npz", "safetensors"):
        path = converted(folder / f"old.{suffix}", source)
        old = path.read_bytes()
        for room in (0, 20_000, len(old) - 1):
            assert_refused(convert(source, path, limits={resource.RLIMIT_FSIZE: room}), "too large")
            assert path.read_bytes() == old
    assert len(list(folder.iterdir())) == 3


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, count = Path(name), 0
        for path, expected in readable(folder):
            check(path, expected)
            count += 1
        # Once on the best device, in Fortran order, so that a kernel arranges the elements.
        array = sample(DTYPES["i32"], (37, 5, 3))
        np.save(folder / "device.npy", big_endian(array).copy(order="F"))
        check(folder / "device.npy", {"arr_0": array}, device=None)
        check_refusals(folder)
        spellings = check_spellings(folder)
        check_complex(folder)
        check_float8(folder)
        check_shards_and_metadata(folder)
        check_gguf(folder)
        check_archives(folder)
        check_limits(folder)
        check_failed_writes(folder)
    print(f"{count + 1} files and {spellings} spellings of dtypes agree with NumPy {np.__version__} and safetensors")


if __name__ == "__main__":
    main()
