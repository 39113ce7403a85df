"""The operator library of both front ends: NumPy-like functions that append to a `Builder`."""

from spritz.ops import formulas
from spritz.ops.control import branch, loop
from spritz.ops.indexing import checked_position, index, index_put, pick, put, put_along, take, take_along
from spritz.ops.ordering import search_sorted, sort, top_k
from spritz.ops.pointwise import apply, arange, cast, check_each, empty, full, where, widen
from spritz.ops.products import einsum, linear, matmul
from spritz.ops.recurrent import CellWeights, gru_cell, lstm_cell, recur, rnn_cell
from spritz.ops.reductions import (
    arg_extreme,
    argmax,
    argmin,
    batch_norm,
    group_norm,
    inverse_deviation,
    layer_norm,
    log_softmax,
    log_sum_exp,
    mean,
    per_channel,
    reduce,
    rms_norm,
    scale_and_shift,
    softmax,
    standardize,
    variance,
)
from spritz.ops.running import compress, cumulative, nonzero, true_positions
from spritz.ops.sampling import Filter, cubic_filter, grid_sample, linear_filter, resample
from spritz.ops.size import (
    Dim,
    Shape,
    ShapeError,
    Size,
    capacities,
    capacity,
    clamp,
    dimension,
    extent,
    fitted,
    product,
    require,
    same,
    static,
)
from spritz.ops.tensor import (
    Tensor,
    broadcast_index,
    broadcast_shape,
    compute,
    constant,
    elementwise,
    fold,
    inside,
    normal_axes,
    normal_axis,
    replaced,
    scalar,
    update,
    within,
    working_dtype,
    wrap,
)
from spritz.ops.views import (
    concat,
    expand,
    flat_position,
    flip,
    index_at,
    move_axis,
    narrow,
    pad,
    permute,
    place,
    reflect,
    reserve,
    reshape,
    slice_axis,
    slice_range,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    triangle,
    unsqueeze,
    with_room,
)
from spritz.ops.windows import Window, average_pool, conv, conv_transpose, max_pool, max_pool_positions, pool

__all__ = [
    "CellWeights", "Dim", "Filter", "Shape", "ShapeError", "Size", "Tensor", "Window", "apply", "arange",
    "arg_extreme", "argmax", "argmin", "average_pool", "batch_norm", "branch", "broadcast_index",
    "broadcast_shape", "capacities", "capacity", "cast", "check_each", "checked_position", "clamp",
    "compress", "compute", "concat", "constant", "conv", "conv_transpose", "cubic_filter", "cumulative",
    "dimension", "einsum", "elementwise", "empty", "expand", "extent", "fitted", "flat_position", "flip",
    "fold", "formulas", "full", "grid_sample", "group_norm", "gru_cell", "index", "index_at", "index_put", "inside",
    "inverse_deviation", "layer_norm", "linear", "linear_filter", "log_softmax", "log_sum_exp", "loop",
    "lstm_cell", "matmul", "max_pool", "max_pool_positions", "mean", "move_axis", "narrow", "nonzero",
    "normal_axes", "normal_axis", "pad", "per_channel", "permute", "pick", "place", "pool", "product", "put",
    "put_along", "recur", "reduce", "reflect", "replaced", "require", "resample", "reserve", "reshape",
    "rms_norm", "rnn_cell", "same", "scalar", "scale_and_shift", "search_sorted",
    "slice_axis", "slice_range", "softmax", "sort",
    "split", "squeeze", "stack", "standardize", "static", "take", "take_along", "tile", "top_k",
    "transpose", "triangle", "true_positions", "unsqueeze", "update", "variance", "where", "widen",
    "with_room", "within", "working_dtype", "wrap",
]  # fmt: skip
