"""Reads an exported or traced torch program, finds inputs for it, and lifts it.

torch unpickles parts of such a file, so it is trusted as a script is.
"""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from difftest.base import limits
from difftest.base.errors import BadInput, Inseparable, TooLarge, require
from difftest.edit import models
from difftest.inputs import model_files, values
from difftest.inputs.model_files import Given, Model
from difftest.inputs.values import Range
from difftest.inputs.wholes import judged_by
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ir.types import TensorType
from difftest.languages import importing, torch_models
from difftest.languages.source import Source
from difftest.oracle import reference
from difftest.oracle.verdicts import judge


def _said(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _lifted(function: Callable[..., Any], inputs: Sequence[Array]) -> Case:
    case, results = torch_models.lift(function, inputs)
    if not models.calls(case):
        raise Inseparable("it calls no op")
    case = reference.retyped(case)
    if judge("", Outcome("ok", results=[results]), reference.expected(case)).failed:
        raise Inseparable("it writes to a tensor through a view")
    return case


def _case(function: Callable[..., Any], inputs: Sequence[Array]) -> tuple[Case, str]:
    """The model as a case, and why it is taken as a whole, if it is."""
    try:
        return _lifted(function, inputs), ""
    except (TooLarge, MemoryError):
        raise
    except Exception as error:  # Such as for torch.cond, which is no ATen op.
        reason = _said(error)
    try:
        with torch.no_grad():
            results = torch_models.leaves(function(*map(torch.tensor, inputs)))
    except Exception as error:
        raise BadInput(f"torch cannot run it on these inputs: {_said(error)}") from None
    return judged_by(
        "relax", ["aten.model"], inputs, [torch_models.to_array(torch.as_tensor(r)) for r in results]
    ), reason


def _inputs(program: Any, given: Given) -> dict[str, Array]:
    """Those given, or else the examples that it was exported with, or else made up."""
    nodes = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    names = list(program.graph_signature.user_inputs)
    require(
        all(isinstance(nodes.get(name), torch.Tensor) for name in names),
        "it has an input that is not a tensor",
    )
    found = values.matched(names, given.named, given.positional, given.file)
    examples = dict(zip(names, _pytree.tree_leaves(program.example_inputs or ())))
    for seed, name in enumerate(names):
        if name not in found and name in examples:
            found[name] = torch_models.to_array(examples[name])
        elif name not in found:
            type_ = TensorType(
                tuple(map(int, nodes[name].shape)), str(nodes[name].dtype).removeprefix("torch.")
            )
            found[name] = values.made_up(type_, seed, Range.POSITIVE)
    return {name: found[name] for name in names}


def _model(program: Any, exported: str, given: Given, options: Mapping[str, Any]) -> Model:
    """`exported` is an expression for the program."""
    inputs, module = _inputs(program, given), program.module()

    def call(*tensors: Any) -> Any:
        args, kwargs = _pytree.tree_unflatten(tensors, program.call_spec.in_spec)
        return module(*args, **kwargs)

    case, why_whole = _case(call, list(inputs.values()))
    if options.get("run_ep_decomposition") is False and not why_whole:
        case = reference.retyped(models.with_attr(case, models.calls(case)[0], frameworks.UNDECOMPOSED, True))

    def source(dialect: str) -> Source | None:
        if dialect == "relay":
            return None  # Its importer reads TorchScript.
        return importing.from_exported(f"program = {exported}", options)

    return Model(case, list(inputs), source, why_whole)


def _loaded(file: Any) -> Any:
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # It would print a traceback of the same error.
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.export.load(file)
    except MemoryError:
        raise
    except Exception as error:
        raise BadInput(
            f"torch {torch.__version__} cannot load it as an exported program: {_said(error)}"
        ) from None


def read(file: Path, given: Given) -> Model:
    with contextlib.suppress(OSError):
        limits.check_bytes(file.stat().st_size, limits.MAX_FILE_BYTES, "the file")
    return _model(_loaded(file), f"torch.export.load({str(file.absolute())!r})", given, {})


def _stream(raw: bytes) -> str:
    return f'__import__("io").BytesIO({model_files.bytes_literal(raw)})'


def handed(raw: bytes, given: Given, options: Mapping[str, Any]) -> Model:
    """`options` are those that a script gave to the importer."""
    return _model(_loaded(io.BytesIO(raw)), f"torch.export.load({_stream(raw)})", given, options)


def traced(raw: bytes, given: Given, types: Mapping[str, TensorType]) -> Model:
    """A TorchScript module, which Relay's importer takes."""
    found = values.matched(list(types), given.named, given.positional, given.file)
    for seed, (name, type_) in enumerate(types.items()):
        found.setdefault(name, values.made_up(type_, seed, Range.MIXED))
    case, why_whole = _case(torch.jit.load(io.BytesIO(raw)), [found[name] for name in types])
    source = importing.from_traced(f"traced = torch.jit.load({_stream(raw)})", types)
    return Model(case, list(types), lambda _: source, why_whole)
