"""The frameworks' own tests of their ops, as models. They are read from the installed packages once, and cached."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.edit import edits, models
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.oracle.frameworks import evaluation

_VERSION = 2  # Of the cache. Raise it when this file would collect other models.
_MOST_ELEMENTS = 1500
_LONGEST_AXIS = 7  # Of a test that is too large as it stands.
_MOST_NODES = 20
_SAMPLES = 24  # Of one entry of torch's table.
_MOST_FOR_AN_OP = 40
_MOST_OF_SEVERAL_OPS = 3  # Among those of one op.

# onnx has no test of these ops that difftest can take.
_MORE_OF_ONNX = (
    "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0>(s)",
    "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
    "s = SequenceConstruct(a, b) y = SequenceAt(s, i)",
    "s = SequenceConstruct(a, b, a) y = SequenceErase(s, i)",
    "s = SequenceConstruct(a, b) y = SequenceLength(s)",
    "y = Optional(a)",
    "o = Optional(a) y = OptionalGetElement(o)",
    "y = MeanVarianceNormalization<axes = [0, 1]>(a)",
)


def _array(value: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    if isinstance(value, list):
        return [_array(item) for item in value]
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    if array.size > _MOST_ELEMENTS:
        return array[(slice(_LONGEST_AXIS),) * array.ndim]
    return array


def _of_onnx() -> Iterator[Case]:
    from onnx import parser
    from onnx.backend.test.case.node import collect_testcases

    from difftest.languages import onnx_models
    from difftest.oracle.frameworks import onnx_nodes

    for test in collect_testcases():
        model: Any = test.model
        if len(model.graph.node) > _MOST_NODES or not test.data_sets:
            continue
        # The tests are stamped with the newest opset, which onnxruntime may not have yet.
        for entry in model.opset_import:
            entry.version = min(max(entry.version, onnx_nodes.OLDEST_OPSET), onnx_nodes.newest_opset())
        values = dict(
            zip((declared.name for declared in model.graph.input), map(_array, test.data_sets[0][0]))
        )
        with contextlib.suppress(BadInput, KeyError):
            yield onnx_models.lift(model, values)
    values = {
        "a": np.arange(6, dtype="float32").reshape(2, 3),
        "b": np.full((2, 3), -0.5, "float32"),
        "i": np.array(1),
    }
    for nodes in _MORE_OF_ONNX:
        text = f'<opset_import: ["" : 18]> main (float[2, 3] a, float[2, 3] b, int64 i) => (y) {{ {nodes} }}'
        yield edits.pruned(onnx_models.lift(parser.parse_model(text), values))


def _recordings(entry: Any, sample: Any) -> Iterator[Case]:
    """The ATen calls that the sample comes to, both as written and as torch takes them apart."""
    import torch
    from torch.utils import _pytree

    from difftest.languages import torch_models

    leaves, layout = _pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors: Any) -> Any:
        given = dict(zip(places, tensors))
        args, kwargs = _pytree.tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], layout)
        return entry.op(*args, **kwargs)

    if sum(leaves[place].numel() for place in places) > _MOST_ELEMENTS:
        return
    inputs = [torch_models.to_array(leaves[place]) for place in places]
    for whole_ops in (True, False):
        case = torch_models.lift(call, inputs, whole_ops)[0]
        if len(models.calls(case)) == 1:
            yield case
        elif len(models.calls(case)) <= 4:
            yield from _each_call_alone(reference.retyped(case))


def _each_call_alone(case: Case) -> Iterator[Case]:
    steps = {binding.name for binding in edits.steps(case.program.main)}
    for call in models.calls(case):
        if alone := edits.without(edits.returning(case, [call.name]), steps - {call.name}, expose=False):
            yield alone


def _more_of_torch() -> Iterator[Case]:
    """Torch's table has no entry for these ops, or none whose samples come to them."""
    import torch

    from difftest.languages import torch_models

    aten, random = torch.ops.aten, np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return random.uniform(-1, 1, shape).astype("float32")

    def recorded(call: Any, *inputs: Any) -> Case:
        return torch_models.lift(call, inputs)[0]

    for op in (aten.__and__.Scalar, aten.__or__.Scalar, aten.__xor__.Scalar):
        yield recorded(lambda x, op=op: op(x, 6), np.arange(-3, 9).reshape(3, 4))
    yield recorded(lambda theta: aten.affine_grid_generator(theta, [2, 1, 3, 4], False), floats(2, 2, 3))
    # One layer over three steps of two sequences, with 4 features and a state of 5.
    for op, gates in ((aten.rnn_tanh.input, 1), (aten.gru.input, 3), (aten.lstm.input, 4)):
        for directions in (1, 2):

            def recurrent(
                x: Any, state: Any, *weights: Any, op: Any = op, both: bool = directions == 2
            ) -> Any:
                states = [state, state] if op is aten.lstm.input else state
                return op(x, states, list(weights), True, 1, 0.0, False, both, False)[0]

            weights = []
            for _ in range(directions):
                weights += [floats(5 * gates, 4), floats(5 * gates, 5), floats(5 * gates), floats(5 * gates)]
            yield recorded(recurrent, floats(3, 2, 4), floats(directions, 2, 5), *weights)


def _of_torch() -> Iterator[Case]:
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    yield from _more_of_torch()
    for entry in op_db:
        offered = entry.supported_dtypes("cpu")
        dtype = next((dtype for dtype in (torch.float32, torch.int64) if dtype in offered), None)
        # Some entries need a device, a library or a dtype that is not here, and each says so in its own way.
        with contextlib.suppress(Exception):
            for sample in itertools.islice(entry.sample_inputs("cpu", dtype), _SAMPLES):
                with contextlib.suppress(Exception):
                    yield from _recordings(entry, sample)


def _collected(framework: str) -> dict[str, list[Any]]:
    evaluation.runner_of(frameworks.PREFIXES[framework])
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = [
            case
            for case in (_of_onnx() if framework == frameworks.ONNX else _of_torch())
            if models.calls(case)
        ]
    by_op: dict[str, dict[str, Any]] = {}
    of_several = Counter[str]()
    for case in sorted(cases, key=lambda case: len(models.calls(case))):
        *others, last = models.calls(case)
        if others:
            of_several[last.op] += 1
            if of_several[last.op] > _MOST_OF_SEVERAL_OPS:
                continue
        kept = by_op.setdefault(last.op, {})
        size = sum(array.size for array in case.inputs[0].values())
        if len(kept) < _MOST_FOR_AN_OP and size <= 3 * _MOST_ELEMENTS:
            kept.setdefault(case.program_digest, case.to_json())
    return {op: list(by_op[op].values()) for op in sorted(by_op)}


class OpTests(Mapping[str, list[Case]]):
    """For each op, the models that end in it. Their framework is yet to type them, and may refuse some."""

    def __init__(self, stored: Mapping[str, list[Any]]) -> None:
        self._stored = stored
        self._read: dict[str, list[Case]] = {}

    def __getitem__(self, op: str) -> list[Case]:
        if op not in self._read:
            self._read[op] = []
            for data in self._stored.get(op, ()):
                with contextlib.suppress(BadInput):
                    self._read[op].append(Case.from_json(data))
        return self._read[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


@cache
def of(framework: str) -> OpTests:
    name = f"op-tests-{_VERSION}-{framework}-{importlib.metadata.version(framework)}"
    file = Path(platformdirs.user_cache_dir("difftest"), f"{name}.json")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):  # Jobs start together, and one collects for all.
            with contextlib.suppress(BadInput):
                return OpTests(documents.read(file))
            stored = _collected(framework)
            documents.write_text(file, json.dumps(stored))
            return OpTests(stored)
    except OSError:
        return OpTests(_collected(framework))  # A cache that cannot be written only costs time.
