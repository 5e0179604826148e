"""Draws docs/performance.svg from the first table of docs/performance.md: each row's speed beside its first peer."""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parent.parent / "docs"
ROW_HEIGHT, AXIS, OCTAVE = 20, 430, 44  # in pixels: a row, the place of ratio 1, and a doubling


def ratios() -> tuple[str, list[tuple[str, float]]]:
    table = next(block for block in (DOCS / "performance.md").read_text().split("\n\n") if block.startswith("| Work"))
    peer = "NumPy" if "x NumPy" in table else "PyTorch"
    found = re.findall(rf"^\| ([^|]+) \|.*?([\d.]+) x {peer}", table, re.MULTILINE)
    return peer, [(name, float(ratio)) for name, ratio in found]


def bar(index: int, name: str, ratio: float) -> str:
    top, length = 36 + index * ROW_HEIGHT, math.log2(max(ratio, 1 / 16)) * OCTAVE
    colour = "#2a7f62" if ratio >= 1 else "#c8553d"
    return (
        f'<text x="8" y="{top + 12}">{escape(name)}</text>'
        f'<rect x="{AXIS + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" height="15" fill="{colour}"/>'
        f'<text x="{AXIS + max(length, 0) + 6:.0f}" y="{top + 12}">{ratio:.2f} x</text>'
    )


def main() -> None:
    peer, rows = ratios()
    height = 44 + len(rows) * ROW_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="20" font-weight="bold">Speed beside {peer} (logarithmic; to the right is faster)</text>',
        *(bar(index, name, ratio) for index, (name, ratio) in enumerate(rows)),
        f'<path d="M{AXIS} 30V{height - 8}" stroke="black"/>',
        "</svg>\n",
    ]
    (DOCS / "performance.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
