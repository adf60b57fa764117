"""The closing summary's wording."""

import pytest

from difftest.campaign.results import Results
from difftest.report import terminal


@pytest.mark.parametrize(("count", "ending"), [(1, ""), (2, "s")])
def test_a_noun_agrees_with_its_count(tmp_path, capsys, count, ending):
    with Results(tmp_path) as results:
        summary = results.to_json()
    summary |= {"programs": count, "stock": count, "seed": 0, "ops": dict.fromkeys(["add", "exp"][:count], 1)}
    terminal._show_paths(summary)
    terminal._show_coverage(summary)
    shown = capsys.readouterr().out
    for phrase in ("{} program{}, ", "{} op{} and ", "{} program{} took"):
        assert phrase.format(count, ending) in shown
