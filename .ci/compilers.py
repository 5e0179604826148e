"""Compiles OpenCL programs for GPUs, prints what each kernel takes, and fails on an error, a spill or private memory."""

import argparse
import hashlib
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import vendors
from vendors import NeedsF64, Refused, Usage

GROUPS = {
    "amd": ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"],
    "intel": ["tgllp", "dg2", "bmg"],
    "nvidia": ["sm_90"],
}


@dataclass(frozen=True)
class Job:
    source: Path
    chip: str
    listings: Path | None = None


def compile_anew(job: Job) -> list[Usage]:
    with tempfile.TemporaryDirectory() as folder:
        usages = vendors.compiler_for(job.chip)(job.source.resolve(), job.chip, Path(folder))
        if job.listings:
            shutil.copytree(folder, job.listings / f"{job.source.stem}.{job.chip}", dirs_exist_ok=True)
    if not usages:
        raise Refused("the compiler's report names no kernel")
    return usages


def compile_once(job: Job) -> list[Usage] | Refused | NeedsF64:
    """Results are kept under a hash of the source, the chip, and the code that calls the compiler."""
    key = hashlib.sha256(Path(vendors.__file__).read_bytes() + job.chip.encode() + job.source.read_bytes())
    kept = Path(os.environ["RESULTS"]) / key.hexdigest()
    if kept.exists() and not job.listings:
        return [Usage(**fields) for fields in json.loads(kept.read_text())]
    try:
        usages = compile_anew(job)
    except (Refused, NeedsF64) as error:
        return error
    draft = kept.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps([asdict(usage) for usage in usages]))
    draft.replace(kept)
    return usages


def row(job: Job, usage: Usage) -> str:
    return (
        f"{job.chip:8} {job.source.stem:32} {usage.kernel:16} {usage.registers:3} registers {usage.spills:5} spilled "
        f"{usage.private:5} private {usage.local:6} local  {usage.remark}"
    )


def check(jobs: list[Job], lanes: int, quiet: bool) -> bool:
    failures = lacking = 0
    with ProcessPoolExecutor(lanes) as pool:
        for job, outcome in zip(jobs, pool.map(compile_once, jobs), strict=True):
            if isinstance(outcome, NeedsF64):
                lacking += 1
            elif isinstance(outcome, Refused):
                failures += 1
                print(f"FAILED {job.chip} refuses {job.source}:\n{str(outcome)[:3000]}", flush=True)
            else:
                for usage in outcome:
                    failed = bool(usage.spills or usage.private)
                    failures += failed
                    if failed or not quiet:
                        print("FAILED" if failed else "ok    ", row(job, usage), flush=True)
    print(f"{len(jobs) - lacking} builds, {failures} failures; {lacking} left out, which need f64 on a card with none")
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(prog=".ci/compilers", description=__doc__)
    parser.add_argument("programs", type=Path, help="a .cl file, or a folder of them")
    parser.add_argument("chips", nargs="+", help=f"as the compilers name them, or any of: {', '.join(GROUPS)}")
    parser.add_argument("--listings", type=Path, help="keep the compilers' output in this folder")
    parser.add_argument("--lanes", type=int, default=len(os.sched_getaffinity(0)), help="compilers at a time")
    parser.add_argument("--quiet", action="store_true", help="print only failures")
    options = parser.parse_args()

    sources = [options.programs] if options.programs.is_file() else sorted(options.programs.glob("*.cl"))
    if not sources:
        parser.error(f"{options.programs} holds no .cl file")
    chips = [chip for name in options.chips for chip in GROUPS.get(name, [name])]
    jobs = [Job(source, chip, options.listings) for source in sources for chip in chips]
    sys.exit(not check(jobs, options.lanes, options.quiet))


if __name__ == "__main__":
    main()
