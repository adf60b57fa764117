"""Writes that outlast a power cut, for files that others are about to depend on."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from difftest.base import documents


def sync_folder(folder: Path) -> None:
    """Some network file systems refuse this, and order their renames anyway."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write(file: Path, content: str | bytes) -> None:
    """Replace the file in one step. When this returns, the new content is on the disk."""
    documents.write_text(file, content, sync=True)
    sync_folder(file.parent)
