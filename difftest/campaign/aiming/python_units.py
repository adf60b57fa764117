"""Cuts a Python module of TVM's into units, and resolves the names that each uses through the module's imports."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator

from difftest.campaign.aiming.units import IN_FFI, Name, Unit

# The modules that TVM fills with C++ functions. `tvm.topi.cpp.flip` is the FFI's `topi.flip`.
_FFI_MODULES = ("_ffi_api", "_make", "cpp")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of escapes in TVM's strings.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _lines(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> range:
    start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
    return range(start, (last.end_lineno or last.lineno) + 1)


def _dotted(node: ast.AST) -> list[str]:
    """The words of `a.b.c`, or none if it starts with something other than a name."""
    words: list[str] = []
    while isinstance(node, ast.Attribute):
        words.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "super":
        return ["self", *words]
    return [node.id, *words] if isinstance(node, ast.Name) else []


def _string(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _ops_tested(test: ast.expr) -> set[str]:
    """The op names in a condition such as `call.op.name == "relax.sort"`."""
    if any(isinstance(node, ast.NotEq | ast.NotIn) for node in ast.walk(test)):
        return set()
    return {_string(node) for node in ast.walk(test) if _string(node).startswith("relax.")}


class _Reader:
    def __init__(self, place: str, module: ast.Module) -> None:
        self.place = place
        *folders, stem = place.removesuffix(".py").split("/")
        self.package = folders
        self.module = ".".join(folders if stem == "__init__" else [*folders, stem])
        self.imports = dict(self._imports(module))
        self.units: list[Unit] = []
        self._class = ""

    def _imports(self, module: ast.Module) -> Iterator[tuple[str, str]]:
        """Each local name with what it stands for. Those of functions count for the whole module."""
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (top, top)
            elif isinstance(node, ast.ImportFrom):
                start = self.package[: len(self.package) - node.level + 1] if node.level else []
                for alias in node.names:
                    yield (
                        alias.asname or alias.name,
                        ".".join(filter(None, [*start, node.module, alias.name])),
                    )

    def _unit(self, name: str, lines: range, within: Unit | None = None) -> Unit:
        unit = Unit(self.place, name, lines, within=within)
        self.units.append(unit)
        return unit

    def _mention(self, unit: Unit, words: list[str]) -> None:
        if words[0] in ("self", "cls"):
            unit.mentions.update(Name(self._class, word) for word in words[1:2])
            return
        whole = [*self.imports.get(words[0], f"{self.module}.{words[0]}").split("."), *words[1:]]
        for end in range(1, len(whole)):
            unit.mentions.add(Name(".".join(whole[:end]), whole[end]))
        if any(word in _FFI_MODULES for word in whole[:-1]):
            name = ".".join(word for word in whole[1:] if word not in _FFI_MODULES)
            unit.mentions.add(Name(IN_FFI, name))
            unit.labels.add(name)  # A thin wrapper stands for what it wraps.

    def _registration(self, unit: Unit, call: ast.Call) -> None:
        *owner, function = _dotted(call.func) or [""]
        # A gradient is used only by the pass that differentiates, and not by a call of the op.
        if "register" not in function or "gradient" in function:
            return
        if function == "register" and owner:
            # A target's own version of a generic function is called under that function's name.
            unit.defines.add(Name(f"{'.'.join(self.package)}.generic", owner[-1]))
        elif label := _string(call.args[0] if call.args else None):
            unit.labels.add(label)
            unit.defines.add(Name(IN_FFI, label))

    def _read(self, unit: Unit, node: ast.AST) -> None:
        """Note what the node mentions. A table's entry and an op's branch become units of their own."""
        if isinstance(node, ast.Name | ast.Attribute) and (words := _dotted(node)):
            return self._mention(unit, words)
        if isinstance(node, ast.Dict) and "/frontend/" in self.place and self._is_table(node):
            for key, value in zip(node.keys, node.values):
                entry = self._unit(f"{unit.name}[{_string(key)!r}]", _lines(key or value, value))
                entry.key = _string(key)
                self._read(entry, value)
            return None
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.If) and (ops := _ops_tested(node.test)):
            branch = self._unit(f"{unit.name} for {min(ops)}", _lines(node, node.body[-1]), unit)
            branch.labels = ops
            for statement in node.body:
                self._read(branch, statement)
            children = list(node.orelse)
        elif isinstance(node, ast.Call):
            self._registration(unit, node)
        elif "." in _string(node) and " " not in _string(node):
            unit.mentions.add(Name(IN_FFI, _string(node)))
        for child in children:
            self._read(unit, child)
        return None

    @staticmethod
    def _is_table(node: ast.Dict) -> bool:
        """An importer's table of converters is long. A short dict holds attributes."""
        return len(node.keys) > 20 and all(map(_string, filter(None, node.keys)))

    def _read_class(self, node: ast.ClassDef) -> None:
        shell = self._unit(node.name, _lines(node, node))
        shell.defines.add(Name(self.module, node.name))
        shell.bases = {words[-1] for words in map(_dotted, node.bases) if words}
        self._class = node.name
        for part in (*node.decorator_list, *node.bases, *node.body):
            unit = shell
            if isinstance(part, _Function):
                unit = self._unit(f"{node.name}.{part.name}", _lines(part, part), shell)
                unit.is_method = True
                unit.defines.add(Name(node.name, part.name))
            self._read(unit, part)
        self._class = ""

    def read_statement(self, node: ast.stmt) -> None:
        if isinstance(node, ast.ClassDef):
            return self._read_class(node)
        if isinstance(node, ast.Import | ast.ImportFrom) or _string(getattr(node, "value", None)):
            return None
        names = []
        if isinstance(node, _Function):
            names = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [target.id for target in targets if isinstance(target, ast.Name)]
        unit = self._unit(names[0] if names else "top level", _lines(node, node))
        unit.defines.update(Name(self.module, name) for name in names)
        self._read(unit, node)
        if unit.labels and not names:
            unit.name = f"the registration of {min(unit.labels)}"
        return None


def units_of(place: str, text: str) -> list[Unit]:
    module = parse(text)
    if module is None:
        return []
    reader = _Reader(place, module)
    for statement in module.body:
        reader.read_statement(statement)
    return reader.units


def statements_at(text: str, lines: set[int]) -> dict[int, tuple[int, int]]:
    """For each of these lines that is in a function, the line and column of the statement that runs when it does."""
    module = parse(text)
    found: dict[int, tuple[int, int]] = {}
    # A walk meets a function before those inside it, so the innermost has the last word.
    for function in ast.walk(module) if module else ():
        if not isinstance(function, _Function):
            continue
        statements = [
            node
            for node in ast.walk(function)
            # Nothing may come before a docstring.
            if isinstance(node, ast.stmt) and node is not function and not _is_text(node)
        ]
        for line in lines.intersection(_lines(function, function)) if statements else ():
            statement = _statement_for(statements, line)
            found[line] = statement.lineno, statement.col_offset
    return found


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and bool(_string(node.value))


def _statement_for(statements: list[ast.stmt], line: int) -> ast.stmt:
    """The one whose own text holds the line. For a signature, a comment or an `else`, it is the next."""
    in_order = sorted(statements, key=lambda node: (node.lineno, node.col_offset))
    for node in reversed(in_order):
        body = getattr(node, "body", None)
        header = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        last = max(part.end_lineno or 0 for part in header) if body and header else node.lineno
        if node.lineno <= line <= (last if body else node.end_lineno or last):
            return node
    return next((node for node in in_order if node.lineno > line), in_order[-1])
