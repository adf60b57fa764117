"""Exports a module as an op list, and imports it back. `docs/oplist.md` describes the format.

This is difftest's code and not TVM's, so whatever goes wrong in the stage `OP_LIST` is never a finding.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker import modules
from difftest.worker.compat import attribute_layout, relay, same_structure
from difftest.worker.flattening import (
    Call,
    Graph,
    Tensor,
    Tree,
    Unrepresentable,
    flatten,
    leaves,
    tensors,
    unused_name,
)
from difftest.worker.literals import Reader, Writer, read_array, write_array
from difftest.worker.messages import Copy, Export, Exported, Import, Imported
from difftest.worker.stages import stage

Ops = list[dict[str, Any]]
Manifest = dict[str, Any]


def _mapped(function: Any, tree: Any) -> Any:
    return [_mapped(function, part) for part in tree] if isinstance(tree, list) else function(tree)


class _Exporter:
    def __init__(self, graph: Graph, parameters: Collection[str]) -> None:
        self.graph, self.parameters, self.writer = graph, parameters, Writer()
        self.names = {tensor: tensor.name for tensor in tensors(list(graph.params.values()))}
        self.taken = set(self.names.values())
        self.ops: Ops = []
        self.calls: dict[str, Any] = {}

    def name(self, tensor: Tensor) -> str:
        if tensor not in self.names:
            name = f"{'v' if tensor.data is None else 'c'}{len(self.names)}"
            self.names[tensor] = unused_name(name, self.taken) if name in self.taken else name
            self.taken.add(self.names[tensor])
        return self.names[tensor]

    def tensor(self, tensor: Tensor) -> dict[str, Any]:
        constant = tensor.data is not None
        role = "constant" if constant else "parameter" if tensor.name in self.parameters else "activation"
        meta = {"data": write_array(tensor.data)} if constant else {}
        return {"name": self.name(tensor), "var_type": role, **self.writer.type(tensor.type), "meta": meta}

    def append(self, type_: str, attrs: dict[str, Any], inputs: Tree, outputs: Tree) -> str:
        name = f"{type_}@{len(self.ops)}"
        ends = {"inputs": tensors(inputs), "outputs": tensors(outputs)}
        listed = {end: [self.tensor(tensor) for tensor in ends[end]] for end in ends}
        self.ops.append({"name": name, "type": type_, "attrs": attrs, **listed})
        return name

    def call(self, call: Call) -> None:
        key, fields = attribute_layout(call.attrs) if call.attrs is not None else (None, [])
        written = {name: self.writer.value(getattr(call.attrs, name)) for name in fields}
        attrs = {name: plain for name, (plain, _) in written.items()}
        declared = [str(argument.name) for argument in call.op.arguments] if call.op is not None else []
        places = iter(range(len(tensors(call.args))))
        args = []
        for index, arg in enumerate(call.args):
            if len(tensors(arg)) == len(leaves(arg)):
                args.append(_mapped(lambda _: next(places), arg))
            else:
                name = unused_name(declared[index] if index < len(declared) else f"arg{index}", attrs)
                attrs[name] = _mapped(lambda literal: self.writer.value(literal)[0], arg)
                args.append(
                    {"attr": name, "form": _mapped(lambda literal: self.writer.value(literal)[1], arg)}
                )
        type_ = "match_cast" if call.op is None else str(call.op.name).removeprefix("relax.")
        name = self.append(type_, attrs, call.args, call.result)
        forms = {name: form for name, (_, form) in written.items()}
        self.calls[name] = {"args": args, "result": _mapped(self.name, call.result)}
        if key:
            self.calls[name] |= {"attrs": key, "forms": forms}

    def output(self, tensor: Tensor, outputs: list[str]) -> str:
        """Each graph output is the output of an op, and of no other, so that it can carry its own info."""
        if tensor.call is None or self.name(tensor) in outputs:
            original, tensor = tensor, Tensor(tensor.type)
            self.append("identity", {}, original, tensor)
        outputs.append(self.name(tensor))
        return outputs[-1]


def export(
    graph: Graph, parameters: Collection[str] = (), output_info: Sequence[Any] | None = None
) -> tuple[Ops, Manifest]:
    """`parameters` names some of the inputs. `output_info` has one entry for each tensor of the result."""
    exporter, outputs = _Exporter(graph, parameters), list[str]()
    inputs = {name: _mapped(exporter.tensor, tree) for name, tree in graph.params.items()}
    for call in graph.calls:
        exporter.call(call)
    result = _mapped(lambda tensor: exporter.output(tensor, outputs), graph.result)
    if output_info is not None and len(output_info) != len(outputs):
        raise Unrepresentable(
            f"it has {len(outputs)} outputs, and output_info has {len(output_info)} entries"
        )
    info = dict(zip(outputs, output_info or [None] * len(outputs)))
    consumers = Counter(name for op in exporter.ops for name in {tensor["name"] for tensor in op["inputs"]})
    for tensor in (tensor for op in exporter.ops for tensor in op["outputs"]):
        tensor["meta"]["children"] = consumers[tensor["name"]]
        if tensor["name"] in info:
            tensor["meta"]["output_info"] = info[tensor["name"]]
    return exporter.ops, {
        "dialect": graph.dialect,
        "inputs": inputs,
        "result": result,
        "calls": exporter.calls,
    }


class _Importer:
    def __init__(self, dialect: str) -> None:
        self.dialect, self.reader = dialect, Reader()
        self.ir = relay if dialect == "relay" else relax
        self.builder = relax.BlockBuilder() if dialect == "relax" else None
        self.values: dict[str, Any] = {}

    def emit(self, expr: Any) -> Any:
        return self.builder.emit(expr) if self.builder else expr

    def define(self, names: Any, value: Any) -> None:
        if isinstance(names, list):
            for index, part in enumerate(names):
                self.define(part, self.emit(self.ir.TupleGetItem(value, index)))
        else:
            self.values[names] = value

    def packed(self, tree: Any) -> Any:
        return self.ir.Tuple([self.packed(part) for part in tree]) if isinstance(tree, list) else tree

    def input(self, tensor: Mapping[str, Any]) -> Any:
        name, dtype = tensor["name"], tensor["dtype"]
        if name not in self.values:
            if tensor["var_type"] != "constant":
                raise ValueError(f"the {tensor['var_type']} {name} is read, and nothing defines it")
            self.values[name] = self.ir.const(
                read_array(tensor["meta"]["data"], tensor["shape"], dtype), dtype
            )
        return self.values[name]

    def literal(self, plain: Any, form: Any) -> Any:
        if isinstance(form, list):
            return [self.literal(*pair) for pair in zip(plain, form, strict=True)]
        return self.reader.operand(plain, form)

    def attrs(self, plain: Mapping[str, Any], key: str, forms: Mapping[str, Any]) -> Any:
        fields = {name: self.reader.value(plain[name], form) for name, form in forms.items()}
        if (self.dialect, key) == ("relax", "relay.attrs.PadAttrs"):  # In TVM 0.19, two types have this key.
            return relax.op.nn.pad(relax.const(0), **fields).attrs
        return tvm.ir.make_node(key, **fields)

    def op(self, op: Mapping[str, Any], call: Mapping[str, Any]) -> Any:
        inputs = [self.input(tensor) for tensor in op["inputs"]]
        args = [
            self.packed(
                self.literal(op["attrs"][arg["attr"]], arg["form"])
                if isinstance(arg, dict)
                else _mapped(inputs.__getitem__, arg)
            )
            for arg in call["args"]
        ]
        if self.builder and op["type"] == "match_cast":
            outputs = {tensor["name"]: tensor for tensor in op["outputs"]}
            return self.builder.match_cast(
                args[0], self.reader.type(_mapped(outputs.get, call["result"]), "relax")
            )
        attrs = self.attrs(op["attrs"], call["attrs"], call["forms"]) if "attrs" in call else None
        name = f"relax.{op['type']}" if self.dialect == "relax" else op["type"]
        return self.emit(self.ir.Call(tvm.ir.Op.get(name), args, attrs))

    def body(self, ops: Ops, manifest: Manifest, params: list[Any]) -> Any:
        for param, described in zip(params, manifest["inputs"].values()):
            self.define(_mapped(lambda tensor: tensor["name"], described), param)
        for op in ops:
            if op["type"] == "identity":
                self.define(op["outputs"][0]["name"], self.input(op["inputs"][0]))
            else:
                call = manifest["calls"][op["name"]]
                self.define(call["result"], self.op(op, call))
        return self.packed(_mapped(self.values.__getitem__, manifest["result"]))


def imported(ops: Ops, manifest: Manifest) -> Any:
    """A module that takes all the inputs, parameters included. TVM infers every type afresh."""
    importer = _Importer(dialect := manifest["dialect"])
    params = [
        importer.ir.Var(n, importer.reader.type(tree, dialect)) for n, tree in manifest["inputs"].items()
    ]
    if (builder := importer.builder) is None:
        function = relay.Function(params, importer.body(ops, manifest, params))
        return relay.transform.InferType()(tvm.IRModule({"main": function}))
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(importer.body(ops, manifest, params))
        builder.emit_func_output(result)
    return builder.get()


def _check_alike(original: Graph, copy: Graph, ops: Ops, manifest: Manifest) -> None:
    """The copy must give the same list. TVM's own equality vouches for the attributes that it was made from."""
    again, its_manifest = export(copy)
    for op, its_op in zip(ops, again):
        if json.dumps(op) != json.dumps(its_op):
            raise Unrepresentable(f"{op['name']} is not the same once imported")
    if manifest != its_manifest:
        raise Unrepresentable("the graph is not the same once imported")
    for op, call, its_call in zip(ops, original.calls, copy.calls):
        if call.attrs is not None and not same_structure(call.attrs, its_call.attrs):
            raise Unrepresentable(f"the attributes of {op['name']} are not the same once imported")


def checked_copy(mod: Any) -> Any:
    """The module after export to JSON and import. Raises unless it has the same flat graph as before."""
    stage(Stage.OP_LIST)
    graph = flatten(mod)
    ops, manifest = json.loads(json.dumps(export(graph), allow_nan=False))
    copy = imported(ops, manifest)
    _check_alike(graph, flatten(copy), ops, manifest)
    return copy


def _source(mod: Any, dialect: str) -> str:
    """Code that defines `mod`: its text if TVM reads that back as it was, and otherwise its JSON."""
    try:
        text = mod.astext() if dialect == "relay" else mod.script(show_meta=True)
        code = f'mod = relay.parse(r"""{text}""")' if dialect == "relay" else f"{text}\nmod = Module"
        if '"""' not in text and same_structure(modules.execute(code)["mod"], mod):
            return code
    except Exception:
        pass
    return f"mod = tvm.ir.load_json({tvm.ir.save_json(mod)!r})"


def serve_export(request: Export) -> Iterator[object]:
    """Export the module that the code defines, if it survives being imported."""
    stage(Stage.CONSTRUCT)
    mod = modules.execute(request.code)["mod"]
    copy = checked_copy(mod)
    graph = flatten(mod)
    if request.names:
        graph.params = dict(zip(request.names, graph.params.values()))
        for name, tensor in graph.params.items():
            tensor.name = name
    yield Exported(*export(graph, request.parameters, request.output_info))
    if request.copy:
        yield Copy(_source(copy, graph.dialect))


def serve_import(request: Import) -> Iterator[object]:
    stage(Stage.OP_LIST)
    yield Imported(tvm.ir.save_json(imported(request.ops, request.manifest)))
