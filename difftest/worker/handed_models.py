"""What `worker.recording` needs to note a model that a script gives to one of TVM's importers."""

from __future__ import annotations

import contextlib
import inspect
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from difftest.worker.compat import optional

# The arguments that change what an importer does, and neither the inputs nor the outputs of its module.
_PASSED_ON = ("shape_dict", "shape", "opset", "sanitize_input_names", "run_ep_decomposition", "input_infos")
# For each module, its importer and the form of that one's model. No path takes what `from_fx` does.
_RELAX_IMPORTERS = (
    ("onnx", "from_onnx", "onnx"),
    ("onnx.onnx_frontend", "from_onnx", "onnx"),
    ("torch", "from_exported_program", "exported"),
    ("torch.exported_program_translator", "from_exported_program", "exported"),
    ("torch", "from_fx", ""),
)


def relax_importers() -> Iterator[tuple[Any, str, str]]:
    """The module, name and form of each whose framework is installed."""
    for module, name, form in _RELAX_IMPORTERS:
        if owner := optional(f"tvm.relax.frontend.{module}"):
            yield owner, name, form


def arguments(importer: Any, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The model, and the other arguments by name."""
    given = dict(inspect.signature(importer).bind(*args, **kwargs).arguments)
    return given.pop(next(iter(given))), given


def passed_on(options: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for name in _PASSED_ON:
        with contextlib.suppress(KeyError, TypeError):
            plain[name] = json.loads(json.dumps(options[name]))
    return plain


def moves_weights(options: dict[str, Any]) -> bool:
    """Whether the module takes the model's weights as inputs."""
    kept = options.get("keep_params_in_input") or options.get("keep_params_as_input")
    return bool(kept) or options.get("freeze_params") is False


def saved(form: str, model: Any) -> Any:
    if form == "onnx":
        return np.frombuffer(model.SerializeToString(), np.uint8)
    torch, stream = optional("torch"), io.BytesIO()
    (torch.export if form == "exported" else torch.jit).save(model, stream)
    return np.frombuffer(stream.getvalue(), np.uint8)
