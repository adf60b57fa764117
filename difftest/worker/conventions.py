"""How `main` is called after a pass that changes its signature. Repro scripts are cut from this file.

The first parameter is the model's input, and the others are its weights.
"""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from difftest.worker.compat import tensor
from difftest.worker.paths import Runner, flatten


def mark_weights(mod: Any) -> Any:
    mod = mod.clone()
    mod["main"] = mod["main"].with_attr("num_input", min(len(mod["main"].params), 1))
    return mod


def with_bundled_weights(run: Any) -> Runner:
    return lambda inputs: run(inputs[:1], "main", [*map(tensor, inputs[1:])])


def with_lifted_weights(run: Any) -> Runner:
    return lambda inputs: run(
        inputs[:1], "main", *run([], "main_transform_params", [*map(tensor, inputs[1:])])
    )


def with_lazy_weights(run: Any) -> Runner:
    return lambda inputs: run(inputs[:1], "main", lambda index, name: tensor(inputs[1:][index]))


def with_lazy_outputs(run: Any) -> Runner:
    def collect(inputs: list[Any]) -> Any:
        outputs: Any = {}
        run(
            inputs[:1],
            "main",
            lambda i, value: outputs.update({i: [*map(tensor, flatten(value))]}) or [],
            *map(tensor, inputs[1:]),
        )
        return [outputs[index] for index in sorted(outputs)]

    return collect


def with_shapes_as_vectors(run: Runner) -> Runner:
    """Relax gives the result of ONNX's Shape as a shape, where ONNX has a tensor."""

    def plain(value: Any) -> Any:
        if type(value).__name__ in ("Shape", "ShapeTuple"):
            return types.SimpleNamespace(numpy=lambda: np.array(value, "int64"))
        return (
            value
            if hasattr(value, "numpy") or not hasattr(value, "__len__")
            else [plain(part) for part in value]
        )

    return lambda inputs: plain(run(inputs))
