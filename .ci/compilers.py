"""Compiles OpenCL programs for GPUs, prints what each kernel takes, and fails on an error, a spill or private memory."""

import argparse
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import vendors
from vendors import NeedsF64, Refused, Usage

GROUPS = {
    "amd": ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"],
    "intel": ["tgllp", "dg2", "bmg"],
    "nvidia": ["sm_90"],
    "mesa": list(vendors.MESA),
}
# The self-test packs some twenty operations into one kernel, which takes ten times as long to compile as the others.
# So a kernel with more results than this is compiled for one chip of each vendor. bmg stands in where dg2 lacks f64.
MANY_RESULTS = 8
SAMPLED = {"gfx1030", "dg2", "sm_90"}
# To reduce a large argument, a driver's own sine may keep an array in private memory.
WITHOUT_LIBRARY = "".join(f"#undef {name}\n#define {name}(x) (x)\n" for name in ("sin", "cos", "tan"))
# Maps and reductions whose vectors are 16 bytes of shorts or chars, and lie side by side.
NARROW = re.compile(r"#define WIDTH (16\n.*    LOAD\(DENSE, \d+, \w8,|8\n.*    LOAD\(DENSE, \d+, \w+16,)", re.DOTALL)
NARROW_INTEGERS = re.compile(r"\n    LOAD\(\w+, 0, ([iub]8|[iu]16),")


@dataclass(frozen=True)
class Job:
    source: Path
    chip: str
    listings: Path | None = None


def compile_anew(job: Job) -> list[Usage]:
    compiler, text = vendors.compiler_for(job.chip), job.source.read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        usages = compiler(job.source.resolve(), job.chip, folder)
        if not usages:
            raise Refused("the compiler's report names no kernel")
        if job.listings:
            shutil.copytree(folder, job.listings / f"{job.source.stem}.{job.chip}", dirs_exist_ok=True)
        if any(usage.private for usage in usages) and re.search(r"\b(sin|cos|tan)\b", text):
            (folder / "ours.cl").write_text(WITHOUT_LIBRARY + text)
            ours = {usage.kernel: usage.private for usage in compiler(folder / "ours.cl", job.chip, folder)}
            for index, usage in enumerate(usages):
                if usage.private and not usage.spills and not ours[usage.kernel]:
                    remark = f"{usage.remark}; the driver's sin, cos or tan has {usage.private} private bytes"
                    usages[index] = replace(usage, private=0, remark=remark)
    return usages


def compile_once(job: Job) -> list[Usage] | Refused | NeedsF64:
    """Results are kept under a hash of the source, the chip, and the code that calls the compiler."""
    key = hashlib.sha256(job.chip.encode())
    for path in (job.source, __file__, vendors.__file__):
        key.update(Path(path).read_bytes())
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


def has_many_results(text: str) -> bool:
    return text.count("\n    STORE(") > MANY_RESULTS


def fault(job: Job, usage: Usage, self_test: bool) -> str | None:
    text = job.source.read_text()
    # A dozen operations on sixteen bytes of narrow integers are more than Intel's registers hold. That is only printed.
    crowded = self_test and job.chip in GROUPS["intel"] and has_many_results(text) and NARROW_INTEGERS.search(text)
    if (usage.spills and not crowded) or usage.private:
        return "a spill" if usage.spills else "private memory"
    narrow = self_test and job.chip.startswith("sm_") and NARROW.search(text)
    return "no 16-byte load" if narrow and "16-byte loads" not in usage.remark else None


def check(jobs: list[Job], lanes: int, quiet: bool, self_test: bool) -> bool:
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
                    if found := fault(job, usage, self_test):
                        failures += 1
                        print(f"FAILED {row(job, usage)} ({found})", flush=True)
                    elif not quiet or usage.spills or "the driver's" in usage.remark:
                        print(f"ok     {row(job, usage)}", flush=True)
    print(f"{len(jobs) - lacking} builds, {failures} failures; {lacking} left out, which need f64 on a card with none")
    return not failures


def choose_from_self_test(jobs: list[Job], every_chip: bool) -> list[Job]:
    """Leaves out matrix products and tiled attention. Those are chosen for each card, as .ci/gemm-compilers has them."""
    texts = {job.source: job.source.read_text() for job in jobs}
    if not any(map(NARROW.search, texts.values())):
        sys.exit("no program has narrow vectors, so these are not the self-test's")
    chosen = []
    for job in jobs:
        text = texts[job.source]
        stands_in = job.chip == "bmg" and re.search(r"(VALUE|STORED)\(f64\)", text)
        wanted = every_chip or not has_many_results(text) or job.chip in SAMPLED or stands_in
        if wanted and not re.search(r"\bvoid gemm\(|#define HELD ", text):
            chosen.append(job)
    print(f"{len(texts)} programs; {len(jobs) - len(chosen)} builds of products or of many results are left out")
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(prog=".ci/compilers", description=__doc__)
    parser.add_argument("programs", type=Path, help="a .cl file, or a folder of them")
    parser.add_argument("chips", nargs="+", help=f"as the compilers name them, or any of: {', '.join(GROUPS)}")
    parser.add_argument("--listings", type=Path, help="keep the compilers' output in this folder")
    parser.add_argument("--lanes", type=int, default=len(os.sched_getaffinity(0)), help="compilers at a time")
    parser.add_argument("--quiet", action="store_true", help="print only failures")
    parser.add_argument("--self-test", action="store_true", help="the programs are those that the self-test built")
    parser.add_argument("--every-chip", action="store_true", help="even for the self-test's largest programs")
    options = parser.parse_args()

    sources = [options.programs] if options.programs.is_file() else sorted(options.programs.glob("*.cl"))
    if not sources:
        parser.error(f"{options.programs} holds no .cl file")
    chips = [chip for name in options.chips for chip in GROUPS.get(name, [name])]
    jobs = [Job(source, chip, options.listings) for source in sources for chip in chips]
    if options.self_test:
        jobs = choose_from_self_test(jobs, options.every_chip)
    sys.exit(not check(jobs, options.lanes, options.quiet, options.self_test))


if __name__ == "__main__":
    main()
