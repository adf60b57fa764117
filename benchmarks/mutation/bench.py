"""Clean TVM in this process. Each experiment is a fork of it, in which a mutant's code takes the place of the original."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from mutation.sites import FAMILIES, Mutant

from difftest.runner.workers import ENVIRONMENT

Line = tuple[str, int]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class Bench:
    def __init__(self) -> None:
        os.environ.update(ENVIRONMENT)
        import tvm

        from difftest.worker import frontends, warming

        warming.warm_parser()
        for framework in ("onnx", "torch"):
            frontends.warm(framework)
        self.package = Path(tvm.__file__).parent
        files = (
            file for patterns in FAMILIES.values() for each in patterns for file in self.package.glob(each)
        )
        self._names = {str(file): str(file.relative_to(self.package)) for file in files}
        self._functions = defaultdict[str, list[FunctionType]](list)
        for thing in gc.get_objects():
            if type(thing) is FunctionType and thing.__code__.co_filename in self._names:
                self._functions[thing.__code__.co_filename].append(thing)
        gc.freeze()

    def _plant(self, mutant: Mutant) -> None:
        """A mutant moves no line and adds no function, so the two compilations pair up."""
        file = self.package / mutant.file
        text = file.read_bytes()
        old, new = (
            compile(source, str(file), "exec", dont_inherit=True) for source in (text, mutant.applied(text))
        )
        replacements = dict(zip(_codes(old), _codes(new)))
        for function in self._functions[str(file)]:
            function.__code__ = replacements.get(function.__code__, function.__code__)

    def forked(self, work: Callable[[], Any], mutant: Mutant | None = None, seconds: int = 60) -> Any:
        """What the work returns, or None if it raises, crashes or hangs."""
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                signal.alarm(seconds)
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                if mutant:
                    self._plant(mutant)
                with os.fdopen(writing, "wb") as pipe:
                    pickle.dump(work(), pipe)
            finally:
                os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(child, 0)
        return pickle.loads(answer) if answer else None

    @contextmanager
    def tracing(self) -> Iterator[set[Line]]:
        """Gathers the lines that run, of the files that can be mutated."""
        lines: set[Line] = set()

        def on_line(frame: Any, *_: Any) -> Any:
            lines.add((self._names[frame.f_code.co_filename], frame.f_lineno))
            return on_line

        sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in self._names else None)
        try:
            yield lines
        finally:
            sys.settrace(None)

    def culprits(self, script: str, mutants: Sequence[Mutant]) -> list[Mutant]:
        """Those with which, alone, a repro script fails that passes on clean TVM."""
        from difftest.worker import modules

        def passes() -> bool:
            try:
                modules.execute(script, "__main__")
            except SystemExit as leaving:
                return not leaving.code
            return True

        def lines_of_a_pass() -> set[Line] | None:
            with self.tracing() as lines, suppress(Exception):
                return lines if passes() else None
            return None

        ran = self.forked(lines_of_a_pass) or ()
        suspects = [mutant for mutant in mutants if (mutant.file, mutant.line) in ran]
        return [mutant for mutant in suspects if not self.forked(passes, mutant)]
