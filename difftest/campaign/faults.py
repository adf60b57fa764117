"""A fault of difftest's own on one subject costs a run only that subject."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from difftest.base.errors import BadInput, HarnessError
from difftest.campaign.results import Results, stored_case
from difftest.subjects.subject import Subject


@contextlib.contextmanager
def contained(results: Results, name: str, subject: Subject | None = None) -> Iterator[None]:
    """An exception inside is saved under `harness_errors/`, with the case, and the run goes on to exit 3."""
    try:
        yield
    except (BadInput, HarnessError, OSError):
        raise  # A bad file, a broken install or a full disk is no fault of one subject's.
    except Exception:
        results.keep(
            "harness_errors", name, stored_case(subject) if subject else None, traceback.format_exc()
        )
