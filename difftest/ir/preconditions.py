"""The passes that must run before others. A failure without them is no bug of TVM's."""

from __future__ import annotations

from collections.abc import Sequence

# These write impure calls, which neither a dataflow block nor a pure function may hold.
_IMPURE = ("ToNonDataflow", "RemovePurityChecking")
_NEEDS = {
    "CallTIRRewrite": _IMPURE,
    "StaticPlanBlockMemory": _IMPURE,
    "LowerAllocTensor": _IMPURE,
    "KillAfterLastUse": _IMPURE,
    "LowerRuntimeBuiltin": (*_IMPURE, "CallTIRRewrite", "LowerAllocTensor"),
}


def unmet(names: Sequence[str]) -> set[tuple[str, str]]:
    """Each pass of the sequence, with one that it needs and that does not come before it."""
    return {
        (name, need) for i, name in enumerate(names) for need in _NEEDS.get(name, ()) if need not in names[:i]
    }
