"""Turns recordings into the ledger's rows: one for each job, and one for each hot kernel of a probe."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path

from . import accesses, instructions
from .cards import Card
from .record import FOLDER, Launch, Recording, Unmeasured

MATRIX_UNITS = re.compile(r"mma\.sync|wgmma|wmma|mfma|dpas")
# A card takes about as long to move a byte as for so many operations.
FLOPS_IN_A_BYTE = 16
# A launch is small if its work-groups leave more than a quarter of the cores idle.
LEAST_FILL = 0.75
# A kernel is hot if it has this share of a probe's arithmetic.
HOT_SHARE = 0.1
MEGABYTE = 1e6

Counts = dict[str, float]


@dataclass
class Row:
    work: str
    card: str
    counts: Counts
    # For a probe: its hot kernels are numbered in the order of their first launch.
    number: int = 0
    kernel: str = ""
    # Where the kernel's source and assembly are.
    files: list[Path] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.work}, {self.card}" + f", {self.kernel}" * bool(self.kernel)


def rounded(counts: Counts) -> Counts:
    """Whole numbers stay exact, and others keep three digits."""
    return {name: value if isinstance(value, int) else float(f"{value:.3g}") for name, value in counts.items()}


def share(launches: list[Launch], weight: Callable[[Launch], int], is_counted: Callable[[Launch], object]) -> float:
    return round(sum(map(weight, filter(is_counted, launches))) / max(sum(map(weight, launches)), 1), 2)


def job_row(work: str, card: Card, recording: Recording) -> Row:
    launches = recording.launches
    counts = {
        "launches": len(launches),
        "flushes": recording.commands["flush"],
        "waits": recording.commands["wait"],
        "drains": recording.commands["drain"],
        "uploads": recording.commands["upload"],
        "allocations": recording.commands["allocation"],
        "arguments set": recording.arguments_set,
        "MB moved": sum(launch.bytes_moved for launch in launches) / MEGABYTE,
        "MB at the peak": recording.peak_bytes / MEGABYTE,
        "share on matrix units": share(
            launches, lambda launch: launch.flops, lambda launch: MATRIX_UNITS.search(launch.label)
        ),
        "share in small launches": share(
            launches,
            lambda launch: max(launch.flops, FLOPS_IN_A_BYTE * launch.bytes_moved),
            lambda launch: launch.groups < LEAST_FILL * card.cores,
        ),
    }
    return Row(work, card.key, rounded(counts))


def hot_launches(launches: list[Launch]) -> list[Launch]:
    """The largest launch of each hot kernel."""
    by_kernel: dict[tuple[str, str], list[Launch]] = {}
    for launch in launches:
        by_kernel.setdefault((launch.program, launch.function), []).append(launch)
    least_flops = HOT_SHARE * sum(launch.flops for launch in launches)
    hot = [group for group in by_kernel.values() if sum(launch.flops for launch in group) > least_flops]
    if not hot:
        raise Unmeasured("no kernel has a tenth of the arithmetic")
    return [max(group, key=lambda launch: launch.flops) for group in hot]


def count_once(count: Callable[[Path, list[str]], Counts], source: Path, arguments: list[str]) -> Counts:
    kept = Path(os.environ["RESULTS"]) / f"ledger-{source.stem}"
    if kept.exists():
        return json.loads(kept.read_text())
    counts = rounded(count(source, arguments))
    draft = kept.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(counts))
    draft.replace(kept)
    return counts


class Kernels:
    """Measures hot kernels. Results are kept under a hash of the source, the arguments and the code that counts."""

    def __init__(self, pool: Executor) -> None:
        self.pool = pool
        self.started: dict[Path, Future[Counts]] = {}

    def start(self, card: Card, launch: Launch) -> list[Path]:
        """Gives the sources that `counts` takes."""
        replayed = accesses.for_oclgrind(card, launch)
        compiled = instructions.for_compiler(card, launch)
        return [
            self.submit(accesses.count, accesses.CODE, replayed, accesses.replay_arguments(launch)),
            self.submit(instructions.count, instructions.CODE, compiled, [card.chip, launch.function]),
        ]

    def submit(
        self, count: Callable[[Path, list[str]], Counts], code: list[Path], text: str, arguments: list[str]
    ) -> Path:
        key = hashlib.sha256("\0".join([text, *arguments, *map(Path.read_text, code)]).encode())
        source = FOLDER / "kernels" / f"{key.hexdigest()[:24]}.cl"
        if source not in self.started:
            source.parent.mkdir(exist_ok=True)
            source.write_text(text)
            self.started[source] = self.pool.submit(count_once, count, source, arguments)
        return source

    def counts(self, sources: list[Path]) -> Counts:
        return {name: value for source in sources for name, value in self.started[source].result().items()}
