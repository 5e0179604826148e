"""Replays one work-group of a launch on Oclgrind, and counts how it uses global and local memory."""

import json
import os
import re
import subprocess
from pathlib import Path

from .cards import Card
from .record import FOLDER, Launch, Unmeasured

HERE = Path(__file__).parent
# The files that a result depends on, besides the program.
CODE = [Path(__file__), HERE / "coalescing.cpp", HERE / "replay.c"]
STRING = r'"(?:[^"\\\n]|\\.)*"'
# Parentheses, with up to three levels inside them.
NESTED = rf'\((?:{STRING}|[^()"])*\)'
for _ in range(3):
    NESTED = rf'\((?:{STRING}|{NESTED}|[^()"])*\)'
INLINE_PTX = re.compile(rf"\b(?:__asm__|asm)(?: volatile)?\s*({NESTED})")
OPERAND = re.compile(rf'"([=+]?)[a-z]"\s*({NESTED})')


def in_place_of_ptx(statement: re.Match[str]) -> str:
    """OpenCL C that makes the same accesses, and uses the same values."""
    text = statement[1]
    operands = OPERAND.findall(text)
    outputs = [value for role, value in operands if role]
    inputs = [value for role, value in operands if not role]
    if re.search(r"cp\.async\.\w+\.shared\.global", text):
        to, source, *count = inputs
        steps = [f"COPY_16_BYTES({to}, {source}, {count[0] if count else 16})"]
    elif "ldmatrix" in text or "ld.shared" in text:
        # Under `ldmatrix`, each lane gives the address of 16 bytes.
        kind = "uint4" if "ldmatrix" in text or ".v4" in text else "uint2" if ".v2" in text else "uint"
        steps = [f"KEEP(IN_LOCAL({kind}, {inputs[0]}))"] + [f"{value} = OPAQUE(0)" for value in outputs]
    elif "st.shared" in text:
        address, *values = inputs
        kind = f"uint{len(values)}" if len(values) > 1 else "uint"
        steps = [f"IN_LOCAL({kind}, {address}) = ({kind})({', '.join(values)})"]
    elif "[%" in text:
        raise Unmeasured(f"in_place_of_ptx does not know the access in {text}")
    else:
        steps = [f"KEEP({value})" for value in inputs] + [f"{value} = OPAQUE({value})" for value in outputs]
    return "({ " + "".join(f"{step}; " for step in steps) + "})"


def for_oclgrind(card: Card, launch: Launch) -> str:
    source = launch.source.read_text().replace("\\\n", " ")
    # Oclgrind's addresses of local memory do not fit in 32 bits.
    source = source.replace("typedef uint Address;", "typedef ulong Address;")
    source = INLINE_PTX.sub(in_place_of_ptx, source)
    # Cards that get the same text share a result.
    macros = [f"#define {macro} 1\n" for macro in card.macros if macro in source]
    required_lanes = re.search(r"#define LANES (\d+)", source)
    lanes = required_lanes[1] if required_lanes else card.lanes if "sub_group_id" in source else 32
    return f"#define POSED_LANES {lanes}u\n" + "".join(macros) + (HERE / "stand_ins.cl").read_text() + source


def replay_arguments(launch: Launch) -> list[str]:
    # A group in the middle is the least likely to lie on an edge.
    return [launch.function, str(launch.groups // 2), str(launch.group_size), *launch.arguments]


def count(source: Path, arguments: list[str]) -> dict[str, float]:
    variables = os.environ | {
        "OCLGRIND_PLUGINS": str(FOLDER / "libcoalescing.so"),
        "OCLGRIND_GLOBAL_MEM_SIZE": str(1 << 31),
        "OCLGRIND_LOCAL_MEM_SIZE": str(1 << 18),
        "OCLGRIND_MAX_ERRORS": "1",
    }
    command: list[str | Path] = [FOLDER / "replay", source, *arguments]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    # Oclgrind reports a bad access or an unknown function, and goes on. It also counts the loops that it left rolled.
    if result.returncode or re.sub(r"\d+ warnings? generated.\n", "", result.stderr):
        raise Unmeasured(f"Oclgrind, on {source}:\n{result.stderr[:800]}")
    totals = json.loads(result.stdout)
    if not totals["load"]:
        raise Unmeasured(f"the work-group of {source} loads nothing")
    return {
        "lines an access": totals["lines"] / totals["accesses"],
        "sector use": totals["used bytes"] / totals["sector bytes"],
        "bytes a load": totals["load"],
        "bank conflicts": totals["bank cycles"] / totals["least bank cycles"] if totals["bank cycles"] else 1,
        "barriers": totals["barriers"],
    }
