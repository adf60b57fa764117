"""Cuts bindings out of a module that cannot be lifted, by editing the text that TVM prints for it.

TVM prints every binding with its type, which is all that is needed to turn one into a parameter.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_STATIC = re.compile(r"R\.Tensor\(\([\d, ]*\), dtype='\w+'\)")


@dataclass(frozen=True)
class Statement:
    """`type` is set if the value could be a parameter: a tensor of static shape."""

    name: str
    reads: frozenset[str]
    type: str | None


@dataclass(frozen=True)
class Selection:
    kept: list[str]
    fed: list[Statement]
    outputs: list[str]
    read: set[str]


def select(statements: list[Statement], result: frozenset[str], wanted: Collection[str]) -> Selection:
    """A statement that is read, and cannot become a parameter, stays."""
    kept, fed, outputs, read = [], [], [], set[str]()
    for statement in reversed(statements):
        if statement.name in wanted or (statement.name in read and statement.type is None):
            kept.append(statement.name)
            if statement.name not in read or statement.name in result:
                outputs.append(statement.name)
            read |= statement.reads
        elif statement.name in read:
            fed.append(statement)
    return Selection(kept[::-1], fed[::-1], outputs[::-1], read)


def _loaded(node: ast.AST) -> frozenset[str]:
    return frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))


class ScriptListing:
    """TVMScript. An `if` counts as one statement."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self.module = next(node for node in self.tree.body if isinstance(node, ast.ClassDef))
        self.main = next(n for n in self.module.body if isinstance(n, ast.FunctionDef) and n.name == "main")
        self.result = _loaded(self.main.body[-1])
        self.nodes = {
            node: statement for node in self._flat(self.main.body) if (statement := self._statement(node))
        }
        self.statements = list(self.nodes.values())

    def _flat(self, body: list[ast.stmt]) -> Iterator[ast.stmt]:
        for node in body:
            yield from self._flat(node.body) if isinstance(node, ast.With) else [node]

    @staticmethod
    def _statement(node: ast.stmt) -> Statement | None:
        last = node
        while isinstance(last, ast.If):
            last = last.body[-1]
        if isinstance(last, ast.AnnAssign):
            name, type_ = ast.unparse(last.target), ast.unparse(last.annotation)
        elif isinstance(last, ast.Assign) and not re.match(r"Module$|T\.", ast.unparse(last.value)):
            # The type of a call to a kernel is among its arguments.
            typed = (k.value for k in getattr(last.value, "keywords", ()) if k.arg.startswith("out_"))
            name, type_ = ast.unparse(last.targets[0]), "".join(map(ast.unparse, typed))
        else:
            return None
        static = _STATIC.fullmatch(type_)
        return Statement(name, _loaded(node) - {name}, type_ if static else None)

    def keeping(self, wanted: Collection[str]) -> str:
        chosen = select(self.statements, self.result, wanted)
        kept = set(chosen.kept)

        def trimmed(body: list[ast.stmt], after: set[str]) -> list[ast.stmt]:
            """`after` holds the names read later on, and gains those read here."""
            result: list[ast.stmt] = []
            for node in reversed(body):
                if isinstance(node, ast.With):
                    inner = [n for n in node.body if n in self.nodes and self.nodes[n].name in kept]
                    exported = ", ".join(self.nodes[n].name for n in inner if self.nodes[n].name in after)
                    if not inner:
                        continue
                    node = ast.With(node.items, [*inner, *ast.parse(f"R.output({exported})").body], lineno=0)
                elif node in self.nodes and self.nodes[node].name not in kept:
                    continue
                result.append(node)
                after |= _loaded(node)
            return result[::-1]

        main = copy.copy(self.main)
        main.body = (
            trimmed(self.main.body[:-1], set(chosen.outputs))
            + ast.parse(f"return {', '.join(chosen.outputs)}").body
        )
        # A parameter with a symbol in its type may be what gives that symbol its size.
        params = [a for a in main.args.args if a.arg in chosen.read or not _STATIC.search(ast.unparse(a))]
        params += [ast.arg(s.name, ast.parse(str(s.type), mode="eval").body) for s in chosen.fed]
        main.args, main.returns = ast.arguments([], params, None, [], [], None, []), None
        return self._around(main)

    def _around(self, main: ast.FunctionDef) -> str:
        """The module with this main, and only the functions and metadata that it still needs."""
        others = {
            n.name: n for n in self.module.body if isinstance(n, ast.FunctionDef) and n is not self.main
        }
        needed, waiting = set[str](), [main]
        while waiting:
            found = {
                n.attr for n in ast.walk(waiting.pop()) if isinstance(n, ast.Attribute)
            } & others.keys() - needed
            needed |= found
            waiting += [others[name] for name in found]
        module = copy.copy(self.module)
        module.body = [n for n in module.body if not isinstance(n, ast.FunctionDef) or n.name in needed] + [
            main
        ]
        # What comes before the class is the metadata, and the declarations of symbols.
        used = _loaded(module)
        before = [
            n for n in self.tree.body if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) in used
        ]
        return "\n".join(map(ast.unparse, [*before, module])) + "\n"


class RelayListing:
    """Relay text. A statement is what ends with a semicolon outside all braces."""

    _NAME = r"%[\w.]+"

    def __init__(self, text: str) -> None:
        text = re.sub(r" span=[^*]*(?=\*/)", " ", text)
        found = re.search(r"^def @main\((.*)\) (?:-> .* )?\{\n((?s:.*?))\n\}", text, re.MULTILINE)
        if found is None:
            raise SyntaxError("there is no main")
        self.before, self.after = text[: found.start()], text[found.end() :]
        self.params = re.split(r", (?=%)", found[1])
        chunks = re.split(r"(?<=;)\n(?=  \S)", found[2])
        chunks[-1] = f"  %999999 = {chunks[-1].strip()};"
        self.texts = {re.findall(self._NAME, chunk)[0]: chunk for chunk in chunks}
        self.statements = [self._statement(name, chunk) for name, chunk in self.texts.items()]

    def _statement(self, name: str, chunk: str) -> Statement:
        typed = re.search(r"/\* ty=(Tensor\[\([\d, ]*\), \w+\]|\w+) \*/;$", chunk)
        return Statement(name, frozenset(re.findall(self._NAME, chunk)) - {name}, typed[1] if typed else None)

    def keeping(self, wanted: Collection[str]) -> str:
        chosen = select(self.statements, frozenset(), wanted)
        renamed = {s.name: f"%cut_{s.name[1:]}" for s in chosen.fed}
        params = [p for p in self.params if chosen.read & set(re.findall(self._NAME, p))]
        params += [f"{renamed[s.name]}: {s.type}" for s in chosen.fed]
        result = chosen.outputs[0] if len(chosen.outputs) == 1 else f"({', '.join(chosen.outputs)})"
        body = "\n".join([*(self.texts[name] for name in chosen.kept), f"  {result}"])
        body = re.sub(self._NAME, lambda name: renamed.get(name[0], name[0]), body)
        after = self.after if "meta[" in self.before + body else self.after.partition("#[metadata]")[0]
        return f"{self.before}def @main({', '.join(params)}) {{\n{body}\n}}{after.rstrip()}\n"
