"""Makes subjects of a user's model: an ONNX graph or an exported torch program, from a file or from a script."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from difftest.edit import isolation
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.languages.source import Source
from difftest.runner.probing import ProbedInstall
from difftest.subjects.modules import ModuleSubject

_PATIENCE = 20  # A model takes as long to build as dozens of programs.
_BY_SUFFIX = {".onnx": frameworks.ONNX, ".pt2": frameworks.TORCH}


@dataclass(frozen=True)
class Given:
    """Input values, by the model's own names and in its order. `file` holds them all, if they come from one."""

    named: Mapping[str, Array] = field(default_factory=dict)
    positional: Sequence[Array] = ()
    file: Path | None = None


@dataclass(frozen=True)
class Model:
    """source: for a dialect, the code that hands TVM the model just as it is, or None if it has no such importer.
    why_whole: why `case` is one opaque binding, if it is.
    """

    case: Case
    names: Sequence[str]
    source: Callable[[str], Source | None]
    why_whole: str = ""


def framework_of(file: Path) -> str | None:
    return _BY_SUFFIX.get(file.suffix.lower())


def is_onnx_text(text: str) -> bool:
    """In the syntax of `onnx.parser`, or as `print(model)` gives it."""
    return bool(re.match(r"(\s*#.*\n)*\s*(<\s*(ir_version|opset_import)\s*:|ir_version\s*:)", text))


def bytes_literal(raw: bytes) -> str:
    return f'__import__("base64").b64decode("{base64.b64encode(raw).decode()}")'


def subject_of(model: Model, tvm: ProbedInstall, dialect: str) -> ModuleSubject | None:
    source = model.source(dialect)
    if source is None:
        return None
    source = replace(source, foreign=True)
    forms = [] if model.why_whole else [lambda: isolation.with_weights_as_inputs(model.case)]
    is_small = len(model.case.program.tensor_ops()) < _PATIENCE and not model.why_whole
    return ModuleSubject(
        model.case,
        tvm,
        source,
        model.names,
        forms,
        why_whole=model.why_whole,
        patience=2 if is_small else _PATIENCE,
    )
