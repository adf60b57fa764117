"""Tensors by name in NumPy's .npz files, never pickled."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from difftest.base import limits
from difftest.base.errors import BadInput, at, require
from difftest.ir import dtypes
from difftest.ir.dtypes import Array

_HEADER_BYTES = 4096  # Ample for that of a plain array.


def _check_sizes(archive: zipfile.ZipFile) -> None:
    """Before anything is unpacked. `zipfile` never gives more of a member than the size that is stated."""
    total = 0
    for member in archive.infolist():
        size = max(member.file_size - _HEADER_BYTES, 0)
        limits.check_bytes(size, limits.MAX_TENSOR_BYTES, f"the array {member.filename.removesuffix('.npy')}")
        total += member.file_size
    limits.check_bytes(total, limits.MAX_TOTAL_BYTES, "the total size of its arrays")


def _unpack(file: Path) -> dict[str, Array]:
    found = {}
    try:
        with zipfile.ZipFile(file) as archive:
            _check_sizes(archive)
            for name in archive.namelist():
                with archive.open(name) as member:
                    found[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    except BadInput:
        raise
    except FileNotFoundError:
        raise BadInput("No such file or directory") from None
    except (
        Exception
    ) as error:  # Damage raises a dozen kinds, from zipfile, its codecs and NumPy's header parser.
        raise BadInput(f"not an .npz file of plain arrays, as numpy.savez writes ({error})") from None
    return found


def read(file: Path) -> dict[str, Array]:
    with at(file):
        found = _unpack(file)
        for name, array in found.items():
            if array.dtype == "V2":  # NumPy stores bfloat16 as two opaque bytes.
                array = array.view(dtypes.numpy_dtype("bfloat16"))
            require(array.dtype.name in dtypes.ALL, f"{name}: the dtype {array.dtype} is not supported")
            found[name] = array.astype(dtypes.numpy_dtype(array.dtype.name), order="C", copy=False)
        return found


def packed(arrays: Mapping[str, Array]) -> bytes:
    """The content of such a file. `numpy.savez` takes an array named "file" or "allow_pickle" for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()
