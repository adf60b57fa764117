"""Short ways to write a case, or a file, by hand."""

import numpy as np

from difftest.base import documents
from difftest.inputs import userfiles
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.spec import Spec
from difftest.ir.types import parse_type
from difftest.oracle import reference


def f32(*values):
    return np.array(values, "float32")


def bind(text, *blocks, **attrs):
    """`bind("y = add x x")`, with any blocks and attributes."""
    name, _, op, *args = text.split()
    return Binding(name, op, tuple(args), attrs, blocks)


def block(*bindings, result=None, params=(), dataflow=True):
    """It returns its last binding by default. `params` maps names to types in text."""
    declared = tuple(Param(name, parse_type(text)) for name, text in dict(params).items())
    return Block(declared, bindings, result or bindings[-1].name, dataflow)


def case_of(*bindings, functions=(), spec=None, types=(), result=None, dataflow=True, **inputs):
    """Each keyword is an input. `types` overrides their types, to give them symbols."""
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    params = {name: str(arrays.type_of(value)) for name, value in inputs.items()} | dict(types)
    main = block(*bindings, result=result, params=params, dataflow=dataflow)
    return reference.validated(Case(Program(main, tuple(functions)), (inputs,), spec or Spec()))


def value_of(*bindings, **inputs):
    return reference.expected(case_of(*bindings, **inputs))[0][0]


def saved(case, file):
    documents.write(file, case.to_json())
    return file


def written(file, text, encoding="utf-8"):
    file.write_bytes(text.encode(encoding))
    return file


def subjects_in(session, installs, file, inputs=None, **choices):
    return userfiles.read(session, installs, file, userfiles.Choices(inputs, **choices)).subjects
