"""The errors by which TVM says that it does not implement something. They count as unsupported."""

from __future__ import annotations

import re

from difftest.catalog import passes, paths
from difftest.ir.outcome import Outcome

# For each dialect, or with no name for both. A path's or a pass's own are in its record.
# Each is a check that TVM makes on purpose, in words that say so.
# `difftest ops` notices if one of them starts to cover something that used to work.
_REFUSALS = {
    "": (r"Unsupported input dtype: (int8|int16|uint\d+)", r"_norm: only support float32 and float16"),
    "relax": (
        r"bfloat16 not supported for",
        # These two are not TVM's. qemu 7.2 crashes on RISC-V's vector conversions that round towards zero,
        # and the libgcc of GCC 12 for RISC-V cannot round a float64 to a float16.
        r"the emulator itself died",
        r"the target's compiler says: undefined reference to .__truncdfhf2",
        r"(have float dtype|must be float|only supports? float).*bfloat16",
        r"Check failed: \((IsFloatType\(\w\.ty\(\)\)|\w\.dtype\(\)\.is_float\(\))\) is false",
        r"do not work for local functions",
        r"NotImplementedError: missing support return_",
        r"the valid momentum range is",
        r"zero_point param datatype should be",
        r"ValueError: [NCDHW]{4,5} layout is not supported",  # Of a resize, once ConvertLayout has changed it.
        # Earlier releases leave dilated transposed convolutions, and symbolic channels, to external back ends.
        r'cannot handle this intrinsic now:\s+(Op\(|ir\.Op\([^(]*name=")relax\.nn\.conv\dd',
    ),
    "relay": (
        r"cannot find ShapeFunc for",
        r"Unsupported data/kernel layout",  # Of a convolution's shape function, which `Any` calls for.
        r"_transpose dilation is not supported",
        r"max_function_args_ > outputsNum",  # SplitArgs was given a limit that no function can meet.
        r"not support dilate now|only support groups == 1 for now",
        # FuseOps requires that SimplifyInference and the QNN passes have run.
        r"TOpPattern has not been registered for (qnn\.|nn\.\w+_norm)",
        r"is currently only supported with Hexagon",
    ),
}


def is_refusal(path: str, stage: str, message: str) -> bool:
    record = paths.named(path)
    by_the_pass = passes.named(record.dialect, stage).refusal
    if by_the_pass and by_the_pass in message:
        return True
    wordings = (*_REFUSALS[""], *_REFUSALS[record.dialect], *record.refusals)
    return any(re.search(wording, message) for wording in wordings)


# What TVM says of a user's module that is not whole, or is not meant for a CPU. A generated program is always both,
# so there each of these is a failure.
_DECLINED = (
    # An op with no legalization, or on a tensor of unknown shape.
    r"cannot handle this intrinsic|cannot emit this Relax operator",
    r"the dtype of both operands must be known",
    r"Cannot find (PackedFunc|ffi::Function)",
)


def is_declined(dialect: str, failure: Outcome) -> bool:
    """Whether TVM, with no setting, declines a user's module or a part of it."""
    if failure.status != "error":
        return False
    by_any_program = is_refusal(paths.vm_of(dialect), failure.stage, failure.message)
    return by_any_program or any(re.search(wording, failure.message) for wording in _DECLINED)
