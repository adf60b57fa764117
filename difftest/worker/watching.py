"""Notes which statements of TVM's Python run. A copy of this file is a worker's `sitecustomize`.

`statements.json`, beside the copy, lists them. As their module is imported, a call that sets a flag is put before
each, so the rest of TVM runs at full speed. The flags are a mapped file, and so outlive a crash.
"""

from __future__ import annotations

import ast
import importlib
import json
import mmap
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

STATEMENTS_FILE, FLAGS_SUFFIX = "statements.json", ".flags"
_MARK = "__difftest_ran__"


class _Flags:
    """A byte for each statement while TVM is imported, and then one for each while a child serves a request."""

    def __init__(self, folder: str, count: int) -> None:
        # A worker leads a session, so this is the process that the harness started.
        with open(os.path.join(folder, f"{os.getsid(0)}{FLAGS_SUFFIX}"), "a+b") as file:
            file.truncate(2 * count)
            self._bytes = mmap.mmap(file.fileno(), 0)
        self._start = 0
        os.register_at_fork(after_in_child=lambda: setattr(self, "_start", count))

    def set(self, number: int) -> None:
        self._bytes[self._start + number] = 1


def _marked(statements: list[ast.stmt], numbers: dict[tuple[int, int], int]) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for statement in statements:
        number = numbers.get((statement.lineno, statement.col_offset))
        if number is not None:
            call = ast.Call(ast.Name(_MARK, ast.Load()), [ast.Constant(number)], [])
            result.append(ast.copy_location(ast.Expr(call), statement))
        result.append(statement)
    return result


class _Loader(SourceFileLoader):
    """It neither reads nor writes bytecode, so the tree is left as it was."""

    flags: _Flags
    numbers: dict[tuple[int, int], int]

    def get_code(self, fullname: str | None) -> CodeType:
        module = ast.parse(self.get_data(self.path), self.path)
        for node in list(ast.walk(module)):
            for name in ("body", "orelse", "finalbody"):
                if isinstance(getattr(node, name, None), list):
                    setattr(node, name, _marked(getattr(node, name), self.numbers))
        return compile(ast.fix_missing_locations(module), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        setattr(module, _MARK, self.flags.set)
        super().exec_module(module)


class _Finder:
    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, STATEMENTS_FILE)) as file:
            statements = json.load(file)
        self._flags = _Flags(folder, len(statements))
        self._numbers: dict[str, dict[tuple[int, int], int]] = {}
        for number, (source, line, column) in enumerate(statements):
            self._numbers.setdefault(source, {})[line, column] = number

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tvm":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None or os.path.realpath(spec.origin) not in self._numbers:
            return None
        spec.loader = loader = _Loader(name, spec.origin)
        loader.flags, loader.numbers = self._flags, self._numbers[os.path.realpath(spec.origin)]
        return spec


def _begin() -> None:
    folder = os.path.dirname(__file__)
    sys.meta_path.insert(0, _Finder(folder))
    # The install may have a `sitecustomize` of its own, which this one hides.
    sys.path.remove(folder)
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _begin()
