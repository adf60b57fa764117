"""An op takes a layout only if it is a permutation of the plain letters for the op's rank."""

import re
from itertools import permutations

import pytest

from difftest.base.errors import IllTyped
from difftest.ir.types import TensorType
from difftest.ops.op import REQUIRED
from difftest.ops.registry import OPS
from difftest.ops.typecheck import type_call


def layout_attrs():
    for op in OPS.values():
        if op.name.startswith(("grad.", "vision.", "image.grid_sample")):
            continue  # TVM has kernels for one or two of their layouts, and they take no other.
        for key in op.attrs:
            if key.endswith("layout"):
                yield op.name, key


def plain(op, key):
    defaults = OPS[op].attrs
    return defaults[key] or defaults.get("layout") or defaults["data_layout"]


def typed(op, key, layout, extra_axes=0):
    """Every size is 4, so any permutation fits. The operand that `key` describes may have more axes."""
    rank = len(plain(op, key))
    ranks = {"data_layout": rank, "kernel_layout": rank} if "conv" in op else {"layout": rank}
    if key in ranks:
        ranks[key] += extra_axes
    operands = [TensorType((4,) * n, "float32") for n in ranks.values()]
    sizes = {name: (2,) * (rank - 2) for name, default in OPS[op].attrs.items() if default is REQUIRED}
    return type_call(op, operands, {**sizes, key: layout})[0]


def refusal(op, key):
    return pytest.raises(IllTyped, match=re.escape(f"{key} must be a permutation of {plain(op, key)}"))


each_layout = pytest.mark.parametrize(("op", "key"), list(layout_attrs()))


@each_layout
def test_every_permutation_is_taken(op, key):
    for letters in permutations(plain(op, key)):
        assert typed(op, key, "".join(letters)).rank == len(letters)


@each_layout
def test_a_packed_layout_is_refused(op, key):
    usual = plain(op, key)
    factor = "4o" if key == "kernel_layout" else "4c"
    channels_last = usual[0] + usual[2:] + usual[1]
    for layout in (usual + factor, channels_last + factor):
        # A packed tensor has one more axis, and the layout's text has two more characters.
        for extra_axes in (0, 1, 2):
            with refusal(op, key):
                typed(op, key, layout, extra_axes)


@each_layout
def test_other_letters_are_refused(op, key):
    usual = plain(op, key)
    for layout in (usual.lower(), usual[:-1] + "X", usual[:-1] + usual[0], tuple(usual), 0):
        with refusal(op, key):
            typed(op, key, layout)


@each_layout
def test_the_layout_of_another_rank_is_refused(op, key):
    usual = plain(op, key)
    for axes in ("W", "HW", "DHW"):
        layout = usual[:2] + axes
        if layout != usual:
            with refusal(op, key):
                typed(op, key, layout, len(layout) - len(usual))
