"""Reads which modules of a Rust crate use which, leaving out comments, strings and code that only tests compile."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Name = tuple[str, ...]

TOKEN = re.compile(
    r"""(?P<skip> //[^\n]* | /\*.*?\*/ | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | '(?:\\.[^']*|[^'\\])' )
      | "(?:\\.|[^"\\])*" | :: | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
TEST_ONLY = re.compile(r"#\[cfg\((all\((.*,)?)?(test|doctest)[,)]")
DEFINING = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass
class Module:
    file: Path
    # Its own words, with their lines, apart from `use` and `mod`.
    tokens: list[tuple[str, int]] = field(default_factory=list)
    bindings: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)
    mentions: list[tuple[Name, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Import:
    user: Name
    owner: Name
    # Empty if the module itself is meant.
    item: str
    place: str


def tokenize(text: str) -> list[tuple[str, int]]:
    tokens, line, last = [], 1, 0
    for found in TOKEN.finditer(text):
        line, last = line + text.count("\n", last, found.start()), found.start()
        if not found["skip"]:
            tokens.append((found[0], line))
    return tokens


def after_group(words: list[str], at: int) -> int:
    """The place after the bracket that closes the one at `at`."""
    depth, at = 1, at + 1
    while depth:
        depth, at = depth + DEPTH.get(words[at], 0), at + 1
    return at


def after_item(words: list[str], at: int) -> int:
    """The place after the item, statement, field or match arm that starts at `at`."""
    is_item = False
    while at < len(words) and DEPTH.get(words[at], 0) >= 0:
        word = words[at]
        is_item |= word in DEFINING | {"impl", "let"}
        at = after_group(words, at) if word in DEPTH else at + 1
        if word == ";" or (word == "," and not is_item) or (word == "{" and words[at : at + 1] != ["else"]):
            break
    return at


def use_tree(words: list[str], prefix: Name = ()) -> Iterator[tuple[Name, str]]:
    """Each path of a `use`, with the name that it gets. This takes the words off the list."""
    path, alias = prefix, None
    while words and words[0] not in (",", "}"):
        word = words.pop(0)
        if word == "{":
            while words[0] != "}":
                yield from use_tree(words, path)
                if words[0] == ",":
                    words.pop(0)
            words.pop(0)
            return
        if word == "as":
            alias = words.pop(0)
        elif word not in ("::", "$") and not (word == "self" and path):
            path += (word,)
    yield (path[:-1], "*") if path[-1] == "*" else (path, alias or path[-1])


class Crate:
    def __init__(self, source: Path) -> None:
        self.source = source
        self.modules: dict[Name, Module] = {}
        self.read((), source / "lib.rs", tokenize((source / "lib.rs").read_text()))

    def is_folder(self, name: Name) -> bool:
        return self.source.joinpath(*name).is_dir()

    def read(self, name: Name, file: Path, tokens: list[tuple[str, int]]) -> None:
        module = self.modules[name] = Module(file)
        words, at = [word for word, _ in tokens] + [""], 0
        while at < len(tokens):
            word, line = tokens[at]
            if words[at : at + 2] == ["#", "["]:
                start, at = at, after_group(words, at + 1)
                if TEST_ONLY.match("".join(words[start:at])):
                    at = after_item(words, at)
            elif word == "mod" and words[at + 2] == ";":
                stem = self.source.joinpath(*name, words[at + 1])
                child = stem / "mod.rs" if (stem / "mod.rs").exists() else stem.with_suffix(".rs")
                self.read((*name, words[at + 1]), child, tokenize(child.read_text()))
                at += 3
            elif word == "mod" and words[at + 2] == "{":
                start, at = at, after_group(words, at + 2)
                self.read((*name, words[start + 1]), file, tokens[start + 3 : at - 1])
            elif word == "use" and words[at + 1] != "<":
                start, at = at, words.index(";", at)
                offered = words[start - 1] in ("pub", ")")
                for path, alias in use_tree(words[start + 1 : at]):
                    if alias == "*":
                        module.globs.append(path)
                    elif path != (alias,):
                        module.bindings[alias] = path
                    # A module that only passes on a name from inside it does not use it.
                    if not offered or path[0] in ("crate", "super"):
                        module.mentions.append((path, line))
            else:
                module.tokens.append(tokens[at])
                if word in DEFINING:
                    module.defined.add(words[at + 1])
                if word.isidentifier() and words[at - 1] not in ("::", ".") and words[at - 2 : at] != ["pub", "("]:
                    end = at
                    while words[end + 1] == "::" and words[end + 2].isidentifier():
                        end += 2
                    module.mentions.append((tuple(words[at : end + 1 : 2]), line))
                at += 1

    def resolve(
        self, here: Name, path: Name, seen: frozenset[tuple[Name, str]] = frozenset(), guessing: bool = False
    ) -> tuple[Name, str] | None:
        """The module that defines what a path names, and the item; or nothing, if that is not in the crate."""
        for index, word in enumerate(path):
            module, rest = self.modules[here], path[index + 1 :]
            if word in ("crate", "super", "self"):
                here = {"crate": (), "super": here[:-1], "self": here}[word]
            elif (*here, word) in self.modules and (rest or word not in module.bindings):
                here = (*here, word)
            elif (here, word) in seen:
                return None
            elif word in module.bindings:
                return self.resolve(here, module.bindings[word] + rest, seen | {(here, word)})
            elif word in module.defined:
                return here, word
            else:
                seen |= {(here, word)}
                globbed = (self.resolve(here, (*glob, word, *rest), seen, guessing=True) for glob in module.globs)
                # What a macro defines is not seen, so a path that leads into a module is taken at its word.
                return next(filter(None, globbed), (here, word) if index and not guessing else None)
        return here, ""

    def imports(self) -> Iterator[Import]:
        for name, module in self.modules.items():
            for path, line in module.mentions:
                found = self.resolve(name, path)
                # A lone word that names a module is a variable.
                if found and found[0] != name and (found[1] or len(path) > 1):
                    yield Import(name, *found, f"{module.file.relative_to(self.source.parent)}:{line}")
