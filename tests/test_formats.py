"""Case files and specs: what is read, and what is refused with its place."""

import copy
import json

import numpy as np
import pytest
from handwritten import bind, case_of, f32
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.base.errors import BadInput
from difftest.bugs.matchers import Matcher
from difftest.generate.cases import batch
from difftest.inputs.userfiles import read_case
from difftest.ir import arrays, dtypes
from difftest.ir.dims import parse_dim, symbol
from difftest.ir.spec import Spec
from difftest.ir.types import parse_type
from difftest.languages import support
from difftest.languages.source import Abilities, array_literal

GOOD = case_of(bind("y = sum x", axis=(0,)), x=f32(1, 2)).to_json()


def test_dimensions_have_a_normal_form():
    n, m = symbol("n"), symbol("m")
    assert (n + 1) * (m + 2) == parse_dim("2 + m + n*2 + m*n") == parse_dim(str((m + 2) * (1 + n)))
    assert n * 0 == 0


@pytest.mark.parametrize(
    "text", ["bool[]", "(int8[2,n], (float32[2*n + 1]))", "fn(list<int32[1]>) -> int32[1]"]
)
def test_types_read_back(text):
    assert str(parse_type(text)) == text


@given(st.sampled_from(dtypes.NUMBERS), st.binary(min_size=48, max_size=48))
def test_every_bit_pattern_survives_json_and_source(dtype, raw):
    array = np.frombuffer(raw, dtypes.numpy_dtype(dtype)).reshape(2, -1)
    with np.errstate(all="ignore"):
        numbers = ~np.isnan(array)
        for back in (
            arrays.from_json(json.loads(json.dumps(arrays.to_json(array)))),
            eval(array_literal(array)),
        ):
            assert back[numbers].tobytes() == array[numbers].tobytes()
            assert np.isnan(back[~numbers]).all()


def test_drawn_specs_survive_json():
    specs = [case.spec for index in range(6) for case in batch(0, index, 15)]
    assert any(p.args for spec in specs for p in spec.passes)
    assert [Spec.from_json(json.loads(json.dumps(spec.to_json()))) for spec in specs] == specs


def edited(path, value):
    data = target = copy.deepcopy(GOOD)
    *parents, last = path
    for key in parents:
        target = target[key]
    target[last] = value
    return data


BINDING = ("main", "bindings", 0)


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        (("version",), 2, "format version 2.*upgrade"),
        (("spec", "version"), 9, "spec: this spec has format version 9"),
        (("spec", "opt_levle"), 1, "unknown field 'opt_levle'; did you mean 'opt_level'"),
        (
            ("spec", "passes"),
            [{"dialect": "relax", "name": "X();import os"}],
            r"passes\[0\].*not the name of a pass",
        ),
        ((*BINDING, "op"), "summ", "y = summ: unknown op 'summ'; did you mean 'sum'"),
        ((*BINDING, "type"), "int32[]", r"the type is float32\[\], not int32\[\]"),
        ((*BINDING, "attrs", "axis"), [3], "y = sum: axis 3 is out of range for rank 1"),
        ((*BINDING, "attrs", "keepdims"), "__import__('os')", "keepdims cannot be"),
        ((*BINDING, "op"), "opaque", "cannot hold an opaque binding"),
        ((*BINDING, "args"), ["z"], "z is not defined"),
        ((*BINDING, "name"), "y; import os", r"bindings\[0\].*is not a name"),
        (("inputs", 0, "x", "data"), [1], r"inputs\[0\]: x: float32\[2\] needs 2 elements"),
        (
            ("inputs", 0, "x"),
            {"type": "float32[1]", "data": [1]},
            r"x must be float32\[2\], but the value given is float32\[1\]",
        ),
        (("inputs", 0, "x", "type"), "float32[99999,99999]", "larger than the limit"),
        (("main", "params", 0, "type"), "(" * 500, "nested deeper than the limit"),
        (("main", "bindings"), [{"name": "y", "op": "abs"}] * 30_000, "more than the limit"),
        (BINDING, {"name": "y", "op": "zeros", "attrs": {"shape": [10**6, 10**6]}}, "larger than the limit"),
    ],
)
def test_a_bad_case_is_refused_with_its_place(path, value, complaint):
    with pytest.raises(BadInput, match=complaint):
        read_case(edited(path, value), None)


def test_an_empty_list_does_not_stand_for_a_missing_attribute():
    with pytest.raises(BadInput, match="strides cannot be empty"):
        case_of(bind("y = strided_slice x", axes=(0,), begin=(0,), end=(1,), strides=()), x=f32(1))


def test_endless_recursion_is_refused():
    body = {"params": [{"name": "p", "type": "float32[2]"}], "result": "r"}
    body["bindings"] = [{"name": "r", "op": "call", "args": ["p"], "attrs": {"function": "f"}}]
    data = edited(BINDING, {"name": "y", "op": "call", "args": ["x"], "attrs": {"function": "f"}})
    with pytest.raises(BadInput, match="nested deeper"):
        read_case(data | {"functions": [{"name": "f", "returns": "float32[2]", "body": body}]}, None)


def places(data, path=()):
    items = data.items() if isinstance(data, dict) else enumerate(data[:6]) if isinstance(data, list) else ()
    return [place for key, value in items for place in ((*path, key), *places(value, (*path, key)))]


DOCUMENTS = [case.to_json() for index in range(8) for case in batch(1, index, 12)]
JUNK = [None, True, -1, 0, 7, 1.5, "", "x", "'); boom('", [], [0], [-1, 9], ["x"], [None], {}, {"dim": "q"}]


@given(st.randoms(use_true_random=True), st.sampled_from(JUNK))
@settings(max_examples=1500)
def test_a_damaged_case_is_read_or_refused_and_never_becomes_code(random, junk):
    data = target = copy.deepcopy(random.choice(DOCUMENTS))
    everywhere = places(data)
    *parents, last = random.choice(
        [p for p in everywhere if "attrs" in p] or everywhere if random.random() < 0.7 else everywhere
    )
    for key in parents:
        target = target[key]
    target[last] = junk
    try:
        case = read_case(data, None)
    except BadInput:
        return
    for dialect in ("relax", "relay"):
        if not support.program_obstacle(case.program, f"{dialect}.vm", Abilities()):
            code = compile(support.lower(case.program, dialect, Abilities()).code, "source", "exec")
            assert "boom" not in code.co_names


def test_a_matcher_that_would_hide_everything_is_refused():
    with pytest.raises(BadInput, match="would hide every failure"):
        Matcher.from_json({"paths": ["relax.vm"], "symptoms": ["wrong-value"]})
