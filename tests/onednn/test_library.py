import pytest

import spritz
from spritz import ops
from tests.graphs import check_native, graph_of, normal, weights

X = normal(4, 16)
GRAPH = graph_of(lambda b, x: [ops.matmul(x, weights(b, 16, 16))], X)


def test_without_onednn_only_the_option_fails_and_says_how_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("SPRITZ_ONEDNN", str(tmp_path))
    assert "oneDNN" not in check_native(GRAPH, X).explain()
    with pytest.raises(spritz.ToolchainError, match=r"not installed.*env/onednn\.sh"):
        check_native(GRAPH, X, onednn=True)


def test_a_damaged_library_is_named(monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libdnnl.so.3").write_text("cut short")
    monkeypatch.setenv("SPRITZ_ONEDNN", str(tmp_path))
    with pytest.raises(spritz.ToolchainError, match=r"cannot be loaded.*libdnnl"):
        check_native(GRAPH, X, onednn=True)
