"""Other ways to write a program in Relax, which a pass must take as well as the plain one.

- The `unknown-*` spellings leave a part of each parameter's type out. Relax cannot build such a module, so the types are
  put in after the passes that can do without them.
- `named-operands` binds to a variable the shape or the tuple that an op takes.
- `symbolic-operands` gives an op a symbol for a number, such as a size or a diagonal. The symbol is learnt at run time.
- `tupled-results` has each of the program's own kernels write a second result, which nothing reads.
"""

from __future__ import annotations

from dataclasses import replace

from difftest.ir.case import Case
from difftest.ir.program import Program
from difftest.ir.spec import Spelling
from difftest.ir.types import TensorType, symbols_of

LOOSE: tuple[Spelling, ...] = ("unknown-rank", "unknown-sizes", "unknown-dtype")
# The attributes that Relax takes as operands, and so may be symbols.
NUMBERS = {
    "tril": ("k",),
    "triu": ("k",),
    "strided_slice": ("begin", "end"),
    **dict.fromkeys(("reshape", "full", "ones", "zeros"), ("shape",)),
}
_KERNELS = ("call_tir", "call_dps_packed")
# The ops that each of the other spellings changes.
OPS: dict[Spelling, tuple[str, ...]] = {
    "named-operands": ("reshape", "concat", "stack", "meshgrid", "einsum"),
    "symbolic-operands": tuple(NUMBERS),
    "tupled-results": _KERNELS,
}


def obstacle(program: Program, spelling: Spelling) -> str | None:
    """Why the program cannot be written so, if it cannot."""
    if program.functions or program.opaques() or any(binding.blocks for binding in program.walk()):
        return "a spelling takes no control flow, and no opaque op"
    if spelling != "tupled-results" and any(binding.op in _KERNELS for binding in program.walk()):
        return "this spelling takes no kernel of the program's own, which is made for whole types"
    if any(map(symbols_of, program.types().values())):
        return "a spelling takes only fixed sizes"
    if not all(isinstance(param.type, TensorType) for param in program.main.params):
        return "a spelling takes only tensors as parameters"
    return None


def spelled(case: Case | None, spelling: Spelling) -> Case | None:
    """None if the program cannot be written so."""
    if case is None or obstacle(case.program, spelling):
        return None
    return replace(case, spec=replace(case.spec, spelling=spelling))
