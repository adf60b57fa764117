"""Asks git what has changed in the source tree of an install."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from difftest.base.errors import BadInput, HarnessError

PYTHON, CPP = (".py",), (".cc", ".h", ".cpp", ".hpp", ".c", ".cu", ".cuh")

# The first that exists stands for what the branch grew from. A fork calls Apache's repository `upstream`.
_UPSTREAMS = (
    "@{upstream}", "upstream/HEAD", "upstream/main", "origin/HEAD", "origin/main", "main", "master",
)  # fmt: skip
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# A git hook sets these, and they would lead to the hook's repository in place of TVM's.
_OF_ANOTHER_TREE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_DIFF_OPTS")


@dataclass(frozen=True)
class Hunk:
    """Line numbers, counted from 1. A side with no lines starts at the line after the gap."""

    old: range
    new: range


@dataclass(frozen=True)
class Edit:
    """file: relative to the root of the tree. Only a source file has its texts and hunks."""

    file: str
    old_text: str = ""
    new_text: str = ""
    hunks: tuple[Hunk, ...] = ()


@dataclass(frozen=True)
class Tree:
    """A git work tree, and the folder in it that is the `tvm` package."""

    root: Path
    package: Path

    def place_of(self, file: str) -> str:
        """The file's name in any layout: a Python module's starts with `tvm/`, wherever the package lies."""
        whole = self.root / file
        if file.endswith(PYTHON) and whole.is_relative_to(self.package):
            return f"tvm/{whole.relative_to(self.package).as_posix()}"
        # A wheel has some C++ inside the package.
        folder = self.package if whole.is_relative_to(self.package) else self._checkout
        return whole.relative_to(folder).as_posix() if whole.is_relative_to(folder) else file

    @property
    def _checkout(self) -> Path:
        """TVM's own top folder. It may lie deep in another project's repository."""
        if self.package.parent.name == "python" and self.package.parent != self.root:
            return self.package.parent.parent
        return self.root

    def read(self, file: str) -> str:
        """Empty if the file is gone."""
        try:
            return (self.root / file).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def files(self) -> list[str]:
        return _names(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")


def _git(folder: Path, *args: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_TREE}
    # In a partial clone, git would otherwise fetch what it lacks.
    env |= {"GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    try:
        return subprocess.run(
            ["git", *args], cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL
        )
    except FileNotFoundError:
        raise HarnessError("git is needed to find what has changed, and it is not on the PATH") from None


def _output(folder: Path, *args: str) -> str:
    done = _git(folder, *args)
    if done.returncode:
        raise HarnessError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def _names(folder: Path, *args: str) -> list[str]:
    return [name for name in _output(folder, *args).split("\0") if name and "__pycache__" not in name]


def tree_of(package: Path) -> Tree:
    """The package must be tracked: an environment often lies, ignored, inside some other project's repository."""
    package = package.resolve()
    tracked = _git(package, "ls-files", "--error-unmatch", "__init__.py")
    if tracked.returncode:
        complaint = tracked.stderr.decode(errors="replace").partition("\n")[0]
        expected = "not a git repository" in complaint or "did not match" in complaint
        raise BadInput(f"git does not track {package}" + ("" if expected else f" ({complaint})"))
    return Tree(Path(_output(package, "rev-parse", "--show-toplevel").removesuffix("\n")), package)


def _commit(tree: Tree, revision: str) -> str | None:
    if "\0" in revision:
        return None
    done = _git(tree.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    found = done.stdout.decode().strip()
    return found if re.fullmatch(r"[0-9a-f]+", found) else None


def base_of(tree: Tree, revision: str) -> tuple[str, str]:
    """The commit to compare with, and what to call it. With no revision, it is where the branch left its upstream."""
    if revision:
        if commit := _commit(tree, revision):
            return commit, revision
        raise BadInput(f"{revision!r} names no commit in {tree.root}")
    head = _commit(tree, "HEAD")
    if head is None:
        raise BadInput(f"{tree.root} has no commit to compare with")
    for upstream in _UPSTREAMS:
        if commit := _commit(tree, upstream):
            base = _git(tree.root, "merge-base", head, commit).stdout.decode().strip()
            if base == head:
                break
            if base:
                name = "its upstream branch" if upstream == _UPSTREAMS[0] else upstream
                return base, f"the merge base with {name}"
    return head, "HEAD"


def _lines(start: str, count: str) -> range:
    length = int(count or 1)
    first = int(start) if length else int(start) + 1
    return range(first, first + length)


def _edit(tree: Tree, base: str, file: str, tracked: bool) -> Edit:
    if not file.endswith((*PYTHON, *CPP)):
        return Edit(file)
    new_text = tree.read(file)
    if not tracked:
        return Edit(file, "", new_text, (Hunk(range(1, 1), range(1, new_text.count("\n") + 2)),))
    # Each option overrules a setting of the user's that would change the hunks.
    plain = (
        "--unified=0",
        "--inter-hunk-context=0",
        "--no-color",
        "--no-ext-diff",
        "--no-textconv",
        "--text",
    )
    patch = _output(tree.root, "diff", *plain, base, "--", file)
    hunks = tuple(Hunk(_lines(*found[:2]), _lines(*found[2:])) for found in _HUNK.findall(patch))
    old_text = _git(tree.root, "cat-file", "blob", f"{base}:{file}").stdout.decode(errors="replace")
    return Edit(file, old_text, new_text, hunks)


def edits_since(tree: Tree, base: str) -> list[Edit]:
    """What is committed, staged or only saved, and source files that git has not been told of."""
    edits = []
    for file in _names(tree.root, "diff", "--name-only", "--no-renames", "-z", base, "--"):
        edits.append(_edit(tree, base, file, tracked=True))
    for file in _names(tree.root, "ls-files", "-z", "--others", "--exclude-standard"):
        # A build folder that is not ignored holds generated sources, which are no part of the change.
        if file.endswith((*PYTHON, *CPP)) and tree.place_of(file).startswith(("tvm/", "src/", "include/")):
            edits.append(_edit(tree, base, file, tracked=False))
    return edits
