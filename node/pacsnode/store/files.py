"""Writing files so that they survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


def write_temporary(folder: Path, data: bytes) -> Path:
    """Write bytes durably to a new file. `put` then gives the file its name."""
    with writing_temporary(folder, data) as path:
        return path


@contextmanager
def writing_temporary(folder: Path, data: bytes) -> Iterator[Path]:
    """Write bytes to a new file, which the block can read while the disk is still at work."""
    path = folder / uuid4().hex
    try:
        with path.open("xb") as file:
            file.write(data)
            file.flush()
            if hasattr(os, "posix_fadvise"):  # Linux then starts to write, and does not wait
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield path
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def put(source: Path, target: Path) -> None:
    """Move a file or folder that is on the disk to its place, all at once."""
    if not target.parent.is_dir():
        target.parent.mkdir(exist_ok=True)
        sync(target.parent.parent)
    source.replace(target)
    sync(target.parent)


def put_folder(source: Path, target: Path) -> None:
    """Flush a folder with all its files, and then move it to its place."""
    for path in source.rglob("*"):
        sync(path)
    sync(source)
    put(source, target)


def sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
