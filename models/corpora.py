"""Sentences and parse trees: read from a corpus, or drawn with like statistics."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import torch
from charset_normalizer import from_bytes

END, START = 0, 1

Tree = list[tuple[int, int] | None]
"""A binary tree's nodes, children before parents and the root last. A leaf is None."""

Item = TypeVar("Item")


def sentences(count: int, vocabulary: int, corpus: str | None) -> list[list[int]]:
    """Token numbers of `count` sentences. Without a corpus the first takes ten steps to decode."""
    if corpus is None:
        lengths = [9, *_lengths(count - 1, mean=7.5, deviation=2.6, longest=49)]
        return [torch.randint(START + 1, vocabulary, (length,)).tolist() for length in lengths]
    texts = read_sentences(Path(corpus))
    frequency = Counter(word for text in texts for word in text)
    rank = {word: index for index, (word, _) in enumerate(frequency.most_common())}
    # Words too rare for the vocabulary share its last token.
    return [[min(START + 1 + rank[word], vocabulary - 1) for word in text] for text in _sample(texts, count)]


def trees(count: int, nodes: int, corpus: str | None) -> list[Tree]:
    """`count` trees of at most `nodes` nodes. Without a corpus the first has 33 leaves, if they fit."""
    if corpus is None:
        longest = (nodes + 1) // 2
        leaves = [min(33, longest), *_lengths(count - 1, mean=19.3, deviation=8.9, longest=longest)]
        return [random_tree(size) for size in leaves]
    fitting = [tree for tree in read_trees(Path(corpus)) if len(tree) <= nodes]
    if not fitting:
        raise ValueError(f"{corpus}: no tree has {nodes} nodes or fewer")
    return _sample(fitting, count)


def random_tree(leaves: int) -> Tree:
    """A tree that, like a parse of English, often splits one word off an end."""
    tree: Tree = []

    def grow(size: int) -> int:
        children = None
        if size > 1:
            split = 1 if torch.rand(()) < 0.4 else int(torch.randint(1, size, ()))
            children = grow(split), grow(size - split)
        tree.append(children)
        return len(tree) - 1

    grow(leaves)
    return tree


def read_sentences(path: Path) -> list[list[str]]:
    """The words of each translation in a Tatoeba file of `source<TAB>translation` lines."""
    texts = []
    for number, line in _lines(path):
        columns = line.split("\t")
        words = re.findall(r"\w+|[.!?]", columns[1].lower()) if len(columns) > 1 else []
        if not words:
            raise ValueError(f"{path}:{number}: expected a sentence, a tab and its translation")
        texts.append(words)
    return texts


def read_trees(path: Path) -> list[Tree]:
    """The trees of a Stanford Sentiment Treebank file: one `(3 (2 It) (4 works))` per line."""
    parsed = []
    for number, line in _lines(path):
        try:
            parsed.append(_parse_tree(line))
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return parsed


def _parse_tree(line: str) -> Tree:
    tree: Tree = []
    open_nodes: list[list[int]] = [[]]
    for bracket in re.findall(r"[()]", line):
        if bracket == "(":
            open_nodes.append([])
            continue
        if len(open_nodes) == 1:
            raise ValueError("a bracket closes that was never opened")
        children = open_nodes.pop()
        if len(children) > 2:
            raise ValueError(f"a node has {len(children)} children; trees must be binary")
        # A node with one child stands for that child, which is the last node so far.
        if len(children) != 1:
            tree.append((children[0], children[1]) if children else None)
        open_nodes[-1].append(len(tree) - 1)
    if len(open_nodes) != 1 or len(open_nodes[0]) != 1:
        raise ValueError("expected one tree in balanced brackets, such as (3 (2 It) (4 works))")
    return tree


def _lines(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that are not blank."""
    text = from_bytes(path.read_bytes()).best()
    if text is None:
        raise ValueError(f"{path}: not a text file")
    numbered = enumerate(re.split(r"\r\n?|\n", unicodedata.normalize("NFC", str(text))), start=1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    if not lines:
        raise ValueError(f"{path}: the file is empty")
    return lines


def _lengths(count: int, mean: float, deviation: float, longest: int) -> list[int]:
    """Sentence lengths, which follow a gamma distribution closely."""
    shape = torch.distributions.Gamma((mean / deviation) ** 2, mean / deviation**2)
    return shape.sample((count,)).round().clamp(2, longest).long().tolist()


def _sample(items: Sequence[Item], count: int) -> list[Item]:
    order = torch.randperm(len(items)).tolist()
    return [items[order[index % len(items)]] for index in range(count)]
