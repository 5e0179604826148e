"""Proves a GPU: runs cltensor's report, tests and benchmarks on it, in parts, and leaves the results in one folder.

It needs Linux, Python 3.9 and an OpenCL driver. The device is CLTENSOR_DEVICE, or else the best GPU.
Exits with 1 unless every part that was asked for passed or was skipped, and with 2 for a wrong argument.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import platform
import signal
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import suite
from parts import COMMANDS, Command
from processes import Place, interrupted
from results import FAILED, PASSED, SKIPPED, TIMED_OUT, UNFINISHED, Result, Results

HERE = Path(__file__).resolve().parent
# In seconds. With the unpacking before it and the summary after, a part stays under nine minutes.
PART_LIMIT = 500


def say(text: str, end: str = "\n") -> None:
    """A closed pipe is no reason to lose the remaining parts."""
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), os.fsencode(text + end))


def run_command(command: Command, place: Place, quick: bool) -> Result:
    if quick and command.quick is None:
        return Result(SKIPPED, "a quick folder leaves it out")
    missing = [module for module in command.needs if not importlib.util.find_spec(module)]
    if missing:
        return Result(SKIPPED, f"this Python lacks {' and '.join(missing)}")
    line = f"{command.line} {command.quick}" if quick else command.line
    ending = place.run(["sh", "-c", line])
    status = PASSED if ending.status == 0 else TIMED_OUT if ending.status is None else FAILED
    text = f"$ {line}\n{ending.output}"
    if "running 0 tests" in ending.output:
        return Result(FAILED, "no test has that name", text, text)
    return Result(status, "" if status == PASSED else ending.in_words(), text, text)


def environment(device: str, out: Path, scratch: str) -> dict[str, str]:
    """Each part has its own cache folder, so that none depends on what another built or tuned."""
    own = {"CLTENSOR_DEVICE": device, "CLTENSOR_CACHE_DIR": f"{scratch}/cache", "TMPDIR": scratch, "OUT": str(out)}
    python = {"PYTHON": sys.executable, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"}
    return {**os.environ, **own, **python}


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="names of parts, or groups such as tests or compare (default: all)")
    parser.add_argument("--list", action="store_true", help="name the parts, and run nothing")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the output folder (default: results)")
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="stop after this long, and say what is left"
    )
    parser.add_argument("--part-seconds", type=float, default=PART_LIMIT, help=f"a lower limit than {PART_LIMIT} s")
    options = parser.parse_intermixed_args()
    if not (options.minutes > 0 and 0 < options.part_seconds <= PART_LIMIT):
        parser.error(f"--minutes and --part-seconds must be above 0, and --part-seconds at most {PART_LIMIT}")
    return parser, options


def main() -> int:
    parser, options = parse_arguments()
    end = time.monotonic() + 60 * options.minutes
    if not (HERE / "manifest.json").exists():
        parser.error("there is no manifest.json here: run the copy in the folder that build.py makes")
    manifest = json.loads((HERE / "manifest.json").read_text("utf-8"))
    parts: list[Command | suite.Tests] = [
        COMMANDS[0],
        *suite.divide(manifest["tests"], manifest["quick"]),
        *COMMANDS[1:],
    ]
    names = [part.name for part in parts]
    if options.list:
        say("\n".join(names))
        return 0
    wanted = set() if options.parts else set(names)
    for word in options.parts:
        wanted.update(found := [name for name in names if name == word or name.startswith(f"{word}-")])
        if not found:
            parser.error(f"no part is called {word}; the parts are {', '.join(names)}")

    device, out = os.environ.get("CLTENSOR_DEVICE") or "gpu", options.out.resolve()
    setting = f"{manifest['build']}\n{platform.platform()}, {os.cpu_count()} cores\nCLTENSOR_DEVICE={device}"
    try:
        results = Results(out, setting, names)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {out}: {error}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: interrupted.set())

    left = [name for name in names if name in wanted]
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(HERE / "programs.tar.xz") as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder)
        for part in (part for part in parts if part.name in wanted):
            started = time.monotonic()
            if interrupted.is_set() or started >= end:
                break
            say(f"{part.name:24}", end="")
            # This is what stays if the driver takes the machine down.
            results.add(part.name, Result(UNFINISHED, "it was running when this was written"))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                place = Place(Path(folder), environment(device, out, scratch), min(end, started + options.part_seconds))
                result = run_command(part, place, manifest["quick"]) if isinstance(part, Command) else part.run(place)
            result.seconds = time.monotonic() - started
            if result.status == TIMED_OUT and (interrupted.is_set() or place.deadline == end):
                result.status = UNFINISHED
            else:
                left.remove(part.name)
            results.add(part.name, result)
            say(f"{result.seconds:4.0f} s  {result.status:11}{result.note}")
    say(f"{results.verdict()} See {out / 'summary.md'}")
    if left:
        say(f"Still to run: {' '.join(left)}")
    return int(bool(left) or any(results.parts[name].status not in (PASSED, SKIPPED) for name in wanted))


if __name__ == "__main__":
    sys.exit(main())
