"""Calls that an ATen op takes although torch's documentation forbids them, or gives them no meaning.

Many of the checks are in `torch.nn`, which every real model goes through.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
_OF_EACH_CHANNEL = ("weight", "bias", "running_mean", "running_var")


def has_ties(array: Any) -> bool:
    return bool(len(np.unique(array)) < np.size(array))


def _is_a_recurrent_layer(arguments: Mapping[str, Any], gates: int) -> bool:
    """Torch would broadcast a weight that is too small, and take a sequence of any rank."""
    state = arguments["hx"][0] if isinstance(arguments["hx"], list) else arguments["hx"]
    if arguments["input"].ndim != 3 or state.ndim != 3 or not 0 <= arguments["dropout"] <= 1:
        return False
    return all(weight.shape[:1] == (gates * state.shape[2],) for weight in arguments["params"])


def _has_a_number_for_each_channel(arguments: Mapping[str, Any]) -> bool:
    """Torch would read past the end of a shorter vector."""
    given = [arguments[name] for name in _OF_EACH_CHANNEL if arguments.get(name) is not None]
    return all(vector.shape == arguments["input"].shape[1:2] for vector in given)


def _counts_in_fractions(arguments: Mapping[str, Any]) -> bool:
    """Torch's kernel and its decomposition round these to an integer dtype at different steps."""
    dtype = arguments.get("dtype")
    has_fractions = any(arguments.get(name, 0) % 1 for name in ("start", "end", "step"))
    return dtype is not None and not dtype.is_floating_point and has_fractions


def is_forbidden(op: str, arguments: Mapping[str, Any]) -> bool:
    """`arguments` are those of a call that torch has accepted, with arrays for its tensors."""
    _, name, overload = op.split(".")
    if name in _GATES and overload == "input":
        return not _is_a_recurrent_layer(arguments, _GATES[name])
    if "batch_norm" in name and "input" in arguments:
        return not _has_a_number_for_each_channel(arguments)
    if axes := re.fullmatch(r"_?adaptive_avg_pool(\d)d", name):
        return bool(arguments["self"].ndim > int(axes[1]) + 2)
    match name:
        case "hardtanh" | "hardtanh_":
            return bool(arguments.get("min_val", -1) > arguments.get("max_val", 1))
        case "softplus":
            return arguments.get("beta") == 0  # It divides by that.
        case "isin":
            operands = [value for value in arguments.values() if isinstance(value, np.ndarray)]
            return bool(arguments.get("assume_unique")) and any(map(has_ties, operands))
        case "arange":
            return _counts_in_fractions(arguments)
    return False
