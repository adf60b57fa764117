"""What a reduced case says about its cause: a stable id, and a matcher for more of the same.

The reducer removes every oddity that it can, so those left are taken as conditions of the bug.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from difftest.bugs.matchers import Matcher
from difftest.catalog import paths, pipelines, schedules, spellings, targets
from difftest.catalog.primitives import PRIMITIVES
from difftest.edit import edits, models
from difftest.ir import call_patterns, frameworks
from difftest.ir.case import Case, digest
from difftest.ir.outcome import BY_CHANCE
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.stages import Stage
from difftest.ops.registry import unusual_attrs
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import PLAIN_DTYPES, PLAIN_OPS

_ODDITIES = ("empty", "symbolic", "scalar", "large", "extreme", "unused")
# Reduction leaves these wherever some op or value is needed, so they say nothing of the cause.
_FILLERS = (*PLAIN_OPS, "const", "tuple", "item")
_OF_ANY_REDUCTION = {"axis", "axes", "keepdims"}  # They stay wherever a shape needs them.


def finding_id(case: Case, verdict: Verdict, passes: Sequence[str] | None = None) -> str:
    """A hash of what two reductions of one cause have in common. By default, `passes` are those of the case's spec."""
    if passes is None:
        passes = pipelines.names_on(verdict.path, case.spec)
    spelling = pipelines.spec_for(verdict.path, case.spec).spelling
    if schedules.trace_of(case.spec):
        cause = _cause_in_a_schedule(verdict, sorted(set(passes)))
    elif spelling and verdict.stage in passes:
        # The pass trips over the spelling, whichever op has it.
        cause = [verdict.path, verdict.stage, verdict.signature]
    else:
        cause = _cause(case, verdict, sorted(set(passes)))
    if (target := targets.named(case.spec.target)) is not targets.HOST:
        cause.append(target.like or target.name)
    if spelling:
        cause.append("unknown types" if spelling in spellings.LOOSE else spelling)
    stem, attributes = digest(cause)[:6], _telling_attributes(case, verdict, passes)
    return f"{stem}-{digest(attributes)[:2]}" if attributes else stem


def _telling_attributes(case: Case, verdict: Verdict, passes: Sequence[str]) -> list[str]:
    """An op can be wrong for one reason under one attribute, and for another under the next.

    Only where the rest of the id has nothing but ops to go by. Released ids lack these, so they make a suffix.
    """
    anchor = _anchor(case)
    if anchor is None or frameworks.of_op(anchor.op) or not verdict.status.startswith("wrong"):
        return []
    if paths.named(verdict.path).in_torch or set(passes) - set(pipelines.FUSING):
        return []
    return sorted(set(unusual_attrs(anchor)) - _OF_ANY_REDUCTION)


def needs_the_same_attributes(case: Case, matcher: Matcher) -> bool:
    """As the finding that `matcher_for` made this matcher of."""
    anchor = _anchor(case)
    ours = set(unusual_attrs(anchor)) if anchor else set()
    theirs = set(re.findall(r"\battr:(\w+)", " ".join(matcher.triggers)))
    return ours - _OF_ANY_REDUCTION == theirs - _OF_ANY_REDUCTION


def _cause_in_a_schedule(verdict: Verdict, steps: list[str]) -> list[object]:
    """A primitive sees loops and buffers, so the ops that made them tell nothing."""
    if verdict.is_specific:
        return [verdict.path, verdict.signature]
    return [verdict.path, steps, "stray" if verdict.status in BY_CHANCE else verdict.signature]


def _shared_statement(verdict: Verdict) -> str:
    """The importer's function and statement that raised, unless the function is the converter of one ONNX op.

    Any number of ops may lead there, and a common error such as a TypeError would make a finding of each.
    """
    place = re.search(r"^\w+\.py, line \d+, (in (?!_impl_v\d)\w+: .+)", verdict.message, re.MULTILINE)
    return place[1] if place and verdict.stage == Stage.IMPORT and not verdict.is_specific else ""


def _cause(case: Case, verdict: Verdict, passes: list[str]) -> list[object]:
    """The check that TVM failed, or else the ops and passes. Stored findings have ids made from exactly this."""
    anchor = _anchor(case)
    family = anchor and _family(anchor.op_names[-1])
    if paths.named(verdict.path).in_torch:
        # The converter handles each construct in one place, and an omission there shows as any symptom.
        return [verdict.path, family]
    if passes and anchor and verdict.difference and anchor.op in STRUCTURAL:
        # Any pass that writes the construct anew can leave it so.
        return [verdict.path, anchor.op, verdict.difference]
    if verdict.stage == call_patterns.PASS:
        return [call_patterns.PASS, verdict.signature]  # It takes any ops, so they tell nothing.
    if set(passes) - set(pipelines.FUSING):
        # A pass that mishandles a pattern trips over a different check for each shape.
        attrs = {key for b in case.program.walk() for key in unusual_attrs(b)} - {"axis", "axes"}
        return [verdict.path, passes, family, sorted(attrs), verdict.status.startswith("wrong")]
    if verdict.stage == Stage.IMPORT and verdict.is_specific:
        # One function of an importer often serves many ops, whose names then differ in the message.
        return [verdict.path, re.sub(r"\brela[xy]\.\S+", "", verdict.signature)]
    if statement := _shared_statement(verdict):
        return [verdict.path, verdict.signature, statement]
    if anchor and frameworks.of_op(anchor.op) and verdict.status.startswith("wrong"):
        # An importer has a function for each op, and a fault in it needs one attribute or another.
        return [verdict.path, family, sorted(unusual_attrs(anchor)), verdict.status]
    if verdict.is_specific:
        return [paths.dialect_of(verdict.path), verdict.signature]
    ops = {_family(op) for b in case.program.walk() for op in b.op_names} - set(_FILLERS)
    cause: list[object] = [verdict.path, sorted(ops), passes, verdict.signature]
    if not ops:
        facts = frozenset().union(*reference.facts_of(case).values())
        cause.append(
            sorted(fact for fact in facts if fact in _ODDITIES or fact.startswith(("op=", "dtype=")))
        )
    return cause


def _family(op: str) -> str:
    """TVM implements the forms of an op for one, two and three axes alike."""
    return re.sub(r"[123]d(?=$|_)", "", op)


def _anchor(case: Case) -> Binding | None:
    """The binding that stands for the bug: the last one that could not be replaced by a plain op."""
    gathering = edits.result_tuples(case.program.main)
    bindings = [b for b in case.program.walk() if b.name not in gathering] or list(case.program.walk())
    telling = [b for b in bindings if b.op not in _FILLERS]
    plain = [b for b in bindings if b.op not in STRUCTURAL]
    candidates = telling or plain or bindings
    return candidates[-1] if candidates else None


def _is_condition(fact: str, facts: frozenset[str], anchor: Binding) -> bool:
    """Whether reduction would have taken this fact of the anchor away if the bug did not need it."""
    kind, _, value = fact.partition("=")
    if fact == "negative:axis":
        return "attr:axis" in facts  # Otherwise it is only the op's default.
    if fact in _ODDITIES or fact.startswith(("attr:", "negative:")):
        return True
    if kind == "before":
        newer = [opset for opset in models.versions(anchor) if opset > anchor.attrs[frameworks.OPSET]]
        return newer[:1] == [int(value)]
    if frameworks.of_op(anchor.op) and kind != "dtype" and isinstance(anchor.attrs.get(kind), str):
        return value.isidentifier()
    if kind == "producer":
        return value not in (*PLAIN_OPS, "item", "tuple")
    if kind == "dtype":
        return value not in PLAIN_DTYPES
    if kind == "rank":
        return int(value) > 2
    return fact == "single" and anchor.op == "const"


def conditions(case: Case) -> list[str]:
    """What a reader should know of the reduced case besides its ops, in a few words."""
    anchor = _anchor(case)
    if anchor is None:
        return [f"{param.type} parameter" for param in case.program.main.params]
    words = [anchor.op] if anchor.op in STRUCTURAL else []
    facts = reference.facts_of(case)[anchor.name]
    for fact in sorted(facts):
        if fact == "scalar" and "rank=0" not in facts:
            continue  # Only its result has rank 0, as that of any reduced sum has.
        if frameworks.of_op(anchor.op) and isinstance(anchor.attrs.get(fact.removeprefix("attr:")), str):
            continue  # Another fact gives its value.
        if _is_condition(fact, facts, anchor) and not fact.startswith("producer="):
            words.append(
                fact.removeprefix("dtype=")
                .removeprefix("attr:")
                .replace(":", " ")
                .replace("before=", "opset below ")
            )
    return words


def _trigger(case: Case, anchor: Binding, message: str, in_torch: bool) -> str:
    facts = reference.facts_of(case)[anchor.name]
    needed = sorted(fact for fact in facts if _is_condition(fact, facts, anchor))
    if "kind=float" not in facts and anchor.op not in STRUCTURAL:
        needed.insert(0, "!kind=float")
    # A plain op stands for any, if the message and the conditions keep the matcher narrow without it.
    if anchor.op in PLAIN_OPS and message and needed and not in_torch:
        return " ".join(needed)
    return " ".join([f"op={anchor.op_names[-1]}", *needed])


def _matcher_for_a_schedule(case: Case, failure: Verdict, message: str) -> Matcher:
    """It takes the failures that need these steps and hardly another, or that any steps bring to the same check."""
    steps = tuple(dict.fromkeys(step.name for step in schedules.trace_of(case.spec)))
    options = {"target": [case.spec.target]} if "target" in case.spec.options() else {}
    if failure.is_specific:
        return Matcher((failure.path,), (failure.status,), message=message, options=options)
    symptoms = BY_CHANCE if failure.status in BY_CHANCE else (failure.status,)
    allowed = list(steps)
    if len(steps) > 1:  # One step alone says too little of the cause to stand for longer traces.
        allowed += [name for name, record in PRIMITIVES.items() if record.enables and name not in steps]
    no_other = rf"\A(({'|'.join(allowed)}) .*\n)+\Z"
    return Matcher((failure.path,), symptoms, (), message, steps, options, trace=no_other)


def matcher_for(case: Case, verdicts: Sequence[Verdict]) -> Matcher | None:
    """`verdicts` are the alike failures of the reduced case. None if nothing narrow can be said."""
    first, anchor = verdicts[0], _anchor(case)
    failing, in_torch = tuple(verdict.path for verdict in verdicts), paths.named(first.path).in_torch
    passes = tuple(pipelines.names_on(first.path, case.spec))
    # A signature leaves out the digits and brackets inside a word, too.
    words = [word for word in first.signature.partition(": ")[2].split() if word in first.message]
    message = ".*".join(map(re.escape, words))
    if schedules.trace_of(case.spec):
        return _matcher_for_a_schedule(case, first, message)
    if statement := _shared_statement(first):
        return Matcher(failing, (first.status,), message=f"{message}.*{re.escape(statement)}")
    if not (anchor or message or (first.status == "round-trip" and passes)):
        return None
    triggers = (_trigger(case, anchor, message, in_torch),) if anchor else ()
    if in_torch and triggers:
        return Matcher(failing, ("wrong-value", "wrong-shape", "wrong-dtype", "error"), triggers)
    spec = pipelines.spec_for(first.path, case.spec)
    options = {name: [spec.setting(name)] for name in spec.options()}
    difference = ".*".join(filter(None, first.difference.split(".")))
    return Matcher(failing, (first.status,), triggers, message, passes, options, difference=difference)
