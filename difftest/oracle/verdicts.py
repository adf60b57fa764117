"""Judges each path's outcome against the reference, and reloaded binaries against their originals."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from difftest.catalog import paths
from difftest.ir import stages
from difftest.ir.dtypes import Array, name_of
from difftest.ir.outcome import SYMPTOMS, Outcome
from difftest.ir.stages import Stage
from difftest.ir.text import show_array
from difftest.ir.traces import Call
from difftest.ops.values import SURE, UNSETTLED, Value
from difftest.oracle.refusals import is_refusal

_COMMON_CHECKS = r"IndexError|KeyError|TypeError|AttributeError|ill-formed|cannot emit|cannot handle|mismatch"


@dataclass(frozen=True, eq=False)
class StandIn:
    """The module that TVM was given in place of the case's, and the path that ran it.

    expected: its results, if they are not the case's. `place` is among those.
    """

    code: str
    path: str
    expected: Sequence[Sequence[Value]] | None
    place: tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class Verdict:
    """status: `compared`, `inconclusive`, `unsupported`, `built` (but not run), or a symptom.

    place: the input set and the result tensor at which a value is wrong.
    judged, elements: how many of the result's elements were really checked, and of how many.
    unsettled: whether the path differs from the reference where TVM has fixed no rule.
    unreferenced: how many of the program's ops had no independent reference.
    calls: the lines of Python by which the trace was followed.
    """

    path: str
    status: str
    stage: str = ""
    message: str = ""
    place: tuple[int, int] | None = None
    judged: int = 0
    elements: int = 0
    unsettled: bool = False
    unreferenced: int = 0
    results: Sequence[Sequence[Array]] = ()
    stand_in: StandIn | None = None
    calls: Sequence[Call] = ()

    @property
    def failed(self) -> bool:
        return self.status in SYMPTOMS

    @property
    def signature(self) -> str:
        """What stays the same about a failure while its program is reduced."""
        if self.status not in ("error", "crash"):
            return self.status
        return f"{self.status}: {_gist(self.message, self.status)}"

    @property
    def is_specific(self) -> bool:
        """Whether the message points to one check in TVM. Some checks are reached from everywhere."""
        gist = self.signature.partition(": ")[2]
        return len(gist.split()) >= 2 and not re.search(_COMMON_CHECKS, self.message.partition("\n")[0])

    def is_worded_like(self, other: Verdict) -> bool:
        """Releases raise the error of one check under different exception classes.

        `signature` keeps the class, because the ids of stored findings are made from it.
        """
        own, theirs = (re.sub(r"^error: \w+Error ", "error: ", v.signature) for v in (self, other))
        return self.signature == other.signature or (own == theirs and len(own.split()) > 3)

    @property
    def precedes_path(self) -> bool:
        """Whether it failed in making the module or in a pass, which the paths of a dialect have in common."""
        return stages.precedes_paths(self.stage)

    @property
    def in_torch(self) -> bool:
        """Whether it failed in a converter's own code, which no other path shares."""
        return paths.named(self.path).in_torch and self.stage != Stage.CONSTRUCT

    def is_like(self, other: Verdict) -> bool:
        """Whether two paths fail in one way."""
        if self.path != other.path and (self.in_torch or other.in_torch):
            return False
        return self.signature == other.signature

    @property
    def difference(self) -> str:
        """The last fields on the way to where a copy differs from its module, if TVM names them."""
        way = re.search(r"<root>(.*)", self.message) if self.status == "round-trip" else None
        fields = re.findall(r"\.([a-z_]+)", re.sub(r"\[[^\[\]]*\]", "", way[1])) if way else []
        return ".".join(fields[-2:])

    def describe(self) -> str:
        where = f" in stage '{self.stage}'" if self.stage else ""
        return f"{self.status}{where}" + (f": {self.message.splitlines()[0][:300]}" if self.message else "")


def _gist(message: str, status: str) -> str:
    """The start of a message, without the names, numbers and types of the program at hand."""
    if status == "crash":
        signal, _, printed = message.partition("\n")
        reason = re.search(r"Assertion .*failed|LLVM ERROR.*", printed)
        if reason:
            return re.sub(r"\d+", "", reason[0][:80])
        # Stray writes end in a fault or in an abort from malloc, as chance has it.
        return signal if signal == "SIGFPE" else ""
    condition = re.search(r"Check failed: (.*?)( is false| \([^()]* vs\. )", message)
    if condition and len(terms := re.findall(r"[A-Za-z]\w*", condition[1])) >= 8:
        return " ".join(terms[:12])  # It names its check, and the text after it names the program's values.
    # What follows a colon at the end of the first line is on the next. Wrappers of the error are left out.
    line = re.sub(r"(:\s*)\n", r"\1", message, count=1).partition("\n")[0]
    line = re.sub(r"\b(Diagnostic|Internal|TVM)Error:|\berror:|Check failed:|is false|ir\.Op\(.*", "", line)
    line = re.sub(
        r"\b(b?float|u?int|[fi])\d+\b|\b(bool|Float|Double|Half|Long|Int|Short|Char|Byte|Bool)\b", "", line
    )
    # Both of the VM's modes meet an op that is left unlowered.
    line = line.replace("CodeGenVMTIR", "CodeGenVM")
    for _ in range(3):
        line = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", line)
    words = re.findall(r"[A-Za-z][\w.]*", line.partition(" got ")[0])
    # A buffer is named after the value that it is made from, as `x4_red` is.
    return " ".join([word for word in words if not re.search(r"\d$|fused_|^[lg]?[xvc]\d+_", word)][:12])


def differs(actual: Array, value: Value) -> Array:
    """Which elements are outside the reference's bounds, whether in doubt or not."""
    if not value.is_float:
        return np.asarray(actual != value.data)
    with np.errstate(all="ignore"):
        wide = actual.astype(np.float64)
        close = (wide == value.data) | (np.abs(wide - value.data) <= value.error)
    return np.asarray(~(close | (np.isnan(wide) & np.isnan(value.data))))


def _surely_wrong(actual: Array, value: Value) -> Array:
    return np.asarray(differs(actual, value) & (value.doubt == SURE))


def _out_of_range(actual: Array, extent: int) -> Array:
    return np.asarray((actual < 0) | (actual >= extent))


def wrong_elements(actual: Array, value: Value) -> Array:
    """Of a tensor of the right shape: those that are surely wrong, and indices that are out of range."""
    wrong = _surely_wrong(actual, value)
    if value.extent is not None:
        wrong = wrong | _out_of_range(actual, value.extent)
    return np.asarray(wrong)


def _indices(wrong: Array, most: int) -> str:
    """Where the first wrong elements are, as the end of a message. A scalar has no index."""
    if not wrong.ndim:
        return ""
    axes = np.unravel_index(np.flatnonzero(wrong)[:most], wrong.shape)
    return ", at index " + ", ".join(map(str, np.transpose(axes).tolist()))


def mismatch(actual: Array, value: Value) -> tuple[str, str] | None:
    """The symptom and a description, if the tensor is wrong."""
    if actual.shape != value.shape:
        return "wrong-shape", f"expected shape {value.shape}, got {actual.shape}"
    if name_of(actual.dtype) != value.dtype:
        return "wrong-dtype", f"expected {value.dtype}, got {actual.dtype.name}"
    wrong = _surely_wrong(actual, value)
    if wrong.any():
        values = f"expected {show_array(value.array()[wrong], 4)}, got {show_array(actual[wrong], 4)}"
        return "wrong-value", values + _indices(wrong, 4)
    if value.extent is not None and (outside := _out_of_range(actual, value.extent)).any():
        values = f"expected an index below {value.extent}, got {show_array(actual[outside], 4)}"
        return "wrong-value", values + _indices(outside, 4)
    return None


def _status_without_results(path: str, outcome: Outcome) -> str:
    if outcome.stage in (Stage.OP_LIST, Stage.SETTINGS):
        return "unsupported"
    if outcome.stage == Stage.CONSTRUCT and paths.named(path).kind is paths.Kind.IMPORTER:
        return "unsupported"  # The framework will not make the model, and TVM has not seen it.
    if outcome.status == "error" and is_refusal(path, outcome.stage, outcome.message):
        return "unsupported"
    return "inconclusive" if outcome.status == "skipped" else outcome.status


def judge(path: str, outcome: Outcome, expected: Sequence[Sequence[Value]]) -> Verdict:
    if outcome.status != "ok":
        return Verdict(path, _status_without_results(path, outcome), outcome.stage, outcome.message)
    verdict = Verdict(path, "compared", results=outcome.results)
    judged = elements = 0
    unsettled = False
    for i, (result, values) in enumerate(zip(outcome.results, expected)):
        if len(result) != len(values):
            return replace(
                verdict, status="wrong-shape", message=f"expected {len(values)} tensors, got {len(result)}"
            )
        for j, (actual, value) in enumerate(zip(result, values)):
            if problem := mismatch(actual, value):
                return replace(verdict, status=problem[0], message=problem[1], place=(i, j))
            judged += int(np.count_nonzero(value.judged()))
            elements += actual.size
            if value.doubt.any() and (differs(actual, value) & (value.doubt == UNSETTLED)).any():
                unsettled = True
    if outcome.message:
        return Verdict(path, "error", outcome.stage, outcome.message)
    status = "inconclusive" if elements and not judged else "compared"
    return replace(verdict, status=status, judged=judged, elements=elements, unsettled=unsettled)


def _against_original(copy: Verdict, original: Verdict, expected: Sequence[Sequence[Value]]) -> Verdict:
    for i, tensors in enumerate(zip(copy.results, original.results, expected)):
        for j, (after, before, value) in enumerate(zip(*tensors)):
            sure = (value.doubt == SURE) & ~np.isnan(value.data)
            if after[sure].tobytes() != before[sure].tobytes():
                message = f"the reloaded binary gives other bits than {original.path}"
                return replace(copy, status="round-trip", message=message, place=(i, j))
    return copy


def _key(outcome: Outcome) -> Hashable:
    if outcome.status != "ok" or outcome.message:
        return None
    return tuple(tuple((a.dtype, a.shape, a.tobytes()) for a in result) for result in outcome.results)


def judge_all(outcomes: Mapping[str, Outcome], expected: Sequence[Sequence[Value]]) -> list[Verdict]:
    """Paths that give the very same bits, as most do, are judged once."""
    keys = {path: _key(outcome) or path for path, outcome in outcomes.items()}
    by_key: dict[Hashable, Verdict] = {}
    verdicts: dict[str, Verdict] = {}
    for path, key in keys.items():
        if key not in by_key:
            by_key[key] = judge(path, outcomes[path], expected)
        verdicts[path] = replace(by_key[key], path=path, calls=outcomes[path].calls)
    for path, copy in verdicts.items():
        original = verdicts.get(paths.named(path).reloads or "")
        if original and copy.status == original.status == "compared" and keys[path] != keys[original.path]:
            verdicts[path] = _against_original(copy, original, expected)
    return list(verdicts.values())
