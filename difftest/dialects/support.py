"""Which bindings each path can take. What TVM refuses at run time is judged in `oracle.verdicts`."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from difftest.dialects import relax, relay
from difftest.dialects.source import Abilities, Source, Unsupported
from difftest.ir.outcome import BUILT_ON, CALIBRATION, OPLISTS, dialect_of
from difftest.ir.program import STRUCTURAL, Binding, Program
from difftest.ir.types import Type, symbols_of, tensors_in

_DIALECTS = {"relax": relax, "relay": relay}
_FLAT_PATHS = ("relay.graph", "relay.graph-reload", CALIBRATION)
_DATA = ("const", "tuple", "item")
_RELAX_BUILDS = ("relax.vm", "relax.vm-compiled", "relax.reload", "relax.json", "relax.text", "relax.oplist")
_DYNAMIC = ("unique", "nonzero", "dynamic_strided_slice", "tensor_to_shape")
_NOT_IN_TORCH = ("uint16", "uint32", "uint64", "bfloat16")


def lower(program: Program, dialect: str, abilities: Abilities, apart: Collection[str] = ()) -> Source:
    """The bindings in `apart` are written so that they fuse with no other."""
    source: Source = _DIALECTS[dialect].lower(program, abilities, apart)
    return source


def _unlowered(binding: Binding, abilities: Abilities) -> str | None:
    """What Relax's legalization declines, leaving it to external code generators."""
    layout = binding.attrs.get("data_layout", binding.attrs.get("layout"))
    if binding.op in abilities.unlowered:
        return f"this TVM has no legalization of {binding.op}"
    if binding.attrs.get("out_layout") not in (None, layout):
        return "Relax legalizes no op whose output has another layout than its input"
    if binding.op.endswith("_transpose") and (layout[:2], binding.attrs["kernel_layout"][:2]) != ("NC", "IO"):
        return "Relax legalizes transposed convolutions with channels first only"
    return None


def obstacle(binding: Binding, types: Mapping[str, Type], path: str, abilities: Abilities) -> str | None:
    """Why the path cannot take this binding, if it cannot."""
    try:
        _DIALECTS[dialect_of(path)].check(binding, types, abilities)
    except Unsupported as error:
        return str(error)
    involved = [binding.type, *(types[name] for name in binding.args)]
    if path in BUILT_ON:
        if binding.op in STRUCTURAL and binding.op not in (*_DATA, "call"):
            return f"{'calibration' if path == CALIBRATION else 'an op list'} has no control flow"
        if binding.op in ("call_tir", "call_dps_packed"):
            return "an op list cannot hold the code of a TIR kernel or an external function"
        if binding.op == "call" and path in OPLISTS and any(map(symbols_of, involved)):
            return "a call of a function with symbolic shapes cannot be inlined"
    if path in _FLAT_PATHS:
        if binding.op in STRUCTURAL and binding.op not in _DATA and path != CALIBRATION:
            return "the graph executor has no control flow"
        if any(map(symbols_of, involved)) or binding.op in _DYNAMIC:
            return "the graph executor needs static shapes"
    if path == "relay.pyfunc" and (any(map(symbols_of, involved)) or binding.op in _DYNAMIC):
        return "Relay's converter skips functions with `Any` in their types"
    if path in _RELAX_BUILDS and (reason := _unlowered(binding, abilities)):
        return reason
    if path == "relax.pyfunc":
        if binding.op not in (*STRUCTURAL, "match_cast", *abilities.converted):
            return f"the converter has no entry for {binding.op}"
        if any(t.dtype in _NOT_IN_TORCH for type_ in involved for t in tensors_in(type_)):
            return "torch lacks arithmetic on this dtype, or cannot pass it to NumPy"
    return None


def program_obstacle(program: Program, path: str, abilities: Abilities) -> str | None:
    types = program.types()
    # A parameter is checked as if it were passed on, since it must cross into TVM even if unused.
    params = [Binding(p.name, "tuple", (p.name,), type=p.type) for p in program.main.params]
    return next(filter(None, (obstacle(b, types, path, abilities) for b in (*params, *program.walk()))), None)
