"""Compiles a folder of OpenCL programs with the compiler from NVIDIA's driver, which needs no card.

Usage: nvidia.py LIBNVIDIA_NVVM FOLDER. It fails if a program is refused, or moves narrow vectors in several pieces.
"""

import ctypes
import re
import sys
from pathlib import Path

OPTIONS = b"-cl-std=CL1.2 -w -cl-nv-cstd=CL1.2 -cl-nv-arch sm_90 -nv-m64"
# Maps and reductions whose vectors are 16 bytes of shorts or chars, and lie side by side.
NARROW = re.compile(r"#define WIDTH (8|16)\n.*    LOAD\(DENSE", re.DOTALL)


def compile_to_ptx(library: ctypes.CDLL, path: Path) -> str:
    source = path.read_bytes()
    text, length = ctypes.c_char_p(source), ctypes.c_size_t(len(source))
    log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
    if library.NvCliCompileProgram(ctypes.byref(text), 1, ctypes.byref(length), OPTIONS, *map(ctypes.byref, (log, ptx))):
        sys.exit(f"{path} is refused:\n{(log.value or b'').decode()}")
    return (ptx.value or b"").decode()


def main() -> None:
    library, paths = ctypes.CDLL(sys.argv[1]), sorted(Path(sys.argv[2]).glob("*.cl"))
    narrow = 0
    for path in paths:
        ptx = compile_to_ptx(library, path)
        if NARROW.search(path.read_text()):
            narrow += 1
            if not re.search(r"ld\.global(\.nc)?\.v4\.u32", ptx):
                sys.exit(f"{path} has no 16-byte load")
    if not narrow:
        sys.exit("no program has narrow vectors")
    print(f"NVIDIA's compiler takes all {len(paths)} programs, and {narrow} with narrow vectors load 16 bytes at a time")


if __name__ == "__main__":
    main()
