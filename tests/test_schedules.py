"""The path `tir.schedule`: traces as data, fences, small kernels, reduction, and scripts that schedule."""

import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, case_of, saved

from difftest.base.errors import BadInput
from difftest.bugs.matchers import Matcher
from difftest.catalog import pipelines, routing, schedules
from difftest.catalog.paths import PATHS
from difftest.generate.schedules import batch
from difftest.inputs.userfiles import read_case
from difftest.ir.spec import Pass, Spec
from difftest.ir.traces import LAYOUTS, layout_map
from difftest.languages import kernel
from difftest.ops.registry import OPS
from difftest.subjects.programs import ProgramSubject
from difftest.triage import identity, narrowing

PATH = "tir.schedule"


def step(name, **args):
    return Pass("tir", name, args)


def loop(depth):
    return {"block": 0, "loop": depth}


def product(*trace, rows=13, check_bounds=True):
    case = case_of(bind("z = matmul x y"), x=np.ones((rows, 2), "float32"), y=np.ones((2, 3), "float32"))
    return replace(case, spec=Spec((Pass("relax", "LegalizeOps"), *trace), check_bounds=check_bounds))


# A bug of TVM 0.25 to 0.27: the block that rfactor adds lacks the condition of an uneven split.
SPLIT = step("split", loop=loop(0), factors=[None, 4])
RFACTOR = step("rfactor", loop=loop(-1), factor_axis=0)
BYSTANDERS = (step("unroll", loop=loop(1)), step("fuse", loops=[loop(0), loop(0)]))


def test_a_refused_primitive_is_no_failure(session, current):
    refused = step("compute_inline", block={"block": 0})
    (verdict,) = session.check(current, product(SPLIT, refused), [PATH])
    assert verdict.status == "compared"
    assert [call.code for call in verdict.calls if call.name] == [
        "sch.split(loop=sch.get_loops('matmul')[0], factors=[None, 4])"
    ]


@pytest.mark.parametrize("route", ["fast", "alone"])
def test_a_stray_write_is_a_failure_though_the_values_are_right(session, current, route):
    (verdict,) = session.check(current, product(SPLIT, RFACTOR), [PATH], route)
    assert (verdict.status, verdict.message) == (
        "crash",
        "out of bounds: the kernel matmul writes outside its operand 2",
    )
    assert session.check(current, product(SPLIT, RFACTOR, rows=12), [PATH], route)[0].status == "compared"


def test_a_trace_is_narrowed_before_it_is_matched(session, current):
    subject = ProgramSubject(product(SPLIT, RFACTOR, *BYSTANDERS))
    (failure,) = subject.check(session, current, [PATH], "fast")
    narrow, failure = narrowing.narrowed(session, current, subject, failure, "fast")
    assert narrow.passes(PATH) == ["split", "rfactor"]
    matcher = identity.matcher_for(narrow.case, [failure])
    assert Matcher.from_json(matcher.to_json()).recognises(narrow.case, failure)
    # A failure that needs another primitive too is another bug.
    assert not matcher.recognises(subject.case, failure)


SCRIPT = """
import numpy as np
import tvm
from tvm import te

x = te.placeholder((24,), "float32", name="x")
doubled = te.compute((24,), lambda k: x[k] * 2, name="doubled")
y = te.compute((24,), lambda k: doubled[k] + 1, name="y")
sch = tvm.s_tir.Schedule(te.create_prim_func([y, x]))
sch.storage_align("doubled", 0, 0, 4, 0)
sch.transform_layout("doubled", ("write", 0), lambda i: (i % 5, i // 5), pad_value=0.0)
sch.reverse_compute_at("y", sch.get_loops("doubled")[1])
tvm.compile(sch.mod, "llvm")(tvm.runtime.empty((24,)), tvm.runtime.tensor(np.arange(24, dtype="float32")))
"""


def test_a_script_that_schedules_is_reduced_to_the_calls_that_matter(cli, tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    done = cli("run", "mine.py", "--no-known", "--json", "--out", "out")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["paths"], finding["target"]) == (1, [PATH], "llvm")
    assert finding["passes"] == ["transform_layout", "reverse_compute_at"]
    repro = (tmp_path / "out" / finding["repro"]).read_text()
    assert re.findall(r"(?m)^sch\.(\w+)", repro) == ["work_on", *finding["passes"]]
    folder = (tmp_path / "out" / finding["repro"]).parent
    again = cli("run", folder / "module.py", "--spec", folder / "spec.json", "--json")
    assert [bool(found["known"]) for found in json.loads(again.stdout)["findings"]] == [True]


def test_a_case_with_a_trace_is_stored_and_routed(tmp_path):
    case = product(SPLIT, RFACTOR)
    again = read_case(json.loads(saved(case, tmp_path / "case.json").read_text()), None)
    assert (again.digest, routing.paths_for(again, PATHS)) == (case.digest, [PATH])
    assert product(SPLIT).search_digest != case.search_digest


@pytest.mark.parametrize(
    ("name", "args", "complaint"),
    [
        ("transform_layout", {"index_map": {"rank": 1, "map": ["__import__('os')"]}}, "is not arithmetic"),
        ("transform_layout", {"index_map": {"rank": 1, "map": ["i0 ** 99"]}}, "is not arithmetic"),
        ("transform_layout", {"index_map": {"rank": 1, "map": ["i1"]}}, "is not arithmetic"),
        ("annotate", {"ann_key": "pragma_import_c", "ann_val": "int x;"}, "whole number"),
        ("ApplyDefaultSchedule", {"rules": ["gpu.Matmul(); print"]}, "unknown rule"),
        ("split", {"loop": {"block": "0"}}, "must be of the type int"),
        ("split", {"disable_predication": True}, "promises no result"),
        ("unsafe_set_dtype", {}, "unknown primitive"),
    ],
)
def test_a_trace_holds_only_data_and_only_what_must_keep_the_result(name, args, complaint):
    with pytest.raises(BadInput, match=complaint):
        pipelines.check(
            Spec.from_json({"version": 1, "passes": [{"dialect": "tir", "name": name, "args": args}]})
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_each_element_a_place_of_its_own(layout):
    indices = layout_map({"layout": layout, "axis": 0, "factor": 3}, [7, 4])
    places = {tuple(eval(text, {"i0": i, "i1": j}) for text in indices) for i, j in np.ndindex(7, 4)}
    assert len(places) == 28 and min(map(min, places)) == 0


def test_a_small_kernel_is_one_expression_and_agrees_with_python(session, current):
    three = np.array(-3, "int32")
    case = case_of(
        bind("i = arange", start=-5, end=6, dtype="int32"),
        bind("c = const", value=three),
        bind("q = floor_divide i c"),
        bind("r = mod i c"),
        bind("z = subtract q r"),
    )
    case = replace(case, spec=Spec(one_kernel="select"))
    assert "TIR.truncmod(v0, v1)" in kernel.lower(case.program, "select").code
    (verdict,) = session.check(current, case, [PATH])
    assert verdict.status == "compared"
    assert verdict.results[0][0].tolist() == [i // -3 - int(np.fmod(i, -3)) for i in range(-5, 6)]


def test_a_batch_repeats_and_tvm_accepts_most_of_it(session, current):
    cases = batch(1, 0, tuple(OPS), ["llvm"])
    assert [case.digest for case in cases] == [case.digest for case in batch(1, 0, tuple(OPS), ["llvm"])]
    assert any(case.spec.one_kernel for case in cases)
    drawn, accepted, statuses = 0, 0, Counter()
    for case in cases[::2]:
        (verdict,) = session.check(current, case, [PATH], "fast")
        statuses[verdict.status] += 1
        drawn += len(schedules.trace_of(case.spec))
        accepted += sum(bool(call.name) for call in verdict.calls)
    assert accepted > drawn / 2 and statuses["compared"] > 0.8 * statuses.total()


def test_fuzz_counts_primitives_and_targets(cli):
    done = cli("fuzz", "--path", PATH, "--seed", 1, "--programs", 10, "--jobs", 1, "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["programs"], list(summary["targets"])) == (0, 10, ["llvm"])
    assert summary["paths"][PATH]["compared"] == summary["targets"]["llvm"]["compared"] > 5
    assert summary["passes"]["split"]["changed"]
