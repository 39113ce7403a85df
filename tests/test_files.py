import os

import pytest

from spritz.files import replacing


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "weights"
    path.touch(0o600)
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="a device or a pipe"), replacing(path):
        pass
    assert path.is_fifo()
