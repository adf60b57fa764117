"""Makes a module from the harness's source for the fast route, where TVMScript's parser would take a fifth of the time."""

from __future__ import annotations

import ast
import contextlib
import re
from typing import Any

import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker import frontends, modules
from difftest.worker.compat import TENSOR_TYPE, TIR, relay
from difftest.worker.stages import current, stage

_HEAD = "@I.ir_module\nclass Module:\n"
_PARAM = r'(x\d+): R\.Tensor\((\([^()]*\)), "(\w+)"\)'
_STRAIGHT = re.compile(
    r"(?P<constants>(?:c\d+ = .*\n\n)*)"
    rf"{_HEAD}    @R\.function\n    def main\((?P<signature>(?:{_PARAM}(?:, )?)*)\):\n(?P<body>(?:        .*\n)+)\nmod = Module"
)
# As `languages.torch_models` exports a model whose sizes are all fixed.
_STOCK_EXPORT = "\nprogram = torch.export.export(model, example)\n"
_QUICK_EXPORT = "\nfrom difftest.worker import quick_export\nprogram = quick_export.export(model, example)\n"
# As `languages.relay` brings in lists.
_PRELUDE = '\nmod.import_from_std("prelude.rly")\n'
_NEEDS_PARSER = re.compile(r"^ *(if|def) |R\.(match_cast|emit_te)|^ *\w+: ", re.MULTILINE)


def _assembled(constants: str, signature: str, body: str) -> Any:
    """A function with no branch and no cast, line by line as `languages.relax` writes one."""
    exec(constants, names := dict(modules.IMPORTS))
    names |= {symbol: TIR.Var(symbol, "int64") for symbol in set(re.findall(r"\bn\d+\b", signature))}
    for name, shape, dtype in re.findall(_PARAM, signature):
        names[name] = relax.Var(name, TENSOR_TYPE(eval(shape.replace('"', ""), names), dtype))
    builder = relax.BlockBuilder()

    def bind(lines: list[str], outputs: list[str]) -> None:
        for name, _, value in (line.strip().partition(" = ") for line in lines):
            if value != "T.int64()":
                names[name] = (builder.emit_output if name in outputs else builder.emit)(
                    eval(value, names), name
                )

    with builder.function("main", [names[name] for name in re.findall(r"(x\d+): ", signature)]):
        for dataflow, outputs, line in re.findall(
            r"with R\.dataflow\(\):\n((?:.*\n)*?) *R\.output\((.*)\)|(\S.*)", body
        ):
            if dataflow:
                with builder.dataflow():
                    bind(dataflow.splitlines(), outputs.split(", "))
            elif line.startswith("return "):
                builder.emit_func_output(eval(line.removeprefix("return "), names))
            else:
                bind([line], [])
    return builder.finalize()


def _parsed(code: str) -> Any:
    """From the text. TVMScript's decorators would search every loaded module for their source."""
    before, decorator, rest = code.partition(_HEAD)
    body, assignment, value = rest.rpartition("\nmod = ")
    if not assignment or (
        re.search(r"^\S", body, re.MULTILINE) and len(ast.parse(decorator + body).body) > 1
    ):
        return modules.execute(code)["mod"]
    exec(before, names := dict(modules.IMPORTS))
    names["Module"] = tvm.script.from_source(decorator + body, names)
    exec(assignment + value, names)
    return names["mod"]


def _imported(code: str) -> Any:
    """The importer may read more of a program than a quick export has, so only a stock one can show it to fail."""
    try:
        return modules.execute(code.replace(_STOCK_EXPORT, _QUICK_EXPORT))["mod"]
    except Exception as error:
        if current.stage == Stage.IMPORT and frontends.is_no_fault(error):
            raise
    stage(Stage.CONSTRUCT)
    return modules.execute(code)["mod"]


def construct(code: str) -> Any:
    """The module that running the code defines. An error is left for the parser to word."""
    if _STOCK_EXPORT in code:
        return _imported(code)
    straight = _STRAIGHT.fullmatch(code)
    if straight and not _NEEDS_PARSER.search(straight["body"]):
        with contextlib.suppress(Exception):
            return _assembled(**straight.groupdict())
    if _PRELUDE in code:
        # Relay infers the types of all its functions after each pass, which takes seconds.
        return relay.transform.RemoveUnusedFunctions()(_parsed(code))
    return _parsed(code)
