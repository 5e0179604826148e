"""Drives AMD's, Intel's, NVIDIA's and Mesa's OpenCL compilers, which need no card, and reads what each kernel takes.

`install_compilers` in common.sh installs them, and says in the environment where they are.
"""

import ctypes
import functools
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# The crate adds this where the device offers it.
EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
# kernels/gemm/ptx.cl puts this before each instruction that needs that target.
SM_90A_MARK = b"//sm_90a "
# For each of Mesa's cards: its driver, the library that poses as its kernel driver, and the model to pose as.
MESA = {
    "mesa-navi31": ("radeonsi", "libamdgpu_noop_drm_shim.so", {"AMDGPU_GPU_ID": "navi31"}),
    "mesa-adreno740": ("msm", "libfreedreno_noop_drm_shim.so", {"FD_GPU_ID": "740"}),
}


@dataclass(frozen=True)
class Usage:
    """One kernel's needs. Private and local memory are in bytes, and spills in the vendor's own unit."""

    kernel: str
    registers: int
    spills: int
    private: int
    local: int
    remark: str


class Refused(Exception):
    """The compiler's message about a program that it does not take."""


class NeedsF64(Exception):
    """The crate would not send this program to this card."""


def options_for(source: Path, sub_group_language: str) -> list[str]:
    """What the crate passes, on a driver that offers sub-groups in this version of the language."""
    if "#define SUB_GROUPS 1" in source.read_text() and sub_group_language != "CL1.2":
        return [f"-cl-std={sub_group_language}", "-cl-uniform-work-group-size", "-w"]
    return ["-cl-std=CL1.2", "-w"]


def run(*command: str | Path, folder: Path, **variables: str) -> str:
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise Refused(result.stdout or f"the compiler ended with status {result.returncode}")
    return result.stdout


def number(text: str, pattern: str) -> int:
    """A figure that the compiler always gives, so that a new format cannot pass for a clean result."""
    found = re.search(pattern, text)
    if not found:
        raise Refused(f"the compiler's report has no {pattern!r}:\n{text}")
    return int(found[1])


def amd(source: Path, chip: str, folder: Path) -> list[Usage]:
    run(
        *("clang-19", "-x", "cl", *options_for(source, "CL2.0"), EXACT_DIVISION),
        *("-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}", "-O3"),
        *(f"--rocm-device-lib-path={os.environ['ROCM_LIBRARIES']}", "-S", "-o", "program.s", source),
        folder=folder,
    )
    listing = (folder / "program.s").read_text()
    waves = re.findall(r"; Occupancy: (\d+)", listing)
    kernels = listing.split("\n  - .")[1:]
    return [
        Usage(
            kernel=re.findall(r"\.symbol: +(\w+)\.kd", text)[0],
            registers=number(text, r"\.vgpr_count: +(\d+)"),
            spills=number(text, r"\.vgpr_spill_count: +(\d+)"),
            private=number(text, r"\.private_segment_fixed_size: +(\d+)"),
            local=number(text, r"\.group_segment_fixed_size: +(\d+)"),
            # Scalar registers spill into lanes of vector registers, and not into memory.
            remark=f"{count} waves, " + str(number(text, r"\.sgpr_spill_count: +(\d+)")) + " scalars kept in lanes",
        )
        for text, count in zip(kernels, waves, strict=True)
    ]


def intel(source: Path, chip: str, folder: Path) -> list[Usage]:
    root = Path(os.environ["INTEL_ROOT"])
    has_f64 = chip not in ("tgllp", "dg2")
    options = " ".join(options_for(source, "CL1.2") + [EXACT_DIVISION] * has_f64)
    try:
        # The compiler is of a later Debian than the system, so it runs on its own C library.
        run(
            *(root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib/x86_64-linux-gnu"),
            *(next(root.glob("bin/ocloc*")), "compile", "-file", source, "-device", chip, "-options", options),
            *("-output", "program", "-output_no_suffix"),
            folder=folder,
        )
    except Refused as error:
        if not has_f64 and re.search(r"cl_khr_fp64|'double\d*'|Double type is not supported", str(error)):
            raise NeedsF64 from error
        raise
    binary = (folder / "program.bin").read_bytes().decode("latin-1")
    # The binary describes its kernels in YAML, which leaves out what is zero.
    description = re.split(r"\n\w", binary.partition("\nkernels:")[2], maxsplit=1)[0]
    (folder / "program.yaml").write_text(description)

    def total(text: str, pattern: str) -> int:
        return sum(map(int, re.findall(pattern, text)))

    def usage(text: str) -> Usage:
        spills, lanes = total(text, r"spill_size: +(\d+)"), number(text, r"simd_size: +(\d+)")
        unexplained = 0 if spills else total(text.partition("per_thread_memory_buffers:")[2], r" size: +(\d+)")
        return Usage(
            kernel=text.split()[0],
            registers=number(text, r"grf_count: +(\d+)"),
            spills=spills,
            private=total(text, r"private_size: +(\d+)") // lanes or unexplained,
            local=total(text, r"slm_size: +(\d+)"),
            remark=f"SIMD{lanes}" + ", DPAS" * ("has_dpas:" in text),
        )

    # Calls that stay calls get a pseudo-kernel, which is never launched.
    kernels = description.split("\n  - name:")[1:]
    return [usage(text) for text in kernels if "Intel_Symbol_Table" not in text.split()[0]]


@functools.cache
def nvvm() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["NVIDIA_NVVM"])


def nvidia(source: Path, chip: str, folder: Path) -> list[Usage]:
    content = source.read_bytes()
    options = f"-cl-std=CL1.2 -w {EXACT_DIVISION} -cl-nv-cstd=CL1.2 -cl-nv-arch {chip} -nv-m64".encode()
    text, length = ctypes.c_char_p(content), ctypes.c_size_t(len(content))
    log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
    if nvvm().NvCliCompileProgram(ctypes.byref(text), 1, ctypes.byref(length), options, *map(ctypes.byref, (log, ptx))):
        raise Refused((log.value or b"").decode())
    assembly = ptx.value or b""
    if SM_90A_MARK in assembly:
        # As the crate retargets the driver's binary.
        chip = "sm_90a"
        assembly = assembly.replace(b".target sm_90", b".target sm_90a").replace(SM_90A_MARK, b"")
    if b"mma" in assembly:
        # The driver allows the tensor cores' stages more local memory than ptxas does alone.
        assembly = re.sub(rb"(\.shared \.align .*ring)\[\d+\]", rb"\1[49152]", assembly)
    (folder / "program.ptx").write_bytes(assembly)
    report = run(os.environ["PTXAS"], "-v", f"-arch={chip}", "program.ptx", "-o", "program.cubin", folder=folder)
    wide_loads = re.search(rb"ld\.global(\.nc)?\.v4\.[ufb]32", assembly)
    return [
        Usage(
            kernel=text.partition("'")[0],
            registers=number(text, r"Used (\d+) registers"),
            spills=number(text, r"(\d+) bytes spill stores"),
            private=number(text, r"(\d+) bytes stack frame"),
            local=sum(map(int, re.findall(r"(\d+) bytes smem", text))),
            remark="16-byte loads" if wide_loads else "",
        )
        for text in report.split("Compiling entry function '")[1:]
    ]


def mesa(source: Path, chip: str, folder: Path) -> list[Usage]:
    """Rusticl tells only of private and local memory, as they are before the card's own compiler runs."""
    root, (driver, card, model) = Path(os.environ["MESA_ROOT"]), MESA[chip]
    report = run(
        *("bash", "-c", f'source "{Path(__file__).parent}/common.sh" && "${{within_debian[@]}}" "$@" <"$0"', source),
        *(root, "/lib64/ld-linux-x86-64.so.2", "--preload", card, root / "private_memory"),
        " ".join(options_for(source, "CL3.0")),
        folder=folder,
        OCL_ICD_VENDORS=str(root / "etc/OpenCL/vendors/rusticl.icd"),
        RUSTICL_ENABLE=driver,
        RUSTICL_FEATURES="fp64",
        **model,
    )
    kernels = re.findall(r"^kernel (\w+) (\d+) (\d+)$", report, re.MULTILINE)
    return [Usage(name, 0, 0, int(private), int(local), "registers not told") for name, private, local in kernels]


def compiler_for(chip: str) -> Callable[[Path, str, Path], list[Usage]]:
    """A function of the source, the chip, and a folder in which it leaves its listings."""
    if chip in MESA:
        return mesa
    return amd if chip.startswith("gfx") else nvidia if chip.startswith("sm_") else intel
