"""The errors by which TVM says that it does not implement something. They count as unsupported."""

from __future__ import annotations

import re

# By the start of the path's name. Each is a check that TVM makes on purpose, in words that say so.
# `difftest ops` notices if one of them starts to cover something that used to work.
_REFUSALS = {
    "": (r"Unsupported input dtype: (int8|int16|uint\d+)", r"_norm: only support float32 and float16"),
    "relax.": (
        r"bfloat16 not supported for",
        r"(have float dtype|must be float|only supports? float).*bfloat16",
        r"Check failed: \((IsFloatType\(\w\.ty\(\)\)|\w\.dtype\(\)\.is_float\(\))\) is false",
        r"do not work for local functions",
        r"NotImplementedError: missing support return_",
        r"zero_point param datatype should be",
        r"ValueError: [NCDHW]{4,5} layout is not supported",  # Of a resize, once ConvertLayout has changed it.
        # Earlier releases leave dilated transposed convolutions, and symbolic channels, to external back ends.
        r'cannot handle this intrinsic now:\s+(Op\(|ir\.Op\([^(]*name=")relax\.nn\.conv\dd',
    ),
    "relax.pyfunc": (r"not implemented for '\w+'",),
    "relay.": (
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


# The caller's pattern cannot be made a function. From FuseOps, which picks its own groups, this is a bug.
_BY_STAGE = {"FuseOpsByPattern": "A cyclic dependency detected"}


def is_refusal(path: str, stage: str, message: str) -> bool:
    if stage in _BY_STAGE and _BY_STAGE[stage] in message:
        return True
    patterns = (
        pattern for prefix, group in _REFUSALS.items() if path.startswith(prefix) for pattern in group
    )
    return any(re.search(pattern, message) for pattern in patterns)
