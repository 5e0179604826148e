"""Reads and writes the recorded counts, and the tables of docs/ledger.md that show them."""

import json
from pathlib import Path

from . import cards
from .measure import Row

COUNTS = Path(__file__).with_name("counts.json")
PAGE = Path(__file__).parents[2] / "docs/ledger.md"
# The page's text ends with this line, and the tables follow it.
MARK = "<!-- .ci/ledger --record writes the rest of this page. -->\n"
SHOWN = {
    "launches": "Launches",
    "flushes": "Flushes",
    "MB moved": "Megabytes moved",
    "share on matrix units": "Share of the arithmetic on matrix units",
    "share in small launches": "Share of the work in small launches",
    "instructions a multiply": "Instructions for each multiply",
    "registers": "Registers",
    "lines an access": "Cache lines for each access",
    "bank conflicts": "Bank conflicts",
    "barriers": "Barriers",
}


def read() -> list[Row]:
    return [Row(**fields) for fields in json.loads(COUNTS.read_text())]


def table(name: str, rows: list[Row]) -> str:
    keys = [card.key for card in cards.ALL if not card.only]
    rows = [row for row in rows if name in row.counts]
    lines = [f"\n### {SHOWN[name]}\n", f"| | {' | '.join(keys)} |", "|---|" + "--:|" * len(keys)]
    for work in dict.fromkeys(row.work for row in rows):
        values = [[f"{row.counts[name]:,g}" for row in rows if (row.work, row.card) == (work, key)] for key in keys]
        lines.append(f"| {work} | {' | '.join(map(' / '.join, values))} |")
    return "\n".join(lines) + "\n"


def page(rows: list[Row]) -> str:
    text, mark, _ = PAGE.read_text().partition(MARK)
    return text + mark + "".join(table(name, rows) for name in SHOWN)


def write(rows: list[Row]) -> None:
    def line(row: Row) -> str:
        kernel = {"number": row.number, "kernel": row.kernel} if row.kernel else {}
        return json.dumps({"work": row.work, "card": row.card, **kernel, "counts": row.counts})

    COUNTS.write_text("[\n" + ",\n".join(map(line, rows)) + "\n]\n")
    PAGE.write_text(page(rows))
