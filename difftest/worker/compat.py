"""Everything that differs between TVM versions, found by probing.

Repro scripts copy definitions from here, so each stands alone and uses only the public API.
"""

from __future__ import annotations

import importlib
import json
from typing import Any

import tvm
from tvm import relax, script

try:
    from tvm import relay
except ImportError:
    relay = None

tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
from_dlpack = getattr(tvm.runtime, "from_dlpack", None) or tvm.nd.from_dlpack
T = getattr(script, "tirx", None) or script.tir
TIR = getattr(tvm, "tirx", None) or tvm.tir
TENSOR_TYPE = getattr(relax, "TensorStructInfo", None) or relax.TensorType


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def kind(node: Any) -> str:
    """The name of a node's class. The classes themselves move between releases."""
    return type(node).__name__


def name_of(node: Any) -> str:
    return str(getattr(node, "name_hint", None) or node.name)


def array_of(constant: Any) -> Any:
    """A constant's elements, or None if it has none or this TVM cannot give them to NumPy in their own dtype."""
    data = constant.data if hasattr(constant, "data") else constant.value
    if not hasattr(data, "numpy"):
        return None  # It is a dtype or a string.
    array = data.numpy()
    return array if array.dtype.name == str(data.dtype) else None


def type_of(expr: Any) -> Any:
    """The type of a Relax expression, with its shape."""
    return expr.struct_info if hasattr(expr, "struct_info") else expr.ty


def buffers_of(kernel: Any) -> list[Any]:
    """Those of its parameters. A scalar has none."""
    if hasattr(kernel, "buffer_map"):
        return [kernel.buffer_map[param] for param in kernel.params if param in kernel.buffer_map]
    return [param for param in kernel.params if "Buffer" in kind(param.ty)]


def buffer_of(access: Any) -> Any:
    """The buffer of a region, a load or a store."""
    return access.source if hasattr(access, "source") else access.buffer


def visit_after_parts(statement: Any, visit: Any) -> None:
    """Call `visit` on every node of a TIR statement, each after those inside it."""
    if hasattr(TIR, "stmt_functor"):
        TIR.stmt_functor.post_order_visit(statement, visit)
    else:
        optional("tvm_ffi").structural_walk(statement, visit, order="post")


def same_structure(a: Any, b: Any) -> bool:
    equal = getattr(tvm.ir, "structural_equal", None) or optional("tvm_ffi").structural_equal
    return bool(equal(a, b))


def is_well_formed(mod: Any) -> bool:
    return bool(getattr(relax.analysis, "check_well_formed", relax.analysis.well_formed)(mod))


def attribute_layout(attrs: Any) -> tuple[str, list[str]]:
    """The key of an attributes object's type, and the names of its fields."""
    if info := getattr(type(attrs), "__tvm_ffi_type_info__", None):
        return info.type_key, [field.name for field in info.fields]
    saved = json.loads(tvm.ir.save_json(attrs))  # TVM 0.19 has no Python class for some of them.
    root = saved["nodes"][saved["root"]]
    return root["type_key"], list(root.get("attrs", ()))


def global_function_names() -> set[str]:
    """Those that Python code has registered are among them."""
    return set((optional("tvm_ffi.registry") or tvm._ffi.registry).list_global_func_names())


def imports_of(module: Any) -> list[Any]:
    return list(module.imports if hasattr(module, "imports") else module.imported_modules)
