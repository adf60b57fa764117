"""What people's folders, editors and typing do to input, and what they are told."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from difftest.base import limits
from difftest.base.errors import BadInput
from difftest.bugs import known, spelling
from difftest.campaign import settings
from difftest.campaign.tally import Tally
from difftest.cli import main
from difftest.commands import campaigns
from difftest.generate.cases import batch
from difftest.oracle import reference
from difftest.report import terminal
from difftest.runner import installs
from difftest.runner.installs import Install

ROOT = Path(__file__).parent.parent
ENTRY = ROOT / "corpora/known/erf-float64.json"
ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"


def test_a_known_bug_folder_is_read_whatever_else_a_desktop_leaves_in_it(tmp_path):
    folder = tmp_path / ".config" / "known"
    (folder / ".ipynb_checkpoints").mkdir(parents=True)
    (folder / "old.json").mkdir()
    (folder / "old.json/Mine.JSON").write_bytes(ENTRY.read_bytes())
    for junk in ("._Mine.json", ".DS_Store", ".ipynb_checkpoints/mine.json"):
        (folder / junk).write_bytes(b"\x00\x05\x16\x07\xff")
    (folder / ".#mine.json").symlink_to("nowhere")
    assert known.load([folder])[-1].name == "Mine"


@pytest.mark.parametrize(
    ("matcher", "complaint"),
    [
        (
            {"triggers": ["op=erf", "op=erf scaler"]},
            r"triggers\[1\]: unknown fact 'scaler'; did you mean 'scalar'",
        ),
        ({"triggers": ["dtpye=float64"]}, "did you mean 'dtype='"),
        ({"triggers": ["op=erf|conv2d"]}, "did you mean 'nn.conv2d'"),
        ({"triggers": ["!dtype=flaot64"]}, "did you mean 'float64'"),
        ({"triggers": ["attr:keepdim"]}, "did you mean 'keepdims'"),
        ({"triggers": ["keepdims=true"]}, "did you mean 'True'"),
        ({"triggers": ["axis=1"]}, "use attr:axis"),
        ({"triggers": ["operand1=limits"]}, "did you mean 'limit'"),
        ({"triggers": ["op=erf, dtype=float64"]}, "unknown value of op 'erf,'"),
        ({"passes": ["FuseOp"]}, "did you mean 'FuseOps'"),
        ({"options": {"opt-level": [3]}}, "did you mean 'opt_level'"),
    ],
)
def test_a_matcher_that_could_never_match_is_refused(tmp_path, matcher, complaint):
    data = json.loads(ENTRY.read_text())
    data["bug"]["matcher"] |= matcher
    (tmp_path / "mine.json").write_text(json.dumps(data))
    with pytest.raises(BadInput, match=f"mine.json: bug: matcher: .*{complaint}"):
        known.read(tmp_path / "mine.json")


def test_every_fact_that_a_binding_has_can_be_written_in_a_trigger():
    for case in batch(0, 0, 20):
        for facts in reference.facts_of(case).values():
            for fact in facts:
                spelling.check_word(fact)
    # Flags that these programs happen to lack are found in the source.
    source = (ROOT / "difftest/ops/facts.py").read_text()
    for flag in re.findall(r'(?:^ +|yield )"([a-z-]+)"(?::|$)', source, re.MULTILINE):
        spelling.check_word(flag)


def test_no_escape_sequence_reaches_the_terminal(tmp_path, capsys, monkeypatch):
    terminal.say(ESCAPES)
    terminal.show(ESCAPES)
    terminal.table(["cause"], [[ESCAPES]])
    data = json.loads(ENTRY.read_text())
    data["main"]["bindings"][0]["op"] = ESCAPES
    (tmp_path / "case.json").write_text(json.dumps(data))
    monkeypatch.setattr(sys, "argv", ["difftest", "show", str(tmp_path / "case.json")])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="2"):
        main.main()
    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable() and printed.count(r"\x1b]0;title") >= 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("rest", "seed"), [("", None), ("broken = ", None), ("[tool.difftest]\nseed = 4", 4)]
)
def test_the_rest_of_a_pyproject_is_not_ours_to_refuse(tmp_path, encoding, rest, seed):
    text = f'[project]\nauthors = [{{name = "René"}}]\ndependencies = ["difftest"]\n{rest}\n'
    (tmp_path / "pyproject.toml").write_text(text, encoding, newline="\r\n")
    assert settings.read(tmp_path).get("seed") == seed


@pytest.mark.parametrize("seconds", ["inf", "1e300"])
def test_an_endless_timeout_is_the_longest_one(tmp_path, monkeypatch, seconds):
    (tmp_path / "pyproject.toml").write_text(f"[tool.difftest]\ntimeout = {seconds}\n")
    given = []
    monkeypatch.setattr(campaigns, "fuzz", lambda flags, *_: given.append(flags["timeout"]))
    CliRunner().invoke(main.app, ["fuzz", "--timeout", seconds])
    assert given == [settings.read(tmp_path)["timeout"]] == [limits.MAX_TIMEOUT_SECONDS]


def test_an_endless_time_is_refused():
    with pytest.raises(BadInput, match="too long"):
        settings.parse_duration("9" * 400)


def test_relay_is_to_be_added_only_if_it_is_not_there(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_HOME", str(tmp_path))
    assert "difftest tvm add 0.19" in installs.how_to_get_relay()
    installs.save(Install("0.19", sys.executable))
    assert "--tvm 0.19" in installs.how_to_get_relay()


def test_a_path_that_ran_a_program_is_not_said_to_be_unable_to():
    counts = {"relax.vm": {"unsupported": 1}}
    assert "none of the chosen paths" in Tally(counts).why_nothing_was_compared()
    counts["relax.json"] = {"inconclusive": 1}
    assert "inconclusive on relax.json" in Tally(counts).why_nothing_was_compared()
