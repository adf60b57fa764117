"""Why an install, a path or this machine cannot follow a compile spec."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from difftest.catalog.targets import parse_target
from difftest.ir import call_patterns
from difftest.ir.outcome import dialect_of
from difftest.ir.spec import CONVENTIONS, Spec
from difftest.runner.probing import ProbedInstall

_LINUX_NAMES = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm"}


def _plain(feature: str) -> str:
    return re.sub(r"[_.-]", "", _LINUX_NAMES.get(feature, feature))


@cache
def _host_features() -> frozenset[str]:
    try:
        flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        flags = None
    return frozenset(map(_plain, flags[1].split() if flags else ()))


def target_refusal(text: str, tvm: ProbedInstall) -> str | None:
    """Code with an instruction that this CPU lacks would crash, through no fault of TVM's."""
    target = parse_target(text)
    if "mcpu" in target and target["mcpu"] not in tvm.facts["cpus"]:
        return f"this TVM's LLVM has no CPU named {target['mcpu']} of this machine's kind"
    wanted = [*tvm.facts["cpus"].get(target.get("mcpu"), "").split()]
    wanted += [feature[1:] for feature in target.get("mattr", ()) if feature[0] == "+"]
    lacking = [feature for feature in wanted if _plain(feature) not in _host_features()]
    return f"this machine's CPU lacks {', '.join(lacking)}" if lacking else None


def offered(spec: Spec, tvm: ProbedInstall) -> Spec:
    """The spec less the settings that `refusal` would name because this install, or this machine, lacks them."""
    return replace(
        spec,
        passes=tuple(p for p in spec.passes if tvm.offers(p)),
        backend_options=tuple(option for option in spec.backend_options if option[0] in tvm.facts["options"]),
        pipeline="fused" if spec.pipeline == "target" and not tvm.facts["target_pipeline"] else spec.pipeline,
        target="llvm" if target_refusal(spec.target, tvm) else spec.target,
    )


def refusal(spec: Spec, tvm: ProbedInstall, path: str) -> str | None:
    """`spec` holds only the settings that reach the path."""
    if dialect_of(path) == "relay":
        if spec.opt_level == 0 and path in ("relay.vm", "relay.reload"):
            return "Relay's VM compiler needs an opt level of at least 1"
        if spec.min_group_size:
            return "Relay fuses inside its build, which has no least group size"
    if spec.pipeline == "target" and not tvm.facts["target_pipeline"]:
        return "this TVM has no pipeline for each target"
    for p in spec.passes:
        if not tvm.offers(p):
            return f"this TVM has no {p.name}"
        for op in call_patterns.ops_in(p.args.get("patterns", []) if p.name == call_patterns.PASS else []):
            if f"relax.{op}" not in tvm.facts["registered"]:
                return f"a pattern names {op}, which this TVM lacks"
        if p.name == "ToMixedPrecision" and (p.args.get("fp16_input_names") or "bfloat16" in p.args.values()):
            return "the precision policy covers conversion to float16 inside main only"
    if sum(p.name in CONVENTIONS for p in spec.passes) > 1:
        return "only one pass may change main's signature"
    for name, _ in spec.backend_options:
        if name not in tvm.facts["options"]:
            return f"this TVM has no option {name}"
    return target_refusal(spec.target, tvm)
