"""An op list on disk: the list itself, and beside it a manifest and the values of the parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest.base import documents, records
from difftest.base.errors import BadInput, at, require, unknown
from difftest.ir import archives, arrays
from difftest.ir.dtypes import Array
from difftest.ir.spec import DIALECTS

FORMAT = "difftest-oplist"
VERSION = 1


class _TensorRecord(records.Record):
    name: str
    var_type: str
    shape: Any
    dtype: str
    meta: dict[str, Any]


class _OpRecord(records.Record):
    name: str
    type: str
    attrs: dict[str, Any]
    inputs: list[_TensorRecord]
    outputs: list[_TensorRecord]


class _ManifestRecord(records.Record):
    format: str
    version: int
    dialect: str
    inputs: dict[str, Any]
    result: Any
    calls: dict[str, Any]


def companions(file: Path) -> tuple[Path, Path]:
    """Where the manifest and the parameters of a list are."""
    return file.with_suffix(".manifest.json"), file.with_suffix(".params.npz")


def _tensors(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list):
        for part in tree:
            yield from _tensors(part)
    else:
        records.convert(tree, _TensorRecord)
        yield tree


@dataclass(frozen=True, eq=False)
class OpList:
    ops: list[Any]
    manifest: dict[str, Any]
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


def _read_manifest(file: Path) -> dict[str, Any]:
    with at(file):
        data = documents.read(file)
        records.check_version(data, "op list", VERSION)
        manifest = records.convert(data, _ManifestRecord)
        if manifest.format != FORMAT:
            raise BadInput(f"the format is {manifest.format!r}, not {FORMAT!r}")
        if manifest.dialect not in DIALECTS:
            raise unknown("dialect", manifest.dialect, DIALECTS)
        return dict(data)


def read(file: Path, ops: list[Any]) -> OpList:
    """`ops` is the file's own content. A worker takes them as plain data, so the records only check them."""
    manifest, parameters = companions(file)
    records.each(ops, "ops", lambda op: records.convert(op, _OpRecord))
    oplist = OpList(ops, _read_manifest(manifest), archives.read(parameters))
    with at(parameters):
        oplist.check_parameters()
    return oplist
