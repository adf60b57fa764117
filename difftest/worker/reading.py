"""Reads a user's module: TVMScript, Relay text or TVM's JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import relax

from difftest.ir import lazy_annotations
from difftest.ir.opaque import holds_user_code
from difftest.ir.stages import Stage
from difftest.worker import describing, modules, typenames
from difftest.worker.compat import global_function_names, is_well_formed, kind, name_of, relay
from difftest.worker.messages import ModuleRead, Parameter, Printed, Read
from difftest.worker.reach import reach_of
from difftest.worker.stages import stage
from difftest.worker.typenames import if_possible

_TVMS_OWN = global_function_names()


def _first_code(form: str, text: str) -> str:
    if form == "json":
        return f"mod = tvm.ir.load_json({text!r})"
    if form == "relay":
        readable = '"""' not in text and "\0" not in text and text.endswith("\n")
        return f'mod = relay.parse(r"""{text}""")' if readable else f"mod = relay.parse({text!r})"
    # TVM prints its imports as comments. Those that differ between versions are supplied in any case.
    if "Axis." in text:
        text = re.sub(r"(?m)^# (from tvm\.tirx\.layout import Axis)$", r"\1", text)
    return lazy_annotations.commented(text.rstrip())


def _modules(defined: dict[str, Any]) -> list[str]:
    """The names of a script's modules, or failing those of its functions. One named `mod` is its result."""
    if isinstance(defined.get("mod"), tvm.IRModule):
        return ["mod"]
    for wanted in (tvm.IRModule, relax.Function):
        names = {id(value): name for name, value in defined.items() if isinstance(value, wanted)}
        if names:
            return list(names.values())
    raise ValueError("it defines no IRModule and no Relax function")


def _naming(defined: dict[str, Any], name: str) -> str:
    """The line that gives the name `mod` to that module or function."""
    if isinstance(defined.get(name), relax.Function):
        return f'\nmod = tvm.IRModule({{"main": {name}.with_attr("global_symbol", "main")}})'
    if not isinstance(defined.get(name), tvm.IRModule):
        raise ValueError(f"it has no module named {name!r}; it has {', '.join(_modules(defined))}")
    return "" if name == "mod" else f"\nmod = {name}"


def _entries(mod: Any) -> list[str]:
    """Main, or else the Relax functions that no other one calls."""
    functions = {name_of(name): function for name, function in mod.functions_items()}
    if "main" in functions:
        return ["main"]
    own = sorted(name for name, function in functions.items() if isinstance(function, relax.Function))
    called: set[str] = set()
    for name in own:
        called |= reach_of(functions[name].body, mod, "relax").functions - {name}
    if not own:
        raise ValueError("it is not a module with a function named main, and it has no Relax function")
    return [name for name in own if name not in called] or own


def _choosing_main(mod: Any, entry: str) -> str:
    """The line that gives the name `main` to that function."""
    if entry == "main":
        return ""
    own = sorted(name_of(name) for name, f in mod.functions_items() if isinstance(f, relax.Function))
    if entry not in own:
        raise ValueError(f"it has no Relax function named {entry!r}; it has {', '.join(own) or 'none'}")
    if "main" in reach_of(mod[entry].body, mod, "relax").functions:
        raise ValueError(f"{entry} calls main, so it cannot take main's place")
    copy = f"relax.utils.copy_with_new_vars(mod[{entry!r}])"
    return f'\nmod["main"] = {copy}.with_attr("global_symbol", "main")'


def _why_unfit(mod: Any, dialect: str) -> str:
    """Why TVM promises nothing for this module on a CPU, if it does not."""
    devices = dict(mod.global_infos or {}).get("vdevice", ())
    if others := {str(device.target.kind.name) for device in devices} - {"llvm", "c"}:
        return f"it places its values on {', '.join(sorted(others))}"
    if mod.attrs and "system_lib_prefix" in mod.attrs:
        return "it is meant to be linked into a system library"
    if dialect == "relax" and not is_well_formed(mod):
        return "TVM does not find it well formed"
    return ""


def _parameter(param: Any) -> Parameter:
    type_ = typenames.type_of_value(param)
    is_tensor = not kind(type_).startswith(("Tuple", "Shape", "Prim"))
    return Parameter(
        name_of(param),
        if_possible(typenames.described, type_),
        if_possible(typenames.example, type_),
        is_tensor,
    )


def _has_local_function(mod: Any) -> bool:
    functions = [function for _, function in mod.functions_items() if isinstance(function, relax.Function)]
    return any("lambda" in reach_of(function.body, mod, "relax").calls for function in functions)


def read(request: Read) -> Iterator[object]:
    stage(Stage.READ)
    code = _first_code(request.form, request.text)
    defined = modules.execute(code)

    def extend(line: str) -> None:
        """The user's code is run only once, since it may register a function."""
        nonlocal code
        exec(line, defined)
        code += line

    names = [request.module] if request.module else _modules(defined)
    extend(_naming(defined, names[0]))
    entries = [request.entry] if request.entry else _entries(defined["mod"])
    extend(_choosing_main(defined["mod"], entries[0]))
    dialect = "relay" if relay and isinstance(defined["mod"]["main"], relay.Function) else "relax"
    if dialect == "relay" and request.form != "relay":  # Relay's parser infers the types itself.
        extend("\nmod = relay.transform.InferType()(mod)")
    mod = defined["mod"]
    main = mod["main"]
    if kind(main) != "Function":
        raise ValueError("its main is neither a Relax nor a Relay function")
    params = [_parameter(param) for param in main.params]
    weights = params[int(main.attrs["num_input"]) :] if main.attrs and "num_input" in main.attrs else []
    calls = reach_of(main.body, mod, dialect).calls
    yield ModuleRead(
        dialect,
        code,
        params,
        weights=[param.name for param in weights],
        result=if_possible(typenames.described, describing.result_type(main, dialect)),
        calls=calls,
        # The default pipeline requires that local functions have been lifted.
        prerequisites=["LambdaLift"] if dialect == "relax" and _has_local_function(mod) else [],
        registers=holds_user_code(calls) and global_function_names() != _TVMS_OWN,
        modules=names,
        entries=entries,
        why_unfit=_why_unfit(mod, dialect),
    )
    stage(Stage.PRINT)
    printed = str(mod.astext() if dialect == "relay" else mod.script(show_meta=True))
    yield Printed(printed)
    if request.describe:
        stage(Stage.DESCRIBE)
        yield describing.describe(mod, dialect, printed)
