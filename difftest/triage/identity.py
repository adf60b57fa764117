"""What a reduced case says about its cause: a stable id, and a matcher for more of the same.

The reducer removes every oddity that it can, so those left are taken as conditions of the bug.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from difftest.bugs.known import Matcher
from difftest.edit import edits
from difftest.ir import call_patterns
from difftest.ir.case import Case, digest
from difftest.ir.outcome import dialect_of
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.spec import PIPELINES
from difftest.ops.registry import unusual_attrs
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import PLAIN_DTYPES, PLAIN_OPS
from difftest.runner.session import spec_for

_ODDITIES = ("empty", "symbolic", "scalar", "large", "extreme", "unused")


def passes_of(case: Case, path: str) -> list[str]:
    return [p.name for p in spec_for(path, case.spec).steps(dialect_of(path))]


def finding_id(case: Case, verdict: Verdict) -> str:
    """What two reductions of one cause have in common: the check that TVM failed, or else the ops and passes."""
    anchor, passes = _anchor(case), sorted(set(passes_of(case, verdict.path)))
    if verdict.path == "relax.pyfunc":
        # The converter handles each construct in one place, and an omission there shows as any symptom.
        return digest([verdict.path, anchor and _family(anchor.op)])[:6]
    if passes and anchor and verdict.difference and anchor.op in STRUCTURAL:
        # Any pass that writes the construct anew can leave it so.
        return digest([verdict.path, anchor.op, verdict.difference])[:6]
    named = sorted({_family(b.op) for b in case.program.walk()} - {*PLAIN_OPS, "const", "tuple", "item"})
    if verdict.stage == call_patterns.PASS:
        return digest([call_patterns.PASS, verdict.signature])[:6]  # It takes any ops, so they tell nothing.
    if set(passes) - set(PIPELINES["fused"]):
        # A pass that mishandles a pattern trips over a different check for each shape.
        attrs = sorted({key for b in case.program.walk() for key in unusual_attrs(b)} - {"axis", "axes"})
        return digest(
            [verdict.path, passes, anchor and _family(anchor.op), attrs, verdict.status.startswith("wrong")]
        )[:6]
    if verdict.is_specific:
        return digest([dialect_of(verdict.path), verdict.signature])[:6]
    key: list[object] = [verdict.path, named, passes, verdict.signature]
    if not named:
        facts = {fact for described in reference.facts_of(case).values() for fact in described}
        key.append(sorted(fact for fact in facts if fact in _ODDITIES or fact.startswith(("op=", "dtype="))))
    return digest(key)[:6]


def _family(op: str) -> str:
    """TVM implements the forms of an op for one, two and three axes alike."""
    return re.sub(r"[123]d(?=$|_)", "", op)


def _anchor(case: Case) -> Binding | None:
    """The binding that stands for the bug: the last one that could not be replaced by a plain op."""
    gathering = edits.result_tuples(case.program.main)
    bindings = [b for b in case.program.walk() if b.name not in gathering] or list(case.program.walk())
    telling = [b for b in bindings if b.op not in (*PLAIN_OPS, "const", "tuple", "item")]
    plain = [b for b in bindings if b.op not in STRUCTURAL]
    return (telling or plain or bindings or [None])[-1]  # type: ignore[list-item]


def matcher_for(case: Case, verdicts: Sequence[Verdict]) -> Matcher | None:
    """`verdicts` are the alike failures of the reduced case. None if nothing narrow can be said."""
    first, anchor = verdicts[0], _anchor(case)
    # A signature leaves out the digits and brackets inside a word, too.
    words = [word for word in first.signature.partition(": ")[2].split() if word in first.message]
    message = ".*".join(map(re.escape, words))
    triggers: tuple[str, ...] = ()
    if anchor:
        facts = reference.facts_of(case)[anchor.name]
        odd = {f for f in facts if f in _ODDITIES or f.startswith(("attr:", "negative:", "producer="))}
        odd -= {f"producer={op}" for op in (*PLAIN_OPS, "item", "tuple")} | {"negative:axis"} - {
            f"negative:{a[5:]}" for a in odd
        }
        odd |= {f for f in facts if f.startswith("dtype=") and f[6:] not in PLAIN_DTYPES}
        odd |= {f for f in facts if f.startswith("rank=") and int(f[5:]) > 2}
        odd |= facts & {"single"} if anchor.op == "const" else set()
        if "kind=float" not in facts and anchor.op not in STRUCTURAL:
            odd.add("!kind=float")
        any_op = anchor.op in PLAIN_OPS and message and odd and first.path != "relax.pyfunc"
        triggers = (" ".join([f"op={anchor.op}"] * (not any_op) + sorted(odd)),)
    elif not message and not (first.status == "round-trip" and passes_of(case, first.path)):
        return None
    spec = spec_for(first.path, case.spec)
    options = {name: [spec.setting(name)] for name in spec.options()}
    paths = tuple(verdict.path for verdict in verdicts)
    if first.path == "relax.pyfunc" and triggers:
        return Matcher(paths, ("wrong-value", "wrong-shape", "wrong-dtype", "error"), triggers)
    passes, difference = (
        tuple(passes_of(case, first.path)),
        ".*".join(filter(None, first.difference.split("."))),
    )
    return Matcher(paths, (first.status,), triggers, message, passes, options, difference=difference)
