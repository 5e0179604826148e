"""Runs `gpuinfo --report` on the shim, and reads its page with a Markdown parser. `.ci/report` starts this."""

import os
import resource
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

GPUINFO, SHIM = os.environ["GPUINFO"], os.environ["SHIM"]
MARKUP = "`` <img src=x> [link](page) | **bold** ```\n```\n# heading\n<b>\x1b[2J"


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.05)


def is_running(process: str) -> bool:
    try:
        return Path(f"/proc/{process}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Report(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.page = self.folder / "page.md"

    def start(self, *arguments: str, only: tuple[str, ...] = (), **settings: str) -> "subprocess.Popen[str]":
        command = [GPUINFO, "--report", str(self.page), *arguments, *(f"--only={word}" for word in only)]
        environment = {**os.environ, "CLTENSOR_OPENCL_LIBRARY": SHIM, **settings}
        process = self.enterContext(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        return process

    def report(self, status: int, *arguments: str, only: tuple[str, ...] = (), **settings: str) -> str:
        """Gives what it printed."""
        process = self.start(*arguments, only=only, **settings)
        progress = process.communicate(timeout=300)[1]
        self.assertEqual(process.returncode, status, progress)
        return progress

    def assert_page_has(self, *parts: str) -> None:
        for part in parts:
            self.assertIn(part, self.page.read_text())

    def tokens(self) -> list[Any]:
        blocks = MarkdownIt("commonmark").enable("table").parse(self.page.read_text())
        return [token for block in blocks for token in [block, *(block.children or [])]]

    def test_a_sound_driver_gets_every_section(self) -> None:
        progress = self.report(0, only=("devices", "diagnosis", "transfers", "f32", "bandwidth", "speed: launches"))
        self.assertRegex(progress, r"\[ 3/7\] self-test: transfers +\d+ s  ok")
        self.assert_page_has("7 of 7 parts passed", "- Device: `opencl:0 (", "Platform: Portable", "| large f32 GEMM |")
        for row in [
            r"transfers \| [1-9]\d* \| 0",
            r"f32 GEMM, .* GFLOP/s",
            r"copy, .* GB/s",
            r"upload, .* GB/s",
            "launch",
        ]:
            self.assertRegex(self.page.read_text(), rf"\n\| {row}")
        self.assertEqual(sum(token.type == "table_open" for token in self.tokens()), 3)
        self.assertEqual(list(self.folder.iterdir()), [self.page])

    def test_a_crash_and_a_hang_lose_only_their_groups(self) -> None:
        only = ("self-test: transfers", "self-test: reductions", "self-test: indexing", "speed: launches")
        self.report(1, "--time-limit=15", only=only, SHIM_CRASH_IN="reductions", SHIM_HANG_IN="indexing")
        self.assert_page_has("2 of 4 parts passed", "\n| transfers | ", "\n| launch of a ")
        self.assert_page_has("**self-test: reductions**: crashed, with signal: 11", "shim: crashing")
        self.assert_page_has("**self-test: indexing**: hung, and was stopped after 15 s", "shim: hanging")

    def test_what_a_part_found_before_it_crashed_is_kept(self) -> None:
        self.report(1, only=("f32",), SHIM_CRASH_IN="f32", CLTENSOR_KERNELS="cpu")
        self.assert_page_has("**speed: f32 GEMM**: crashed", "\n| large f32 GEMM | ")

    def test_a_crash_in_discovery_still_gives_a_page(self) -> None:
        self.report(1, SHIM_crash_at="1")
        self.assert_page_has("**0 of ", "**devices; diagnosis**: crashed", "crashed while opening the device")
        self.assert_page_has("speed: launches**: not run, as the device does not open")

    def test_a_hang_in_discovery_is_not_waited_for_in_every_part(self) -> None:
        progress = self.report(1, "--time-limit=1", SHIM_hang_at="1")
        self.assertEqual(progress.count("hung"), 4)
        self.assert_page_has("**devices", "hung while opening the device")

    def test_plain_rust_is_measured_even_if_discovery_crashes(self) -> None:
        self.report(1, "--device=cpu", only=("devices", "speed: launches"), SHIM_crash_at="1")
        self.assert_page_has("1 of 2 parts passed", "**devices**: crashed", "\n| launch of a ")

    def test_a_missing_device_is_named(self) -> None:
        self.report(1, "--device", "gpu")
        self.assert_page_has("**2 of ", "the OpenCL devices are opencl:0", "Likely fix")

    def test_a_killed_report_leaves_a_whole_page_and_no_child(self) -> None:
        process = self.start(only=("devices", "speed: launches"), SHIM_HANG_IN="launches")
        wait_until(lambda: self.page.exists() and 'before "speed: launches" ran' in self.page.read_text())
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        wait_until(children.read_text)
        child = children.read_text().strip()
        process.kill()
        wait_until(lambda: not is_running(child))
        self.assert_page_has("1 of 2 parts passed. Unfinished", "Platform: Portable")

    def test_what_a_driver_says_stays_text(self) -> None:
        only = ("devices", "diagnosis", "speed: launches")
        self.report(1, only=only, SHIM_DEVICE_NAME=MARKUP, SHIM_BUILD_LOG=MARKUP, CLTENSOR_CACHE_DIR=str(self.page))
        tokens = self.tokens()
        outside = " ".join(token.content for token in tokens if token.type == "text")
        self.assertNotRegex(outside, "img|link|bold|heading|`")
        self.assertFalse({token.type for token in tokens} & {"html_inline", "html_block", "link_open"})
        self.assertNotIn("\x1b", self.page.read_text())
        spelled = MARKUP.replace("\x1b", r"\u{1b}")
        self.assertTrue(any(spelled in token.content for token in tokens if token.type == "fence"))
        one_line = spelled.replace("\n", r"\n")
        self.assertTrue(any(one_line in token.content for token in tokens if token.type == "code_inline"))

    def test_an_unwritable_file_is_refused_before_any_part(self) -> None:
        os.mkfifo(self.folder / "pipe")
        for name in ["no/page.md", ".", "pipe"]:
            self.page = self.folder / name
            self.assertRegex(self.report(2, SHIM_hang_at="1"), f"^gpuinfo: cannot write {self.page}: ")

    def test_a_wrong_argument_leaves_the_old_page(self) -> None:
        self.page.write_text("old")
        for argument, message in [
            ("--only=spelling", "self-test: transfers"),
            ("--time-limit=0", "whole number"),
            ("--json", "does not go with --report"),
            ("--device", "needs a selector"),
        ]:
            self.assertIn(message, self.report(2, argument))
        self.assertEqual(self.page.read_text(), "old")

    def test_a_link_is_written_through(self) -> None:
        (self.folder / "real.md").write_text("old")
        self.page.symlink_to("real.md")
        self.report(0, only=("devices",))
        self.assertIn("1 of 1 parts passed", (self.folder / "real.md").read_text())


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    unittest.main()
