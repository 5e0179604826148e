"""Checks that the Markdown pages lead nowhere that is missing.

- Every link names a file and a heading that exist.
- Every path in backticks that starts at one of the repository's folders exists.
- A page that rustdoc shows links by reference only, and docs/rustdoc-links.txt defines each of its references.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDERS = ("src/", "kernels/", "tests/", "benches/", "crates/", "examples/", "docs/", "kit/", ".ci/")
RUSTDOC_LINKS = Path("docs/rustdoc-links.txt")
DEFINITION = re.compile(r"^\[([^\]]+)\]: (\S+)$", re.MULTILINE)
CODE_SPAN = re.compile(r"`([^`]+)`")


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def inline_links(page: Path) -> list[str]:
    """The targets of links such as `[text](target)`, except those on the web."""
    targets = re.findall(r"\]\(([^)\s]+)\)", CODE_SPAN.sub("code", prose(page)))
    return [target for target in targets if "://" not in target]


def definitions(page: Path) -> dict[str, str]:
    return dict(DEFINITION.findall(prose(page)))


def broken_links(page: Path) -> Iterator[str]:
    for target in [*inline_links(page), *definitions(page).values()]:
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        if not file.exists():
            yield f"{target} names no file"
        elif anchor and anchor not in anchors(file):
            yield f"{target} names no heading"
    for label in re.findall(r"\]\[([^\]]+)\]", CODE_SPAN.sub("code", prose(page))):
        if label not in definitions(page):
            yield f"the reference [{label}] is not defined"


def missing_paths(page: Path) -> Iterator[str]:
    for span in CODE_SPAN.findall(prose(page)):
        path = span.split(" ")[0]
        is_plain_path = path.startswith(FOLDERS) and re.fullmatch(r"[\w./-]+", path)
        if is_plain_path and not Path(path).exists() and not (page.parent / path).exists():
            yield f"{path} does not exist"


def broken_in_rustdoc(page: Path) -> Iterator[str]:
    """rustdoc takes a target such as `guide.md` for a URL, and does not warn that it leads nowhere."""
    for target in inline_links(page):
        if not target.startswith("#"):
            yield f"({target}) would not work in rustdoc: link by reference, as src/guides.rs explains"
    for label in definitions(page).keys() - definitions(RUSTDOC_LINKS).keys():
        yield f"the reference [{label}] is not in {RUSTDOC_LINKS}"


def main() -> int:
    pages = subprocess.check_output(["git", "ls-files", "*.md"], text=True).split()
    guides = {f"docs/{name}" for name in re.findall(r'"([\w-]+\.md)"', Path("src/guides.rs").read_text())}
    problems = []
    for name in pages:
        page = Path(name)
        found = list(broken_links(page))
        # An upgrade step may name a path that is gone.
        if name != "CHANGELOG.md":
            found += missing_paths(page)
        if name in guides:
            found += broken_in_rustdoc(page)
        problems += [f"{name}: {problem}" for problem in found]
    print("\n".join(problems) or f"The links and paths of {len(pages)} pages are right.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
