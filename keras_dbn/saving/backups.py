"""Keeps `BackupAndRestore` from resuming a run that was begun on other data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_dbn.data import Rows, stats_of
from keras_dbn.saving import files

_RECORD = "data.npz"
# A stream may be shuffled, augmented or read only in part, so its means move by some of a standard deviation.
_ARRAY_TOLERANCE, _STREAM_TOLERANCE = 1e-5, 0.2


def find(callbacks: Sequence[Any]) -> keras.callbacks.BackupAndRestore | None:
    return next((callback for callback in callbacks if isinstance(callback, keras.callbacks.BackupAndRestore)), None)


def claim(callbacks: Sequence[Any], rows: Rows, limit: int | None) -> None:
    """Records the data's statistics in the backup's folder, or raises if that holds a backup made with others."""
    if not (backup := find(callbacks)) or not files.is_local(backup.backup_dir):
        return
    folder, stats = Path(backup.backup_dir), stats_of(rows, limit)
    means = stats.mean if rows.adapter.origin is None else stats.mean + rows.adapter.origin
    moments, scale = np.stack([means, stats.std]), np.where(stats.std > 0, stats.std, stats.pooled_std)
    if not ((folder / _RECORD).exists() and any(folder.rglob("*.h5"))):
        with files.staged(folder / _RECORD) as path:
            np.savez(path, moments=moments, count=stats.num_rows)
        return
    with np.load(folder / _RECORD) as saved:
        is_alike = saved["moments"].shape == moments.shape and (rows.count is None or saved["count"] == stats.num_rows)
        change = np.sqrt(np.mean(np.square((saved["moments"] - moments) / scale))) if is_alike else np.inf
    if change > (_STREAM_TOLERANCE if rows.count is None else _ARRAY_TOLERANCE):
        raise ValueError(f"{str(folder)!r} holds the backup of a run on other data. Delete it, or use another folder.")


def release(folder: Path) -> None:
    """Removes the record, and then the folder if nothing else is in it."""
    (folder / _RECORD).unlink(missing_ok=True)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
