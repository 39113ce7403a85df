"""What tuning has measured, in an SQLite file that any number of processes may share."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from spritz.errors import SpritzError
from spritz.runtime.cache import cache_folder

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"Sprz")
_PATIENCE = 30  # Seconds of waiting for another process's write.

_TABLES = (
    "CREATE TABLE trials (hardware, subject, candidate, speedup, PRIMARY KEY (hardware, subject, candidate))",
    "CREATE TABLE programs (hardware, program, choices, speedup, PRIMARY KEY (hardware, program))",
)


class StoreError(SpritzError):
    """The file of tuning records cannot be used."""


def store_path() -> Path:
    return Path(os.environ.get("SPRITZ_TUNING") or cache_folder() / "tuning.sqlite").absolute()


@dataclass(frozen=True)
class Store:
    """The records of one kind of machine. Each write is a transaction, so a kill loses at most the trial under way."""

    path: Path
    hardware: str

    @contextmanager
    def _open(self, write: bool = False) -> Iterator[sqlite3.Connection | None]:
        """None if there is nothing to read."""
        try:
            if write:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            address = f"{self.path.as_uri()}?mode={'rwc' if write else 'rw'}"
            with closing(sqlite3.connect(address, _PATIENCE, uri=True)) as database, database:
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database if self._has_tables(database, write) else None
        except (sqlite3.Error, OSError) as error:
            advice = "Move that file away, or name another in SPRITZ_TUNING"
            raise StoreError(f"cannot use the tuning records in {self.path}: {error}. {advice}") from None

    @staticmethod
    def _has_tables(database: sqlite3.Connection, create: bool) -> bool:
        application, version = (
            database.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version")
        )
        if application == _APPLICATION:
            if version != FORMAT_VERSION:
                raise sqlite3.DataError(f"their format is {version}, and this Spritz reads {FORMAT_VERSION}")
            return True
        if application or database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DataError("it is some other program's database")
        if create:
            for statement in (
                *_TABLES,
                f"PRAGMA application_id={_APPLICATION}",
                f"PRAGMA user_version={FORMAT_VERSION}",
            ):
                database.execute(statement)
        return create

    def _select(self, query: str, key: str) -> list[tuple[str, float | None]]:
        if not self.path.exists():
            return []
        with self._open() as database:
            return database.execute(query, (self.hardware, key)).fetchall() if database else []

    def _change(self, statement: str, *values: object) -> None:
        with self._open(write=True) as database:
            assert database is not None
            database.execute(statement, (self.hardware, *values))

    def check_writable(self) -> None:
        with self._open(write=True):
            pass

    def trials(self, subject: str) -> dict[str, float | None]:
        """For a workload or a program, each candidate's speed-up. It is None for one that failed or was wrong."""
        return dict(self._select("SELECT candidate, speedup FROM trials WHERE hardware = ? AND subject = ?", subject))

    def add_trial(self, subject: str, candidate: str, speedup: float | None) -> None:
        self._change("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)", subject, candidate, speedup)

    def best(self, program: str) -> str | None:
        rows = self._select("SELECT choices, speedup FROM programs WHERE hardware = ? AND program = ?", program)
        return rows[0][0] if rows else None

    def set_best(self, program: str, choices: str, speedup: float) -> None:
        self._change("INSERT OR REPLACE INTO programs VALUES (?, ?, ?, ?)", program, choices, speedup)

    def forget_best(self, program: str) -> None:
        self._change("DELETE FROM programs WHERE hardware = ? AND program = ?", program)
