from pathlib import Path

import pytest
import torch

import models
from models.corpora import read_sentences, read_trees

DATA = Path(__file__).parents[3] / "shared" / "data"
TREES = "(3 (2 It) (4 (4 works) (2 .)))\n(2 (2 (2 No)) (2 café))\n"
PAIRS = "Go on.\tVas-y, chéri !\tcredit\nHi.\tSalut.\n"


def test_weights_depend_on_neither_the_batch_nor_the_callers_seed():
    torch.manual_seed(1)
    state = torch.get_rng_state()
    first = models.load("blockdrop", 1, tiny=True).module.state_dict()
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    second = models.load("blockdrop", 3, tiny=True, share=1.0).module.state_dict()
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_the_first_inputs_are_the_fixed_tests():
    decoder, sentences = models.load("seq2seq", count=1)
    assert decoder(*sentences[0])[0].count_nonzero() == 9
    *_, root = models.load("rae", count=1).inputs[0]
    assert root == 2 * 33 - 2


def share_of_gated_blocks_run(workload):
    ran = []
    for block in workload.module.blocks[1:]:
        block.expand.register_forward_hook(lambda *_: ran.append(True))
    for args in workload.inputs:
        workload.module(*args)
    return len(ran) / len(workload.inputs) / workload.module.gates


@pytest.mark.parametrize("share", [0.0, 0.4, 1.0])
def test_share_sets_how_many_of_skipnets_blocks_run(share):
    assert share_of_gated_blocks_run(models.load("skipnet", tiny=True, share=share, count=1)) == share


def test_a_batch_is_refused_where_the_path_belongs_to_one_input():
    with pytest.raises(ValueError, match="batch 1 only"):
        models.load("rae", 3)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r")])
def test_corpora_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    path = tmp_path / "corpus.txt"
    path.write_bytes(TREES.replace("\n", newline).encode(encoding))
    assert read_trees(path) == [[None, None, None, (1, 2), (0, 3)], [None, None, (0, 1)]]
    path.write_bytes(PAIRS.replace("\n", newline).encode(encoding))
    assert read_sentences(path) == [["vas", "y", "chéri", "!"], ["salut", "."]]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_trees, "(1 a)\n(1 (2 a) (2 b)\n", "corpus.txt:2: expected one tree"),
        (read_trees, "(1 a))", "never opened"),
        (read_trees, "(1 (1 a) (1 b) (1 c))", "must be binary"),
        (read_sentences, "Go.\tVa !\nGo.,Va !\n", "corpus.txt:2: expected a sentence, a tab"),
        (read_sentences, "\n\n", "empty"),
    ],
)
def test_a_bad_corpus_names_its_line(tmp_path, read, text, message):
    (tmp_path / "corpus.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "corpus.txt")


def test_a_corpus_sets_the_paths(tmp_path):
    (tmp_path / "pairs.txt").write_text(PAIRS, encoding="utf-8")
    decoder, inputs = models.load("seq2seq", tiny=True, count=2, corpus=str(tmp_path / "pairs.txt"))
    assert sorted(int(decoder(*args)[0].count_nonzero()) for args in inputs) == [2, 4]
    (tmp_path / "trees.txt").write_text(TREES, encoding="utf-8")
    inputs = models.load("rae", tiny=True, count=2, corpus=str(tmp_path / "trees.txt")).inputs
    assert sorted(int(args[-1]) for args in inputs) == [2, 4]


@pytest.mark.skipif(not DATA.is_dir(), reason="the public corpora are not beside the checkout")
def test_the_public_corpora():
    trees = read_trees(DATA / "sst-dev.txt")
    assert len(trees) == 1095
    assert all(len(tree) == 2 * tree.count(None) - 1 for tree in trees)
    assert len(read_sentences(DATA / "tatoeba-eng-fra.txt")) == 5000
