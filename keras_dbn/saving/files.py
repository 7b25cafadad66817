"""Writing files whole, and the version of the saved format."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

FORMAT_VERSION = 3


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model is in format {version}, and the latest here is {FORMAT_VERSION}. Upgrade keras_dbn."
        )


@contextlib.contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write a file or a folder to. If nothing fails, that and any files beside it move to `path`'s place."""
    (target := Path(path).resolve()).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        yield (own := Path(scratch, Path(path).name))
        for written in list(Path(scratch).iterdir()):  # weights may come in shards
            _move(written, target if written == own else target.with_name(written.name))


def _move(new: Path, old: Path) -> None:
    if new.is_dir() and old.is_dir():
        for child in list(new.iterdir()):
            _move(child, old / child.name)
        return
    if old.exists():
        shutil.copymode(old, new)
    new.replace(old)


def check_writable(folder: Path) -> None:
    """Raises now what writing into this folder would raise after the work is done. It may not exist yet."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ValueError(f"Cannot write to {str(folder)!r}: {error.strerror}. Choose another place.") from None


def is_local(path: Any) -> bool:
    """False for an open file, and for an address such as gs://bucket, which only Keras can write to."""
    return isinstance(path, str | os.PathLike) and "://" not in str(path)


def write_whole(write: Callable[..., None], filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
    """Calls Keras's `write` so that a failure leaves no partial file, and keeps any earlier one."""
    if not is_local(filepath) or (not overwrite and os.path.exists(filepath)):
        write(filepath, overwrite=overwrite, **kwargs)
        return
    with staged(filepath) as path:
        write(path, **kwargs)
