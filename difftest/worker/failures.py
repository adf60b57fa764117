"""Words an exception from TVM as an outcome."""

from __future__ import annotations

import re
import tempfile
import traceback

from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage
from difftest.worker import frontends
from difftest.worker.stages import current

# What `worker.fences` and `worker.children` raise for a kernel that strays, or dies in another process.
_CRASH = re.compile(r"RuntimeError: (?:(?=out of bounds: the kernel )|the kernel died: )(.*)", re.DOTALL)


def _compilers_complaint(output: str) -> str:
    """From its first error on, less the place of each. What comes before may be the whole source."""
    first = re.search(r"\berror\b[^:\n]*: (?:\S+:\d+:\d+: )?|(?=undefined reference)", output)
    complaint = output[first.end() if first else 0 :]
    complaint = re.sub(r"/\S+:\d+:\d+( <Spelling=\S+>)?: ", "", complaint)
    return f"the target's compiler says: {complaint}"


def describe(error: BaseException) -> str:
    """The exception's type and message, without the stack trace that TVM 0.19 puts in front."""
    message = text = str(error).strip()
    if text.startswith("Traceback"):
        parts = re.split(
            r"^  (?:File \".*\", line \d+.*|\d+: .*|      at .*)\n", str(error), flags=re.MULTILINE
        )
        message = parts[-1].strip() or text
    if "Compilation error:\n" in message:
        message = _compilers_complaint(message.rpartition("Compilation error:\n")[2])
    # A scratch folder has another name in every build, and a failure is told from others by its words.
    message = re.sub(rf"{re.escape(tempfile.gettempdir())}/\w+/", "scratch/", message)
    if not message:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"in {frame.name}: {frame.line}"
    return message[:2000] if re.match(r"\w+Error: ", message) else f"{type(error).__name__}: {message[:2000]}"


def outcome_of(error: BaseException) -> Outcome:
    if current.stage == Stage.IMPORT:
        status = "unsupported" if frontends.is_no_fault(error) else "error"
        return Outcome(status, current.stage, f"{describe(error)}\n{frontends.place_of(error)}".strip())
    message = describe(error)
    if crash := _CRASH.match(message):
        return Outcome("crash", current.stage, crash[1])
    status = "round-trip" if current.stage == Stage.COMPARISON else "error"
    return Outcome(status, current.stage, message)
