"""Whether an installed package still has the very files that its wheel brought."""

from __future__ import annotations

import base64
import hashlib
from importlib import metadata
from pathlib import Path


def is_untouched(package: Path) -> bool:
    """False also for a folder that no wheel installed, such as a source tree."""
    for distribution in metadata.distributions(path=[str(package.parent)]):
        if f"\n{package.name}/__init__.py," not in f"\n{distribution.read_text('RECORD')}":
            continue
        own = [file for file in distribution.files or () if file.parts[0] == package.name]
        return all(map(_is_as_recorded, own))
    return False


def _is_as_recorded(file: metadata.PackagePath) -> bool:
    if file.hash is None:
        return True  # Bytecode, which the installer made.
    try:
        with open(file.locate(), "rb") as content:
            found = hashlib.file_digest(content, file.hash.mode).digest()
    except OSError:
        return False
    return base64.urlsafe_b64encode(found).rstrip(b"=").decode() == file.hash.value
