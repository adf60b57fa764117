"""What a search can be aimed at, and which of these a registration or a place in TVM's tree stands for."""

from __future__ import annotations

import re
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from difftest.campaign.aiming.units import Unit
from difftest.catalog.paths import PATHS, PROGRAMS, SCHEDULES, Kind, vm_of
from difftest.catalog.primitives import DLIGHT, PRIMITIVES
from difftest.generate.sweep import single
from difftest.ir import frameworks
from difftest.ir.spec import DIALECTS
from difftest.languages import support
from difftest.languages.source import Abilities
from difftest.ops.registry import OPS
from difftest.worker.messages import Survey


class Sort(StrEnum):
    """The value is its key in `--json`."""

    OP = "ops"  # Ours, or a framework's, as `onnx.Mod`.
    PASS = "passes"  # With its dialect, as `relax.FoldConstant`.
    PRIMITIVE = "primitives"
    PATH = "paths"
    TARGET = "targets"


class Aim(NamedTuple):
    sort: Sort
    name: str


def kinds_for(aim: Aim) -> tuple[str, ...]:
    """The kinds of case that exercise it, as a path's `takes` names them."""
    match aim.sort:
        case Sort.PATH:
            return (PATHS[aim.name].takes,)
        case Sort.TARGET:
            return (PROGRAMS, SCHEDULES)
        case Sort.PRIMITIVE:
            return (SCHEDULES,)
    return (frameworks.of_op(aim.name) or PROGRAMS,)


class Place(NamedTuple):
    """A part of TVM's tree, and what exercises code there that no registration leads to.

    shared: every op and pass uses it, so its users are not followed.
    """

    pattern: str
    aims: tuple[Aim, ...] = ()
    shared: bool = False


def _paths(*kinds: Kind) -> tuple[Aim, ...]:
    return tuple(Aim(Sort.PATH, path.name) for path in PATHS.values() if path.kind in kinds)


def _named(sort: Sort, names: str) -> tuple[Aim, ...]:
    return tuple(Aim(sort, name) for name in names.split())


def _ending(*endings: str) -> tuple[Aim, ...]:
    return tuple(Aim(Sort.PATH, name) for name in PATHS if name.endswith(endings))


EVERY_BUILD = tuple(Aim(Sort.PATH, vm_of(dialect)) for dialect in DIALECTS)
_SCHEDULED = _paths(Kind.SCHEDULE)
_ON_A_GPU = _named(Sort.TARGET, "opencl cuda")

# The first that is found in a file's place decides. These name folders and not ops, so a new file needs no row.
_PLACES = (
    Place(r"relax_to_pyfunc|py_converter", _paths(Kind.CONVERTER), shared=True),
    Place(r"/frontend/onnx", _ending(".onnx")),
    Place(r"/frontend/(py)?torch", _ending(".torch")),
    Place(r"/frontend/common", _ending(".onnx", ".torch")),
    Place(r"/(frontend|meta_schedule|auto_?\w+|rpc|distributed|disco|training|testing|micro)/", shared=True),
    Place(r"vulkan|spirv|hexagon|metal|webgpu|rocm|amdgpu|nvptx|adreno|/trn/", shared=True),
    Place(r"/contrib/"),
    Place(r"opencl", _named(Sort.TARGET, "opencl"), shared=True),
    Place(r"cuda|nvcc|ptx", _named(Sort.TARGET, "cuda"), shared=True),
    Place(r"/dlight/gpu/", (Aim(Sort.PRIMITIVE, DLIGHT), *_ON_A_GPU), shared=True),
    Place(r"/dlight/", (Aim(Sort.PRIMITIVE, DLIGHT),), shared=True),
    Place(r"/gpu(_generic)?/", _ON_A_GPU, shared=True),
    Place(r"/target/source/", _named(Sort.TARGET, "c c-asan"), shared=True),
    Place(r"/target/.*(aarch64|arm)", _named(Sort.TARGET, "aarch64 aarch64-sve"), shared=True),
    Place(r"/target/.*riscv", _named(Sort.TARGET, "riscv64"), shared=True),
    Place(r"/runtime/thread(_pool|ing)", _named(Sort.TARGET, "llvm-threads"), shared=True),
    Place(r"tir/schedule/", _SCHEDULED),
    Place(r"/(script|printer|parser)/", _ending(".text"), shared=True),
    Place(r"/(ir|node)/(serializ|json)", _ending(".json"), shared=True),
    Place(r"codegen_vm_tir", _ending("-compiled"), shared=True),
    Place(r"/vm/(executable|bytecode|serializ)|/runtime/(library_)?module", _ending("reload"), shared=True),
    Place(r"graph_(executor|plan)", _ending(".graph"), shared=True),
    Place(r"/runtime/vm|/vm_build|/(codegen_vm|exec_builder)", _paths(Kind.EXECUTOR), shared=True),
    Place(r"/(s_tir|tirx?)/transforms?/", (*EVERY_BUILD, *_SCHEDULED)),
    Place(r"/(arith|sym|s_tir|tirx?|target)/", (*EVERY_BUILD, *_SCHEDULED), shared=True),
    Place(r"/(ir|node|te|runtime|driver|support)/", EVERY_BUILD, shared=True),
    Place(r"/relax/(\w+\.(py|h)$|analysis/(well_formed|type|struct))", EVERY_BUILD, shared=True),
)

# An op is registered with rules that only one pass asks for, and their functions are named alike.
_RULES_OF_A_PASS = {"InferLayout": "relax.ConvertLayout", "InferMixedPrecision": "relax.ToMixedPrecision"}


def place_of(unit_place: str) -> Place:
    for place in _PLACES:
        if re.search(place.pattern, f"/{unit_place}"):
            return place
    return Place("")


@cache
def _ops_by_relay_name() -> dict[str, list[str]]:
    """Found by writing a call of each op in Relay."""
    found: dict[str, list[str]] = {}
    for op in OPS:
        cases = filter(None, (single(op, OPS[op].dtypes[0], rank, 0, plain=True) for rank in (2, 4)))
        for case in cases:
            if not support.program_obstacle(case.program, vm_of("relay"), Abilities()):
                code = support.lower(case.program, "relay", Abilities()).code
                for name in re.findall(r"relay\.([\w.]+)\(", code):
                    found.setdefault(name, []).append(op)
    return found


def _ops_for(registered: str) -> list[str]:
    """Those of ours that are written with TVM's op. One that none is written with keeps its name, to be reported."""
    if not registered.startswith("relax."):
        return [registered] if registered in OPS else _ops_by_relay_name().get(registered, [registered])
    name = registered.removeprefix("relax.")
    if name in OPS:
        return [name]
    return [op.name for op in OPS.values() if name in (op.calls or ())] or [name]


def _primitive(name: str) -> list[Aim]:
    """One that only a GPU can take brings such a target with it."""
    needs_threads = name in PRIMITIVES and not PRIMITIVES[name].on_cpu
    return [Aim(Sort.PRIMITIVE, name), *(_ON_A_GPU if needs_threads else ())]


def _of_label(label: str, place: str, survey: Survey) -> list[Aim]:
    if transform := re.fullmatch(r"(relax|relay)\._?transform\.([A-Z]\w*)", label):
        return [Aim(Sort.PASS, f"{transform[1]}.{transform[2]}")]
    if (transform := re.fullmatch(r"(?:s_tir|tirx?)\.transform\.(\w+)", label)) and transform[
        1
    ] in PRIMITIVES:
        return _primitive(transform[1])
    # `relax.op.nn.conv2d` makes a call of `relax.nn.conv2d`, and `relay.op.nn._make.conv2d` one of `nn.conv2d`.
    # `relax.run.unique` computes `relax.unique`.
    name = re.sub(r"^relax\.(op|run)\.", "relax.", label).removeprefix("relay.op.").replace("_make.", "")
    is_registered = name in survey.registered and (name.startswith("relax.") or "relay/" in place)
    # The C++ of a new op is read before it is built.
    is_new = re.fullmatch(r"relax\.(nn\.)?[a-z]\w*", name) and "relax/op/" in place and place.endswith(".cc")
    return [Aim(Sort.OP, op) for op in _ops_for(name)] if is_registered or is_new else []


def _of_key(key: str, place: str) -> list[Aim]:
    """Relax's torch importer lists overloads, as `mean.dim`, and Relay's whole ops, as `aten::mean`."""
    if "/frontend/onnx" in place:
        return [Aim(Sort.OP, f"onnx.{key}")]
    if "exported_program" in place or key.startswith("aten::"):
        return [Aim(Sort.OP, f"aten.{key.removeprefix('aten::')}")]
    return []


def _primitive_named(unit: Unit) -> list[Aim]:
    """`Schedule.compute_at`, `ConcreteScheduleNode::ComputeAt` and `ComputeAtTraits` each stand for one."""
    found = re.fullmatch(r"Schedule\.([a-z]\w*)|\w*ScheduleNode::([A-Z]\w*)|(\w+)Traits", unit.name)
    if found is None or "tir/schedule/" not in unit.place:
        return []
    word = next(filter(None, found.groups()))
    # C++ and Python do not agree on where the words part: `ReIndex` is `reindex`.
    by_letters = {name.replace("_", ""): name for name in PRIMITIVES}
    return _primitive(by_letters.get(word.replace("_", "").lower(), word))


def holds_every_primitive(unit: Unit) -> bool:
    return bool(re.fullmatch(r"\w*Schedule(Node)?", unit.name))


def registered_as(unit: Unit, survey: Survey) -> list[Aim]:
    """What the unit is, by TVM's own registrations."""
    aims = _primitive_named(unit)
    if unit.key:
        aims += _of_key(unit.key, unit.place)
    for label in sorted(unit.labels):
        aims += _of_label(label, unit.place, survey)
    folder = re.match(r"tvm/(relax|relay)/transform/\w+\.py", unit.place)
    if folder and unit.name in survey.passes.get(folder[1], ()):
        aims.append(Aim(Sort.PASS, f"{folder[1]}.{unit.name}"))
    return aims


def passes_that_ask_for(unit: Unit) -> list[Aim]:
    names = [name for word, name in _RULES_OF_A_PASS.items() if word in unit.name]
    return [Aim(Sort.PASS, name) for name in names if "relax/op/" in unit.place]
