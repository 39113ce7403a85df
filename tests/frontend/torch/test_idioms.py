"""Ways in which decoders, routers and solvers are commonly spelt."""

import copy
import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spritz
from tests.frontend.torch.support import SIGNS, X, agrees, assert_same, randn

torch.manual_seed(0)
EMBED, CELL, OUT = nn.Embedding(7, 3), nn.GRUCell(3, 3), nn.Linear(3, 7)
EXPERTS = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))


def decoder_with_a_list_of_tokens(x):
    h, tokens = x[:1], [1]
    while len(tokens) < 8 and tokens[-2:] != [3, 3]:
        h = CELL(EMBED(torch.LongTensor([tokens[-1]])), h)
        logits = OUT(h)[0]
        logits[tokens] -= 0.3
        tokens.append(int(logits.argmax()))
    return torch.LongTensor(tokens), torch.Tensor(tokens), tokens.count(3), tokens.index(max(tokens))


def beam_search_in_python(x):
    beams = [(0.0, 1, x[:1])]
    for _ in range(3):
        candidates = []
        for score, token, h in beams:
            h = CELL(EMBED(torch.tensor([token])), h)
            gains, tokens = OUT(h).log_softmax(-1)[0].topk(2)
            candidates += [(score + gain, t, h) for gain, t in zip(gains.tolist(), tokens.tolist(), strict=True)]
        beams = sorted(candidates, key=lambda beam: beam[0], reverse=True)[:2]
    return beams


def sorting_with_ties(x):
    keys, some = [int(value) for value in x[:, 0]], x[x > 0].tolist()
    some.sort(reverse=True)
    return sorted(range(4), key=lambda i: keys[i], reverse=True), some, [v + 0 for v in sorted(x[0])], sorted("ba")


def comparisons_of_tuples(x):
    pair = (int(x[0, 0]), x[0, 1].item())
    return pair < (1, 0.0), pair >= pair[:1], max((int(x[i, 0]), i) for i in range(4))


def searches_in_generator_expressions(x):
    return (
        next((i for i in range(4) if x[i, 0] > 0), -1),
        next((name for name, row in zip("abcd", x, strict=True) if row[0] > 0 if row[1] > 0), None),
        any(row[0] > 0 for row in x if row[1] > 0),
        all(x[i, 0] > 0 for i in range(x.argmax() % 5)),
    )


def a_search_that_may_find_nothing(x):
    return next(row * 2 for row in x if row[0] > 0)


def a_search_whose_result_python_needs(x):
    return "a" * next(i for i in itertools.count() if i * i > 50 + x.dim())


def rows_stacked_in_other_ways(x):
    rows = [row * 2 for row in x if row[0] > 0] + [x[0]]
    return torch.vstack(rows), torch.hstack(rows), torch.hstack([row[None] for row in rows])


def router_over_the_experts_in_use(x):
    chosen, result = x.argmax(1), torch.zeros_like(x)
    for expert in chosen.unique():
        result[chosen == expert] = EXPERTS[expert](x[chosen == expert])
    return result


def unique_values(x):
    labels, options = x.round(), {"return_inverse": True, "return_counts": True}
    return labels.unique(**options), labels.unique_consecutive(**options), labels[labels > 0].unique(**options)


def medians(x):
    return x.round().median(0, keepdim=True), x.masked_fill(x > 1, math.nan).median(1)


def bags(x):
    words, offsets = (x.flatten() * 5).long() % 7, torch.tensor([0, 2, 2, 9])
    options = itertools.product(("sum", "mean", "max"), (None, -1))
    plain = [F.embedding_bag(words, EMBED.weight, offsets, mode=mode, padding_idx=pad) for mode, pad in options]
    weighted = F.embedding_bag(
        words, EMBED.weight, offsets * 12 // 9, mode="sum", per_sample_weights=x.flatten(), include_last_offset=True
    )
    return plain, weighted


def messages_along_edges(x):
    return torch.zeros(3, 3).index_reduce(0, x.argmax(1), x, "amax", include_self=False), x.clone().fill_diagonal_(0)


def newton_in_several_variables(x):
    matrix, root = x.double().T @ x.double() + torch.eye(3), torch.zeros(3, dtype=torch.float64)
    while (residual := matrix @ root + root**3 - 1).abs().max() > 1e-10:
        root = root - torch.linalg.solve(matrix + torch.diag(3 * root**2), residual)
    return root


def linear_systems(x):
    matrices, sides = torch.stack([x[:3], x[1:]]).double(), x.double()
    solve = functools.partial(torch.linalg.solve, matrices)
    return solve(sides[:2]), solve(sides.T), solve(sides, left=False), matrices.inverse()


def a_matrix_that_may_be_singular(x):
    return torch.linalg.inv(torch.diag(x[0].relu()))


def distributions(x):
    policy = torch.distributions.Categorical(logits=x)
    return policy.entropy(), policy.log_prob(x.argmin(1)), torch.distributions.Normal(x, 1.0).log_prob(x * 2)


def deep_copy_of_views(x):
    y = x * 1
    whole, row = copy.deepcopy([y, y[0]])
    whole += 1
    return y, row + 0


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize(
    "model",
    [
        decoder_with_a_list_of_tokens,
        beam_search_in_python,
        sorting_with_ties,
        comparisons_of_tuples,
        searches_in_generator_expressions,
        a_search_that_may_find_nothing,
        a_search_whose_result_python_needs,
        rows_stacked_in_other_ways,
        router_over_the_experts_in_use,
        unique_values,
        medians,
        bags,
        messages_along_edges,
        newton_in_several_variables,
        linear_systems,
        a_matrix_that_may_be_singular,
        distributions,
        deep_copy_of_views,
    ],
)
def test_idiom(model):
    agrees(model, *SIGNS)


def test_sorting_by_nan_raises():
    program = spritz.compile(lambda x: sorted(x.tolist()), target="interpreter")
    with pytest.raises(NotImplementedError, match="NaN"):
        program(torch.tensor([1, math.nan]))


def test_capture_leaves_real_tensors_in_a_cache():
    @functools.lru_cache
    def table(size):
        return torch.arange(size) * 2.0

    for _ in range(2):
        agrees(lambda x: x + table(x.shape[1]), X, randn(2, 5), compilations=2)
    assert type(table(3)) is torch.Tensor
    assert_same(table(3), torch.tensor([0.0, 2, 4]))
