"""Exports a torch model for the fast route, where torch's own export would take most of the time.

The models that difftest writes call ATen's overloads and nothing else, so their graph is the list of those calls.
Whatever needs more than that is left to torch: data-dependent sizes, and a write in a decomposed model.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.export import graph_signature as signatures
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

# Torch's export puts a check before the first, and makes an alias of the second.
_REWRITTEN = (torch.ops.aten.to, torch.ops.aten.detach)


class _Unusual(Exception):
    """Torch's own export must take this model."""


@functools.cache
def _decompositions() -> Mapping[Any, Callable[..., Any]]:
    return dict(_core_aten_decompositions_post_autograd())


def _in_parts(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of the op's decomposition, or NotImplemented if it has none."""
    # Torch's export would rewrite a write as a copy, and it has rules of its own for which upsampling ops stay whole.
    if op._schema.is_mutable or "upsample" in op.name():
        raise _Unusual
    if op in _decompositions():
        result = _decompositions()[op](*args, **kwargs)
        if result is not NotImplemented:
            return result
    return op.decompose(*args, **kwargs)


class _Tracer(TorchDispatchMode):
    """Makes a node of each call. If it `decomposes`, it first takes apart every op that is not among ATen's core."""

    def __init__(self, decomposes: bool) -> None:
        super().__init__()
        self.graph, self._decomposes = torch.fx.Graph(), decomposes
        self._nodes: dict[int, Any] = {}  # By the address of each one's tensor, which its `meta` keeps alive.

    def note(self, node: Any, value: Any) -> None:
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            node.meta["tensor_meta"] = _extract_tensor_metadata(value)
            self._nodes[id(value)] = node
        else:
            for index, part in enumerate(value):
                self.note(self.graph.call_function(operator.getitem, (node, index)), part)

    def nodes_of(self, values: Any) -> Any:
        return _pytree.tree_map_only(torch.Tensor, lambda tensor: self._nodes[id(tensor)], values)

    def __torch_dispatch__(self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op is torch.ops.aten.sym_size.int:
            return op(*args, **kwargs)  # The answer is a fixed number, a device or a layout.
        if not self._decomposes and op.overloadpacket in _REWRITTEN:
            raise _Unusual
        if self._decomposes:
            if op is torch.ops.aten.detach.default:
                return args[0]  # Fake tensors add these.
            with self:
                result = _in_parts(op, args, kwargs)
            if result is not NotImplemented:
                return result
        node = self.graph.call_function(op, *self.nodes_of((args, kwargs)))
        result = op(*args, **kwargs)
        self.note(node, result)
        return result


class QuickProgram:
    """What TVM's importer reads of an ExportedProgram."""

    def __init__(self, model: Any, example: Sequence[Any], decomposed: bool) -> None:
        self._model, self._example = model, example
        self._tracer, self._fake = _Tracer(decomposed), FakeTensorMode()
        self._inputs: list[Any] = []
        self.graph = self._tracer.graph
        self.constants = self.tensor_constants = self.state_dict = self.range_constraints = dict[str, Any]()
        self.named_buffers, self.named_parameters = model.named_buffers, model.named_parameters

        buffers = {}
        for name, tensor in model.named_buffers():
            buffers[name] = self._placeholder(f"b_{name}", tensor, signatures.InputKind.BUFFER, name)
        args = []
        for name, tensor in zip(model.forward.__code__.co_varnames[1:], example):
            args.append(self._placeholder(name, tensor, signatures.InputKind.USER_INPUT, None))
        # In inference mode torch hands over each call whole, and does not take it apart for autograd first.
        with torch.inference_mode(), self._fake, enable_python_dispatcher(), self._tracer:
            returned = torch.func.functional_call(model, buffers, tuple(args))
        results = self._tracer.nodes_of(tuple(_pytree.tree_leaves(returned)))
        self.graph.output(results)
        if decomposed:
            self.graph.eliminate_dead_code()
        outputs = [
            signatures.OutputSpec(
                signatures.OutputKind.USER_OUTPUT, signatures.TensorArgument(node.name), None
            )
            for node in results
        ]
        self.graph_signature = signatures.ExportGraphSignature(self._inputs, outputs)
        self.graph_module = torch.fx.GraphModule(torch.nn.Module(), self.graph)

    def _placeholder(self, name: str, tensor: Any, kind: Any, target: str | None) -> Any:
        stand_in = self._fake.from_tensor(tensor)
        self._tracer.note(self.graph.placeholder(name), stand_in)
        self._inputs.append(
            signatures.InputSpec(kind, signatures.TensorArgument(name), target, persistent=True)
        )
        return stand_in

    def module(self) -> Any:
        """It takes the model's buffers before its inputs."""
        return self.graph_module

    def run_decompositions(self) -> Any:
        try:
            return QuickProgram(self._model, self._example, decomposed=True)
        except Exception:
            return torch.export.export(self._model, self._example).run_decompositions()


def export(model: Any, example: Sequence[Any]) -> Any:
    try:
        return QuickProgram(model, example, decomposed=False)
    except Exception:
        return torch.export.export(model, example)
