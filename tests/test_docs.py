"""The manual's examples and generated page are true."""

import json
import re
import runpy
from pathlib import Path

from difftest.inputs.userfiles import read_case
from difftest.ir.spec import Spec
from difftest.ops import unary
from difftest.ops.values import exact

DOCS = Path(__file__).parent.parent / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_catalogue_is_up_to_date():
    assert (DOCS / "known-bugs.md").read_text() == runpy.run_path(DOCS / "catalogue.py")["render"]()


def test_the_example_case_and_spec_are_valid():
    case, spec = examples("formats.md", "json")[0], examples("specs.md", "json")[0]
    assert read_case(json.loads(case), None).program.main.result == "y"
    assert len(list(Spec.from_json(json.loads(spec)).variants())) == 3


def test_the_example_op_works():
    op = eval(examples("architecture.md", "python")[0].strip().rstrip(","), vars(unary))
    assert op.evaluate(None, exact([-1.0, 3.0, 9.0], "float32")).data.tolist() == [0, 3, 6]
