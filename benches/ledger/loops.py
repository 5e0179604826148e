"""Finds a kernel's inner loop in AMD's, Intel's or NVIDIA's assembly, and counts its instructions and multiplies."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# From this many multiplies, an instruction is a dot product or a matrix unit's.
DOT = 4
# A loop with fewer multiplies only finds addresses or stores results.
LEAST_MULTIPLIES = 4
# A dot product with these bytes adds up its other operand, and multiplies nothing.
ONES = re.compile(r"\b0x0?1010101\b")


@dataclass(frozen=True)
class Dialect:
    # Matches a line that holds an instruction, and captures that.
    instruction: str
    # Matches an instruction that may branch, and captures its target.
    branch: str
    # Matches an instruction after which the next one does not run.
    never_falls_through: str
    # Matches waits and hints, which take no arithmetic unit's time.
    is_free: str
    # An instruction's multiply-adds for each work-item.
    multiplies: Callable[[str], int]


def amd_multiplies(text: str) -> int:
    if found := re.match(r"v_(wmma|mfma)_\w+?_(\d+)x(\d+)x(\d+)", text):
        return math.prod(map(int, found.groups()[1:])) // (32 if found[1] == "wmma" else 64)
    # A line of RDNA3 may hold two operations.
    sizes = {r"v_dot4": 4, r"v_(dual_)?dot2|v_pk_fmac?_f(16|32)": 2, r"v_(dual_)?(fma|mad|mac)(c|ak|mk|_mix)?_f\d\d": 1}
    return sum(size * len(re.findall(pattern, text)) for pattern, size in sizes.items())


def intel_multiplies(text: str) -> int:
    if found := re.search(r"\bdpas\.(\d+)x(\d+) \(.*:(\w+)\s*(\{.*)?$", text):
        in_a_word = 2 if found[3] in ("hf", "bf") else 4
        return int(found[1]) * int(found[2]) * in_a_word
    if re.search(r"\bdp4a ", text):
        return 4
    # One of a single lane is the same for the whole sub-group, and finds an address.
    return 1 if re.search(r"\bmad \((?!1\|)\S+\s+\S+:h?f ", text) else 0


def nvidia_multiplies(text: str) -> int:
    if found := re.search(r"\b[HI]GMMA\.(\d+)x(\d+)x(\d+)", text):
        return math.prod(map(int, found.groups())) // 128
    if found := re.search(r"\b[HI]MMA\.168(\d+)", text):
        return 16 * 8 * int(found[1]) // 32
    # ptxas also loads constants with an HFMA2 of zeros.
    sizes = {r"\bIDP\.4A": 4, r"\bHFMA2(?!.*-RZ, RZ)": 2, r"\bFFMA": 1}
    return sum(size for pattern, size in sizes.items() if re.search(pattern, text))


AMD = Dialect(
    instruction=r"\t([a-z][^;]*)",
    branch=r"s_c?branch\w* (\S+)",
    never_falls_through=r"s_branch|s_endpgm",
    is_free=r"s_(waitcnt|delay_alu|nop|clause|set_inst_prefetch|inst_prefetch)",
    multiplies=amd_multiplies,
)
INTEL = Dialect(
    instruction=r"((?:\(\S+\))? +[a-z].*?)\s*(?://.*)?$",
    branch=r".*\b(?:jmpi|(?:goto|goto\.b|while|break|if|else) \(\S+\)) +(\S+)",
    never_falls_through=r"\(W\) +jmpi|.*\bEOT\b",
    is_free=r".*\b(sync\.(nop|allrd|allwr)|nop)\b",
    multiplies=intel_multiplies,
)
NVIDIA = Dialect(
    instruction=r" +/\*\w+\*/ +(.*?) *;",
    branch=r".*\bBRA\b.*`\((\S+)\)",
    never_falls_through=r"BRA `|EXIT|RET",
    is_free=r"NOP|DEPBAR|WARPGROUP\.DEPBAR",
    multiplies=nvidia_multiplies,
)


@dataclass(frozen=True)
class Loop:
    instructions: int
    multiplies: int
    # The most multiplies in one instruction.
    widest: int


Graph = dict[int, list[int]]


def read(listing: str, dialect: Dialect) -> tuple[list[str], Graph]:
    """The instructions, and for each one's number those that may run next."""
    instructions: list[str] = []
    labels = {}
    for line in listing.splitlines():
        if label := re.match(r"([\w.]+):", line):
            labels[label[1]] = len(instructions)
        elif found := re.match(dialect.instruction, line):
            instructions.append(found[1])
    graph: Graph = {}
    for number, text in enumerate(instructions):
        following = [] if re.match(dialect.never_falls_through, text) else [number + 1]
        if branch := re.match(dialect.branch, text):
            following.append(labels[branch[1]])
        graph[number] = [target for target in following if target < len(instructions)]
    return instructions, graph


def reachable(start: int, graph: Graph, within: set[int]) -> set[int]:
    found: set[int] = set()
    pending = [start]
    while pending:
        new = within.intersection(graph[pending.pop()]) - found
        found |= new
        pending += new
    return found


def outermost_loops(graph: Graph, reverse: Graph, within: set[int]) -> Iterator[set[int]]:
    """Compilers scatter a loop's blocks, so loops are found as the cycles of the graph."""
    left = set(within)
    # Every cycle has a branch backwards.
    for start in sorted({target for source in within for target in graph[source] if target <= source}):
        if start in left and (loop := reachable(start, graph, left) & reachable(start, reverse, left)):
            left -= loop
            yield loop


def bodies(graph: Graph, reverse: Graph, within: set[int]) -> Iterator[set[int]]:
    """The instructions of each loop, without those of the loops inside it. The last body is all that is in no loop."""
    outside = set(within)
    for loop in outermost_loops(graph, reverse, within):
        outside -= loop
        header = min((number for number in loop if not loop.issuperset(reverse[number])), default=min(loop))
        *inner, own = bodies(graph, reverse, loop - {header})
        yield from inner
        yield own | {header}
    yield outside


def count(body: list[str], dialect: Dialect) -> Loop:
    sizes = [0 if ONES.search(text) else dialect.multiplies(text) for text in body]
    widest = max(sizes, default=0)
    # Beside dot products and matrix instructions, a plain multiply only applies a scale.
    multiplies = sum(size for size in sizes if size >= DOT or widest < DOT)
    return Loop(sum(not re.match(dialect.is_free, text) for text in body), multiplies, widest)


def inner_loop(listing: str, dialect: Dialect) -> Loop:
    """The loop with the most multiplies of its own, or the straight code if no loop multiplies.

    A loop with dot products or matrix instructions comes before any without, which only rounds or scales.
    """
    instructions, graph = read(listing, dialect)
    reverse: Graph = {number: [] for number in graph}
    for source, targets in graph.items():
        for target in targets:
            reverse[target].append(source)
    parts = bodies(graph, reverse, set(graph))
    *loops, straight = (count([instructions[number] for number in body], dialect) for body in parts)
    # Of two equals, the earlier prepares an operand for the later.
    loops = [loop for loop in reversed(loops) if loop.multiplies >= LEAST_MULTIPLIES]
    return max(loops, key=lambda loop: (loop.widest >= DOT, loop.multiplies), default=straight)
