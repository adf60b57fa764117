"""An op list on disk: the list itself, and beside it a manifest and the values of the parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, require, unknown
from difftest.ir import archives, arrays
from difftest.ir.dtypes import Array
from difftest.ir.spec import DIALECTS

FORMAT = "difftest-oplist"
VERSION = 1

_OP = {"name": str, "type": str, "attrs": dict, "inputs": list, "outputs": list}
_TENSOR = {"name": str, "var_type": str, "shape": object, "dtype": str, "meta": dict}
_MANIFEST = {"format": str, "version": int, "dialect": str, "inputs": dict, "result": object, "calls": dict}


def companions(file: Path) -> tuple[Path, Path]:
    """Where the manifest and the parameters of a list are."""
    return file.with_suffix(".manifest.json"), file.with_suffix(".params.npz")


def _tensors(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list):
        for part in tree:
            yield from _tensors(part)
    else:
        yield documents.record(tree, _TENSOR)


@dataclass(frozen=True, eq=False)
class OpList:
    ops: list[Any]
    manifest: Mapping[str, Any]
    parameters: Mapping[str, Array]

    def inputs(self) -> list[Any]:
        return list(_tensors(list(self.manifest["inputs"].values())))

    def check_parameters(self) -> None:
        """Each parameter has a value of its type, and each value has a parameter. None is ever made up."""
        declared = {tensor["name"]: tensor for tensor in self.inputs() if tensor["var_type"] == "parameter"}
        for name in sorted(self.parameters.keys() - declared.keys()):
            raise unknown("parameter", name, declared or (tensor["name"] for tensor in self.inputs()))
        for name, tensor in declared.items():
            require(name in self.parameters, f"there is no value for the parameter {name}")
            value = self.parameters[name]
            shape = tensor["shape"] if isinstance(tensor["shape"], list) else [None] * value.ndim
            fits = len(shape) == value.ndim and all(
                dim == size or not isinstance(dim, int) for dim, size in zip(shape, value.shape)
            )
            require(
                fits and tensor["dtype"] in ("", value.dtype.name),
                f"{name} must be {tensor['dtype']}{shape}, but the value given is {arrays.type_of(value)}",
            )

    def write(self, file: Path) -> None:
        """The list goes last, so that it is never there without the others."""
        manifest, parameters = companions(file)
        documents.write_text(parameters, archives.packed(self.parameters))
        documents.write(manifest, {"format": FORMAT, "version": VERSION, **self.manifest})
        documents.write(file, self.ops)


def checked_ops(data: object) -> list[Any]:
    def op(item: object) -> Any:
        record = documents.record(item, _OP)
        for end in ("inputs", "outputs"):
            documents.each(record[end], end, lambda tensor: documents.record(tensor, _TENSOR))
        return record

    return list(documents.each(data, "ops", op))


def read_manifest(file: Path) -> Mapping[str, Any]:
    with documents.at(file):
        data = documents.read(file)
        documents.check_version(data, "op list", VERSION)
        manifest = documents.record(data, _MANIFEST)
        if manifest["format"] != FORMAT:
            raise BadInput(f"the format is {manifest['format']!r}, not {FORMAT!r}")
        if manifest["dialect"] not in DIALECTS:
            raise unknown("dialect", manifest["dialect"], DIALECTS)
        return dict(manifest)
