"""Whether a run came to its end, and when."""

from __future__ import annotations

import time
from typing import Any

from difftest.campaign import merging
from difftest.campaign.feed import Part
from difftest.campaign.results import Results
from difftest.report.text import duration


def when(state: dict[str, Any]) -> str | None:
    """None if the record has no time. That of its file would not do, since a copy or a download changes it."""
    if "saved" not in state:
        return None
    verb = "merged" if merging.is_merged(state) else "saved"
    return time.strftime(f"{verb} %Y-%m-%d %H:%M UTC", time.gmtime(state["saved"]))


def _share_of_time(state: dict[str, Any]) -> str:
    if not state.get("until"):
        return ""
    return f" after {duration(state.get('seconds', 0))} of its {duration(state['until'])}"


def was_killed(state: dict[str, Any]) -> bool:
    if "finished" in state:
        return not state["finished"]
    # An early release's record shows it only by the time that was not used.
    return bool(state.get("until")) and state.get("seconds", 0) < 0.9 * state["until"] - 5


def why_unfinished(results: Results, running: bool) -> list[str]:
    """A sentence for each reason. There is none if the run did all that it was asked."""
    state, reasons = results.state, []
    if running:
        return ["This run is still going. The report shows what it has saved so far."]
    if results.interrupted:
        reasons.append(f"This run is unfinished: it was interrupted{_share_of_time(state)}.")
    elif was_killed(state):
        reasons.append(f"This run is unfinished: it was killed or broke off{_share_of_time(state)}.")
    if merging.is_merged(state):
        if missing := merging.missing_parts(state):
            reasons.append(f"These shards are missing: {', '.join(map(str, missing))}.")
        # Only a part's numbers are shown, since Markdown takes a notice as it is.
        if killed := [str(Part.parse(part)) for part in state.get("unfinished_parts", ())]:
            reasons.append(f"These shards are unfinished: {', '.join(killed)}.")
    return reasons
