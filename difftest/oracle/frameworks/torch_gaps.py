"""Calls that an ATen op takes only because the checks are in `torch.nn`, which every real model goes through."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_GATES = {"aten.rnn_tanh.input": 1, "aten.rnn_relu.input": 1, "aten.gru.input": 3, "aten.lstm.input": 4}


def _is_a_recurrent_layer(arguments: Mapping[str, Any], gates: int) -> bool:
    """Torch would broadcast a weight that is too small, and take a sequence of any rank."""
    state = arguments["hx"][0] if isinstance(arguments["hx"], list) else arguments["hx"]
    if arguments["input"].ndim != 3 or state.ndim != 3 or not 0 <= arguments["dropout"] <= 1:
        return False
    return all(weight.shape[:1] == (gates * state.shape[2],) for weight in arguments["params"])


def is_forbidden(op: str, arguments: Mapping[str, Any]) -> bool:
    """`arguments` are those of a call that torch has accepted, with arrays for its tensors."""
    if op in _GATES:
        return not _is_a_recurrent_layer(arguments, _GATES[op])
    if op.startswith("aten.hardtanh"):
        return bool(arguments.get("min_val", -1) > arguments.get("max_val", 1))
    return False
