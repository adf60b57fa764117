"""`difftest reduce --check`: reduces a file for as long as the user's own command finds it interesting."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.campaign.results import Results
from difftest.ir.case import Case
from difftest.languages.source import Unsupported
from difftest.reduce.problem import Problem
from difftest.runner import readings
from difftest.runner.session import Session
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Files, Subject


def _is_interesting(files: Files, command: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="difftest-") as folder:
        for name, content in files.items():
            documents.write_text(Path(folder, name), content)
        file = shlex.quote(str(Path(folder, next(iter(files)))))
        line = command.replace("{}", file) if "{}" in command else f"{command} {file}"
        return subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def _files_like(session: Session, original: Subject, candidate: Subject) -> Files:
    """A user who gave a module gets a module in the same language, even where a case file could hold it."""
    if not (isinstance(original, ModuleSubject) and isinstance(candidate, ProgramSubject)):
        return candidate.files()
    files = candidate.module_files(original.own_source.dialect)
    if original.relay_text:
        printed = readings.read(session, original.home, "script", str(files["module.py"])).printed
        return {"module.relay": printed, "inputs.npz": files["inputs.npz"]}
    return files


def reduce_by_command(
    session: Session, results: Results, subject: Subject, command: str, budget: int
) -> Path:
    """Reduce while `command FILE` exits 0. Returns the reduced file, which is kept up to date throughout."""

    def accepts(candidate: Subject | None) -> bool | None:
        if candidate is None:
            return None
        try:
            files = _files_like(session, subject, candidate)
        except (BadInput, Unsupported):
            return None  # The module's language has no way to say this candidate.
        if not _is_interesting(files, command):
            return False
        results.keep_reduced(files)
        return True

    if (results.out / "reduced").exists():
        raise BadInput(f"{results.out / 'reduced'} holds an earlier result; choose another --out")
    if not accepts(subject):
        raise BadInput("the --check command must exit 0 on the file as it is, and it does not")
    form = next((form for form in subject.rewritings() if accepts(form)), subject)

    def holds(case: Case) -> bool | None:
        return accepts(form.edited(case))

    form.reduce(Problem(form.case, holds, budget), None)
    return results.out / "reduced" / next(iter(subject.files()))
