"""Tensors by name in NumPy's .npz files, never pickled."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from difftest.base.errors import BadInput, at, require
from difftest.base.limits import MAX_TENSOR_BYTES
from difftest.ir import dtypes
from difftest.ir.dtypes import Array


def read(file: Path) -> dict[str, Array]:
    with at(file):
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.file_size > MAX_TENSOR_BYTES + 4096 for member in archive.infolist()):
                    raise BadInput(f"an array is larger than the limit of {MAX_TENSOR_BYTES >> 20} MiB")
            with np.load(file, allow_pickle=False) as stored:
                found = {name: np.asarray(stored[name]) for name in stored.files}
        except FileNotFoundError:
            raise BadInput("No such file or directory") from None
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise BadInput(f"not an .npz file of plain arrays, as numpy.savez writes ({error})") from None
        # NumPy stores bfloat16 as two opaque bytes.
        found = {
            n: a.view(dtypes.numpy_dtype("bfloat16")) if a.dtype == "V2" else a for n, a in found.items()
        }
        for name, array in found.items():
            require(array.dtype.name in dtypes.ALL, f"{name}: the dtype {array.dtype} is not supported")
        return {name: a.astype(dtypes.numpy_dtype(a.dtype.name), order="C") for name, a in found.items()}


def packed(arrays: Mapping[str, Array]) -> bytes:
    """The content of such a file. `numpy.savez` takes an array named "file" or "allow_pickle" for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()
