import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from spritz.tune.store import FORMAT_VERSION, Store, StoreError


def python(records, script):
    prelude = "import os, sys\nfrom spritz.tune.store import *\nstore = Store(Path(sys.argv[1]), 'here')\n"
    return subprocess.Popen([sys.executable, "-c", prelude + script, records])


def test_records_belong_to_one_machine_and_one_subject(records):
    here, there = Store(records, "here"), Store(records, "there")
    assert here.best("program") is None and not records.exists()
    here.add_trial("kernel", "good", 1.5)
    here.add_trial("kernel", "wrong", None)
    here.set_best("program", "choices", 1.2)
    assert (here.trials("kernel"), here.best("program")) == ({"good": 1.5, "wrong": None}, "choices")
    assert (there.trials("kernel"), there.best("program"), here.trials("other")) == ({}, None, {})


def test_processes_that_start_together_lose_nothing(records):
    script = "for n in range(20): store.add_trial('kernel', f'{os.getpid()} {n}', len(store.trials('kernel')))"
    assert [process.wait() for process in [python(records, script) for _ in range(3)]] == [0, 0, 0]
    assert len(Store(records, "here").trials("kernel")) == 60


def test_a_kill_in_the_middle_of_a_write_keeps_what_came_before(records):
    script = (
        "store.add_trial('kernel', 'kept', 2)\n"
        "with store._open(write=True) as database:\n"
        "    database.execute('PRAGMA cache_size=1')\n"
        "    database.execute('UPDATE trials SET candidate = zeroblob(100000)')\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert python(records, script).wait() == -9
    assert Store(records, "here").trials("kernel") == {"kept": 2}


def newer(records):
    Store(records, "here").add_trial("kernel", "trace", 1)
    with closing(sqlite3.connect(records)) as database:
        database.execute(f"PRAGMA user_version={FORMAT_VERSION + 1}")


def foreign(records):
    with closing(sqlite3.connect(records)) as database:
        database.execute("CREATE TABLE recipes (name)")


def text(records):
    records.write_text("These are somebody's notes.\n" * 20)


@pytest.mark.parametrize(
    ("write", "cause"), [(newer, "their format is"), (foreign, "other program"), (text, "not a database")]
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(records, write, cause):
    records.parent.mkdir()
    write(records)
    before = records.read_bytes()
    with pytest.raises(StoreError, match=cause):
        Store(records, "here").add_trial("kernel", "trace", 1)
    assert records.read_bytes() == before
