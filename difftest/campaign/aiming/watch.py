"""The harness's end of `worker.watching`: counts the programs that run each edited statement of TVM's Python."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from difftest.campaign.aiming.change import Change
from difftest.campaign.tally import Tally
from difftest.runner.probing import ProbedInstall
from difftest.worker import watching

# Groups of a tally. The first counts programs by `FILE`, `FILE: PART` and `FILE:LINE`. The second only lists lines.
RAN, RAN_AT_IMPORT = "changed", "changed-at-import"


@dataclass(frozen=True)
class Watch:
    """statements: for each, in the order of the flags, its file, its line and the key of its part."""

    folder: Path
    statements: tuple[tuple[str, int, str], ...]

    def on(self, tvm: ProbedInstall) -> ProbedInstall:
        """The install, with workers that set the flags."""
        env = dict(tvm.install.env)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.folder), env.get("PYTHONPATH")]))
        return replace(tvm, install=replace(tvm.install, env=env))

    def _own_files(self) -> Iterator[Path]:
        """Other jobs have their workers' flags in the same folder."""
        for file in self.folder.glob(f"*{watching.FLAGS_SUFFIX}"):
            with suppress(psutil.Error):
                if psutil.Process(int(file.stem)).ppid() == os.getpid():
                    yield file

    def take(self) -> Tally:
        """What has run since the last call, counted as one program."""
        count, ran, at_import = len(self.statements), set[str](), set[str]()
        for flags_file in self._own_files():
            with flags_file.open("r+b") as stream:
                flags = stream.read()
                stream.seek(count)
                stream.write(bytes(count))
            for (file, line, part), early, late in zip(self.statements, flags, flags[count:]):
                if early:
                    at_import.add(f"{file}:{line}")
                if late:
                    ran.update((file, part, f"{file}:{line}"))
        return Tally({RAN: dict.fromkeys(ran, 1), RAN_AT_IMPORT: dict.fromkeys(at_import, 1)})


@contextmanager
def watching_over(change: Change) -> Iterator[Watch | None]:
    """None if no statement of a Python function was edited."""
    places, statements = [], []
    for part in change.parts:
        for line, column in part.statements:
            places.append([os.path.realpath(change.root / part.file), line, column])
            statements.append((part.file, line, part.key))
    if not places:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="difftest-") as name:
        folder = Path(name)
        shutil.copy(watching.__file__, folder / "sitecustomize.py")
        (folder / watching.STATEMENTS_FILE).write_text(json.dumps(places))
        yield Watch(folder, tuple(statements))
