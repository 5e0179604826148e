"""Compiles a kernel with its vendor's compiler, and counts its registers and the instructions of its inner loop."""

import os
import shutil
from pathlib import Path

import vendors

from . import loops
from .cards import BORROWED_CHIP, Card
from .record import Launch, Unmeasured

# The files that a result depends on, besides the program.
CODE = [Path(__file__), Path(loops.__file__), Path(vendors.__file__)]
# Arm's and Khronos's dot products, in the terms of the compiler that stands in.
BORROWED_DOTS = """
#define arm_dot_acc(a, b, sum) __builtin_amdgcn_sdot4(as_int(a), as_int(b), sum, false)
#define arm_dot(a, b) arm_dot_acc(a, b, 0)
#define dot_4x8packed_ss_int arm_dot
"""


def for_compiler(card: Card, launch: Launch) -> str:
    return BORROWED_DOTS * (card.chip == BORROWED_CHIP) + launch.source.read_text()


def between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]


def assembly(chip: str, usage: vendors.Usage, folder: Path) -> tuple[str, loops.Dialect]:
    """That of one kernel, from what the compiler has left in the folder."""
    if chip.startswith("gfx"):
        return between((folder / "program.s").read_text(), f"\n{usage.kernel}:", "\n.Lfunc_end"), loops.AMD
    if chip.startswith("sm_"):
        listing = vendors.run(os.environ["NVDISASM"], "--print-code", "program.cubin", folder=folder)
        return between(listing, f"\n{usage.kernel}:", "\n//-----"), loops.NVIDIA
    # Intel's compiler may try several widths, and each more than once.
    width = usage.remark.partition(",")[0].lower()
    newest_first = sorted(folder.glob(f"*_{width}_*.asm"), key=os.path.getmtime, reverse=True)
    listings = map(Path.read_text, newest_first)
    return next(text for text in listings if text.startswith(f"//.kernel {usage.kernel}\n")), loops.INTEL


def count(source: Path, arguments: list[str]) -> dict[str, float]:
    """It leaves the kernel's assembly beside the source."""
    chip, function = arguments
    folder = source.with_suffix("")
    folder.mkdir(exist_ok=True)
    os.environ.update(IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=str(folder))
    try:
        usages = vendors.compiler_for(chip)(source, chip, folder)
        usage = next(usage for usage in usages if usage.kernel == function)
        listing, dialect = assembly(chip, usage, folder)
    except vendors.Refused as error:
        raise Unmeasured(f"the compiler for {chip} refuses {source}:\n{str(error)[:800]}") from error
    finally:
        shutil.rmtree(folder)
    source.with_suffix(".s").write_text(listing)
    loop = loops.inner_loop(listing, dialect)
    if not loop.multiplies:
        raise Unmeasured(f"{source.with_suffix('.s')} has no multiply that loops.py knows")
    return {
        "instructions a multiply": loop.instructions / loop.multiplies,
        "multiplies an instruction": loop.widest,
        "registers": usage.registers,
        "spills": usage.spills + usage.private,
    }
