"""The output folder: summary.md for people, log.txt with the details, and results.json, from which both are made."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

PASSED, SKIPPED, FAILED, TIMED_OUT, UNFINISHED = "passed", "skipped", "FAILED", "TIMED OUT", "UNFINISHED"


@dataclass
class Result:
    status: str
    # A few of the runner's own words.
    note: str = ""
    # What programs printed: the little for the summary, and all of it for the log.
    shown: str = ""
    log: str = ""
    seconds: float = 0


def fenced(text: str) -> str:
    """A block of Markdown in which any text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    printable = re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", lambda found: repr(found[0])[1:-1], text)
    return f"{fence}text\n{printable.rstrip()}\n{fence}"


class Results:
    """Adds to what earlier runs of the same build on the same device left in the folder."""

    def __init__(self, folder: Path, setting: str, names: list[str]) -> None:
        self.folder, self.setting, self.names = folder, setting, names
        self.parts: dict[str, Result] = {}
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / "results.json").exists():
            earlier = json.loads((folder / "results.json").read_text("utf-8"))
            if not isinstance(earlier, dict) or earlier.get("setting") != setting:
                raise ValueError("it holds the results of another build, machine or device")
            self.parts = {name: Result(**result) for name, result in earlier["parts"].items()}
        self.write()

    def add(self, name: str, result: Result) -> None:
        self.parts[name] = result
        self.write()

    def verdict(self) -> str:
        statuses = [self.parts[name].status if name in self.parts else "not run" for name in self.names]
        counts = (f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        return f"Of {len(statuses)} parts: {', '.join(counts)}."

    def write(self) -> None:
        parts = [(name, self.parts.get(name, Result("not run"))) for name in self.names]
        rows = [f"| {name} | {part.status} | {part.seconds:.0f} s | {part.note} |" for name, part in parts]
        table = "\n".join(["| Part | Result | Time | Note |", "|---|---|--:|---|", *rows])
        sections = [f"## {name}\n\n{fenced(part.shown)}" for name, part in parts if part.shown.strip()]
        summary = ["# cltensor on this machine", f"**{self.verdict()}**", fenced(self.setting), table, *sections]
        state = {"setting": self.setting, "parts": {name: asdict(part) for name, part in self.parts.items()}}
        self.replace("results.json", json.dumps(state, indent=1))
        self.replace("summary.md", "\n\n".join(summary))
        self.replace("log.txt", "\n".join(f"===== {name}: {part.status}\n{part.log}" for name, part in parts))

    def replace(self, name: str, text: str) -> None:
        """By a rename, so that the file is whole whenever the runner is stopped."""
        unfinished = self.folder / f".{name}"
        unfinished.write_text(text + "\n", "utf-8", "replace")
        unfinished.replace(self.folder / name)
