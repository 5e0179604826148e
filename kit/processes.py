"""Runs a program until a deadline, and leaves nothing of it running."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

# Of a longer output, this much of the start and of the end is kept.
KEPT_BYTES = 16_000
# Once set, whatever runs is stopped as if its time were up.
interrupted = threading.Event()


@dataclass
class Ending:
    # None if it had to be stopped, and negative for a signal.
    status: int | None
    output: str
    seconds: float

    def in_words(self) -> str:
        if self.status is None:
            return f"stopped after {self.seconds:.0f} s"
        return f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"


@dataclass
class Place:
    """Where a part's programs run, and until when by `time.monotonic`."""

    folder: Path
    environment: dict[str, str]
    deadline: float

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline and not interrupted.is_set()

    def run(self, command: list[str], **settings: str) -> Ending:
        started = time.monotonic()
        # A file, because a pipe stays open for as long as any descendant does.
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env={**self.environment, **settings},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Ending(127, f"{error}\n", 0)
            while process.poll() is None and self.has_time():
                time.sleep(0.02)
            status = process.poll()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # A process that is stuck inside the kernel's driver may never end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            left_out = log.seek(0, os.SEEK_END) - 2 * KEPT_BYTES
            log.seek(0)
            output = log.read(KEPT_BYTES)
            if left_out > 0:
                log.seek(left_out, os.SEEK_CUR)
                output += f"\n[{left_out} bytes left out]\n".encode()
            output += log.read(KEPT_BYTES)
        return Ending(status, output.decode(errors="replace"), time.monotonic() - started)
