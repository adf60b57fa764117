"""The source of a model: code that makes it in its framework, and has one of TVM's importers turn it into `mod`."""

from __future__ import annotations

from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.languages.source import Source


def from_onnx(dialect: str, code: str, options: str = "", foreign: bool = False) -> Source:
    """`code` defines `model`, and `options` are more arguments for the importer."""
    return Source(
        dialect, f"{code}\nmod = {dialect}_from_onnx(model{options})", foreign=foreign, framework=frameworks.ONNX
    )


def from_exported(code: str, exported: str, options: str = "", foreign: bool = False) -> Source:
    """`exported` is an expression for an ExportedProgram."""
    code = f"{code}\nmod = relax_from_torch({exported}{options})"
    return Source("relax", code, foreign=foreign, framework=frameworks.TORCH)


def lower(case: Case, dialect: str) -> Source:
    # Each of these imports its framework, which takes seconds.
    if frameworks.of_program(case.program) == frameworks.ONNX:
        from difftest.languages import onnx_models

        return from_onnx(dialect, onnx_models.lower(case.program))
    from difftest.languages import torch_models

    code, exported = torch_models.lower(case)
    if dialect == "relay":
        return Source(dialect, f"{code}\nmod = relay_from_torch(model, example)", framework=frameworks.TORCH)
    is_whole = any(binding.attrs.get(frameworks.UNDECOMPOSED) for binding in case.program.walk())
    return from_exported(code, exported, ", run_ep_decomposition=False" if is_whole else "")
