"""The source of a model: code that makes it in its framework, and has one of TVM's importers turn it into `mod`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.stages import Stage
from difftest.ir.types import TensorType
from difftest.languages.source import Source
from difftest.ops.registry import calls

# What fails before this line is no fault of TVM's. A repro script leaves it out.
_TVM_STARTS = f'stage("{Stage.IMPORT}")'
# The importer puts the weights after the model's inputs. With them bound, the module takes what the model does.
_BINDING_WEIGHTS = (
    "mod, weights = relax.frontend.detach_params(mod)",
    'last = zip(reversed(list(mod["main"].params)), reversed(weights.get("main", [])))',
    'mod = relax.transform.BindParams("main", dict(last))(mod)',
)


def _keywords(options: Mapping[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items())


def from_onnx(
    dialect: str, code: str, options: Mapping[str, Any], ops: Collection[str], trains: bool
) -> Source:
    """`code` defines `model`, which has these ops, and `options` are more arguments for the importer.

    trains: a node is in training mode.
    """
    lines = ["import onnx", code, _TVM_STARTS]
    if dialect == "relay":
        lines.append(f"mod, _ = relay.frontend.from_onnx(model, freeze_params=True{_keywords(options)})")
    else:
        lines.insert(1, "from tvm.relax.frontend.onnx import from_onnx")
        lines.append(f"mod = from_onnx(model{_keywords(options)})")
        if options.get(frameworks.KEEP_PARAMS):
            lines += _BINDING_WEIGHTS
        if not trains:
            # TVM's own tutorial has this step. It would take a node out of its training mode.
            lines.append("mod = relax.transform.DecomposeOpsForInference()(mod)")
    return Source(dialect, "\n".join(lines), framework=frameworks.ONNX, gives_shapes="onnx.Shape" in ops)


def from_exported(code: str, options: Mapping[str, Any]) -> Source:
    """`code` defines `program`, an ExportedProgram."""
    lines = ["import torch", "from tvm.relax.frontend.torch import from_exported_program", code, _TVM_STARTS]
    lines.append(f"mod = from_exported_program(program{_keywords(options)})")
    return Source("relax", "\n".join(lines), framework=frameworks.TORCH)


def from_traced(code: str, inputs: Mapping[str, TensorType]) -> Source:
    """`code` defines `traced`, a TorchScript module."""
    described = [(name, (type_.shape, type_.dtype)) for name, type_ in inputs.items()]
    lines = ["import torch", code, _TVM_STARTS]
    lines.append(f"mod, weights = relay.frontend.from_pytorch(traced, {described!r})")
    lines.append('mod["main"] = relay.build_module.bind_params_by_name(mod["main"], weights)')
    return Source("relay", "\n".join(lines), framework=frameworks.TORCH)


def lower(case: Case, dialect: str) -> Source:
    # Each of these imports its framework, which takes seconds.
    if frameworks.of_program(case.program) == frameworks.ONNX:
        from difftest.languages import onnx_models

        trains = any(binding.attrs.get("training_mode") for binding in case.program.walk())
        keeps = any(binding.attrs.get(frameworks.KEEP_PARAMS) for binding in case.program.walk())
        options = {frameworks.KEEP_PARAMS: True} if keeps and dialect == "relax" else {}
        return from_onnx(dialect, onnx_models.lower(case.program), options, calls(case.program), trains)
    from difftest.languages import torch_models

    if dialect == "relay":
        arrays = (case.inputs[0][param.name] for param in case.program.main.params)
        types = {f"x{place}": TensorType(array.shape, array.dtype.name) for place, array in enumerate(arrays)}
        return from_traced(f"{torch_models.module(case)}\ntraced = torch.jit.trace(model, example)", types)
    options = {"run_ep_decomposition": False} if torch_models.is_undecomposed(case) else {}
    return from_exported(torch_models.exported(case), options)
