"""Each operator and stock layer against eager, with static shapes and with a dynamic batch."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.frontend.torch.support import agrees, randn, regions

SPECIAL = torch.tensor([0, -0.0, 1e-30, -1e-8, 0.5, -0.5, 1.5, -2.5, 30, -30, 1e4, -1e4, math.inf, -math.inf, math.nan])
UNARY = """abs neg exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tanh sinh cosh atan asin sigmoid erf floor ceil
round trunc sign square reciprocal relu isnan isinf isfinite nan_to_num logical_not exp2"""
ACTIVATIONS = "silu softplus elu selu celu leaky_relu hardtanh hardsigmoid relu6 logsigmoid softsign hardshrink"
BINARY = """add sub mul div floor_divide remainder fmod maximum minimum eq ne lt le gt ge logical_and logical_xor atan2
fmax"""


def test_special_values():
    functions = [getattr(torch, name) for name in UNARY.split()] + [getattr(F, name) for name in ACTIVATIONS.split()]
    agrees(lambda x: [function(x) for function in functions], SPECIAL, SPECIAL.double(), compilations=2)
    functions = [getattr(torch, name) for name in BINARY.split()]
    agrees(lambda x: [function(x[:, None], x) for function in functions], SPECIAL[[0, 4, 5, 6, 7, 8, 12, 13, 14]])


DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_type_promotion(dtype):
    def model(x, others):
        operands = [*others, *(other[0] for other in others), True, 3, 2.5]
        results = [(x + y, x * y, x / y, x < y, torch.where(x > 1, x, y)) for y in operands]
        return results, x.sum(), x.cumsum(0), x.max(), torch.cat([x, others[2]]), x.sigmoid(), x.any(), x.square()

    agrees(model, (torch.tensor([1, 2, 0]).to(dtype), [torch.tensor([3, 1, 2]).to(other) for other in DTYPES]))


def test_ties_and_nan_in_positions():
    def model(x):
        return x.argmax(1), x.argmin(1), x.argmax(), x.max(1), x.min(0), x.sort(stable=True, dim=1, descending=True)

    agrees(model, torch.tensor([[1.0, 3, 3], [2, 2, 2]]), torch.tensor([[1, math.nan, math.nan], [-math.inf] * 3]))


def test_integer_ranges_with_fractional_bounds():
    agrees(lambda: [torch.arange(-8.5, 1.5, 2.5, dtype=dtype) for dtype in (torch.int64, None)], ())
    agrees(lambda: torch.linspace(-2.5, 9.5, 7, dtype=torch.int64), ())


def test_a_half_precision_quotient_is_rounded_before_it_is_truncated():
    x, y = torch.full((2,), 209, dtype=torch.bfloat16), torch.full((2,), 3.03125, dtype=torch.bfloat16)
    agrees(lambda x, y: [torch.div(x, divisor, rounding_mode="trunc").long() for divisor in (y, y[:1])], (x, y))


def test_integer_division():
    def model(x, y):
        return x // y, x % y, torch.div(x, y, rounding_mode="trunc"), torch.fmod(x, y), x**2, x << 1, x & y

    x = torch.tensor([7, -7, 7, -7])
    agrees(model, (x, torch.tensor([2, 2, -2, -2])), (x, torch.tensor([2, 0, 1, 1])))


def order(x):
    return x.argsort(-1)


EXPRESSIONS = {
    "reductions": lambda x: (x.sum((0, 2)), x.mean(0), x.amax(0, True), x.var(0), x.std(), x.prod(1), x.logsumexp(0)),
    "norms": lambda x: (x.norm(), x.norm(1, 0), F.normalize(x, dim=0), F.cosine_similarity(x, x + 1, 2)),
    "softmax": lambda x: (x.softmax(0), x.log_softmax(-1), F.softmax(x, 1, dtype=torch.float64)),
    "ordering": lambda x: (x.sort(0), x.topk(2, 0), x.topk(3, largest=False), x.cumsum(0), x.cumprod(2)),
    "ranks": lambda x: (
        x.kthvalue(2, 0),
        x.median(),
        x.cummax(0),
        x.cummin(2),
        torch.var_mean(x, 1),
        torch.cdist(x, x),
    ),
    "views": lambda x: (x.flatten(1), x.view(-1, 6).T, x.permute(2, 0, 1).reshape(6, -1), x[:, None, ..., 1::2], x.mT),
    "splits": lambda x: (x.chunk(2, 1), x.split([1, 5], 2), x.unbind(1), x.unflatten(2, (2, 3)), x.narrow(0, 1, 1)),
    "copies": lambda x: (
        x.flip(0, 2),
        x.roll(1, 0),
        x.repeat(2, 1, 2),
        x.repeat_interleave(2, 0),
        x.tril(),
        x[0].diag(),
    ),
    "joins": lambda x: (torch.cat([x, x * 2]), torch.stack([x, -x], 2), x[:1].expand(x.size(0), -1, -1)),
    "factories": lambda x: (torch.arange(len(x)), torch.eye(x.size(0)), x.new_full(x.shape[:2], 2), x / x.numel()),
    "padding": lambda x: [F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    "gather": lambda x: (x.gather(2, order(x)), x.take_along_dim(order(x), 2), x.index_select(2, order(x)[0, 0])),
    "scatter": lambda x: (
        x.scatter(2, order(x), x),
        x.scatter(2, order(x)[..., :2], 1.5),
        x.scatter_add(2, order(x) // 2, x),
        x.scatter_reduce(2, order(x) // 2, x, "amax", include_self=False),
        x.scatter_reduce(2, order(x) // 2, x, "mean"),
        x.index_add(2, order(x)[0, 0] // 2, x),
        x.index_copy(2, order(x)[0, 0], x),
    ),
    "indexing": lambda x: (x[[1, 0]], x[:, [0, 2], [1, 1]], x[1, :, order(x)[0, 0]], x[torch.arange(len(x)), 1], x[-1]),
    "products": lambda x: (x @ x.mT, torch.einsum("bij,bkj->ik", x, x), torch.baddbmm(x[..., :4], x, x.mT, alpha=2)),
    "selection": lambda x: (x.masked_fill(x > 0, -1), x.clamp(-1, 0.5), F.one_hot(order(x), 6), x.masked_select(x > 0)),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
        F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0.5, scale=0.3),
    ),
    "pooling": lambda x: (
        F.max_pool1d(x, 2),
        F.avg_pool1d(x, 3, 2, 1),
        F.adaptive_avg_pool1d(x, 4),
        F.adaptive_max_pool1d(x, 2),
    ),
    "resizing": lambda x: (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x[:, None], (7, 4), mode="bilinear"),
        F.interpolate(x[:, None], scale_factor=1.5, mode="bicubic", align_corners=True),
    ),
}


@pytest.mark.parametrize("model", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_operators(model):
    agrees(model, randn(3, 4, 6))
    agrees(model, randn(3, 4, 6), randn(5, 4, 6), dynamic={0: {0: 6}})


def trained(layer):
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point() and tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
    return layer.eval()


LAYERS = {
    "lstm": lambda: nn.LSTM(8, 5, 2, bidirectional=True),
    "projected lstm": lambda: nn.LSTM(8, 5, batch_first=True, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(8, 5, 2, batch_first=True),
    "rnn": lambda: nn.RNN(8, 5, nonlinearity="relu"),
    "gru cell": lambda: nn.Sequential(nn.Flatten(), nn.GRUCell(32, 5), nn.RNNCell(5, 4), nn.LSTMCell(4, 3)),
    "encoder": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2),
    "encoder over time": lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", norm_first=True),
    "norms": lambda: nn.Sequential(
        nn.LayerNorm(8), nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.RMSNorm(8), nn.InstanceNorm1d(4), nn.Dropout()
    ),
    "conv1d": lambda: nn.Sequential(nn.Conv1d(4, 6, 2, padding="same", dilation=2), nn.PReLU(6), nn.Conv1d(6, 3, 3, 2)),
    "conv2d": lambda: nn.Sequential(
        nn.Unflatten(2, (2, 4)),
        nn.Conv2d(4, 6, 3, padding=1, groups=2, padding_mode="reflect"),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, 1),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.AdaptiveAvgPool2d(1),
    ),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_stock_layers(make):
    torch.manual_seed(0)
    layer = trained(make())
    agrees(layer, randn(3, 4, 8))
    agrees(layer, randn(3, 4, 8), randn(1, 4, 8), randn(5, 4, 8), dynamic={0: {0: 6}})


def test_a_decoder_layer_with_masks():
    torch.manual_seed(0)
    layer, attention = nn.TransformerDecoderLayer(8, 2, 16).eval(), nn.MultiheadAttention(8, 2).eval()

    def model(x, memory):
        mask = nn.Transformer.generate_square_subsequent_mask(len(x))
        padding = (memory[..., 0] > 1).T
        return layer(x, memory, mask, memory_key_padding_mask=padding), attention(x, memory, memory)

    agrees(model, (randn(3, 2, 8), randn(5, 2, 8)))
    agrees(model, (randn(3, 2, 8), randn(5, 2, 8)), (randn(6, 2, 8), randn(4, 2, 8)), dynamic={0: {0: 8}, 1: {0: 8}})


def test_a_recurrent_layer_is_a_loop():
    assert regions(agrees(nn.LSTM(8, 5, 2), randn(50, 1, 8))) == (2, 0, 0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_other_precisions(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8), nn.Softmax(-1)).to(dtype)
    agrees(model, randn(3, 8, dtype=dtype))


def test_tensors_as_numbers():
    def model(x, n):
        return torch.arange(n), torch.zeros(n, 2), x.narrow(0, n, 1), torch.full((2,), n), x.topk(n), x[:n]

    agrees(model, *[(randn(5), torch.tensor(n)) for n in (2, 4, 0)])


def test_an_index_out_of_range_raises():
    table = nn.Embedding(3, 2)
    calls = [(randn(3, 2), torch.tensor([i])) for i in (2, 3, -4, 0)]
    for model in (lambda x, i: x[i], lambda x, i: x[i[0]], lambda x, i: table(i), lambda x, i: x.index_fill_(0, i, 1)):
        agrees(model, *calls)
