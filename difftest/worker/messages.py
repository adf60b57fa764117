"""Everything that the harness and a worker say to each other. `worker.protocol` carries it.

A sequence comes out as a list, whatever it went in as.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ir.stages import Step
from difftest.ir.traces import Call as Call

EXAMPLE_SIZE = 3  # Of a symbol, or of a dimension that is not known at all, in made-up inputs.

# Requests, which a child of the worker answers with notes.


@dataclass(frozen=True)
class Check:
    """Run the code, which defines `mod`; take the steps; then run each path on each set of inputs.

    additions, runners: a user's code, and the expression for each path that it defines.
    context: the arguments of TVM's PassContext.
    convention: the function of `worker.conventions` that calls main. keeps_type: main's result must keep its type.
    executors: for each path that builds, the path whose executor does the work.
    fast: take `worker.shortcuts`. share: build once for all paths, and do not build an equal copy.
    trace: the name and arguments of each step of a schedule.
    """

    dialect: str
    code: str
    additions: str
    runners: Mapping[str, str]
    steps: Sequence[Step]
    target: Mapping[str, Any]
    context: Mapping[str, Any]
    convention: str | None
    keeps_type: bool
    executors: Mapping[str, str]
    paths: Sequence[str]
    inputs: Sequence[Sequence[Array]]
    fast: bool
    share: bool
    trace: Sequence[tuple[str, Mapping[str, Any]]] = ()


@dataclass(frozen=True)
class Measure:
    """Build the module with no setting, and run it on each set of inputs, and on the first once more."""

    dialect: str
    code: str
    prerequisites: Sequence[str]
    inputs: Sequence[Sequence[Array]]


@dataclass(frozen=True)
class RunScript:
    code: str


@dataclass(frozen=True)
class Probe:
    pass


@dataclass(frozen=True)
class Read:
    """`form` is `script`, `relay` or `json`. With `describe`, the answer has a `Description` too.

    `module` names one of a script's modules, by default the first.
    `entry` names the function to take for main. By default it is the first of the module's entries.
    """

    form: str
    text: str
    describe: bool = False
    entry: str | None = None
    module: str | None = None


@dataclass(frozen=True)
class RunModel:
    """Run the framework's own version of the whole model that the code defines."""

    code: str


@dataclass(frozen=True)
class Export:
    """names: new names for the inputs. parameters: those that are weights. copy: answer with a `Copy` too."""

    code: str
    names: Sequence[str] = ()
    parameters: Sequence[str] = ()
    output_info: Sequence[Any] | None = None
    copy: bool = False


@dataclass(frozen=True)
class Import:
    ops: list[Any]
    manifest: dict[str, Any]


@dataclass(frozen=True)
class Record:
    """Run a user's script as `python FILE ARGS` would in `folder`, and note what it hands to TVM.

    text: the script itself, which the file may hold in another encoding or in a Markdown fence.
    """

    file: str
    text: str
    args: Sequence[str]
    folder: str


Request = Check | Record | Measure | RunScript | Probe | Read | RunModel | Export | Import

# Notes, which go to the journal as they come.


@dataclass(frozen=True)
class StageBegan:
    name: str


@dataclass(frozen=True)
class PassRan:
    """`dialect` is empty if it is that of the module."""

    name: str
    changed: bool
    dialect: str = ""


@dataclass(frozen=True)
class Refused:
    """TVM has refused the last `Call`, and it has been undone."""


@dataclass(frozen=True)
class PathBegan:
    path: str


@dataclass(frozen=True)
class PathEnded:
    path: str
    outcome: Outcome


@dataclass(frozen=True)
class Measured:
    """again: the result of the first inputs with other bytes in new memory. overwritten: the inputs that changed."""

    results: Sequence[Sequence[Array]]
    again: Sequence[Array]
    overwritten: Sequence[int]


@dataclass(frozen=True)
class SelfCheck:
    """The step of the self-check that starts now."""

    step: str
    version: str
    ffi: str | None


@dataclass(frozen=True)
class Survey:
    """What an install is, and what it can do.

    signatures: the parameters of each function under `relax.op`. registered: the names of all its ops.
    converted: the ops that the Relax converter has an entry for. unlowered: those that have no legalization.
    passes: by dialect. options: those of a PassContext. cpus: the extensions of each CPU that its LLVM knows.
    bfloat16: it passes that dtype to and from NumPy. fast: the shortcuts work.
    captures_symbols: a local function may use a symbol that none of its parameters has.
    locations: its folders and libraries.
    importers: the ops of each importer path whose framework it has. newest_opset: that of its onnx.
    """

    version: str
    ffi: str | None
    python: str
    llvm: str
    relay: bool
    converter: bool
    signatures: Mapping[str, list[str]]
    converted: Sequence[str]
    registered: Sequence[str]
    unlowered: Sequence[str]
    passes: Mapping[str, Sequence[str]]
    options: Sequence[str]
    target_pipeline: bool
    cpus: Mapping[str, str]
    bfloat16: bool
    captures_symbols: bool
    fast: bool
    locations: Sequence[str]
    importers: Mapping[str, Sequence[str]]
    newest_opset: int


@dataclass(frozen=True)
class Parameter:
    """type: in our text form, if it has one. example: a tensor type that fits it, if a tensor can."""

    name: str
    type: str | None
    example: str | None = None
    is_tensor: bool = True


@dataclass(frozen=True)
class ModuleRead:
    """code: defines `mod`. weights: the parameters that it marks as such.
    calls: the ops that main can reach. prerequisites: the passes without which it cannot be built.
    registers: its code registers functions with TVM.
    modules: the names of those that its script defines. This is the first.
    entries: the functions that a caller could start from. The first is now its main.
    why_unfit: why TVM promises nothing for it on a CPU, if it does not.
    """

    dialect: str
    code: str
    params: Sequence[Parameter]
    weights: Sequence[str]
    result: str | None
    calls: Sequence[str]
    prerequisites: Sequence[str]
    registers: bool
    modules: Sequence[str]
    entries: Sequence[str]
    why_unfit: str


@dataclass(frozen=True)
class Handed:
    """A module that a script gave to TVM. `form` is that of a `Read`."""

    dialect: str
    form: str
    text: str


@dataclass(frozen=True)
class ModelHanded:
    """A model that a script gave to an importer. It stands for the module that came of it, as a `Handed` does.

    form: `onnx`, `exported` or `traced`. data: its bytes. options: the importer's other arguments that are plain data.
    """

    dialect: str
    form: str
    data: Array
    options: dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    """A script is about to apply the last of these passes to a module, or with a `path`, to build what they gave.

    module: the place of its `Handed` among those of the script. passes: the name and arguments of each.
    """

    module: int
    passes: Sequence[tuple[str, dict[str, Any]]]
    path: str = ""
    opt_level: int | None = None
    target: str = ""


@dataclass(frozen=True)
class Fed:
    """Values that a script gave to what it built from that module: in the order of the parameters, and by name."""

    module: int
    entry: str
    positional: Sequence[Array]
    named: dict[str, Array]


@dataclass(frozen=True)
class Unchecked:
    """A sentence on something that a script does and that cannot be followed."""

    text: str


@dataclass(frozen=True)
class ScriptFailed:
    message: str


@dataclass(frozen=True)
class ImporterUsed:
    name: str


@dataclass(frozen=True)
class Printed:
    text: str


@dataclass(frozen=True)
class ModelResults:
    inputs: Sequence[Array]
    in_float64: Sequence[Array]
    in_float32: Sequence[Array]


@dataclass(frozen=True)
class Exported:
    ops: list[Any]
    manifest: dict[str, Any]


@dataclass(frozen=True)
class Copy:
    """Code that defines the module as it was imported again."""

    code: str


@dataclass(frozen=True)
class Imported:
    json: str


# The control channel, and the end of a request.


@dataclass(frozen=True)
class Ready:
    """`problem` says why TVM cannot be imported, if it cannot."""

    problem: str = ""


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Reaped:
    code: int


@dataclass(frozen=True)
class Done:
    """`ending` is set if the request stopped short."""

    ending: Outcome | None
