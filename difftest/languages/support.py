"""Which bindings each path can take. What TVM refuses at run time is judged in `oracle.verdicts`."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from difftest.ir.outcome import BUILT_ON, CALIBRATION, OPLISTS, dialect_of
from difftest.ir.program import STRUCTURAL, Binding, Program
from difftest.ir.types import Type, symbols_of, tensors_in
from difftest.languages import relax, relay
from difftest.languages.source import Abilities, Source, Unsupported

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


def _dialect_obstacle(
    binding: Binding, types: Mapping[str, Type], dialect: str, abilities: Abilities
) -> str | None:
    try:
        _DIALECTS[dialect].check(binding, types, abilities)
    except Unsupported as error:
        return str(error)
    return None


def _path_obstacle(
    binding: Binding, involved: list[Type], symbolic: bool, path: str, abilities: Abilities
) -> str | None:
    """`involved` are the types of its result and operands, and `symbolic` is whether one has a symbol."""
    if path in BUILT_ON:
        if binding.op in STRUCTURAL and binding.op not in (*_DATA, "call"):
            return f"{'calibration' if path == CALIBRATION else 'an op list'} has no control flow"
        if binding.op in ("call_tir", "call_dps_packed"):
            return "an op list cannot hold the code of a TIR kernel or an external function"
        if binding.op == "call" and path in OPLISTS and symbolic:
            return "a call of a function with symbolic shapes cannot be inlined"
    if path in _FLAT_PATHS:
        if binding.op in STRUCTURAL and binding.op not in _DATA and path != CALIBRATION:
            return "the graph executor has no control flow"
        if symbolic or binding.op in _DYNAMIC:
            return "the graph executor needs static shapes"
    if path == "relay.pyfunc" and (symbolic or binding.op in _DYNAMIC):
        return "Relay's converter skips functions with `Any` in their types"
    if path in _RELAX_BUILDS and (reason := _unlowered(binding, abilities)):
        return reason
    if path == "relax.pyfunc":
        if binding.op not in (*STRUCTURAL, "match_cast", *abilities.converted):
            return f"the converter has no entry for {binding.op}"
        if any(t.dtype in _NOT_IN_TORCH for type_ in involved for t in tensors_in(type_)):
            return "torch lacks arithmetic on this dtype, or cannot pass it to NumPy"
    return None


def obstacles(program: Program, path: str, abilities: Abilities) -> dict[str, str]:
    """Why the path cannot take a binding or a parameter, by name. The answers are kept with the program."""
    kept, dialect = vars(program).setdefault("_obstacles", {}).setdefault(abilities, {}), dialect_of(path)
    if dialect not in kept:
        types, kept[dialect] = program.types(), []
        # A parameter is checked as if it were passed on, since it must cross into TVM even if unused.
        params = [Binding(p.name, "tuple", (p.name,), type=p.type) for p in program.main.params]
        for b in (*params, *program.walk()):
            involved = [b.type, *(types[name] for name in b.args)]
            reason = _dialect_obstacle(b, types, dialect, abilities)
            kept[dialect].append((b, involved, any(map(symbols_of, involved)), reason))
    if path not in kept:
        kept[path] = {
            b.name: found
            for b, involved, symbolic, reason in kept[dialect]
            if (found := reason or _path_obstacle(b, involved, symbolic, path, abilities))
        }
    return kept[path]


def program_obstacle(program: Program, path: str, abilities: Abilities) -> str | None:
    return next(iter(obstacles(program, path, abilities).values()), None)
