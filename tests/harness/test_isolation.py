import psutil
import pytest

from harness import HarnessError
from harness.isolation import insist, isolated
from tests.harness import jobs


def test_a_crash_becomes_a_status():
    assert isolated(jobs.crash, {}) == {"status": "failed", "reason": "the process ended with status 7"}


def test_a_hang_is_ended_with_all_that_it_started(tmp_path):
    outcome = isolated(jobs.hang, {"pid_file": tmp_path / "pid"})
    assert outcome == {"status": "timeout", "reason": "not ready after 0.1 s"}
    pid = int((tmp_path / "pid").read_text())
    left = [process for process in psutil.process_iter() if process.pid == pid]
    _, alive = psutil.wait_procs(left, timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_later_set_up_cannot_lose_an_earlier_result():
    assert isolated(jobs.succeed_then_crash, {}) == {"status": "ok", "setup": "first"}


def test_a_peer_that_is_not_installed():
    assert isolated(jobs.import_something_absent, {})["status"] == "missing"


def test_only_a_peer_may_fail():
    wrong = {"status": "wrong", "reason": "output 0 differs"}
    insist(wrong, {"ours": False})
    with pytest.raises(HarnessError, match="output 0 differs"):
        insist(wrong, {"ours": True, "name": "rae"})
