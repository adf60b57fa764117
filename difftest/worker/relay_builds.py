"""Relay's builds on the fast route. Its two compilers simplify, fuse and lower a module alike, so that is done once.

Each then does what is its own: the graph executor's plans memory and writes the graph, and the VM's allocates and
writes bytecode. Where sharing would hide a part of that work, a compiler lowers the module for itself.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import tvm

from difftest.ir.stages import Stage
from difftest.worker import kernels, linking, paths
from difftest.worker.compat import TIR, imports_of, optional, relay
from difftest.worker.stages import shared, stage

_SIMPLIFYING = (
    "QnnLegalize", "Legalize", "SimplifyInference", "EliminateCommonSubexpr", "CombineParallelConv2d",
    "CombineParallelDense", "CombineParallelBatchMatmul", "BackwardFoldScaleAxis", "ForwardFoldScaleAxis",
    "SimplifyExpr", "CanonicalizeCast", "CanonicalizeOps", "FlattenAtrousConv", "AlterOpLayout",
    "SimplifyExprPostAlterOp", "FastMath",
)  # fmt: skip
# The VM's compiler repeats some of these for the sizes that it computes at run time. A static module has none.
_LOWERING = (
    "RemoveUnusedFunctions", "ToBasicBlockNormalForm", "EtaExpand", "FoldConstant", "PlanDevices", "SplitArgs",
    "FuseOps", "AnnotateMemoryScope", "ToANormalForm", "LambdaLift", "DeadCodeElimination", "RelayToTIRTargetHook",
    "LowerTE", "tir.ExtractPrimFuncConstants", "InlineGlobals",
)  # fmt: skip


@contextlib.contextmanager
def _without(*passes: str) -> Iterator[None]:
    context = tvm.transform.PassContext.current()
    disabled = [*context.disabled_pass, *passes, "LabelOps"]  # Labels are for profilers.
    with tvm.transform.PassContext(context.opt_level, disabled_pass=disabled, config=dict(context.config)):
        yield


def _config(target: Any) -> Any:
    return tvm.target.make_compilation_config(tvm.transform.PassContext.current(), target)


def _functions(mod: Any, kind: type) -> dict[Any, Any]:
    return {name: function for name, function in mod.functions_items() if isinstance(function, kind)}


@shared
def _simplified(mod: Any, target: Any) -> Any:
    stage(Stage.BUILD)
    with target, kernels.unchecked(None):
        return tvm.get_global_func("relay.backend.GetPassPrefixSeq")(True, False)(mod.clone())


@shared
def _text(mod: Any, target: Any) -> str:
    return str(_simplified(mod, target).astext(show_meta_data=False))


@shared
def _lowered(mod: Any, target: Any) -> tuple[Any, Any]:
    """The module with a call in place of each group of ops, and the machine code of the kernels that it calls."""
    simplified, config, passes = _simplified(mod, target), _config(target), relay.transform
    steps = [
        passes.PlanDevices(config),
        passes.FuseOps(),
        passes.ToANormalForm(),
        passes.InferType(),
        passes.LambdaLift(),
        passes.DeadCodeElimination(),
        tvm.get_global_func("relay.tec.LowerTE")("default", config),
        passes.DeadCodeElimination(),
        passes.Inline(),
    ]
    with target, kernels.unchecked(None):
        lowered = tvm.transform.Sequential(steps)(simplified)
        called = tvm.IRModule(_functions(lowered, TIR.PrimFunc))
        return lowered, tvm.get_global_func("driver.tir_to_runtime")({target: called}, target)


@shared
def _library(mod: Any, target: Any) -> Any:
    return linking.linked(_lowered(mod, target)[1])


@functools.cache
def _storage_type() -> Any:
    """The VM's compiler would parse its definition for every module."""
    core = tvm.IRModule()
    core.import_from_std("core.rly")
    return core.type_definitions


@shared
def vm(mod: Any, target: Any) -> Any:
    if "?" in _text(mod, target):  # A size that is known only at run time.
        with _without(*_SIMPLIFYING), kernels.unchecked(None):
            executable = paths.relay_vm_build(_simplified(mod, target), target)
        if not executable.primitive_ops:
            return executable  # All was folded. The library is then an empty C file, which `ld` cannot take.
        library = linking.linked(executable.lib)
    else:
        compiler, functions = relay.vm.VMCompiler(), _functions(_lowered(mod, target)[0], relay.Function)
        with _without(*_SIMPLIFYING, *_LOWERING, "ManifestAllocImportStorage"):
            compiler.lower(tvm.IRModule(functions, _storage_type()), target)
        executable, library = compiler.get_exec(), _library(mod, target)
    linking.borrow(executable.mod, [library])
    return executable


def reloaded_vm(mod: Any, target: Any) -> Any:
    executable = vm(mod, target)
    stage(Stage.RELOAD)
    return type(executable).load_exec(*executable.save())


@shared
def _graph_parts(mod: Any, target: Any) -> tuple[str, dict[str, Any], Any]:
    """The graph's text, its constants and its machine code."""
    if _has_own_kernels(mod, target):
        with _without(*_SIMPLIFYING), kernels.unchecked(None):
            built = paths.relay_graph_build(_simplified(mod, target), target)
        return built.graph_json, built.params, built.lib
    lowered, code = _lowered(mod, target)
    # Planning again takes out the notes of devices that the bindings leave behind.
    planned = relay.transform.PlanDevices(_config(target))(relay.transform.ToGraphNormalForm()(lowered))
    flat = relay.transform.InferType()(planned)
    generator = optional("tvm.relay.backend.graph_executor_codegen").GraphExecutorCodegen(None, target)
    with _without(*_LOWERING):
        text, _, params = generator.codegen(flat, flat["main"])
    return text, params, code


def _has_own_kernels(mod: Any, target: Any) -> bool:
    """The graph's compiler has ways of its own with `let`, and the shared lowering leaves it none."""
    return "let %" in _text(mod, target)


def _factory(text: str, params: dict[str, Any], library: Any) -> Any:
    create = tvm.get_global_func("tvm.graph_executor_factory.create")
    return create(text, library, "default", *(part for param in params.items() for part in param))


def graph(mod: Any, target: Any) -> Any:
    text, params, _ = _graph_parts(mod, target)
    own = _has_own_kernels(mod, target)
    return _factory(
        text, params, imports_of(reloaded_graph(mod, target))[0] if own else _library(mod, target)
    )


@shared
def reloaded_graph(mod: Any, target: Any) -> Any:
    factory = _factory(*_graph_parts(mod, target))
    stage(Stage.RELOAD)
    return linking.linked(factory)
