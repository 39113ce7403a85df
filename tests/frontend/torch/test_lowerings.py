"""Operators whose lowering is an algorithm of its own, at the sizes and values where it changes course."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from tests.frontend.torch.support import agrees, randn

TARGETS = pytest.mark.parametrize("target", ["interpreter", "cpu"])
PADDINGS = ("zeros", "border", "reflection")


def sampled(image, grid, modes, paddings=PADDINGS):
    return [F.grid_sample(image, grid, *options) for options in itertools.product(modes, paddings, (False, True))]


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("space", [(5, 7), (1, 2)])
def test_grid_sample(mode, space):
    grid = 1.5 * randn(2, 3, 19, 2)
    grid[0, 0, :2] = torch.tensor([[-1, 1], [1, -1]])
    agrees(lambda image, grid: sampled(image, grid, [mode]), (randn(2, 3, *space), grid))


def test_grid_sample_of_a_volume():
    agrees(lambda *args: sampled(*args, ["bilinear", "nearest"]), (randn(2, 2, 3, 4, 5), randn(2, 3, 2, 4, 3)))


@pytest.mark.parametrize(("rank", "target"), [(2, "interpreter"), (2, "cpu"), (3, "interpreter")])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_grid_sample_at_points_that_are_nowhere(padding, mode, rank, target):
    far = 9.3 if padding == "reflection" else 1e20
    points = torch.cartesian_prod(*[torch.tensor([0.3, far, -far, math.inf, -math.inf, math.nan])] * rank)
    args = randn(1, 2, *[4] * rank), points.view(1, *[6] * rank, rank)
    agrees(lambda image, grid: sampled(image, grid, [mode], [padding]), args, target=target)


@TARGETS
def test_grid_sample_with_run_time_sizes(target):
    def model(image, grid):
        return sampled(image[:, :, image[0, 0, :, 0] > 0], grid[:, grid[0, :, 0, 0] > 0], ["bilinear"])

    agrees(model, (randn(1, 3, 9, 7), randn(1, 6, 19, 2)), target=target)


@TARGETS
@pytest.mark.parametrize(
    ("size", "options"),
    [
        (8, {"stride": 4, "padding": 2}),
        (5, {"stride": 3, "padding": 4, "output_padding": 2, "groups": 2}),
        (2, {"stride": 3}),
        (3, {"stride": 2, "padding": 1, "dilation": 2}),
    ],
)
def test_transposed_convolution(size, options, target):
    weight, bias = randn(4, 3, size), randn(3 * options.get("groups", 1))

    def model(x):
        return [F.conv_transpose1d(part, weight, bias, **options) for part in (x, x[:, :, x[0, 0] > 0])]

    x = randn(2, 4, 11)
    agrees(
        model,
        x,
        x.index_put((torch.tensor(1), torch.tensor(2), torch.tensor(5)), torch.tensor(math.inf)),
        target=target,
    )


def test_transposed_convolution_with_a_stride_for_each_axis():
    weight = randn(4, 18, 3, 4)
    agrees(lambda x: F.conv_transpose2d(x, weight, None, (2, 3), (1, 2), (1, 0)), randn(2, 4, 5, 6), target="cpu")


@TARGETS
def test_bags_of_one_size(target):
    table = randn(7, 5)

    def model(words, weights):
        options = itertools.product(("sum", "mean", "max"), (None, 2))
        plain = [F.embedding_bag(words, table, mode=mode, padding_idx=padding) for mode, padding in options]
        return plain, F.embedding_bag(words, table, mode="sum", per_sample_weights=weights)

    words = torch.tensor([[0, 6, 2], [2, 2, 2], [5, 1, 5]])
    agrees(model, (words, randn(3, 3)), target=target)


def test_many_bags_of_many_sizes():
    table, words = randn(7, 5), torch.arange(90) % 7
    offsets = torch.arange(40) ** 2 // 20
    agrees(lambda *args: [F.embedding_bag(args[0], table, args[1], mode=m) for m in ("mean", "max")], (words, offsets))


def test_searching_follows_eager_among_nans():
    edges = torch.cat([randn(50).sort()[0], torch.full([20], math.nan)])
    agrees(
        lambda edges, x: [torch.searchsorted(edges, x, right=right) for right in (False, True)], (edges, randn(4, 9))
    )


@TARGETS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_mish_keeps_its_digits_in_both_tails(dtype, target):
    x = torch.cat([torch.linspace(-80, 100, 181), torch.tensor([1e30, -1e30, math.inf, -math.inf, math.nan])]).to(dtype)
    got = agrees(lambda x: F.mish(x), x, target=target)(x)
    torch.testing.assert_close(got, F.mish(x), rtol=8 * torch.finfo(dtype).eps, atol=0, equal_nan=True)


def nucleus(x):
    for _ in range(x[0, 0].abs().int() + 2):
        ranked, order = x.sort(descending=True)
        x = x.scatter(1, order, ranked - ranked.softmax(1).cumsum(1)) + x.topk(2)[0][:, 1:] - x.topk(30)[0][:, -1:]
    return x


WEIGHT = randn(301, 301) / 30


def totals_between_products(x):
    h = x[0]
    for t in range(x.size(0)):
        h = torch.tanh(h @ WEIGHT + (x[t] @ WEIGHT).cumsum(0) / 30)
    return h


def totals_of_what_remains(x):
    rest, found = x.flatten(), []
    while rest.numel() > 40:
        found.append(rest.cummax(0)[0][-3] + rest.cumsum(0)[rest.numel() // 2] / 99 + rest.topk(3, largest=False)[0])
        rest = rest[rest > rest.mean()]
    return torch.stack(found), torch.searchsorted(rest.sort()[0], x)


@pytest.mark.parametrize("options", [{"target": "cpu"}, {"target": "cuda", "emulate": True}], ids=["cpu", "cuda"])
@pytest.mark.parametrize("model", [nucleus, totals_between_products, totals_of_what_remains])
def test_sorting_and_totals_in_loops(model, options):
    agrees(model, randn(4, 301), randn(4, 301, seed=1), **options)
