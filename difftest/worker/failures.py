"""Words an exception from TVM as an outcome."""

from __future__ import annotations

import re
import traceback

from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage
from difftest.worker import frontends
from difftest.worker.stages import current


def describe(error: BaseException) -> str:
    """The exception's type and message, without the stack trace that TVM 0.19 puts in front."""
    message = text = str(error).strip()
    if text.startswith("Traceback"):
        parts = re.split(
            r"^  (?:File \".*\", line \d+.*|\d+: .*|      at .*)\n", str(error), flags=re.MULTILINE
        )
        message = parts[-1].strip() or text
    if not message:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"in {frame.name}: {frame.line}"
    return message[:2000] if re.match(r"\w+Error: ", message) else f"{type(error).__name__}: {message[:2000]}"


def outcome_of(error: BaseException) -> Outcome:
    if current.stage == Stage.IMPORT:
        status = "unsupported" if frontends.is_no_fault(error) else "error"
        return Outcome(status, current.stage, f"{describe(error)}\n{frontends.place_of(error)}".strip())
    status = "round-trip" if current.stage == Stage.COMPARISON else "error"
    return Outcome(status, current.stage, describe(error))
