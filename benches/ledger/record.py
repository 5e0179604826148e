"""Runs jobs and probes on a posed card, and reads the lines that they and the driver print."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from .cards import Card

# .ci/ledger builds the program, the driver and the plugin.
PROGRAM = Path(os.environ["LEDGER_PROGRAM"])
FOLDER = Path(os.environ["LEDGER_FOLDER"])
SOURCES = FOLDER / "sources"
LAUNCH = re.compile(r"log launch of (.*): (\d+) groups of (\d+), (\d+) bytes, (\d+) flops")


class Unmeasured(Exception):
    """Why some work has no counts."""


@dataclass
class Launch:
    # As a profile names it.
    label: str
    groups: int
    group_size: int
    bytes_moved: int
    flops: int
    # The rest is from the driver.
    program: str = ""
    function: str = ""
    # Each is `buffer:BYTES`, `local:BYTES` or `value:HEX`.
    arguments: list[str] = field(default_factory=list)

    @property
    def source(self) -> Path:
        return SOURCES / f"{self.program}.cl"


@dataclass
class Recording:
    launches: list[Launch] = field(default_factory=list)
    # How often the driver printed each other line, such as `flush`.
    commands: Counter[str] = field(default_factory=Counter)
    arguments_set: int = 0
    peak_bytes: int = 0


def names(kind: str) -> list[str]:
    """Those of all `jobs` or all `probes`."""
    return subprocess.run([PROGRAM, kind], capture_output=True, text=True, check=True).stdout.splitlines()


def parse(output: str) -> dict[str, Recording | Unmeasured]:
    outcomes: dict[str, Recording | Unmeasured] = {}
    recording = Recording()
    warning = ""
    for line in output.splitlines():
        word, _, rest = line.partition(" ")
        if word == "start":
            recording = Recording()
        elif word == "end":
            peak_bytes, _, name = rest.partition(" ")
            recording.peak_bytes = int(peak_bytes)
            # Nothing fails on this driver, so a warning means that it does not pose well enough.
            outcomes[name] = Unmeasured(warning) if warning else recording
            recording = Recording()
            warning = ""
        elif word == "error":
            name, _, message = rest.partition(": ")
            outcomes[name] = Unmeasured(message)
            warning = ""
        elif word == "warning":
            warning = warning or rest
        elif word == "enqueue":
            launch = recording.launches[-1]
            arguments_set, launch.program, launch.function, *launch.arguments = rest.split()
            recording.arguments_set += int(arguments_set)
        elif found := LAUNCH.fullmatch(line):
            groups, group_size, bytes_moved, flops = map(int, found.groups()[1:])
            recording.launches.append(Launch(found[1], groups, group_size, bytes_moved, flops))
        else:
            recording.commands[word] += 1
    return outcomes


def record(card: Card, work: list[str], with_arguments: bool) -> dict[str, Recording | Unmeasured]:
    work = [name for name in work if card.only in (None, name)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CLTENSOR_")}
    variables |= card.answers()
    variables |= {"LEDGER_ARGUMENTS": "1"} if with_arguments else {}
    variables |= {
        "CLTENSOR_OPENCL_LIBRARY": str(FOLDER / "libdriver.so"),
        "LEDGER_SOURCES": str(SOURCES),
    }
    # An empty cache folder has no tuning file.
    with tempfile.TemporaryDirectory() as cache:
        variables["CLTENSOR_CACHE_DIR"] = cache
        result = subprocess.run([PROGRAM, *work], env=variables, capture_output=True, text=True, check=False)
    outcomes = parse(result.stdout)
    crash = Unmeasured(f"the program ended with status {result.returncode}: {result.stderr}")
    return {name: outcomes.get(name, crash) for name in work}
