"""Writes files with NumPy and safetensors, passes them through the `convert` example, and reads what it wrote.

Each file goes into every format, so a mistake in a reader cannot be undone by the same one in a writer.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1,) * 14 + (2, 3), (131, 259)]
NAMES = ["重み", "вес", "وزن", "🙂", "layer.0/w b", 'a"\\b', "x.npy", ""]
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


def convert(*paths: Path, device: str | None = "cpu") -> subprocess.CompletedProcess[str]:
    environment = os.environ | ({"CLTENSOR_DEVICE": device} if device else {})
    return subprocess.run([sys.argv[1], *paths], env=environment, capture_output=True, encoding="utf-8", check=False)


def check(path: Path, expected: Arrays, device: str | None = "cpu") -> None:
    suffixes = [".npz", ".safetensors"] + [".npy"] * (path.suffix == ".npy")
    outputs = [path.with_name("output" + suffix) for suffix in suffixes]
    result = convert(path, *outputs, device=device)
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
    for word, array in arrays:
        np.save(folder / "refused.npy", array)
        np.savez(folder / "refused.npz", fine=np.zeros(2), odd=array)
        paths = [folder / "refused.npy", folder / "refused.npz"]
        if word == "complex":
            paths.append(folder / "refused.safetensors")
            safetensors.numpy.save_file({"odd": array}, paths[-1])
        for path in paths:
            result = convert(path)
            assert result.returncode == 1 and word in result.stderr, f"{word} in {path.name}: {result.stderr}"
            assert path.suffix == ".npy" or '"odd"' in result.stderr, result.stderr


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
    print(f"{count + 1} files agree with NumPy {np.__version__} and safetensors in both directions")


if __name__ == "__main__":
    main()
