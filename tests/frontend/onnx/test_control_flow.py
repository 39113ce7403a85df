import numpy as np
import onnx
import pytest

import spritz

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 1
INT64_MAX = 2**63 - 1


def test_nested_regions_capture_from_every_scope(parse, agree, target):
    model = parse("""g (float[2,3] x, int64 n) => (float[2,3] y, float[?,?] sums) <float[3] w = {1, -2, 3}> {
        y, sums = Loop(n, "", x) <body = outer (int64 i, bool go, float[2,3] a) => (bool go2, float[2,3] b, float[?] s)
        <float half = {0.5}, int64 two = {2}, int64 zero = {0}> {
            go2 = Identity(go)
            parity = Mod(i, two)
            even = Equal(parity, zero)
            b = If(even) <
                then_branch = t () => (float[2,3] r) {
                    r = Scan(a, x) <num_scan_inputs = 1, body = inner (float[2,3] c, float[3] row) => (float[2,3] d) {
                        scaled = Mul(row, w)
                        damped = Mul(c, half)
                        d = Add(damped, scaled)
                    }>
                },
                else_branch = e () => (float[2,3] r2) { r2 = Sub(a, x) }>
            s = Einsum<equation = "ij->j">(b)
        }>
    }""")
    program = agree(model, (X, 1), (X, 4), (-X, 5), target=target)
    assert len(program.specialisations) == 1


def test_inner_names_shadow_outer_ones_only_inside(parse, target):
    model = parse("""g (float[2,3] x, bool c) => (float[2,3] y, float[2,3] z) <float w = {2}> {
        t = Neg(x)
        y = If(c) <
            then_branch = a () => (float[2,3] t) <float w = {10}> { t = Mul(x, w) },
            else_branch = b () => (float[2,3] x) { x = Mul(t, w) }>
        z = Mul(t, w)
    }""")
    program = spritz.compile(model, target=target)
    np.testing.assert_array_equal(program(X, True), [10 * X, -2 * X])
    np.testing.assert_array_equal(program(X, np.asarray(False)), [-2 * X, -2 * X])


def test_branches_without_nodes(parse, target):
    model = parse("""g (float[2] x, bool c) => (float[2] y, float[2] z) {
        y, z = If(c) <
            then_branch = a () => (float[2] x, float[2] x) {},
            else_branch = b () => (float[2] k, float[2] x) <float[2] k = {7, 8}> {}>
    }""")
    program, x = spritz.compile(model, target=target), np.float32([1, 2])
    np.testing.assert_array_equal(program(x, np.asarray(True)), [x, x])
    np.testing.assert_array_equal(program(x, np.asarray(False)), [[7, 8], x])


def test_branch_results_may_differ_in_size_and_strides(parse, agree, target):
    model = parse("""g (float[2,3] x, bool c) => (float[?,?] y, float[?] z, int64[2] shape) {
        r = If(c) <then_branch = a () => (float[?,?] t) { t = Transpose(x) },
                   else_branch = b () => (float[?,?] u) { u = Concat<axis = 1>(x, x) }>
        y = Softmax(r)
        flat = Constant<value_ints = [-1]>()
        z = Reshape(r, flat)
        shape = Shape(r)
    }""")
    assert len(agree(model, (X, True), (X, False), target=target).specialisations) == 1


RANKS = """g (float[?,?] x, int64 mode) => (float[] y) <int64 one = {1}, int64[1] first = {0}> {
    shape = Shape(x)
    rows = Gather(shape, first)
    c = Equal(%s, one)
    y = If(c) <then_branch = a () => (float[] t) { t = Squeeze(x, first) },
               else_branch = b () => (float[] u) { u = Neg(x) }>
}"""


def test_a_condition_on_shapes_is_folded_before_branches_are_compared(parse, agree):
    program = agree(parse(RANKS % "rows"), (X[:1], 0), (X, 0))
    assert not any(isinstance(op, spritz.ir.If) for op in program.graph.main.walk())


def test_an_input_that_decides_a_rank_is_fixed(parse, agree):
    assert len(agree(parse(RANKS % "mode"), (X[:1], 0), (X[:1], 1), (-X[:1], 0)).specialisations) == 2


def test_a_branch_that_cannot_take_the_shapes_fails_only_when_entered(parse, target):
    program = spritz.compile(parse(RANKS % "mode"), target=target)
    np.testing.assert_array_equal(program(X, 0), [-X])
    with pytest.raises(ValueError, match="cannot be squeezed"):
        program(X, 1)


def test_a_rank_that_depends_on_data_is_refused(parse):
    model = parse(RANKS.replace("Shape(x)", "ArgMax<keepdims = 0>(x)") % "rows")
    with pytest.raises(spritz.UnsupportedError, match=r"If 'y'.*differ in rank"):
        spritz.compile(model, [np.ones((1, 100), np.float32), 0], target="interpreter")


def test_a_condition_has_one_element(parse):
    model = parse("""g (bool[2] c) => (bool[2] y) {
        y = If(c) <then_branch = a () => (bool[2] c) {}, else_branch = b () => (bool[2] c) {}> }""")
    with pytest.raises(ValueError, match="If 'y': a condition must have one element"):
        spritz.compile(model)


COUNTING = """g (int64 limit, bool start, int64 stop, float[2,3] x, float[2,3] y)
    => (float[2,3] a, float[2,3] b, int64[?] numbers, float[?,2,3] seen) {
    a, b, numbers, seen = Loop(%s, x, y) <body = body (int64 i, bool go, float[2,3] p, float[2,3] q)
        => (bool more, float[2,3] q2, float[2,3] p2, int64 i2, float[2,3] p3) {
        more = Less(i, stop)
        q2 = Identity(q)
        p2 = Identity(p)
        i2 = Identity(i)
        p3 = Identity(p)
    }>
}"""


@pytest.mark.parametrize("operands", ["limit, start", '"", start'])
def test_trip_counts_and_conditions(parse, agree, target, operands):
    runs = [(5, True, 99), (INT64_MAX, True, 2), (4, False, 9), (INT64_MAX, True, 300), (1, True, 0)]
    agree(parse(COUNTING % operands), *((*run, X, X * X) for run in runs), target=target)


@pytest.mark.parametrize("limit", [0, -3])
def test_zero_trips(parse, target, limit):
    a, b, numbers, seen = spritz.compile(parse(COUNTING % "limit, start"), target=target)(limit, True, 9, X, -X)
    np.testing.assert_array_equal([a, b], [X, -X])
    assert (numbers.shape, numbers.dtype, seen.shape) == ((0,), np.int64, (0, 2, 3))


def test_the_body_cannot_end_a_loop_that_has_only_a_trip_count(parse):
    numbers = spritz.compile(parse(COUNTING % 'limit, ""'), target="interpreter")(4, True, 1, X, X)[2]
    assert numbers.tolist() == [0, 1, 2, 3]


def test_a_constant_trip_count_of_int64_max(parse, agree, target):
    text = (COUNTING % "most, start").replace("seen) {", f"seen) <int64 most = {{{INT64_MAX}}}> {{", 1)
    agree(parse(text), (0, True, 70, X, -X), target=target)


def test_a_carried_value_may_grow(parse, agree, target):
    model = parse("""g (float[?,3] x, int64 n) => (float[?,3] y, float[?,3] means) {
        y, means = Loop(n, "", x) <body = b (int64 i, bool go, float[?,3] rows)
            => (bool go2, float[?,3] more, float[3] m)
        <int64[1] axis = {0}> {
            go2 = Identity(go)
            mean = ReduceMean(rows, axis)
            new = Cos(mean)
            more = Concat<axis = 0>(rows, new)
            m = Squeeze(mean, axis)
        }>
    }""")
    agree(model, (X, 3), (X, 100), (X[:1], 1), target=target)


def test_axes_that_a_loop_hands_on_stay_known(parse, agree):
    model = parse("""g (float[2,3] x, int64 n) => (float[2,3] y, int64[1] same) <int64[1] first = {0}> {
        same, y = Loop(n, "", first, x) <body = b (int64 i, bool go, int64[1] axes, float[2,3] a)
            => (bool go2, int64[1] axes2, float[2,3] c) {
            go2 = Identity(go)
            axes2 = Identity(axes)
            total = ReduceSum(a, axes)
            c = Add(a, total)
        }>
    }""")
    agree(model, (X, 3))


def test_a_carried_value_may_shrink(parse, agree, target):
    model = parse("""g (float[6] x) => (float[?] y) <bool yes = {1}, int64 one = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool go, float[?] v) => (bool more, float[?] kept) {
            mean = ReduceMean(v)
            above = Greater(v, mean)
            kept = Compress(v, above)
            size = Size(kept)
            more = Greater(size, one)
        }>
    }""")
    agree(model, [X.ravel()], [X.ravel() ** 4], target=target)


def test_scan_outputs_may_have_a_size_that_depends_on_data(parse, agree, target):
    model = parse("""g (float[2,3] x) => (int64[2,1,?] y) {
        y = Scan(x) <num_scan_inputs = 1, body = b (float[3] row) => (int64[1,?] where) { where = NonZero(row) }>
    }""")
    program = agree(model, [np.float32([[0, 1, 2], [3, 0, 4]])], [X * 0 + 1], target=target)
    with pytest.raises(RuntimeError, match="differ in shape"):
        program(X)


def test_scan_axes_and_directions(parse, agree, target):
    model = parse("""g (float[2] s, float[2,3] x, float[3,2] y) => (float[2] last, float[2,3] p, float[3,2] q) {
        last, p, q = Scan(s, x, y) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
            body = b (float[2] a, float[2] u, float[2] v) => (float[2] c, float[2] d, float[2] e) {
                d = Mul(a, u)
                c = Add(d, v)
                e = Neg(c)
            }>
    }""")
    agree(model, (np.float32([1, 2]), X, X.T + 2), target=target)


LISTS = """g (float[?,3] x, int64 n, int64 at)
    => (float[?,?,3] stacked, float[?,?] joined, float[?,3] one, int64 count) {
    nothing = SequenceEmpty()
    all = Loop(n, "", nothing) <body = b (int64 i, bool go, seq(float[?,3]) list) => (bool go2, seq(float[?,3]) more)
    <int64 two = {2}> {
        go2 = Identity(go)
        f = Cast<to = 1>(i)
        item = Add(x, f)
        skip = Equal(i, two)
        more = If(skip) <then_branch = t () => (seq(float[?,3]) same) { same = Identity(list) },
                         else_branch = e () => (seq(float[?,3]) longer) { longer = SequenceInsert(list, item) }>
    }>
    fewer = SequenceErase(all, at)
    moved = SequenceInsert(fewer, x, at)
    stacked = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    joined = ConcatFromSequence<axis = 1>(moved)
    one = SequenceAt(all, at)
    count = SequenceLength(fewer)
}"""


@pytest.mark.parametrize("dynamic", [None, {"x": {0: 4}}])
def test_sequences_that_grow(parse, agree, target, dynamic):
    program = agree(parse(LISTS), (X, 5, 1), (X, 80, -2), (X[:1], 1, 0), target=target, dynamic=dynamic)
    with pytest.raises(IndexError):
        program(X, 2, 2)


def test_sequences_of_known_length_may_hold_any_shapes(parse, agree):
    model = parse("""g (float[2,3] x, int64 n) => (float[2,3] y) <int64 two = {2}, int64 zero = {0}> {
        parts = SplitToSequence<axis = 1>(x, two)
        last = Loop(n, "", parts) <body = b (int64 i, bool go, seq(float[2,?]) list)
            => (bool go2, seq(float[2,?]) new) {
            go2 = Identity(go)
            first = SequenceAt(list, zero)
            changed = Sin(first)
            rest = SequenceErase(list, zero)
            new = SequenceInsert(rest, changed, zero)
        }>
        y = ConcatFromSequence<axis = 1>(last)
    }""")
    agree(model, (X, 0), (X, 3))


def test_local_functions_take_attributes(parse, agree):
    model = parse("""g (float[2,3] x) => (float[2,3] y) { t = own.Leak<slope = 0.5>(x) y = own.Leak(t) }
        <domain: "own", opset_import: ["" : 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    onnx.checker.check_model(model)
    agree(model, [X])


def test_keepdims_is_ignored_beside_a_size_as_the_specification_says(parse):
    model = parse("""g (float[2,3] x) => (float[1,3] y) <int64 one = {1}> {
        rows = SplitToSequence<keepdims = 0>(x, one)
        y = SequenceAt(rows, one)
    }""")
    np.testing.assert_array_equal(spritz.compile(model, target="interpreter")(X)[0], X[1:], strict=True)


def test_a_loop_over_an_empty_input_need_not_fit_it(parse, agree):
    model = parse("""g (float[?] x) => (float y, float[?] seen) <float start = {7}> {
        items = SplitToSequence<keepdims = 0>(x)
        count = SequenceLength(items)
        y, seen = Loop(count, "", start) <body = b (int64 i, bool go, float a) => (bool go2, float sum, float item) {
            go2 = Identity(go)
            item = SequenceAt(items, i)
            sum = Add(a, item)
        }>
    }""")
    agree(model, [X[0]], [X[0, :0]])


def test_tensors_of_uneven_sizes_cannot_be_stacked(parse, agree, target):
    model = parse("""g (float[?] x, int64[?] sizes) => (float[?,?] y) {
        parts = SplitToSequence(x, sizes)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(parts)
    }""")
    program = agree(model, (X.ravel(), [2, 2, 2]), (X.ravel(), [3, 3]), target=target, dynamic={"sizes": 0})
    with pytest.raises(RuntimeError, match="differ in size"):
        program(X.ravel(), np.array([2, 4]))
    with pytest.raises(RuntimeError, match="do not split"):
        program(X.ravel(), np.array([2, 2]))


ABSENT = """g (float[?] x) => (float[?] y) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    c = Greater(total, zero)
    maybe = If(c) <then_branch = a () => (t) { t = %s(x) }, else_branch = b () => (u) { u = %s }>
    y = %s(maybe)
}"""


@pytest.mark.parametrize(
    "nodes", [("Optional", "Optional()", "OptionalGetElement"), ("Identity", "Identity(zero)", "Abs")]
)
def test_reading_a_value_that_a_branch_left_out_is_an_error(parse, target, nodes):
    program, x = spritz.compile(parse(ABSENT % nodes), target=target), np.ones(100, np.float32)
    np.testing.assert_array_equal(program(x), [x])
    with pytest.raises(ValueError, match="empty optional"):
        program(-x)


def test_a_first_trip_that_changes_a_rank_may_be_the_last(parse, agree, target):
    model = parse("""g (float[2,3] x, int64 n, int64 stop) => (float[2,3] y) <float start = {1}, bool yes = {1}> {
        y = Loop(n, yes, start) <body = b (int64 i, bool go, a) => (bool more, c) {
            more = Less(i, stop)
            c = Add(a, x)
        }>
    }""")
    agree(model, (X, 1, 9), (X, 4, 9), (X, 4, 0), (X, 4, 2), target=target)
