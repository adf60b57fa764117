"""Measures how much of TVM itself a fuzzer runs: the functions of its C++ library, and the lines of its Python.

    python benchmarks/covered.py difftest OUT [--seconds 600] [--seed N] [--tvm INSTALL]
    python benchmarks/covered.py nnsmith OUT [--seconds 600]
    python benchmarks/covered.py show OUT [--beside OTHER] [--unreached PATTERN]

Either fuzzer gets one core. NNSmith runs only on TVM 0.19. It needs x86-64, gcc and nm.
"""

from __future__ import annotations

import argparse
import ast
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import peer

from difftest.cli.main import main as difftest
from difftest.runner.workers import ENVIRONMENT

COVERING = Path(__file__).resolve().parent / "covering"


def watch_workers(out: Path) -> None:
    """Both fuzzers start their TVM with this environment. The install itself is unchanged, so it is still a release."""
    out.mkdir(parents=True)
    compiling = ["gcc", "-O2", "-shared", "-fPIC", COVERING / "breakpoints.c", "-o", out / "breakpoints.so"]
    subprocess.run(compiling, check=True)
    ENVIRONMENT.update(PYTHONPATH=str(COVERING), COVERED=str(out))


class Covered:
    """What one run reached of one version of TVM."""

    def __init__(self, folder: Path) -> None:
        self.library = Path((folder / "library").read_text())
        self.package = next(parent for parent in self.library.parents if parent.name == "tvm")
        offsets, has_run = np.fromfile(folder / "functions", np.uint32).reshape(-1, 2).T
        self.functions, self.functions_run = set(offsets.tolist()), set(offsets[has_run > 0].tolist())
        self.lines_run = defaultdict[Path, set[int]](set)
        for note in (folder / "lines").read_text().splitlines():
            file, _, line = note.rpartition(" ")
            self.lines_run[Path(file)].add(int(line))

    def tvms_own(self) -> dict[int, str]:
        """The functions whose exported name is in TVM's namespace. A library may hold LLVM too."""
        listing = subprocess.check_output(["nm", "-D", "--defined-only", self.library], text=True)
        names = {}
        for row in listing.splitlines():
            offset, _, name = row.split(maxsplit=2)
            if re.match(r"_ZZ?NK?3tvm", name) and int(offset, 16) in self.functions:
                names[int(offset, 16)] = name
        return names

    def statements(self) -> dict[tuple[Path, int], str]:
        """The place of each statement in a function of TVM's Python, and the function's name."""
        found = {}
        for file in sorted(self.package.rglob("*.py")):
            for function in ast.walk(ast.parse(file.read_bytes())):
                if not isinstance(function, ast.FunctionDef):
                    continue
                body = function.body[1:] if ast.get_docstring(function) else function.body
                for node in ast.walk(ast.Module(body, [])):
                    if isinstance(node, ast.stmt):
                        found[file, node.lineno] = function.name
        return found

    def statements_run(self) -> set[tuple[Path, int]]:
        return {(file, line) for file, lines in self.lines_run.items() for line in lines}


def print_row(what: str, everything: set, ours: set, theirs: set | None) -> None:
    row = f"  {what}: {len(ours & everything):,} of {len(everything):,}"
    if theirs is not None:
        only_theirs = (theirs - ours) & everything
        row += (
            f"; the other run {len(theirs & everything):,}, of which {len(only_theirs):,} are not among ours"
        )
    print(row)


def show(out: Path, beside: Path | None, unreached: str | None) -> None:
    for folder in sorted(out.glob("tvm-*")):
        print(folder.name)
        ours = Covered(folder)
        other = Covered(beside / folder.name) if beside and (beside / folder.name).exists() else None
        statements, run = ours.statements(), ours.statements_run()
        their_functions = other and other.functions_run
        print_row("C++ functions", ours.functions, ours.functions_run, their_functions)
        print_row("of them, named tvm::", set(ours.tvms_own()), ours.functions_run, their_functions)
        print_row("Python statements", set(statements), run, other and other.statements_run())
        if unreached:
            missed = defaultdict[str, list[int]](list)
            for (file, line), function in statements.items():
                if (file, line) not in run and re.search(unreached, str(file.relative_to(ours.package))):
                    missed[f"{file.relative_to(ours.package)} {function}"].append(line)
            for place, lines in missed.items():
                print(f"    {place}:", *sorted(lines))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["difftest", "nnsmith", "show"])
    parser.add_argument(
        "out", type=Path, metavar="OUT", help="a new folder, or for `show` one that a run made"
    )
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tvm", default="default", metavar="INSTALL")
    parser.add_argument("--beside", type=Path, metavar="OTHER", help="another run, to compare with")
    parser.add_argument("--unreached", metavar="PATTERN", help="list what did not run of these Python files")
    options = parser.parse_args()
    out = options.out.absolute()
    if options.action == "show":
        return show(out, options.beside, options.unreached)
    watch_workers(out)
    if options.action == "nnsmith":
        return print(peer.measure(options.seconds))
    limits = ["--time", str(options.seconds), "--jobs", "1", "--seed", str(options.seed)]
    sys.argv[1:] = ["fuzz", "--tvm", options.tvm, *limits, "--out", str(out / "campaign")]
    difftest()


if __name__ == "__main__":
    main()
