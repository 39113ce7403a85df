import pytest


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    path = tmp_path / "a folder #1?" / "tuning.sqlite"
    monkeypatch.setenv("SPRITZ_TUNING", str(path))
    return path
