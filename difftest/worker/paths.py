"""The paths, as stock TVM runs them: public API only.

`catalog.paths` names each path's function. It takes a module and a target, and returns a function from NumPy
inputs to TVM's result. Repro scripts are cut from this very file (see `subjects.excerpts`), so keep
each function short and plain.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker.compat import is_well_formed, relay, tensor
from difftest.worker.stages import shared, stage

Runner = Callable[[list[Any]], Any]


def flatten(value: Any) -> list[Any]:
    if isinstance(value, str):
        raise TypeError(f"the result is a string: {value[:200]}")
    if hasattr(value, "numpy") or not hasattr(value, "__len__"):
        return [np.array(value.numpy() if hasattr(value, "numpy") else value)]
    return [array for i in range(len(value)) if value[i] is not None for array in flatten(value[i])]


def reloaded(library: Any) -> Any:
    stage(Stage.RELOAD)
    file = tempfile.mkdtemp() + "/library.so"
    library.export_library(file)
    return tvm.runtime.load_module(file)


def relax_pass(mod: Any, transform: Any, target: Any) -> Any:
    with target:
        mod = transform(mod)
    assert is_well_formed(mod), "ill-formed module"
    return mod


def relay_pass(mod: Any, transform: Any, target: Any) -> Any:
    with target:
        mod = relay.transform.InferType()(transform(mod))
    assert relay.analysis.well_formed(mod["main"]), "ill-formed module"
    return mod


@shared
def relax_build(mod: Any, target: Any) -> Any:
    stage(Stage.BUILD)
    return relax.build(mod, target)


def run_relax(executable: Any) -> Runner:
    stage(Stage.LOAD)
    vm = relax.VirtualMachine(executable, tvm.cpu())
    return lambda inputs, name="main", *more: vm[name](*map(tensor, inputs), *more)


def relax_vm(mod: Any, target: Any) -> Runner:
    return run_relax(relax_build(mod, target))


def relax_vm_with_target_pipeline(mod: Any, target: Any) -> Runner:
    stage(Stage.BUILD)
    return run_relax(relax.build(mod, target, relax_pipeline=relax.get_default_pipeline(target)))


def relax_vm_compiled(mod: Any, target: Any) -> Runner:
    stage(Stage.BUILD)
    return run_relax(relax.build(mod, target, exec_mode="compiled"))


def relax_reload(mod: Any, target: Any) -> Runner:
    return run_relax(reloaded(relax_build(mod, target)))


def relax_pyfunc(mod: Any, target: Any) -> Runner:
    import torch
    from tvm.relax.relax_to_pyfunc_converter import RelaxToPyFuncConverter

    stage(Stage.BUILD)
    function = RelaxToPyFuncConverter(mod).convert("main").pyfuncs["main"]
    return lambda inputs: function(*map(torch.tensor, inputs))


@shared
def relay_vm_build(mod: Any, target: Any) -> Any:
    stage(Stage.BUILD)
    return relay.vm.compile(tvm.IRModule(mod.functions, mod.type_definitions), target)


def run_relay_vm(executable: Any) -> Runner:
    from tvm.runtime.vm import VirtualMachine

    stage(Stage.LOAD)
    vm = VirtualMachine(executable, tvm.cpu())
    return lambda inputs: vm.run(*map(tensor, inputs))


def relay_vm(mod: Any, target: Any) -> Runner:
    return run_relay_vm(relay_vm_build(mod, target))


def relay_reload(mod: Any, target: Any) -> Runner:
    from tvm.runtime.vm import Executable

    executable = relay_vm_build(mod, target)
    stage(Stage.RELOAD)
    code, library = executable.save()
    return run_relay_vm(Executable.load_exec(code, reloaded(library)))


@shared
def relay_graph_build(mod: Any, target: Any) -> Any:
    stage(Stage.BUILD)
    return relay.build(mod, target)


def run_graph(mod: Any, library: Any) -> Runner:
    from tvm.contrib.graph_executor import GraphModule

    stage(Stage.LOAD)
    graph = GraphModule(library["default"](tvm.cpu()))

    def run(inputs: list[Any]) -> Any:
        graph.run(**{param.name_hint: array for param, array in zip(mod["main"].params, inputs)})
        return [graph.get_output(i) for i in range(graph.get_num_outputs())]

    return run


def relay_graph(mod: Any, target: Any) -> Runner:
    return run_graph(mod, relay_graph_build(mod, target))


def relay_graph_reload(mod: Any, target: Any) -> Runner:
    return run_graph(mod, reloaded(relay_graph_build(mod, target)))


def relay_interpreter(mod: Any, target: Any) -> Runner:
    stage(Stage.BUILD)
    function = relay.create_executor("debug", mod, tvm.cpu(), target).evaluate()
    return lambda inputs: function(*map(tensor, inputs))


def relay_pyfunc(mod: Any, target: Any) -> Runner:
    from tvm.relay.testing import to_python

    stage(Stage.BUILD)
    functions: Any = {}
    exec(compile(to_python(relay.Tuple([]), mod, target), "<relay>", "exec"), functions)
    return lambda inputs: functions["main"](*map(tensor, inputs))


def relay_calibration(mod: Any, target: Any) -> Runner:
    def run(inputs: list[Any]) -> Any:
        stage(Stage.CALIBRATION)
        named = {param.name_hint: array for param, array in zip(mod["main"].params, inputs)}
        data = relay.analysis.get_calibration_data(mod, named)
        records = [data[mod.get_global_var(f"f{i}")] for i in range(len(mod.functions) - 1)]
        return [[record["inputs"], record["outputs"]] for record in records]

    return run


def through_json(mod: Any) -> Any:
    return tvm.ir.load_json(tvm.ir.save_json(mod))


def through_script(mod: Any) -> Any:
    return tvm.script.from_source(mod.script(show_meta=True))


def through_relay_text(mod: Any) -> Any:
    return relay.parse(mod.astext())


def checked_copy(mod: Any, through: Callable[[Any], Any]) -> Any:
    stage(Stage.ROUND_TRIP)
    copy = through(mod)
    stage(Stage.COMPARISON)
    tvm.ir.assert_structural_equal(mod, copy)
    return copy
