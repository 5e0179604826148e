"""Holds a crate's sources to their layers. Usage: layers.py SRC.

- Imports point down LAYERS, or stay within one.
- The entries of a folder form no cycle that passes through a subfolder. Files that lie side by side may use each other,
  since one type's methods can fill several.
- Only primitives and the graph run a plan.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rust_imports import Crate, Import, Name

# From the top. Every folder of src is listed, and a file that is not lies below them all.
LAYERS = [
    ["nn", "optim", "grad"],
    ["parameters"],
    ["io", "expr", "self_test", "kernel"],
    ["tensor"],
    ["args"],
    ["primitives"],
    ["graph", "device", "profile"],
    ["backend"],
    ["plan", "ops", "buffer", "info"],
    ["quantization"],
]
MAY_RUN_PLANS = {"primitives", "graph", "backend", "plan"}
RUNS_A_PLAN = re.compile(r"\bBackend :: run\b|backend( \( \))? \. run \(")


def describe(use: Import) -> str:
    return f"{use.place} uses {'::'.join((*use.owner, use.item)).rstrip(':')}"


def upward_imports(crate: Crate, imports: list[Import]) -> Iterator[str]:
    depths = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
    for name in crate.modules:
        if len(name) == 1 and crate.is_folder(name) and name[0] not in depths:
            yield f"src/{name[0]} is in no layer: add it to LAYERS in .ci/layers.py"
    for use in imports:
        if use.user and use.owner and depths.get(use.owner[0], len(LAYERS)) < depths.get(use.user[0], len(LAYERS)):
            yield f"{describe(use)}, which is in a higher layer"


def shortest_cycle(start: Name, uses: dict[Name, dict[Name, Import]]) -> list[Name] | None:
    routes, reached = [[start]], set()
    for route in routes:
        for following in sorted(uses.get(route[-1], {})):
            if following == start:
                return route
            if following not in reached:
                reached.add(following)
                routes.append([*route, following])
    return None


def cycles(crate: Crate, imports: list[Import]) -> Iterator[str]:
    # For each folder, which of its entries uses which. Its mod.rs is an entry too, and has the folder's name.
    folders: dict[Name, dict[Name, dict[Name, Import]]] = defaultdict(lambda: defaultdict(dict))
    for use in imports:
        depth = 0
        while use.user[: depth + 1] == use.owner[: depth + 1]:
            depth += 1
        folders[use.user[:depth]][use.user[: depth + 1]].setdefault(use.owner[: depth + 1], use)
    for folder, uses in sorted(folders.items()):
        reported = set()
        for entry in sorted(uses):
            counts = entry != folder and crate.is_folder(entry)
            if counts and (cycle := shortest_cycle(entry, uses)) and frozenset(cycle) not in reported:
                reported.add(frozenset(cycle))
                steps = (describe(uses[user][owner]) for user, owner in zip(cycle, [*cycle[1:], entry], strict=True))
                yield "\n    ".join([f"a cycle: {' > '.join('::'.join(name) for name in [*cycle, entry])}", *steps])


def plans_run_elsewhere(crate: Crate, imports: list[Import]) -> Iterator[str]:
    rule = "but only primitives and the graph run plans"
    for use in imports:
        if (use.owner[:1], use.item) == (("plan",), "Plan") and not MAY_RUN_PLANS & set(use.user[:1]):
            yield f"{describe(use)}, {rule}"
    for name, module in crate.modules.items():
        if not MAY_RUN_PLANS & set(name[:1]) and RUNS_A_PLAN.search(" ".join(word for word, _ in module.tokens)):
            yield f"{module.file.relative_to(crate.source.parent)} calls Backend::run, {rule}"


def faults(source: Path) -> list[str]:
    crate = Crate(source)
    imports = list(crate.imports())
    # A file's first use of an item stands for the rest.
    imports = list({(use.user, use.owner, use.item): use for use in reversed(imports)}.values())[::-1]
    return [fault for check in (upward_imports, cycles, plans_run_elsewhere) for fault in check(crate, imports)]


if __name__ == "__main__":
    found = faults(Path(sys.argv[1]).resolve())
    print("\n".join(found) or "Imports point down the layers, with no cycle between folders.")
    sys.exit(bool(found))
