"""The test suite as parts. Each test gets a process of its own, so a crash or a hang loses that test alone."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from parts import QUICK_ON_DEVICE, QUICK_TESTS, TESTS_IN_A_PART
from processes import Ending, Place
from results import FAILED, PASSED, TIMED_OUT, Result

# At least two, so that the others get past a test that hangs.
LANES = max(2, min(8, (os.cpu_count() or 1) // 2))


@dataclass(frozen=True)
class Tests:
    name: str
    program: str
    tests: list[str]
    on_plain_rust: list[str]

    def run_one(self, test: str, place: Place) -> Ending | None:
        if not place.has_time():
            return None
        settings = {"CLTENSOR_DEVICE": "cpu"} if test in self.on_plain_rust else {}
        return place.run(
            [str(place.folder / "test-programs" / self.program), test, "--exact", "--nocapture"], **settings
        )

    def run(self, place: Place) -> Result:
        with ThreadPoolExecutor(LANES) as pool:
            endings = list(pool.map(lambda test: self.run_one(test, place), self.tests))
        statuses, shown, log, skipping = [], [], [], 0
        for test, ending in zip(self.tests, endings):
            if ending is None:
                statuses.append("not reached")
                shown.append(f"not reached: {test}")
            # Some drivers end the process with status 0.
            elif ending.status == 0 and "ok. 1 passed" in ending.output:
                statuses.append(PASSED)
                reasons = dict.fromkeys(re.findall(r"\bskipped(?: in \S+)?: (.*)", ending.output))
                skipping += bool(reasons)
                shown += [f"skipped in {test}: {reason}" for reason in reasons]
                log.append(f"passed in {ending.seconds:.1f} s: {test}")
            else:
                statuses.append(TIMED_OUT if ending.status is None else FAILED)
                shown.append(f"{statuses[-1]}: {test}, {ending.in_words()}")
                log += [shown[-1], ending.output]
        note = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        if skipping:
            note += f"; {skipping} skipped some or all of their work"
        status = FAILED if FAILED in statuses else PASSED if set(statuses) == {PASSED} else TIMED_OUT
        return Result(status, note, "\n".join(shown), "\n".join(log))


def divide(programs: dict[str, list[str]], quick: bool) -> list[Tests]:
    parts = []
    for program, tests in programs.items():
        on_plain_rust = []
        if quick:
            on_device = [test for test in tests if any(word in test for word in QUICK_ON_DEVICE)]
            on_plain_rust = [test for test in tests if test not in on_device][:QUICK_TESTS]
            tests = on_plain_rust + on_device
        # Neighbours tend to be alike in length, so they are dealt out in turn.
        count = -(-len(tests) // TESTS_IN_A_PART)
        for index in range(count):
            name = f"tests-{program}" + (f"-{index + 1}" if count > 1 else "")
            parts.append(Tests(name, program, tests[index::count], on_plain_rust))
    return parts
