"""TVM's importers, as a user calls them. Repro scripts are cut from this file, as from `worker.paths`."""

from __future__ import annotations

from typing import Any

from difftest.ir.stages import Stage
from difftest.worker.compat import relay
from difftest.worker.stages import stage


def relax_from_onnx(model: Any, **options: Any) -> Any:
    from tvm.relax.frontend.onnx import from_onnx

    stage(Stage.IMPORT)
    return from_onnx(model, **options)


def relax_from_torch(program: Any, **options: Any) -> Any:
    from tvm.relax.frontend.torch import from_exported_program

    stage(Stage.IMPORT)
    return from_exported_program(program, **options)


def relay_from_onnx(model: Any, **options: Any) -> Any:
    stage(Stage.IMPORT)
    return relay.frontend.from_onnx(model, freeze_params=True, **options)[0]


def relay_from_torch(model: Any, example: Any) -> Any:
    import torch

    traced = torch.jit.trace(model, example, check_trace=False)
    inputs = [(f"x{i}", (x.shape, str(x.dtype).removeprefix("torch."))) for i, x in enumerate(example)]
    stage(Stage.IMPORT)
    mod, weights = relay.frontend.from_pytorch(traced, inputs, keep_quantized_weight=False)
    main = relay.build_module.bind_params_by_name(mod["main"], weights)
    mod["main"] = main
    return mod
