"""Makes a subject of a user's module: finds inputs for it, lifts it, and notes what TVM declines to do with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from difftest.base.errors import BadInput, Undefined, at, require, unknown
from difftest.catalog import paths
from difftest.inputs import values
from difftest.inputs.values import Range
from difftest.inputs.wholes import whole_case
from difftest.ir import archives, dtypes
from difftest.ir.case import Case, Inputs, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.opaque import Evaluation, holds_user_code
from difftest.ir.outcome import Outcome
from difftest.ir.types import TensorType
from difftest.languages import support
from difftest.languages.source import Unsupported
from difftest.oracle import reference
from difftest.oracle.refusals import is_declined
from difftest.oracle.verdicts import Verdict
from difftest.runner import measuring, readings
from difftest.runner.measuring import Measurer
from difftest.runner.probing import ProbedInstall
from difftest.runner.readings import Reading
from difftest.runner.session import Session
from difftest.subjects import excerpts
from difftest.subjects.modules import Declined, ModuleSubject
from difftest.worker.messages import EXAMPLE_SIZE

_INPUT_SETS = 3


def _taking_tensors(
    session: Session, tvm: ProbedInstall, reading: Reading, given: dict[str, Array]
) -> Reading:
    """The module with only tensors as parameters. A shape or a number that is in `given` is taken out of it."""
    others = [param.name for param in reading.module.params if not param.is_tensor]
    if not others or reading.module.dialect != "relax":
        return reading
    fixed = {name: given.pop(name).tolist() for name in others if name in given}
    change = excerpts.standalone(f"mod = with_tensor_parameters(mod, {fixed!r}, {EXAMPLE_SIZE})")
    with at(f"with {EXAMPLE_SIZE} for each size or number that --inputs does not give"):
        return readings.read(session, tvm, "script", f"{reading.module.code}\n{change}", describe=True)


def _as_a_whole(reading: Reading, inputs: Sequence[Array], measurer: Measurer) -> Case:
    module, measured = reading.module, measurer.measure(reading.source, [inputs])
    unknown_result = (measuring.undefined(TensorType((), "bool")),)
    if isinstance(measured, Outcome):
        # TVM can compile no op on a tensor whose dtype or rank the module leaves open.
        is_vague = reading.description and not all(s.outline for s in reading.description.statements)
        users = holds_user_code(module.calls) or bool(is_vague)
        result = Evaluation(
            unknown_result, True, measurer.excuse("the module", module.dialect, measured, users)
        )
    elif not measured.results[0]:
        result = Evaluation(unknown_result, True, "main returns no tensor")
    else:
        result = Evaluation(tuple(measuring.values_of(measured)))
    return whole_case(module.dialect, module.calls, inputs, result, independent=False)


def _case_on(reading: Reading, inputs: Sequence[Array], measurer: Measurer) -> tuple[Case, str]:
    """The module as a case, and why it is taken as a whole, if it is. Raises Undefined if it may trap."""
    try:
        return reading.lifted([inputs], measurer), ""
    except Undefined as error:
        # What is undefined may only be the result of an opaque binding that TVM declines to run.
        whole = _as_a_whole(reading, inputs, measurer)
        if any(failure.refusal for failure in reference.opaque_failures(whole)) and holds_user_code(
            reading.module.calls
        ):
            return whole, str(error)
        raise
    except BadInput as error:
        return _as_a_whole(reading, inputs, measurer), str(error)


def _judged_share(case: Case) -> float:
    tensors = reference.expected(case)[0]
    elements = sum(value.data.size for value in tensors)
    return sum(int(value.judged().sum()) for value in tensors) / elements if elements else 1


def _best_case(reading: Reading, given: Mapping[str, Array], measurer: Measurer) -> tuple[Case, str]:
    """On the made-up inputs for which the most can be judged. Raises Undefined if it may trap on all of them."""
    params, ranges = reading.module.params, list(Range)
    if all(param.name in given for param in params):
        ranges = ranges[:1]
    found, problem = [], None
    for range_ in ranges:
        inputs = values.for_parameters(params, given, range_)
        try:
            case, why_whole = _case_on(reading, list(inputs.values()), measurer)
        except Undefined as error:
            problem = error
            continue
        has_opaques = case.program.count_unreferenced() > 0
        # An opaque binding may take an integer for an index, and nothing checks that it is in range.
        has_integers = any(a.dtype.name in dtypes.INTS for name, a in inputs.items() if name not in given)
        if has_opaques and has_integers and range_ in (Range.MIXED, Range.WIDE):
            continue
        found.append((case, why_whole))
        # Each set costs a build of every opaque binding, and a run of the reference.
        if _judged_share(case) == 1 and (has_opaques or len(found) >= _INPUT_SETS):
            break
    if not found:
        assert problem
        raise problem
    found.sort(key=lambda entry: -_judged_share(entry[0]))
    best, why_whole = found[0]
    if best.program.opaques():
        return best, why_whole
    sets = [best.inputs[0]]
    for other, _ in found[1:_INPUT_SETS]:
        if not other.program.opaques() and _judged_share(other) > 0.5:
            sets.append(other.inputs[0])
    return reading.lifted([list(inputs.values()) for inputs in sets], measurer), ""


def _signature(failure: Outcome) -> str:
    return Verdict("", failure.status, failure.stage, failure.message).signature


def _declined(reading: Reading, case: Case, tvm: ProbedInstall, measurer: Measurer) -> Declined | None:
    """A lifted module can hold more than its case: other functions, bindings that nothing reads, vaguer types."""
    description, module = reading.description, reading.module
    assert description
    if not description.has_more and all(statement.type for statement in description.statements):
        return None
    inputs = positional_inputs(case)
    failure = measurer.measure(reading.source, inputs)
    if not isinstance(failure, Outcome):
        return None
    if not is_declined(module.dialect, failure):
        try:
            written = measurer.measure(support.lower(case.program, module.dialect, tvm.abilities), inputs)
        except Unsupported:
            return None
        if isinstance(written, Outcome):
            return None  # It is in the part that we understand.
    reason = measurer.excuse("the module", module.dialect, failure, users=True)
    return Declined(_signature(failure), reason) if reason else None


def _refusals(reading: Reading, any_failure: bool) -> dict[str, str]:
    """Why a path cannot take the module, where its case does not show that."""
    if reading.module.why_unfit and not any_failure:
        return dict.fromkeys(paths.PATHS, reading.module.why_unfit)
    # The case of a Relay module has the sizes of its inputs, so it does not show an `Any`.
    if reading.module.dialect != "relay" or "?" not in reading.printed.partition("#[metadata]")[0]:
        return {}
    return {path.name: path.static_only for path in paths.PATHS.values() if path.static_only}


def subject_of(
    session: Session,
    tvm: ProbedInstall,
    reading: Reading,
    inputs_file: Path | None,
    stored: Inputs | None = None,
    any_failure: bool = False,
) -> ModuleSubject:
    """`stored` holds the values of an op list's parameters. They stand in for those that `inputs_file` lacks.

    For `any_failure`, see `Measurer`.
    """
    given = {**(stored or {}), **(archives.read(inputs_file) if inputs_file else {})}
    reading = _taking_tensors(session, tvm, reading, given)
    names = [param.name for param in reading.module.params]
    with at(inputs_file or "inputs"):
        for name in given:
            if name not in names:
                raise unknown("parameter", name, names)
        for name in names:
            require(name in given or not inputs_file, f"there is no value for {name}")
        values.for_parameters(reading.module.params, given, Range.POSITIVE)
    measurer = Measurer(session, tvm, any_failure)
    try:
        case, why_whole = _best_case(reading, given, measurer)
    except Undefined as error:
        raise BadInput(
            f"its behaviour is undefined on {inputs_file or 'the inputs tried; give --inputs'}: {error}"
        ) from None
    forms: list[Callable[[], Case]] = []
    if not why_whole:
        forms = [lambda: case, partial(reading.lifted, positional_inputs(case), measurer, verbatim=True)]
    return ModuleSubject(
        case,
        tvm,
        reading.source,
        names,
        forms,
        why_whole=why_whole,
        relay_text=reading.printed if reading.module.dialect == "relay" else "",
        refusals=_refusals(reading, any_failure),
        declined=None if why_whole else _declined(reading, case, tvm, measurer),
    )


def read_all(
    session: Session, tvm: ProbedInstall, form: str, text: str, module: str | None, entry: str | None
) -> dict[str, Reading]:
    """Each entry of each module in the text, unless one is named, by a label that tells them apart."""
    read = partial(readings.read, session, tvm, form, text, describe=True)
    first, found = read(module=module, entry=entry), {}
    for name in first.module.modules:
        own = first if name == first.module.modules[0] else read(module=name, entry=entry)
        for function in own.module.entries:
            label = [name] if len(first.module.modules) > 1 else []
            if function != "main":
                label.append(function)
            found[".".join(label)] = (
                own if function == own.module.entries[0] else read(module=name, entry=function)
            )
    return found
