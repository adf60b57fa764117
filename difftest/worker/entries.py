"""Gives a user's module a main that takes only tensors. Code that calls this holds a copy of it, as a repro script does."""

from __future__ import annotations

from typing import Any

from tvm import relax

from difftest.worker.compat import TIR, kind, name_of, type_of


def with_tensor_parameters(mod: Any, given: dict[str, Any], size: int) -> Any:
    """A tuple becomes one parameter for each field. A shape or a number is fixed: as `given`, or from `size`."""
    main, params, bindings = mod["main"], [], []

    def sizes_in(expr: Any, value: int) -> dict[Any, int]:
        if hasattr(expr, "a"):
            return sizes_in(expr.a, size) | sizes_in(expr.b, size)
        return {expr: value} if kind(expr).endswith("Var") else {}

    sizes: dict[Any, int] = {}
    for param in main.params:
        declared = type_of(param)
        if kind(declared).startswith("Shape") and declared.values is not None:
            for expr, value in zip(declared.values, given.get(name_of(param), [size] * declared.ndim)):
                sizes |= sizes_in(expr, value)
    if sizes:
        main = main.bind_symbolic_vars(sizes)

    def stand_in(name: str, declared: Any) -> Any:
        if kind(declared).startswith("Tuple"):
            return relax.Tuple([stand_in(f"{name}_{i}", field) for i, field in enumerate(declared.fields)])
        if kind(declared).startswith("Shape"):
            unknown = given.get(name, [size] * max(declared.ndim, 1))
            return relax.ShapeExpr(unknown if declared.values is None else declared.values)
        params.append(relax.Var(name, declared))
        return params[-1]

    numbers = {}
    for param in main.params:
        if kind(type_of(param)).startswith("Shape"):
            numbers[param] = stand_in(name_of(param), type_of(param))
        elif kind(type_of(param)).startswith("Prim"):
            number = TIR.const(given.get(name_of(param), size), str(type_of(param).dtype))
            numbers[param] = relax.PrimValue(number) if hasattr(relax, "PrimValue") else number
    if numbers:
        main = main.bind_params(numbers)
    for param in main.params:
        if kind(type_of(param)).startswith("Tuple"):
            bindings.append(relax.VarBinding(param, stand_in(name_of(param), type_of(param))))
        else:
            params.append(param)
    body = relax.SeqExpr([relax.BindingBlock(bindings), *main.body.blocks], main.body.body)
    mod = mod.clone()
    mod["main"] = relax.Function(params, body, type_of(main).ret, main.is_pure, main.attrs)
    return relax.transform.Normalize()(mod)
