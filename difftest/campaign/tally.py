"""The counts of a run: what was generated, and what each path really compared."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta

from difftest.catalog.paths import PATHS
from difftest.catalog.targets import TARGETS
from difftest.edit import edits
from difftest.ir import frameworks, traces
from difftest.ir.case import Case
from difftest.ir.types import TupleType
from difftest.ops.registry import OPS
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict

# As a file holds them. The upper limit keeps out what a report could not draw.
Count = Annotated[int, Meta(ge=0, lt=10**18)] | Annotated[float, Meta(ge=0, lt=1e18)]
Counts = dict[str, dict[str, Count | bool]]  # A released `models` run may have saved false for 0.

STATUSES = ("compared", "inconclusive", "unsupported", "failed", "avoided")
_MOST_TELLING_FIRST = ("failed", "compared", "built", "inconclusive", "avoided", "unsupported")
_TOTALS = (
    "stock",
    "optimized",
    "steered",
    "ill_typed",
    "unsettled",
    "unconfirmed",
    "harness_errors",
    "dropped",
    "unreferenced_ops",
    "ops_in_depth",
    "ops_judged_in_depth",
)
_FACTS = (
    "empty",
    "scalar",
    "symbolic",
    "large",
    "broadcast",
    "extreme",
    "unused",
    "repeated",
    "plain",
    "captures",
)
_FORMS = ("const", "tuple", "item", "if", "call", "lambda", "list", "list.map", "list.foldl", "match")
FEATURES = (
    *_FACTS, *_FORMS, "recursion", "higher-order", "nested-tuple", "several-outputs", "passed-through",
    "unknown-rank", "several-sizes",
)  # fmt: skip


def ops_of(case: Case) -> set[str]:
    return {b.op for b in case.program.walk() if b.op in OPS or frameworks.of_op(b.op)}


def _features(case: Case) -> Iterator[str]:
    program = case.program
    facts = {fact for described in reference.facts_of(case).values() for fact in described}
    yield from (fact for fact in _FACTS if fact in facts)
    yield from (form for form in _FORMS if f"op={form}" in facts)
    outputs = edits.outputs(program.main)
    tuples = [b.type.fields for b in program.walk() if isinstance(b.type, TupleType)]
    flags = {
        "recursion": any(b.attrs.get("function") == f.name for f in program.functions for b in f.body.walk()),
        "higher-order": any({"op=call", "producer=lambda"} <= d for d in reference.facts_of(case).values()),
        "nested-tuple": any(isinstance(field, TupleType) for fields in tuples for field in fields),
        "several-outputs": len(outputs) > 1,
        "passed-through": not set(outputs) <= {b.name for b in edits.steps(program.main)},
        "unknown-rank": "forget=rank" in facts,
        "several-sizes": len({tuple(a.shape for a in values.values()) for values in case.inputs}) > 1,
    }
    yield from (feature for feature, present in flags.items() if present)


def _pass_name(dialect: str, name: str) -> str:
    return name if dialect == traces.DIALECT and traces.is_primitive(name) else f"{dialect}.{name}"


class Tally:
    """Named counters. Jobs send theirs to the coordinator, which adds them up.

    `counts["op:" + path]` holds, for each op, the programs in which that path really compared it.
    `counts["target:" + name]` holds for a target what `counts[path]` does for a path.
    """

    def __init__(self, counts: Mapping[str, Mapping[str, float]] | None = None) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.add(counts or {})

    def add(self, counts: Any) -> None:
        for group, numbers in counts.items():
            self.counts[group].update(numbers)

    @property
    def totals(self) -> Counter[str]:
        return self.counts["totals"]

    def count_program(self, case: Case) -> None:
        self.totals["programs"] += 1
        self.counts["ops"].update(ops_of(case))
        self.counts["features"].update(_features(case))

    def count_paths(self, statuses: Mapping[str, list[str]]) -> None:
        """One program counts once on a path, however many installs have that path."""
        for path, found in statuses.items():
            self.counts[path][min(found, key=_MOST_TELLING_FIRST.index)] += 1

    def count_passes(self, ran: Iterable[tuple[str, str, bool]]) -> None:
        """Of one program: each pass's dialect and name, and whether it changed the module."""
        self.counts["passes_run"].update({_pass_name(dialect, name) for dialect, name, _ in ran})
        self.counts["passes_changed"].update(
            {_pass_name(dialect, name) for dialect, name, changed in ran if changed}
        )

    def count_verdict(self, verdict: Verdict) -> str:
        self.totals.update(judged=verdict.judged, elements=verdict.elements, unsettled=int(verdict.unsettled))
        return "failed" if verdict.failed else verdict.status

    def _table(self, names: Iterable[str], prefix: str, statuses: Iterable[str]) -> dict[str, dict[str, int]]:
        """A failure is a comparison too, so `compared` includes `failed`."""
        table = {}
        for name in names:
            if counts := self.counts.get(prefix + name):
                table[name] = {status: counts[status] for status in statuses}
                table[name]["compared"] += counts["failed"]
        return table

    def paths(self) -> dict[str, dict[str, int]]:
        return self._table(PATHS, "", STATUSES)

    def targets(self) -> dict[str, dict[str, int]]:
        return self._table(TARGETS, "target:", (*STATUSES, "built", "steered"))

    def compared_anything(self) -> bool:
        """For a target with no device here, a build is all that can be checked."""
        was_built = any(row["built"] for row in self.targets().values())
        return was_built or any(row["compared"] for row in self.paths().values())

    def why_nothing_was_compared(self) -> str:
        if ran := [path for path, row in self.paths().items() if row["inconclusive"]]:
            return f"it was inconclusive on {', '.join(ran)}; `difftest run` says why"
        return "none of the chosen paths and installs can take it; `difftest run` says why"

    def to_json(self) -> dict[str, Any]:
        totals = self.totals
        has_share = totals["elements"] and self.compared_anything()
        return {
            "programs": totals["programs"],
            "cpu_seconds": round(totals["cpu_seconds"], 1),
            "paths": {
                path: row | {"steered": self.counts["steered"][path]} for path, row in self.paths().items()
            },
            "targets": self.targets(),
            "judged_share": round(totals["judged"] / totals["elements"], 4) if has_share else None,
            **{key: totals[key] for key in _TOTALS},
            "ops": dict(sorted(self.counts["ops"].items())),
            "features": {feature: self.counts["features"][feature] for feature in FEATURES},
            "passes": {
                name: {"ran": ran, "changed": self.counts["passes_changed"][name]}
                for name, ran in sorted(self.counts["passes_run"].items())
            },
        }
