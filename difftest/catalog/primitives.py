"""The steps that a trace may hold: one record for each schedule primitive and each optional TIR pass.

Each must keep a kernel's result if it accepts. So those that TVM documents as unchecked or as changing results
have no record: `unsafe_set_dtype`, `unsafe_hide_buffer_access`, `annotate_buffer_access`, `fuse_reduction_epilogue`.
Workers read this too, so it needs only the standard library.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Primitive:
    """on_cpu, on_gpu: whether it is sound there with any arguments. On a GPU, a buffer's scope must fit the
    threads that share it, and TVM leaves that to the caller.
    optional: the arguments that reduction may drop.
    unchecked: the arguments with which TVM takes the caller's word, so that no result is promised.
    enables: it is mostly needed only to make the loop or the block that another step goes wrong on.
    makes_vectors: it needs a target with vector types.
    lowered: it is a pass that takes loops and not blocks, so the start of the build comes before it.
    narrows: it takes it that no int64 needs more than 32 bits.
    """

    name: str
    on_cpu: bool = True
    on_gpu: bool = False
    optional: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    enables: bool = False
    makes_vectors: bool = False
    lowered: bool = False
    narrows: bool = False


DLIGHT = "ApplyDefaultSchedule"
DLIGHT_RULES = (
    "cpu.GEMV", "cpu.Reduction", "gpu.Matmul", "gpu.GEMV", "gpu.LowBatchGEMV", "gpu.Reduction", "gpu.Transpose",
    "gpu.GeneralReduction", "gpu.RMSNorm", "gpu.Fallback",
)  # fmt: skip
# The passes with which a build takes a kernel from blocks to loops.
TO_LOOPS = (
    "CanonicalizeLoop", "LowerInitBlock", "PlanAndUpdateBufferAllocationLocation", "ConvertBlocksToOpaque",
    "CompactBufferAllocation", "LowerMatchBuffer", "LowerOpaqueBlock",
)  # fmt: skip

_UNIT_ITERS = ("preserve_unit_iters",)
_RECORDS = (
    Primitive("split", on_gpu=True, optional=_UNIT_ITERS, unchecked=("disable_predication",), enables=True),
    Primitive("fuse", on_gpu=True, optional=_UNIT_ITERS, enables=True),
    Primitive("reorder", on_gpu=True),
    Primitive("loop_partition", optional=_UNIT_ITERS),
    Primitive("merge"),
    Primitive("add_unit_loop", on_gpu=True, enables=True),
    Primitive("compute_at", optional=("preserve_unit_loops",)),
    Primitive("reverse_compute_at", optional=("preserve_unit_loops",)),
    Primitive("compute_inline", on_gpu=True),
    Primitive("reverse_compute_inline", on_gpu=True),
    Primitive("cache_read", enables=True),
    Primitive("cache_write", enables=True),
    Primitive("cache_inplace"),
    Primitive("cache_index"),
    Primitive("reindex"),
    Primitive("reindex_cache_read"),
    Primitive("reindex_cache_write"),
    Primitive("rfactor"),
    Primitive("decompose_reduction"),
    Primitive(
        "transform_layout", on_gpu=True, optional=("pad_value",), unchecked=("assume_injective_transform",)
    ),
    Primitive("transform_block_layout", on_gpu=True),
    Primitive("reorder_block_iter_var", on_gpu=True),
    Primitive("decompose_padding"),
    Primitive("pad_einsum"),
    Primitive("rolling_buffer"),
    Primitive("blockize", optional=_UNIT_ITERS),
    Primitive("storage_align"),
    Primitive("set_scope"),
    Primitive("vectorize", on_gpu=True, makes_vectors=True),
    Primitive("unroll", on_gpu=True),
    Primitive("parallel"),
    Primitive("bind", on_cpu=False, on_gpu=True),
    Primitive("annotate", on_gpu=True),
    Primitive("unannotate", on_gpu=True),
    Primitive(DLIGHT, on_gpu=True),
    Primitive("DefaultGPUSchedule", on_cpu=False, on_gpu=True),
    Primitive("ForceNarrowIndexToInt32", on_gpu=True, narrows=True),
    Primitive("StmtSimplify", lowered=True),
    Primitive("RemoveNoOp", lowered=True),
    Primitive("HoistExpression", lowered=True),
    Primitive("HoistIfThenElse", lowered=True),
    Primitive("LoopPartition", lowered=True),
    Primitive("UnrollLoop", lowered=True),
    Primitive("RenormalizeSplitPattern", lowered=True),
    Primitive("RewriteUnsafeSelect", lowered=True),
)
PRIMITIVES = {record.name: record for record in _RECORDS}
