"""The counts of a run: what was generated, and what each path really compared."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from difftest.edit import edits
from difftest.ir.case import Case
from difftest.ir.outcome import PATHS
from difftest.ir.types import TupleType
from difftest.ops.registry import OPS
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict

STATUSES = ("compared", "inconclusive", "unsupported", "failed", "avoided")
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
    return {b.op for b in case.program.walk() if b.op in OPS}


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


class Tally:
    """Named counters. Jobs send theirs to the coordinator, which adds them up.

    `counts["op:" + path]` holds, for each op, the programs in which that path really compared it.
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

    def count_paths(self, statuses: dict[str, list[str]]) -> None:
        """One program counts once on a path, however many installs have that path."""
        for path, found in statuses.items():
            best = next(
                status
                for status in ("failed", "compared", "inconclusive", "avoided", "unsupported")
                if status in found
            )
            self.counts[path][best] += 1

    def count_verdict(self, verdict: Verdict) -> str:
        self.totals.update(judged=verdict.judged, elements=verdict.elements, unsettled=verdict.unsettled)
        return "failed" if verdict.failed else verdict.status

    def paths(self) -> dict[str, dict[str, int]]:
        """A failure is a comparison too, so `compared` includes `failed`."""
        table = {
            path: {status: self.counts[path][status] for status in STATUSES}
            for path in PATHS
            if self.counts.get(path)
        }
        return {path: row | {"compared": row["compared"] + row["failed"]} for path, row in table.items()}

    def compared_anything(self) -> bool:
        return any(row["compared"] for row in self.paths().values())

    def to_json(self) -> dict[str, Any]:
        totals = self.totals
        return {
            "programs": totals["programs"],
            "cpu_seconds": round(totals["cpu_seconds"], 1),
            "paths": self.paths(),
            "judged_share": round(totals["judged"] / totals["elements"], 4) if totals["elements"] else None,
            **{
                key: totals[key]
                for key in (
                    "stock",
                    "steered",
                    "ill_typed",
                    "unsettled",
                    "unconfirmed",
                    "harness_errors",
                    "dropped",
                )
            },
            "ops": dict(sorted(self.counts["ops"].items())),
            "features": {feature: self.counts["features"][feature] for feature in FEATURES},
            "passes": {
                name: {"ran": ran, "changed": self.counts["passes_changed"][name]}
                for name, ran in sorted(self.counts["passes_run"].items())
            },
        }
