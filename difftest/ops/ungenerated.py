"""Why no program holds some of the ops that Relax registers. A test asks for a reason for each."""

from __future__ import annotations

from fnmatch import fnmatchcase

_REASONS = {
    "ccl.* dist.*": "it needs several workers",
    "hint_on_device to_vdevice": "it needs several devices",
    "builtin.alloc_tensor memory.alloc_* memory.kill_* vm.* call_builtin_with_ctx null_value": (
        "only TVM's own lowering writes it, and every build runs that"
    ),
    "memory.ensure_zero_offset": "it is for a view at an offset, which a CPU's kernels refuse as misaligned",
    "call_tir_inplace": "DataflowUseInplaceCalls writes it, where it can prove that nothing else reads the operand",
    "call_pure_packed call_inplace_packed": "the lowering of unique and of shapes writes such calls",
    "call_tir_with_grad builtin.stop_lift_params": "only the pass that it is meant for can remove it",
    "vision.*non_max_suppression": "TVM does not say how it orders equal scores, or what fills the rest of its result",
    "make_closure invoke_closure invoke_pure_closure": "LambdaLift writes it, for every closure of a program",
    "ewise_fma wrap_param nn.attention_var_len": "TVM cannot lower it without an external back end",
    "multinomial_from_uniform": "on a CPU, TVM lowers it to a sampler whose result is not that of its definition",
    "print assert_op call_py_func": "it is impure, and a program here is a pure function",
}


def stated_reason(op: str) -> str | None:
    for patterns, reason in _REASONS.items():
        if any(fnmatchcase(op, pattern) for pattern in patterns.split()):
            return reason
    return None


def why_not_generated(op: str) -> str:
    return stated_reason(op) or "difftest has no reference for it: declare one with difftest.extend"
