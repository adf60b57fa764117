"""Exit 1 means a finding, so no fault of difftest's own may end in it."""

import subprocess
import sys

import pytest

FAULTY = """
import builtins, sys
from difftest.cli import main
from difftest.report import reading

def read(folder):
    raise getattr(builtins, sys.argv[2])

reading.read = read
main.main()
"""


@pytest.mark.parametrize("error", ["EOFError", "IndexError"])
def test_a_fault_in_a_command_exits_3(error, tmp_path):
    command = [sys.executable, "-c", FAULTY, "report", error]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 3
    assert error in done.stderr
    assert "a fault in difftest itself" in done.stderr
