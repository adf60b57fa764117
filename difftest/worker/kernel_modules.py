"""Puts a user's bare kernel in a Relax module, so that it is read, measured and reduced as any module is."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax

from difftest.worker.compat import TENSOR_TYPE, TIR, buffer_of, buffers_of, kind, name_of, visit_after_parts


def _accesses(kernel: Any) -> list[tuple[Any, bool]]:
    """The buffer of each load and store, in the order in which they run, and whether it is a store."""
    found = []

    def visit(node: Any) -> None:
        if kind(node) in ("BufferLoad", "TensorLoad", "BufferStore"):
            found.append((buffer_of(node), kind(node) == "BufferStore"))

    visit_after_parts(kernel.body, visit)
    return found


def _with_order(kernel: Any, order: list[int]) -> Any:
    params = [kernel.params[place] for place in order]
    maps = [kernel.buffer_map] if hasattr(kernel, "buffer_map") else []
    return TIR.PrimFunc(params, kernel.body, kernel.ret_type, *maps, kernel.attrs)


def _type(buffer: Any, symbols: dict[str, Any]) -> Any:
    shape = []
    for size in buffer.shape:
        if kind(size) == "IntImm":
            shape.append(int(size))
        elif kind(size) in ("Var", "SizeVar"):
            shape.append(symbols.setdefault(name_of(size), TIR.Var(name_of(size), "int64")))
        else:
            raise ValueError(f"the size {size} is neither a number nor a symbol")
    return TENSOR_TYPE(shape, str(buffer.dtype).removeprefix("T."))


def around(kernel: Any) -> tuple[Any, list[int]]:
    """A module whose main returns what the kernel writes, and the places of main's parameters among the kernel's.

    A buffer that is written before it is read is a result and no parameter. Raises ValueError if there can be none.
    """
    buffers, accesses = buffers_of(kernel), _accesses(kernel)
    if len(buffers) != len(kernel.params):
        raise ValueError("it has a parameter that is no buffer")
    stores = [[is_store for other, is_store in accesses if other.same_as(buffer)] for buffer in buffers]
    fresh = [place for place, own in enumerate(stores) if own[:1] == [True]]
    given = [place for place in range(len(buffers)) if place not in fresh]
    updated = [place for place in given if any(stores[place])]
    if not fresh and not updated:
        raise ValueError("it writes to none of its parameters")
    symbols: dict[str, Any] = {}
    types = [_type(buffer, symbols) for buffer in buffers]
    params = [relax.Var(f"x{number}", types[place]) for number, place in enumerate(given)]
    results = [types[place] for place in (*updated, *fresh)]
    builder = relax.BlockBuilder()
    callee = builder.add_func(_with_order(kernel, given + fresh).without_attr("global_symbol"), "kernel")
    with builder.function("main", params):
        if updated:
            places = [*map(given.index, updated), *(-1 for _ in fresh)]
            call = relax.op.call_tir_inplace(callee, relax.Tuple(params), places, results)
        else:
            call = relax.call_tir(callee, relax.Tuple(params), results)
        builder.emit_func_output(builder.emit(call))
    return tvm.IRModule(builder.finalize().functions), given


def signature(kernel: Any) -> list[str]:
    """The shapes of its parameters, to be compared."""
    return [str(list(buffer.shape)) for buffer in buffers_of(kernel)]
