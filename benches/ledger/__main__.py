"""Counts what cards would do in whole jobs and in their hot kernels, and fails on a count that is over its budget."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor

from . import budgets, cards, record, tables
from .cards import Card
from .measure import Kernels, Row, hot_launches, job_row
from .record import Recording, Unmeasured


def matching(names: list[str], words: list[str]) -> list[str]:
    return [name for name in names if any(word.lower() in name.lower() for word in words)]


def print_launches(title: str, recording: Recording) -> None:
    print(f"{title}:")
    alike = Counter((launch.label, launch.groups, launch.group_size, launch.source) for launch in recording.launches)
    for (label, groups, group_size, source), times in alike.most_common():
        print(f"  {times:6} x {label}, {groups} groups of {group_size}, {os.path.relpath(source)}")


def measure(
    pool: Executor, chosen: list[Card], jobs: list[str], probes: list[str], lists_launches: bool
) -> tuple[list[Row], list[str]]:
    """Gives the rows, and a message for whatever has none."""
    runs = [
        (card, pool.submit(record.record, card, work, work is probes)) for work in (probes, jobs) for card in chosen
    ]
    kernels = Kernels(pool)
    rows = []
    failures = []
    for card, run in runs:
        for work, recording in run.result().items():
            try:
                if isinstance(recording, Unmeasured):
                    raise recording
                if lists_launches:
                    print_launches(f"{work}, {card.key}", recording)
                if work in jobs:
                    rows.append(job_row(work, card, recording))
                else:
                    for number, launch in enumerate(hot_launches(recording.launches)):
                        rows.append(Row(work, card.key, {}, number, launch.label, kernels.start(card, launch)))
            except Unmeasured as error:
                failures.append(f"{work}, {card.key}: {error}")
    for row in rows:
        try:
            row.counts |= kernels.counts(row.files)
        except Unmeasured as error:
            failures.append(f"{row}: {error}")
    return [row for row in rows if row.counts], failures


def main() -> None:
    parser = argparse.ArgumentParser(prog=".ci/ledger", description=__doc__)
    parser.add_argument("words", nargs="*", help="parts of the names of cards, jobs and probes; or `jobs`, or `probes`")
    parser.add_argument("--record", action="store_true", help="make these counts the recorded ones")
    parser.add_argument("--launches", action="store_true", help="list the launches, each with its source")
    parser.add_argument("--lanes", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")
    options = parser.parse_args()

    # Choose the cards and the work.
    kinds = {kind: record.names(kind) for kind in ("jobs", "probes")}
    all_work = kinds["jobs"] + kinds["probes"]
    all_keys = [card.key for card in cards.ALL]
    words = [name for word in options.words for name in kinds.get(word, [word])]
    if unknown := [word for word in words if not matching(all_keys + all_work, [word])]:
        parser.error(f"no name holds {unknown}; the names are {all_keys + all_work}")
    if unknown := [budget.work for budget in budgets.FIXED if budget.work not in all_work]:
        parser.error(f"there are budgets for {unknown}, which is no job or probe")
    keys = matching(all_keys, words) or all_keys
    work = matching(all_work, words) or all_work
    chosen = [card for card in cards.ALL if card.key in keys]
    jobs, probes = ([name for name in names if name in work] for names in kinds.values())

    def place(row: Row) -> tuple[int, int, int]:
        return all_work.index(row.work), all_keys.index(row.card), row.number

    with ProcessPoolExecutor(options.lanes) as pool:
        rows, failures = measure(pool, chosen, jobs, probes, options.launches)
    rows.sort(key=place)

    recorded = [row for row in tables.read() if row.work in all_work and row.card in all_keys]
    if options.record:
        others = [row for row in recorded if row.work not in work or row.card not in keys]
        recorded = sorted(others + rows, key=place)
        tables.write(recorded)
    if tables.page(recorded) != tables.PAGE.read_text():
        failures.append("docs/ledger.md does not show the recorded counts")

    by_place = {place(row): row for row in recorded}
    for row in rows:
        if options.words:
            print(f"{row}\n    " + ", ".join(f"{name} {value:g}" for name, value in row.counts.items()))
            if row.files:
                print("    " + " ".join(map(os.path.relpath, row.files)))
        faults = [*budgets.over_fixed(row), *budgets.over_recorded(row, by_place.get(place(row)))]
        failures += [f"{row}: {fault}" for fault in faults]
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{sum(len(row.counts) for row in rows)} counts in {len(rows)} rows, {len(failures)} failures")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
