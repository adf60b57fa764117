"""Work that the server does once, so that each child need not: filling caches, and setting up LLVM."""

from __future__ import annotations

import contextlib
import inspect

import tvm
from tvm import relax

from difftest.worker import kernels, modules
from difftest.worker.compat import relay

SOURCE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.concat((x, x))
"""


def warm_parser() -> None:
    # TVMScript inspects the stack, and `inspect` would search every module for each frame that has no file.
    inspect.modulesbyfile.update(dict.fromkeys(("<ast>", "<string>", "<str>"), "builtins"))
    with contextlib.suppress(Exception):
        modules.execute(SOURCE)


def warm_compiler() -> None:
    """Nothing is run, since threads would not survive a fork. This may crash a broken TVM, so the self-check goes without."""
    with contextlib.suppress(Exception):
        tvm.ir.Op.get("")  # TVM reads its debug information at the first error.
    with contextlib.suppress(Exception), kernels.cheaply():
        target = tvm.target.Target({"kind": "llvm", "opt-level": 0})
        relax.build(modules.execute(SOURCE)["Module"], target)
        if relay is not None:
            x = relay.var("x", shape=(2,))
            relay.build(tvm.IRModule.from_expr(relay.concatenate([x, x], 0)), target)
