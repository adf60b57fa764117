"""The public strategy for models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from difftest.base.errors import BadInput, unknown
from difftest.campaign import importing
from difftest.generate.models import batches
from difftest.inputs import op_tests
from difftest.ir import frameworks
from difftest.ir.case import Case


def models(framework: str, *, ops: Sequence[str] | None = None) -> st.SearchStrategy[Case]:
    """Small models for the importers of `framework`, which is `onnx` or `torch`, each as a `Case`.

    `ops` are names such as `onnx.Mod` or `aten.mean.dim`. By default they are all that the framework has tests of.
    """
    if framework not in frameworks.PREFIXES:
        raise unknown("framework", framework, frameworks.PREFIXES)
    for name in ops or ():
        if frameworks.of_op(name) != framework:
            raise BadInput(
                f"{name} is no op of {framework}, whose names start with {frameworks.PREFIXES[framework]!r}"
            )
    tests = op_tests.of(framework)
    names = importing.checked_names(ops) if ops else list(tests)
    drawn: st.SearchStrategy[Any] = batches.strategy(tests, names, names)
    return drawn.filter(lambda case: case is not None)
