"""With this folder on PYTHONPATH, Python imports TVM, and then notes in the folder COVERED what of it runs.

What the import itself runs is left out. Each version of TVM gets a folder of its own there.
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path


def _watch_functions(package: Path, folder: Path) -> None:
    library = next(
        file for file in (package / "lib/libtvm_compiler.so", package / "libtvm.so") if file.exists()
    )
    breakpoints = ctypes.CDLL(str(folder.parent / "breakpoints.so"))
    if not breakpoints.watch(library.name.encode(), bytes(folder / "functions")):
        sys.exit(f"cannot watch {library}")
    (folder / "library").write_text(str(library))


def _watch_lines(package: Path, folder: Path) -> None:
    """A line is written out when it first runs, since a worker's child is killed and never exits."""
    notes, prefix = open(folder / "lines", "a", buffering=1), f"{package}/"  # noqa: SIM115
    # By id, since a code object is slow to hash. It is kept, so that its id is not used again.
    unseen_lines, kept = {}, []

    def on_line(frame, event, argument):
        unseen = unseen_lines[id(frame.f_code)]
        if frame.f_lineno in unseen:
            unseen.remove(frame.f_lineno)
            print(frame.f_code.co_filename, frame.f_lineno, file=notes)
        return on_line

    def on_call(frame, event, argument):
        code = frame.f_code
        if not code.co_filename.startswith(prefix):
            return None
        if id(code) not in unseen_lines:
            kept.append(code)
            unseen_lines[id(code)] = {line for _, _, line in code.co_lines()} - {None, code.co_firstlineno}
        return on_line if unseen_lines[id(code)] else None

    sys.settrace(on_call)


def _begin(covered: Path) -> None:
    tvm = importlib.import_module("tvm")
    package = Path(tvm.__file__).parent
    for dialect in ("relay", "relax"):
        if (package / dialect).exists():
            importlib.import_module(f"tvm.{dialect}")
    folder = covered / f"tvm-{tvm.__version__}"
    folder.mkdir(exist_ok=True)
    _watch_functions(package, folder)
    _watch_lines(package, folder)


# A program that this process starts is not watched.
if _covered := os.environ.pop("COVERED", None):
    _begin(Path(_covered))
