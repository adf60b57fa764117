"""The example workflow for GitHub Actions."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

TEXT = (Path(__file__).parent.parent / "docs/nightly.yml").read_text()
JOBS = yaml.safe_load(TEXT)["jobs"]
# The first version of each whose action.yml says `using: node24`.
ON_NODE_24 = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}


def artifact(run, expired=False, **fields):
    usual = {"id": run, "repository_id": 1, "head_repository_id": 1, "head_branch": "main"}
    return {"expired": expired, "workflow_run": usual | fields}


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(
    ("pages", "chosen"),
    [
        ([[]], ""),
        ([[artifact(100)]], ""),
        ([[artifact(101), artifact(100), artifact(9)], [artifact(98)]], "98"),
        ([[artifact(99, head_branch="try"), artifact(98, head_repository_id=2), artifact(97)]], "97"),
        ([[artifact(99, expired=True)]], ""),
    ],
)
def test_the_baseline_is_the_latest_earlier_run_of_the_branch(tmp_path, pages, chosen):
    """In run 100, with a function in place of `gh`."""
    (tmp_path / "pages").write_text("".join(json.dumps({"artifacts": page}) for page in pages))
    (step,) = JOBS["baseline"]["steps"]
    env = {
        "PATH": os.environ["PATH"],
        "GITHUB_RUN_ID": "100",
        "GITHUB_REF_NAME": "main",
        "GITHUB_OUTPUT": "out",
    }
    script = "gh() { cat pages; }\n" + step["run"]
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        check=True,
    )
    assert (tmp_path / "out").read_text() == f"run={chosen}\n"
    assert ("::warning::" in done.stdout) == (not chosen)


def test_the_baseline_outlasts_a_week_and_the_actions_run_on_node_24():
    (kept,) = [step["with"] for step in JOBS["report"]["steps"] if "upload-artifact" in step.get("uses", "")]
    (fetched,) = [
        step["with"] for step in JOBS["fuzz"]["steps"] if "download-artifact" in step.get("uses", "")
    ]
    assert (
        kept["name"] == fetched["name"] and f"?name={kept['name']}&" in TEXT and kept["retention-days"] == 90
    )
    for action, version in re.findall(r"uses: actions/(\S+)@v(\d+)", TEXT):
        assert int(version) >= ON_NODE_24[action]
