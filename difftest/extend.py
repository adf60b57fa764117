"""What another package needs to declare an op. It lists its ops under the entry point `difftest.ops`."""

from difftest.base.errors import require
from difftest.ir.types import TensorType
from difftest.ops.bounds import add, divide, monotone, multiply, smooth, subtract
from difftest.ops.op import Domain, Op, Sampler
from difftest.ops.unary import unary
from difftest.ops.values import Value, exact, rearrange

__all__ = [
    "Domain",
    "Op",
    "Sampler",
    "TensorType",
    "Value",
    "add",
    "divide",
    "exact",
    "monotone",
    "multiply",
    "rearrange",
    "require",
    "smooth",
    "subtract",
    "unary",
]
