"""Builds the folder that proves a GPU on a Linux machine with no cargo, no C compiler and no network.

It needs cargo, cc and strip. docs/proving-a-gpu.md has the steps.
"""

from __future__ import annotations

import argparse
import json
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from parts import COMMANDS

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
LIMIT_MIB = 60


def cargo(*arguments: str) -> list[dict[str, Any]]:
    """What cargo says of each program that it built."""
    command = ["cargo", *arguments, "--target-dir", str(TARGET), "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return [message for message in messages if message.get("executable")]


def add_program(built: dict[str, Any], place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", place, built["executable"]], check=True)


def test_names(program: Path, *flags: str) -> list[str]:
    listing = subprocess.check_output([str(program), "--list", *flags], text=True)
    return re.findall(r"^(.*): test$", listing, re.MULTILINE)


def add_tests(folder: Path) -> dict[str, list[str]]:
    """Every program that `cargo test` runs, as it builds them, with overflow checks. Gives the tests in each."""
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("*.rs", "*.py", "__pycache__"))
    tests = {}
    for built in cargo("test", "--locked", "--no-run", "--tests"):
        if not built["profile"]["test"]:
            continue
        name = "lib" if built["target"]["kind"] == ["lib"] else built["target"]["name"]
        inputs = Path(built["executable"]).with_suffix(".d").read_text()
        if baked := re.search(r"env-dep:(CARGO_(MANIFEST_|TARGET_TMPDIR|BIN_EXE_)\w*)", inputs):
            sys.exit(f'the test program {name} uses env!("{baked[1]}"), a path that another machine lacks')
        program = folder / "test-programs" / name
        add_program(built, program)
        ignored = test_names(program, "--ignored")
        tests[name] = [test for test in test_names(program) if test not in ignored]
    return dict(sorted(tests.items()))


def add_shims(folder: Path) -> None:
    """Each that a test asks for. `build_shim` looks beside its program before it calls a compiler."""
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.rs"))
    for name, flags in dict(re.findall(r'build_shim\(\s*"([^"]+)",\s*&(\[[^]]*])', sources)).items():
        output, source = folder / "test-programs" / name, ROOT / "tests/drivers/shim.c"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", output, source, *json.loads(flags), "-ldl", "-lpthread"], check=True
        )


def add_named_programs(folder: Path, quick: bool) -> None:
    """The examples and benchmarks that the parts name, and the benchmark of the models."""
    lines = " ".join(command.line for command in COMMANDS if command.quick is not None or not quick)
    profile = "--profile=dev" if quick else "--profile=release"
    places = {"example": "examples", "bench": "benches"}
    targets = {f"--{kind}={name}" for kind in places for name in re.findall(rf"\b{places[kind]}/([\w-]+)", lines)}
    for built in cargo("build", "--locked", profile, *targets):
        add_program(built, folder / places[built["target"]["kind"][0]] / built["target"]["name"])

    # A quick folder reuses what .ci/crates has built. A full one needs no downloads, and is smaller without them.
    excluded = [f"--exclude={package}" for package in ("cltensor", "cltensor-benches", "cltensor-ort-fastembed")]
    as_in_ci = ["--workspace", *excluded, "--all-features"]
    language_alone = ["--package=cltensor-models", "--no-default-features", "--features=language"]
    (built,) = cargo("build", "--locked", profile, *(as_in_ci if quick else language_alone), "--example=benchmark")
    add_program(built, folder / "models/benchmark")
    shutil.copy(ROOT / "crates/models/scripts/compare.py", folder / "models")


def pack(folder: Path, archive: Path, quick: bool) -> None:
    """Each program holds the library, so the window must reach back to the program before it."""
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 0 if quick else 4, "dict_size": 64 << 20}]
    with lzma.open(archive, "wb", filters=filters) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for entry in sorted(folder.iterdir()):
            tar.add(entry, entry.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "target/kit", help="default: target/kit")
    parser.add_argument(
        "--quick", action="store_true", help="debug builds, tiny sizes and few tests, to try the runner"
    )
    options = parser.parse_args()
    kit: Path = options.folder
    if kit.exists() and not (kit.is_dir() and ((kit / "manifest.json").exists() or not any(kit.iterdir()))):
        parser.error(f"{kit} holds something else; name a new folder, or one that this script made")

    with tempfile.TemporaryDirectory() as contents, tempfile.TemporaryDirectory() as staged:
        tests = add_tests(Path(contents))
        add_shims(Path(contents))
        add_named_programs(Path(contents), options.quick)
        print("packing", file=sys.stderr)
        pack(Path(contents), Path(staged, "programs.tar.xz"), options.quick)
        commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, check=False)
        build = f"{'A quick' if options.quick else 'The full'} folder of {commit.stdout.decode().strip() or 'cltensor'}"
        build += f", built {time.strftime('%F %T')} for {platform.machine()} with {' '.join(platform.libc_ver())}"
        manifest = {"build": build, "quick": options.quick, "tests": tests}
        Path(staged, "manifest.json").write_text(json.dumps(manifest, indent=1))
        for script in {*(ROOT / "kit").glob("*.py")} - {ROOT / "kit/build.py"}:
            shutil.copy(script, staged)
        shutil.copy(ROOT / "docs/proving-a-gpu.md", Path(staged, "README.md"))
        size = sum(file.stat().st_size for file in Path(staged).iterdir()) / 2**20
        if size >= LIMIT_MIB:
            sys.exit(f"the folder would be {size:.1f} MiB, and must stay under {LIMIT_MIB}")
        shutil.copytree(staged, kit, copy_function=shutil.copy, dirs_exist_ok=True)
    # The copy took the temporary folder's mode, which admits its owner alone.
    kit.chmod(0o755)
    print(f"{kit} is {size:.1f} MiB, with {sum(map(len, tests.values()))} tests. Copy it, and run its run.py.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as failure:
        sys.exit(f"build.py: {failure}")
