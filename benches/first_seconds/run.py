"""Times how long work waits for the compiler, beside an earlier commit, and prints a table.

Each job is a process of its own, with empty caches or with those that another job left. The two commits take turns.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
# The last release in which every expression waited for a program of its own.
BASELINE = "9950ba3"
# Where cltensor keeps programs, and then PoCL and NVIDIA's, Intel's, AMD's and Mesa's drivers.
CACHE_VARIABLES = (
    "CLTENSOR_CACHE_DIR",
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NEO_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
    "MESA_SHADER_CACHE_DIR",
)


@dataclass(frozen=True)
class Job:
    name: str
    start: str
    work: str
    # The most time that it should take, as a share of the baseline's. With none, it should compile nothing.
    target: float | None


# Each list shares one set of caches, which starts empty.
SERIES = [
    [
        Job("fine-tune", "Empty caches", "Three steps of fine-tuning a small encoder", 0.4),
        Job("other-model", "The caches that those left", "The same with other elementwise work", 0.1),
    ],
    [Job("inference", "Empty caches", "The encoder's first inference", 0.6)],
    [Job("first-token", "Empty caches", "A small Llama's first token", 0.6)],
    [Job("other-sizes", "`warm_up` at one size", "Inference at eight other sizes", None)],
]


@dataclass(frozen=True)
class Run:
    seconds: float
    programs: int
    answer: float


def build(folder: Path, profile: str) -> str:
    """Builds the benchmark in the package at `folder`, and gives the program's path."""
    command = ["cargo", "bench", "--quiet", f"--profile={profile}", "--bench=first_seconds", "--no-run"]
    output = subprocess.check_output([*command, "--message-format=json", f"--target-dir={TARGET}"], cwd=folder)
    messages = (json.loads(line) for line in output.splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))


def build_against(commit: str, profile: str) -> str:
    """Builds today's benchmark with the library of `commit`."""
    folder = TARGET / "first-seconds" / commit
    if not (folder / "library/Cargo.toml").exists():
        (folder / "library").mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder / "library"], input=archive, check=True)
    source = json.dumps(str(ROOT / "benches/first_seconds/main.rs"))
    (folder / "Cargo.toml").write_text(
        f"""
        package = {{ name = "first-seconds-baseline", edition = "2024" }}
        workspace = {{ exclude = ["library"] }}
        dependencies.cltensor = {{ path = "library", default-features = false }}
        bench = [{{ name = "first_seconds", path = {source}, harness = false }}]
        profile.dev.debug = false
        """
    )
    (folder / "Cargo.lock").write_bytes((ROOT / "Cargo.lock").read_bytes())
    return build(folder, profile)


def run_series(program: str, jobs: list[Job]) -> list[Run]:
    runs = []
    with tempfile.TemporaryDirectory() as caches:
        environment = {**os.environ, **{name: f"{caches}/{name}" for name in CACHE_VARIABLES}}
        for job in jobs:
            seconds, programs, answer = subprocess.check_output([program, job.name], env=environment).split()
            runs.append(Run(float(seconds), int(programs), float(answer)))
    return runs


def row(job: Job, ours: list[Run], theirs: list[Run]) -> str:
    if not math.isclose(ours[0].answer, theirs[0].answer, rel_tol=1e-4):
        raise ValueError(f"{job.name} computed {ours[0].answer}, and the baseline {theirs[0].answer}")

    def cells(runs: list[Run]) -> str:
        return f"{statistics.median(run.seconds for run in runs):.2f} s | {max(run.programs for run in runs)}"

    ratio = statistics.median(a.seconds / b.seconds for a, b in zip(ours, theirs, strict=True))
    target = "no programs" if job.target is None else f"{job.target:g}"
    is_met = not any(run.programs for run in ours) if job.target is None else ratio <= job.target
    verdict = target if is_met else f"**{target}, behind**"
    return f"| {job.work} | {job.start} | {cells(ours)} | {cells(theirs)} | {ratio:.2f} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--beside", default=BASELINE, metavar="COMMIT", help=f"default: {BASELINE}")
    parser.add_argument("--rounds", type=int, default=1, help="how many turns each commit takes (default: 1)")
    parser.add_argument("--profile", default="bench", help="cargo's profile (default: bench)")
    options = parser.parse_args()
    ours = build(ROOT, options.profile)
    theirs = build_against(options.beside, options.profile)

    print(f"| Work | From | Time | Programs | At {options.beside} | Programs there | Ratio | Target |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for jobs in SERIES:
        rounds = [(run_series(ours, jobs), run_series(theirs, jobs)) for _ in range(options.rounds)]
        for place, job in enumerate(jobs):
            print(row(job, [runs[place] for runs, _ in rounds], [runs[place] for _, runs in rounds]), flush=True)


if __name__ == "__main__":
    main()
