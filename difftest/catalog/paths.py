"""The paths through TVM. Workers read this too, so it needs only the standard library.

A path travels as its name, in verdicts, matchers and files. `named` gives its record.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

PROGRAMS = "programs"
SCHEDULES = "schedules"


class Kind(Enum):
    """The value names the group of all such paths of a dialect in a known bug's matcher, as in `relax.executors`."""

    EXECUTOR = "executors"  # Builds the module, and runs it.
    ROUND_TRIP = "round-trips"  # Copies the module through a serializer. The copy must be equal.
    CONVERTER = "converters"  # Turns the module into Python.
    OP_LIST = "op-lists"  # Exports and imports the module with difftest's own code.
    IMPORTER = "importers"  # Has an importer make the module from a model, and runs it on the VM.
    CALIBRATION = "calibrations"  # Cuts the program into subgraphs, whose operands TVM records.
    SCHEDULE = "schedules"  # Schedules the module's kernels, and hands it to an executor.


@dataclass(frozen=True)
class TvmPath:
    """function: its function in `worker.paths`, which for a round trip makes the copy.
    built_on: the executor that runs the module that it makes.
    reloads: the path whose binary it writes out and loads back. The two must give the very same bits.
    in_torch: it computes with torch, so it shares no code with the other paths once the module is made.
    no_control_flow, static_only: if it has that limit, the reason to give.
    no_opt_level_0: likewise.
    blames_build: blame may rebuild it with fusion or a pass turned off.
    refusals: regular expressions for its own errors that mean "not implemented".
    sampled: it compiles the other paths' kernels over again at great cost, so it takes only some programs.
    whole_models: `difftest models` runs it.
    takes: the kind of case that it runs (see `catalog.routing`). A bare `fuzz` makes only programs.
    any_target: it can build for every target, and not only for this CPU.
    """

    name: str
    kind: Kind
    function: str = ""
    built_on: str | None = None
    reloads: str | None = None
    in_torch: bool = False
    no_control_flow: str = ""
    static_only: str = ""
    no_opt_level_0: str = ""
    blames_build: bool = False
    refusals: tuple[str, ...] = ()
    sampled: bool = False
    whole_models: bool = False
    takes: str = PROGRAMS
    any_target: bool = False

    @cached_property
    def dialect(self) -> str:
        return dialect_of(self.name)

    @cached_property
    def is_derived(self) -> bool:
        """Whether difftest makes another module from the program, and hands that to an executor."""
        return self.kind in (Kind.OP_LIST, Kind.CALIBRATION)

    @cached_property
    def takes_spec(self) -> bool:
        """Converters and derived paths take high-level modules only, so no pass is applied on their way."""
        return self.kind in (Kind.EXECUTOR, Kind.ROUND_TRIP, Kind.IMPORTER, Kind.SCHEDULE)


_NO_BRANCHES = "the graph executor has no control flow"
_STATIC = "the graph executor needs static shapes"
# Relay's importers pass on what the build then declines.
_RELAYS_LIMITS = (r"AssertionError: \w+ is not supported", r"Expr must be a constant expr")
_FLAT_LIST = "an op list has no control flow"
_LEVEL_1 = "Relay's VM compiler needs an opt level of at least 1"
# A primitive accepts these, and the build then says that it does not lower them.
_UNLOWERED_SCHEDULES = (
    "Nested parallel loop is not supported",
    "Failed to vectorize loop with extent",
    "Cannot unroll non-constant loop",
    "only support even lane for",
    "Cross-thread reduction requires all the reduction-related loops to be the deepest",
    "TVM refuses to bind a block that the trace has left",  # From `worker.scheduling`.
)

# A finding is filed under the first path that shows it, so the most ordinary ones come first.
_RECORDS = (
    TvmPath("relax.vm", Kind.EXECUTOR, "relax_vm", blames_build=True, whole_models=True, any_target=True),
    TvmPath("relax.vm-compiled", Kind.EXECUTOR, "relax_vm_compiled"),
    TvmPath("relax.reload", Kind.EXECUTOR, "relax_reload", reloads="relax.vm", whole_models=True),
    TvmPath("relax.json", Kind.ROUND_TRIP, "through_json", built_on="relax.vm", whole_models=True),
    TvmPath("relax.text", Kind.ROUND_TRIP, "through_script", built_on="relax.vm", whole_models=True),
    TvmPath("relax.oplist", Kind.OP_LIST, built_on="relax.vm", no_control_flow=_FLAT_LIST, whole_models=True),
    TvmPath(
        "relax.pyfunc",
        Kind.CONVERTER,
        "relax_pyfunc",
        in_torch=True,
        refusals=(r"not implemented for '\w+'",),
    ),
    TvmPath(
        "relay.vm", Kind.EXECUTOR, "relay_vm", no_opt_level_0=_LEVEL_1, blames_build=True, whole_models=True
    ),
    TvmPath(
        "relay.graph",
        Kind.EXECUTOR,
        "relay_graph",
        no_control_flow=_NO_BRANCHES,
        static_only=_STATIC,
        blames_build=True,
        whole_models=True,
    ),
    TvmPath(
        "relay.reload",
        Kind.EXECUTOR,
        "relay_reload",
        reloads="relay.vm",
        no_opt_level_0=_LEVEL_1,
        whole_models=True,
    ),
    TvmPath(
        "relay.graph-reload",
        Kind.EXECUTOR,
        "relay_graph_reload",
        reloads="relay.graph",
        no_control_flow=_NO_BRANCHES,
        static_only=_STATIC,
        whole_models=True,
    ),
    TvmPath("relay.json", Kind.ROUND_TRIP, "through_json", built_on="relay.vm"),
    TvmPath("relay.text", Kind.ROUND_TRIP, "through_relay_text", built_on="relay.vm"),
    TvmPath("relay.oplist", Kind.OP_LIST, built_on="relay.vm", no_control_flow=_FLAT_LIST),
    TvmPath("relay.interpreter", Kind.EXECUTOR, "relay_interpreter", sampled=True),
    TvmPath(
        "relay.pyfunc",
        Kind.CONVERTER,
        "relay_pyfunc",
        static_only="Relay's converter skips functions with `Any` in their types",
    ),
    TvmPath(
        "relay.calibration",
        Kind.CALIBRATION,
        "relay_calibration",
        built_on="relay.graph",
        no_control_flow="calibration has no control flow",
        static_only=_STATIC,
        sampled=True,
    ),
    TvmPath("relax.onnx", Kind.IMPORTER, "relax_vm", blames_build=True, takes="onnx", any_target=True),
    TvmPath(
        "relax.torch",
        Kind.IMPORTER,
        "relax_vm",
        blames_build=True,
        takes="torch",
        any_target=True,
        refusals=(
            "Unsupported input dtype: bool",
            # The importer of 0.19 decomposes nothing, and so has no switch for that.
            "Unsupported function type|unexpected keyword argument 'run_ep_decomposition'",
        ),
    ),
    TvmPath(
        "relay.onnx",
        Kind.IMPORTER,
        "relay_vm",
        no_opt_level_0=_LEVEL_1,
        blames_build=True,
        takes="onnx",
        refusals=_RELAYS_LIMITS,
    ),
    TvmPath(
        "relay.torch",
        Kind.IMPORTER,
        "relay_vm",
        no_opt_level_0=_LEVEL_1,
        blames_build=True,
        takes="torch",
        refusals=_RELAYS_LIMITS,
    ),
    TvmPath(
        "tir.schedule",
        Kind.SCHEDULE,
        built_on="relax.vm",
        takes=SCHEDULES,
        any_target=True,
        refusals=_UNLOWERED_SCHEDULES,
    ),
)

PATHS = {path.name: path for path in _RECORDS}


def named(name: str) -> TvmPath:
    """A name that is not listed is a user's own path, or one of a later release. It counts as a plain executor."""
    return PATHS.get(name) or TvmPath(name, Kind.EXECUTOR)


def dialect_of(name: str) -> str:
    """That of the module that the path is given. Kernels come to `tir` paths in a Relax module."""
    prefix = name.partition(".")[0]
    return "relax" if prefix == "tir" else prefix


def of_kind(dialect: str, kind: Kind) -> list[str]:
    return [path.name for path in _RECORDS if (path.dialect, path.kind) == (dialect, kind)]


def taking_programs(names: Iterable[str]) -> list[str]:
    """Those of these paths that take programs, and not models or schedules."""
    return [name for name in names if named(name).takes == PROGRAMS]


def vm_of(dialect: str) -> str:
    """The dialect's most ordinary executor."""
    return of_kind(dialect, Kind.EXECUTOR)[0]


def reload_of(name: str) -> str | None:
    """The path that runs this one's binary once it has been written out."""
    return next((path.name for path in _RECORDS if path.reloads == name), None)


def groups() -> dict[str, list[str]]:
    """The names that stand for several paths in a matcher. A new path joins its group by its kind."""
    found: dict[str, list[str]] = {}
    for path in _RECORDS:
        found.setdefault(f"{path.dialect}.{path.kind.value}", []).append(path.name)
    return found
