"""Which bindings each path can take. What TVM refuses at run time is judged in `oracle.verdicts`."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from difftest.base.memo import memo
from difftest.catalog.paths import Kind, TvmPath, named
from difftest.catalog.targets import Target
from difftest.ir import frameworks
from difftest.ir.opaque import holds_user_code
from difftest.ir.program import CONTROL_FLOW, STRUCTURAL, Binding, Program
from difftest.ir.types import Type, symbols_of, tensors_in
from difftest.languages import relax, relay
from difftest.languages.source import Abilities, Source, Unsupported

_DIALECTS = {"relax": relax, "relay": relay}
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


def _has_dtype(involved: list[Type], dtypes: Collection[str]) -> bool:
    return any(tensor.dtype in dtypes for type_ in involved for tensor in tensors_in(type_))


def _flow_obstacle(binding: Binding, symbolic: bool, path: TvmPath) -> str | None:
    if path.no_control_flow:
        # A derived path has its own way with a call: it inlines the function, or makes it a subgraph.
        allowed = ("call",) if path.is_derived else ()
        if any(name in CONTROL_FLOW and name not in allowed for name in binding.op_names):
            return path.no_control_flow
    if path.is_derived and holds_user_code(binding.op_names):
        return "an op list cannot hold the code of a TIR kernel or an external function"
    if path.kind is Kind.OP_LIST and binding.op == "call" and symbolic:
        return "a call of a function with symbolic shapes cannot be inlined"
    if path.static_only and (symbolic or binding.op in _DYNAMIC):
        return path.static_only
    return None


def _torch_obstacle(binding: Binding, involved: list[Type], abilities: Abilities) -> str | None:
    if binding.opaque and not binding.opaque.independent:
        return "torch rounds in its own way, so the converter is judged only on ops that have a reference"
    for name in binding.op_names:
        if name not in (*STRUCTURAL, "match_cast", *abilities.converted):
            return f"the converter has no entry for {name}"
    if _has_dtype(involved, _NOT_IN_TORCH):
        return "torch lacks arithmetic on this dtype, or cannot pass it to NumPy"
    return None


def _path_obstacle(
    binding: Binding, involved: list[Type], symbolic: bool, path: TvmPath, abilities: Abilities
) -> str | None:
    """`involved` are the types of its result and operands, and `symbolic` is whether one has a symbol."""
    if binding.opaque and binding.opaque.dialect != path.dialect:
        return f"it holds the text of a {binding.opaque.dialect} module"
    if binding.opaque and path.kind is Kind.CALIBRATION:
        return "calibration takes only ops that have a reference"
    if not abilities.bfloat16 and _has_dtype(involved, ("bfloat16",)):
        return "this TVM cannot pass bfloat16 to and from NumPy"
    if reason := _flow_obstacle(binding, symbolic, path):
        return reason
    if path.in_torch:
        return _torch_obstacle(binding, involved, abilities)
    return _unlowered(binding, abilities) if path.dialect == "relax" else None


def _sites(
    program: Program, dialect: str, abilities: Abilities
) -> list[tuple[Binding, list[Type], bool, str | None]]:
    """Each binding, the types involved, whether one has a symbol, and why the dialect cannot say it."""
    types, sites = program.types(), []
    # A parameter is checked as if it were passed on, since it must cross into TVM even if unused.
    params = [Binding(p.name, "tuple", (p.name,), type=p.type) for p in program.main.params]
    for binding in (*params, *program.walk()):
        involved = [binding.type, *(types[name] for name in binding.args)]
        reason = _dialect_obstacle(binding, types, dialect, abilities)
        sites.append((binding, involved, any(map(symbols_of, involved)), reason))
    return sites


def obstacles(program: Program, path: str, abilities: Abilities, written: bool = True) -> dict[str, str]:
    """Why the path cannot take a binding or a parameter, by name. The answers are kept with the program.

    written: TVM gets the program as we write it. Otherwise it gets a user's own text, and our limits do not matter.
    """
    if frameworks.of_program(program):
        return {}  # The importer says what it lacks.
    record, kept = named(path), memo(program, "obstacles")
    if (abilities, path, written) in kept:
        return dict(kept[abilities, path, written])
    if (abilities, record.dialect) not in kept:
        kept[abilities, record.dialect] = _sites(program, record.dialect, abilities)
    found = kept[abilities, path, written] = {}
    for binding, involved, symbolic, unsayable in kept[abilities, record.dialect]:
        if written and unsayable:
            found[binding.name] = unsayable
        elif reason := _path_obstacle(binding, involved, symbolic, record, abilities):
            found[binding.name] = reason
    return dict(found)


def program_obstacle(program: Program, path: str, abilities: Abilities, written: bool = True) -> str | None:
    return next(iter(obstacles(program, path, abilities, written).values()), None)


def target_obstacles(program: Program, target: Target) -> dict[str, str]:
    """Why the target cannot take a binding or a parameter, by name."""
    if not target.lacks:
        return {}
    types = program.types()
    params = [Binding(p.name, "tuple", (p.name,), type=p.type) for p in program.main.params]
    found = {}
    for binding in (*params, *program.walk()):
        involved = [binding.type, *(types[name] for name in binding.args)]
        for word, reason in target.lacks.items():
            if word in binding.op_names or _has_dtype(involved, (word,)):
                found[binding.name] = f"{target.name} cannot take {word}: {reason}"
    return found
