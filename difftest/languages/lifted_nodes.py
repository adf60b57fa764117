"""Turns the nodes of a description into typed bindings, or raises BadInput if our IR cannot say them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence

from difftest.base.errors import BadInput, require
from difftest.ir.description import Body, Node, Operand
from difftest.ir.program import STRUCTURAL, Binding, Block, Function, Param
from difftest.ir.types import TensorType, Type, parse_type
from difftest.languages import relax_calls, relay_calls
from difftest.ops.typecheck import Checker, bound_by


class NodeLifter:
    """Holds main as far as it has been lifted.

    types, symbols: what is defined at its top level. functions: the global ones that it calls, each after its callees.
    aliases: the operand that a name stands for. tuples: the fields of each tuple that was written out.
    """

    def __init__(self, dialect: str, params: Sequence[Param], bodies: Mapping[str, Body]) -> None:
        self.dialect, self._bodies = dialect, bodies
        self.types: ChainMap[str, Type] = ChainMap({param.name: param.type for param in params})
        self.symbols = bound_by(params)
        self.functions: list[Function] = []
        self.aliases: dict[str, Operand] = {}
        self.tuples: dict[str, tuple[str, ...]] = {}
        self._checker, self._begun = Checker(), set[str]()
        self._inner_types: dict[str, Type] = {}

    def resolved(self, operand: Operand) -> Operand:
        if isinstance(operand, str):
            return self.aliases.get(operand, operand)
        return (
            {"tuple": [self.resolved(field) for field in operand["tuple"]]} if "tuple" in operand else operand
        )

    def typed(self, binding: Binding) -> Binding:
        """The binding with its type, which is now defined in main."""
        symbols = set(self.symbols)  # The checker adds to it even if it then refuses.
        binding = self._checker.add(binding, self.types, symbols, is_main=True)
        self.symbols = symbols
        return binding

    def top_level(self, nodes: Sequence[Node]) -> list[Binding]:
        return [self.typed(binding) for node in nodes for binding in self._bindings(node)]

    def _name(self, operand: Operand) -> str:
        name = self.resolved(operand)
        require(isinstance(name, str), "a shape, number or function is used as a value")
        return str(name)

    def _spread(self, operand: Operand) -> Operand:
        """An op such as concat may get its tuple by name."""
        operand = self.resolved(operand)
        if isinstance(operand, str) and operand in self.tuples:
            return {"tuple": list(self.tuples[operand])}
        return operand

    def _block(self, body: Body) -> Block:
        params = tuple(Param(name, parse_type(text)) for name, text in body.params.items())
        self._inner_types |= {param.name: param.type for param in params}
        bindings = [binding for node in body.nodes for binding in self._bindings(node)]
        return Block(params, tuple(bindings), self._name(body.result), body.dataflow)

    def _lift_function(self, name: str) -> None:
        """A function that is under way is left to the type checker, which allows only direct recursion."""
        if name not in self._begun:
            require(name in self._bodies, f"{name} is no plain function")
            self._begun.add(name)
            function = Function(name, self._block(self._bodies[name]), parse_type(self._bodies[name].returns))
            try:
                self.functions.append(self._checker.function(function))
            except BadInput:
                self._checker.functions.pop(name, None)
                raise

    def _bindings(self, node: Node) -> list[Binding]:
        attrs = {key: tuple(value) if isinstance(value, list) else value for key, value in node.attrs.items()}
        if node.type:
            self._inner_types[node.name] = parse_type(node.type)
        if node.op == "apply" and isinstance(callee := self.resolved(node.args[0]), dict):
            require("function" in callee, "what is called is no function")
            self._lift_function(callee["function"])
            return [Binding(node.name, "call", tuple(map(self._name, node.args[1:])), dict(callee))]
        if node.op in STRUCTURAL:
            args = tuple(map(self._name, node.args))
            if node.op == "tuple":
                self.tuples[node.name] = args
            return [Binding(node.name, node.op, args, attrs, tuple(map(self._block, node.blocks)))]
        if node.op == "match_cast":
            cast, operand = parse_type(node.attrs["type"]), self._name(node.args[0])
            if not isinstance(cast, TensorType):
                raise BadInput("we have no reference for a cast of a tuple")
            return [Binding(node.name, node.op, (operand,), {"shape": cast.shape})]
        operands = [self._spread(operand) for operand in node.args]
        if self.dialect == "relax":
            return relax_calls.lifted(node.name, node.op, operands, attrs)
        return relay_calls.lifted(node.name, node.op, operands, attrs, self._static_type)

    def _static_type(self, name: str) -> TensorType:
        type_ = self.types.get(name) or self._inner_types.get(name)
        if not (isinstance(type_, TensorType) and type_.is_static):
            raise BadInput("an operand's shape is not known to be static")
        return type_
