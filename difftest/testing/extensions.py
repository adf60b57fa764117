"""Finds a user's pass or path, and writes the code by which a worker or a repro script imports it.

No object crosses to a worker, which may be another interpreter with another TVM. Only a name does.
"""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from difftest.base import records
from difftest.base.errors import BadInput, unknown
from difftest.ir.spec import DIALECTS, Pass
from difftest.ir.stages import Step
from difftest.languages.source import Additions, call

_DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"

_OWN_PASS = '''
def own_pass(own, /, **args):
    """`own` is a pass, makes one, or is a function of the module. It gets a copy, or for TIR the kernels."""
    try:
        makes = not isinstance(own, tvm.transform.Pass) and inspect.signature(own).bind(**args)
    except TypeError:
        makes = isinstance(own, type)
    transform = own(**args) if makes else functools.partial(own, **args)
    is_for_tir = any(kind.__name__ == "PrimFuncPass" for kind in type(transform).__mro__)
    return lambda mod: transform(tvm.relax.transform.LegalizeOps()(mod) if is_for_tir else mod.clone())
'''

_OWN_PATH = """
def own_path(mod, target):
    def tensors(value):
        if isinstance(value, (np.ndarray, np.generic)):
            return types.SimpleNamespace(numpy=lambda: value)
        return [tensors(item) for item in value] if isinstance(value, (list, tuple)) else value
    run = own(mod, target)
    return lambda inputs: tensors(run(inputs))
"""


@dataclass(frozen=True)
class Extension:
    """What is under test: a pass of the TVM build (`built_in`), or a pass or path in `additions`."""

    name: str
    dialect: str
    built_in: Pass | None = None
    additions: Additions = field(default_factory=Additions)

    @property
    def own_path(self) -> str | None:
        return next(iter(self.additions.runners), None)


def _defines(module: Any, name: str) -> bool:
    """Whether the module makes this name itself, as opposed to importing it."""
    try:
        nodes = ast.walk(ast.parse(inspect.getsource(module)))
    except (OSError, TypeError, SyntaxError):
        return False
    return any(
        (isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name)
        for node in nodes
    )


def _home(thing: object) -> tuple[str, str] | None:
    """The module that defines it, and its name there. TVM's decorators leave neither on a pass."""
    likely = sys.modules.get(getattr(thing, "__module__", None) or "")
    for module in filter(None, (likely, *reversed(sys.modules.values()))):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is thing and module.__name__ != "__main__" and _defines(module, name):
                return module.__name__, name
    return None


def _arguments(instance: Any) -> dict[str, Any] | None:
    """Arguments that make an equal instance, if its attributes give them away."""

    def state(made: Any) -> dict[str, Any]:
        return dict(vars(getattr(made, "_inst", made)))  # TVM's decorators wrap the user's own instance.

    try:
        wanted = inspect.signature(type(instance).__init__).parameters
        args = {name: value for name, value in state(instance).items() if name in wanted}
        return args if state(type(instance)(**args)) == state(instance) else None
    except Exception:
        return None


def _reference(thing: object) -> tuple[str, str, dict[str, Any]]:
    """The module, the name in it, and the arguments of an instance."""
    if isinstance(thing, str):
        if not (parts := re.fullmatch(rf"({_DOTTED}):([A-Za-z_]\w*)", thing)):
            raise BadInput(f"{thing!r} is not of the form 'package.module:name'")
        return parts[1], parts[2], {}
    if not callable(thing):
        raise BadInput(f"{thing!r} cannot be called")
    if home := _home(thing):
        return *home, {}
    if type(thing).__module__.partition(".")[0] not in ("tvm", "builtins", "functools"):
        home, args = _home(type(thing)), _arguments(thing)
        if home and args is not None:
            return *home, args
    raise BadInput(
        f"a worker cannot import {getattr(thing, '__qualname__', None) or 'this ' + type(thing).__name__}. "
        "Give a pass, class or function that is defined at the top of a module, or the name of one of "
        "TVM's passes, and put its arguments in `args`"
    )


@cache
def _root(module: str) -> str:
    """The folder from which the module is imported. Finding it imports nothing, and so not TVM."""
    loaded = getattr(sys.modules.get(module), "__file__", None)
    if loaded:
        file = Path(loaded).absolute()
        top = file.parent if file.stem == "__init__" else file
        return str(top.parents[module.count(".")])
    spec = importlib.util.find_spec(module.partition(".")[0])
    places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))] if spec else []
    # It may be installed only beside the TVM that it is for.
    return str(Path(places[0]).absolute().parent) if places else ""


def _import(module: str, name: str, project: Path, needed: str) -> str:
    """The project's folders go last, so that none of them hides a package of the install under test."""
    folders = [Path(entry).absolute() for entry in sys.path]
    own = [str(f) for f in folders if f.is_relative_to(project) and not f.is_relative_to(sys.prefix)]
    roots = [root for root in dict.fromkeys([_root(module), *own]) if os.path.isdir(root)]
    return f"import {needed}\nsys.path += [p for p in {roots!r} if p not in sys.path]\nfrom {module} import {name} as own\n"


def _plain(args: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in args.items():
        records.identifier(name)
        try:
            faithful = bool(ast.literal_eval(repr(value)) == value)
        except (ValueError, SyntaxError):
            faithful = False
        if not faithful:
            raise BadInput(
                f"the argument {name} is not a Python literal; wrap the pass in a function that makes it"
            )
    return dict(args)


def _dialect(name: str) -> str:
    if name not in DIALECTS:
        raise unknown("dialect", name, DIALECTS)
    return name


def named_pass(name: str, dialect: str, args: Mapping[str, Any] | None = None) -> Pass:
    """A name may say its dialect, as in `relay.FoldConstant`."""
    prefix, _, name = name.rpartition(".")
    return Pass(_dialect(prefix or dialect), records.identifier(name), _plain(args or {}))


def of_pass(transform: object, args: Mapping[str, Any] | None, dialect: str, project: Path) -> Extension:
    if isinstance(transform, str) and ":" not in transform:
        built_in = named_pass(transform, dialect, args)
        return Extension(built_in.name, built_in.dialect, built_in)
    module, name, own_args = _reference(transform)
    if space := re.match(r"tvm\.(relax|relay)\.transform\b", module):
        return of_pass(name, args, space[1], project)  # By name, its known bugs are recognised.
    made = call(
        "own_pass",
        "own",
        *(f"{key}={value!r}" for key, value in _plain({**own_args, **(args or {})}).items()),
    )
    code = _import(module, name, project, "functools, inspect, sys") + _OWN_PASS
    return Extension(name, _dialect(dialect), additions=Additions(code, (Step(name, made),)))


def of_named_passes(names: Sequence[str], project: Path) -> Additions:
    """Each is `package.module:name` or `file.py:name`."""
    lines, steps = ["import functools, inspect, runpy, sys"], []
    for place, given in enumerate(names):
        where, _, name = given.rpartition(":")
        if where.endswith(".py"):
            file = Path(where).absolute()
            if not file.is_file():
                raise BadInput(f"--pass {given}: there is no file {where}")
            lines.append(f"sys.path.append({str(file.parent)!r})")
            lines.append(f"own{place} = runpy.run_path({str(file)!r})[{records.identifier(name)!r}]")
        else:
            module, name, _ = _reference(given)
            lines.append(f"sys.path += {list(filter(None, [_root(module), str(project)]))!r}")
            lines.append(f"from {module} import {name} as own{place}")
        steps.append(Step(name, f"own_pass(own{place})"))
    return Additions("\n".join(lines) + _OWN_PASS, tuple(steps))


def of_path(runner: object, dialect: str, project: Path) -> Extension:
    module, name, args = _reference(runner)
    if args or not (isinstance(runner, str) or _home(runner)):
        raise BadInput("a path must be a function that is defined at the top of a module")
    code = _import(module, name, project, "sys, types") + _OWN_PATH
    runners = {f"{_dialect(dialect)}.own-{name}": "own_path"}
    return Extension(name, dialect, additions=Additions(code, runners=runners))
