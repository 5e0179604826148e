"""Runs the benchmarks on PoCL and plain Rust, and rewrites the tables and the chart of docs/performance.md.

Run it on a quiet Linux machine, with a Python that has NumPy, SciPy, PyTorch and transformers. Each part's output is
kept in target/results, so a part can be run again alone. A table is rewritten once every part that it needs is there.
"""

import argparse
import json
import math
import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CORES = len(os.sched_getaffinity(0))
CPUINFO = Path("/proc/cpuinfo").read_text()
HAS_AVX512 = "avx512f" in CPUINFO
POCL = "opencl:portable"
PLAIN_RUST = "cpu"
LANGUAGE_BENCHMARK = "cargo run --quiet --release -p cltensor-models --features=language --example=benchmark --".split()
# SmolLM2's speed should be these multiples of llama.cpp's.
DECODING_TARGET = 0.9
PLAIN_RUST_DECODING_TARGET = 0.7
PREFILL_TARGET = 1.0

# A table's cells, by the titles of their columns.
Row = dict[str, str]


def markdown(rows: list[Row], text_columns: tuple[str, ...] = ()) -> str:
    """Leaves out a column that is empty in every row. The first column and `text_columns` are aligned left."""
    all_titles = dict.fromkeys(title for row in rows for title in row)
    titles = [title for title in all_titles if any(row.get(title) for row in rows)]
    rule = ["---" if title in (titles[0], *text_columns) else "--:" for title in titles]
    if not titles:
        return ""
    lines = [titles, *([row.get(title, "") for title in titles] for row in rows)]
    header, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([header, f"|{'|'.join(rule)}|", *body])


def parse_table(output: str) -> list[Row]:
    lines = [line for line in output.splitlines() if line.startswith("| ")]
    titles, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(titles, cells, strict=True)) for cells in rows]


def find(pattern: str, output: str) -> str:
    match = re.search(pattern, output, re.MULTILINE)
    if not match:
        raise ValueError(f"the output has nothing like {pattern}")
    return match[1]


# Running the benchmarks. Each part gives its raw output.


@dataclass
class Runner:
    rounds: int
    llama_bench: str
    gguf_folder: Path
    # Starts empty: what other programs have left in PoCL's cache changes which machine code it runs.
    cache_folder: Path
    # For a trial, the part of a name that picks its rows.
    trial: str | None

    def run(self, device: str, *command: str) -> str:
        """Shows the command's output as it comes, and gives it under a line with the command."""
        lines = [f"$ CLTENSOR_DEVICE={device} {shlex.join(command)}\n"]
        print(lines[0], end="", flush=True)
        caches = {name: str(self.cache_folder / name) for name in ("CLTENSOR_CACHE_DIR", "POCL_CACHE_DIR")}
        environment = {**os.environ, **caches, "CLTENSOR_DEVICE": device, "PYTHON": sys.executable}
        if HAS_AVX512:
            # NumPy's OpenBLAS would use AVX2 on a processor that it does not know, which flatters cltensor.
            environment["OPENBLAS_CORETYPE"] = "SkylakeX"
        with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return "".join(lines)

    def bench(self, device: str, name: str, *arguments: str) -> str:
        profile = "--profile=dev" if self.trial else "--profile=bench"
        return self.run(device, "cargo", "bench", "--quiet", profile, "--bench", name, "--", *arguments)

    def interleaved(self, device: str, name: str, *arguments: str) -> str:
        trial = ["--small", self.trial] if self.trial else []
        return self.bench(device, name, f"--rounds={self.rounds}", *arguments, *trial)

    def scaling(self) -> str:
        trial = [self.trial] if self.trial else []
        return self.bench(POCL, "scaling", "--output-format=bencher", "--discard-baseline", *trial)

    def gpt2(self) -> str:
        return self.run(POCL, sys.executable, "crates/models/scripts/compare.py", f"--rounds={self.rounds}")

    def first_run(self) -> str:
        return self.run(POCL, *LANGUAGE_BENCHMARK, "--model", "distilbert/distilgpt2", "--cold")

    def first_seconds(self) -> str:
        return self.run(POCL, sys.executable, "benches/first_seconds/run.py", f"--rounds={self.rounds}")

    def smollm2(self) -> str:
        """Ends with a table of the medians, since the two programs do not know of each other."""
        outputs = []
        rows = []
        for name in ("f16", "Q8_0", "Q4_K_M"):
            file = str(self.gguf_folder / f"{name}.gguf")
            ours = []
            theirs = []
            plain = []
            for _ in range(self.rounds):
                ours.append(self.run(POCL, *LANGUAGE_BENCHMARK, "--model", file))
                theirs.append(self.run(POCL, self.llama_bench, "-m", file, "-t", str(CORES), "-r", "3", "-o", "jsonl"))
                plain += [self.run(PLAIN_RUST, *LANGUAGE_BENCHMARK, "--model", file)] if name == "Q4_K_M" else []
            outputs += ours + theirs + plain
            decoding = race_llama(ours, theirs, "decode", "n_gen", DECODING_TARGET)
            prefill = race_llama(ours, theirs, "prefill", "n_prompt", PREFILL_TARGET)
            rows += [{"Work": f"{name}, decoding", **decoding}, {"Work": f"{name}, prefill of 512", **prefill}]
            if plain:
                decoding = race_llama(plain, theirs, "decode", "n_gen", PLAIN_RUST_DECODING_TARGET)
                rows.append({"Work": f"{name}, decoding in plain Rust", **decoding})
        print(markdown(rows))
        return "\n".join([*outputs, f"The medians, with --rounds={self.rounds}:", markdown(rows), ""])


def race_llama(ours: list[str], theirs: list[str], our_name: str, their_name: str, target: float) -> Row:
    """The cells for one kind of work, from both programs' outputs in each round."""

    def their_speed(output: str) -> float:
        tests = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        return next(test["avg_ts"] for test in tests if test[their_name])

    our_speeds = [float(find(rf"^{our_name} ([\d.]+) tokens/s", output)) for output in ours]
    their_speeds = [their_speed(output) for output in theirs]
    ratio = statistics.median(a / b for a, b in zip(our_speeds, their_speeds, strict=True))
    return {
        "cltensor": f"{statistics.median(our_speeds):.0f}",
        "llama.cpp": f"{statistics.median(their_speeds):.0f}",
        "Ratio": f"{ratio:.2f}",
        "Launches": find(rf"^{our_name} .* in (\d+) launches", ours[0]),
        "Target": f"{target:g}" if ratio >= target else f"**{target:g}, behind**",
    }


PARTS: dict[str, Callable[[Runner], str]] = {
    "pocl": lambda runner: runner.interleaved(POCL, "compare"),
    "plain-rust": lambda runner: runner.interleaved(PLAIN_RUST, "compare"),
    "yardsticks": lambda runner: runner.interleaved(POCL, "yardsticks"),
    "sweep": lambda runner: runner.interleaved(POCL, "compare", "--sweep"),
    "scaling": Runner.scaling,
    "gpt2": Runner.gpt2,
    "first-run": Runner.first_run,
    "first-seconds": Runner.first_seconds,
    "smollm2": Runner.smollm2,
}


# Writing the page. Each function takes the raw outputs of some parts, and gives a block of Markdown.


def ratios(row: Row) -> dict[str, str]:
    """From a row of the comparison, cltensor's speed as a multiple of each peer's."""
    return {peer: ratio for ratio, peer in re.findall(r"([\d.]+) x ([\w.]+)", row["Speed beside the peers"])}


def rounds(output: str) -> str:
    count = find(r"--rounds=(\d+)", output)
    return "one round" if count == "1" else f"{count} rounds"


def machine(pocl: str, plain_rust: str) -> str:
    copy = r"A copy moves ([\d.]+ GB/s)"
    facts = {
        "Processor": find(r"^model name\s*: (.*)", CPUINFO) + f", {CORES} cores" + ", AVX-512" * HAS_AVX512,
        "System": platform.freedesktop_os_release()["PRETTY_NAME"] + ", PoCL " + find(r", driver ([\d.]+)", pocl),
        "Peers": find(r"^Peers: (.*)\.", pocl),
        "A copy": f"{find(copy, pocl)} on PoCL, {find(copy, plain_rust)} in plain Rust",
        "The comparison": f"{rounds(pocl)} on PoCL, {rounds(plain_rust)} in plain Rust",
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items())


def side_by_side(section: str, pocl: str, plain_rust: str) -> str:
    """The comparison's rows of one section. Each device has a time, and then its throughput and ratios."""
    tables = []
    for device, output in (("PoCL", pocl), ("Plain Rust", plain_rust)):
        rows = [row for row in parse_table(output) if section_of(row) == section]
        peers = sorted({peer for row in rows for peer in ratios(row)})
        table = [
            {
                "Work": re.sub(r"\b(layer|solver|quantised|ONNX): ", "", row["Work"]),
                device: row["Time"],
                "Throughput": row["Throughput"],
                **{f"x {peer}": ratios(row).get(peer, "") for peer in peers},
                "Details": row["Details"],
            }
            for row in rows
        ]
        tables.append(markdown(table, ("Details",)).splitlines())
    # Both have the same rows, so the second is joined to the first without its column of names.
    return "\n".join(left + right.split("|", 2)[-1] for left, right in zip(*tables, strict=True))


SECTIONS = {
    "onnx": "ONNX: ",
    "products": "GEMM",
    "layers": "layer: ",
    "training": "ResNet|training",
    "quantised": "quantised: ",
    "ffts": "FFT: ",
    "solvers": "solver: ",
    "memory-bound": "",
}


def section_of(row: Row) -> str:
    return next(section for section, pattern in SECTIONS.items() if re.search(pattern, row["Work"]))


def without_targets(output: str) -> str:
    rows = [{title: cell for title, cell in row.items() if title != "Target"} for row in parse_table(output)]
    return f"On PoCL, from {rounds(output)}:\n\n{markdown(rows, ('Yardstick',))}"


def sweep(output: str) -> str:
    """A column for each size, in two tables."""
    by_size = {row["Work"].split("x")[-1]: row for row in parse_table(output)}
    sizes = list(by_size)
    middle = (len(sizes) + 1) // 2
    tables = []
    for half in (sizes[:middle], sizes[middle:]):
        speeds = {size: f"{float(by_size[size]['Throughput'].split()[0]):.0f}" for size in half}
        beside_numpy = {size: ratios(by_size[size]).get("NumPy", "") for size in half}
        tables.append(markdown([{"Size": "GFLOP/s", **speeds}, {"Size": "x NumPy", **beside_numpy}]))
    return "\n\n".join([f"On PoCL, from {rounds(output)}:", *tables])


def scaling(output: str) -> str:
    rows: dict[str, Row] = {}
    for job, count, nanoseconds in re.findall(r"^test (.*)/(\d+) \.\.\. bench: +([\d,]+) ns", output, re.MULTILINE):
        per_element = int(nanoseconds.replace(",", "")) / int(count)
        rows.setdefault(job, {"Job": job})[f"2^{math.log2(int(count)):.0f}"] = f"{per_element:.1f}"
    return markdown(list(rows.values()))


def gpt2(output: str) -> str:
    lines = re.findall(r"^(\w+, \d+ tokens) +([\d.]+) +([\d.]+) +([\d.]+)", output, re.MULTILINE)
    rows = [dict(zip(("Work", "cltensor", "transformers", "Ratio"), cells, strict=True)) for cells in lines]
    return f"On PoCL, from {rounds(output)}:\n\n{markdown(rows)}"


# Each block of the page, with the parts that it is made from.
BLOCKS: dict[str, tuple[Callable[..., str], list[str]]] = {
    "machine": (machine, ["pocl", "plain-rust"]),
    **{section: (partial(side_by_side, section), ["pocl", "plain-rust"]) for section in SECTIONS},
    "gpt2": (gpt2, ["gpt2"]),
    "first-run": (lambda output: markdown(parse_table(output)), ["first-run"]),
    "first-seconds": (lambda output: markdown(parse_table(output), ("From",)), ["first-seconds"]),
    "smollm2": (without_targets, ["smollm2"]),
    "yardsticks": (without_targets, ["yardsticks"]),
    "sweep": (sweep, ["sweep"]),
    "scaling": (scaling, ["scaling"]),
}


def rewrite(page: str, outputs: dict[str, str]) -> str:
    for name, (render, parts) in BLOCKS.items():
        if all(part in outputs for part in parts):
            before, rest = page.split(f"<!-- results: {name} -->\n")
            after = rest.split("<!-- end -->", 1)[1]
            block = render(*(outputs[part] for part in parts))
            page = f"{before}<!-- results: {name} -->\n\n{block}\n\n<!-- end -->{after}"
    return page


def chart(pocl: str) -> Iterator[str]:
    """The lines of an SVG with a bar for each product and each memory-bound row: its speed beside NumPy's."""
    # In pixels.
    row_height = 20
    ratio_one = 430
    doubling = 44

    rows = [row for row in parse_table(pocl) if section_of(row) in ("products", "memory-bound")]
    bars = {row["Work"]: float(ratios(row)["NumPy"]) for row in rows if "NumPy" in ratios(row)}
    height = 44 + len(bars) * row_height
    font = 'font-family="sans-serif" font-size="13"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" {font}>'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield '<text x="8" y="20" font-weight="bold">Speed beside NumPy (logarithmic; to the right is faster)</text>'
    for index, (name, ratio) in enumerate(bars.items()):
        top = 36 + index * row_height
        length = math.log2(max(ratio, 1 / 16)) * doubling
        left = ratio_one + min(length, 0)
        right = ratio_one + max(length, 0)
        colour = "#2a7f62" if ratio >= 1 else "#c8553d"
        yield (
            f'<text x="8" y="{top + 12}">{escape(name)}</text>'
            f'<rect x="{left:.0f}" y="{top}" width="{abs(length):.0f}" height="15" fill="{colour}"/>'
            f'<text x="{right + 6:.0f}" y="{top + 12}">{ratio:.2f} x</text>'
        )
    yield f'<path d="M{ratio_one} 30V{height - 8}" stroke="black"/>'
    yield "</svg>\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=1, help="how many turns cltensor and each peer take (default: 1)")
    parser.add_argument("--llama-bench", default="llama-bench", help="llama.cpp's program (default: from PATH)")
    parser.add_argument("--gguf", type=Path, default=TARGET / "gguf", help="the folder that .ci/gguf has filled")
    parser.add_argument("--no-run", action="store_true", help="only rewrite the page, from the outputs that are kept")
    parser.add_argument(
        "--trial",
        metavar="WORD",
        help="run the rows with this word in a debug build, and leave the outputs and the page in target/results-trial",
    )
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; the parts are {', '.join(PARTS)}")
    if options.trial and not (options.parts or options.no_run):
        parser.error("--trial needs the names of parts")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> None:
    options = parse_arguments()
    caches = tempfile.TemporaryDirectory()
    runner = Runner(options.rounds, options.llama_bench, options.gguf.resolve(), Path(caches.name), options.trial)
    kept = TARGET / ("results-trial" if options.trial else "results")
    kept.mkdir(parents=True, exist_ok=True)
    failed = []
    for part in [] if options.no_run else options.parts or PARTS:
        started = time.monotonic()
        try:
            (kept / f"{part}.txt").write_text(PARTS[part](runner))
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            print(f"{part}: {error}", file=sys.stderr)
            failed.append(part)
        print(f"== {part} took {time.monotonic() - started:.0f} s\n", flush=True)
    caches.cleanup()

    outputs = {file.stem: file.read_text() for file in kept.glob("*.txt") if file.stem not in failed}
    folder = kept if options.trial else ROOT / "docs"
    page = rewrite((ROOT / "docs/performance.md").read_text(), outputs)
    (folder / "performance.md").write_text(page)
    if "pocl" in outputs:
        (folder / "performance.svg").write_text("\n".join(chart(outputs["pocl"])))
    if failed:
        sys.exit(f"These failed, and their tables are unchanged: {' '.join(failed)}")


if __name__ == "__main__":
    main()
