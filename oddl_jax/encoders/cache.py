"""Features on disk, found by the content of their rows: one SQLite file for each encoder."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oddl_jax.errors import OddlError, warn

COMMIT_SECONDS = 2.0  # the most work that a killed process loses, beside the batch in hand
LOCK_SECONDS = 60.0
STORED_TYPE = np.dtype("<f4")


class Entry(NamedTuple):
    features: np.ndarray  # (F,)
    truncated: bool


class FeatureCache:
    """Without a path it holds nothing. A file that cannot be used gives a warning, not an error."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._unwritten: list[tuple[bytes, bytes, bool]] = []
        self._written_at = time.monotonic()
        if path is None:
            return
        with self._given_up_on_failure():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=LOCK_SECONDS)
            self._database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, features BLOB, truncated)")

    def get(self, key: bytes) -> Entry | None:
        if self._database is None:
            return None
        with self._given_up_on_failure():
            found = self._database.execute("SELECT features, truncated FROM rows WHERE key = ?", (key,)).fetchall()
            for features, truncated in found:
                return Entry(np.frombuffer(features, STORED_TYPE), bool(truncated))
        return None

    def put(self, key: bytes, entry: Entry) -> None:
        self._unwritten.append((key, entry.features.astype(STORED_TYPE).tobytes(), bool(entry.truncated)))
        if time.monotonic() - self._written_at > COMMIT_SECONDS:
            self.commit()

    def evict(self, keys: list[bytes]) -> None:
        """Erases the rows at every precision, or raises an error."""
        files = self._path.parent.glob(f"{self._path.name.partition('-')[0]}-*.sqlite") if self._path else ()
        for file in files:
            try:
                with contextlib.closing(sqlite3.connect(file, timeout=LOCK_SECONDS)) as database, database:
                    database.execute("PRAGMA journal_mode = MEMORY")  # a full disk has no room for a journal
                    database.execute("PRAGMA secure_delete = ON")  # or the bytes would stay in the file
                    database.executemany("DELETE FROM rows WHERE key = ?", [(key,) for key in keys])
            except sqlite3.Error as error:
                # A file that could not be created whole has no rows.
                if file.stat().st_size:
                    raise OddlError(
                        f"could not erase the rows from the cache of features ({error}). "
                        f"Nothing was forgotten. Delete {file}, and try again"
                    ) from None

    def commit(self) -> None:
        if self._database is not None and self._unwritten:
            with self._given_up_on_failure(), self._database:
                self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", self._unwritten)
        self._unwritten = []
        self._written_at = time.monotonic()

    def close(self) -> None:
        self.commit()
        if self._database is not None:
            self._database.close()

    @contextlib.contextmanager
    def _given_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._database = None
            warn(f"{self._path}: going on without this cache of features ({error}); it is safe to delete")
