"""Graphs with sequences and optionals inside, as exporters write them. Each takes `x` of (N, 4) and `n`."""

import numpy as np
import onnx

_SIGNATURE = """<ir_version: 10, opset_import: ["" : 18]>
main (float[N, 4] x, int64 n) => ({outputs})
<int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 last = {{-1}}, bool yes = {{1}},
 int64[2] uneven = {{1, 3}}, float[4, 4] w = {{{weights}}}>
{{ {nodes} }}"""

# The results, and the nodes.
GRAPHS = {
    "a list of known length": (
        "a b c count",
        """parts = SplitToSequence<axis=1>(x, uneven)  more = SequenceInsert(parts, x, last)
        fewer = SequenceErase(more, zero)  same = Identity(fewer)  a = ConcatFromSequence<axis=-1>(same)
        b = SequenceAt(more, last)  y = Neg(x)  pair = SequenceConstruct(x, y)
        c = ConcatFromSequence<axis=-1, new_axis=1>(pair)  count = SequenceLength(more)""",
    ),
    "a position that is fed": (
        "a b c d",
        """at = Mod(n, two)  parts = SplitToSequence<axis=1>(x, uneven)  a = SequenceAt(parts, at)
        y = Neg(x)  pair = SequenceConstruct(x, y)  b = SequenceAt(pair, at)
        more = SequenceInsert(parts, y, at)  c = ConcatFromSequence<axis=1>(more)
        fewer = SequenceErase(more, at)  d = SequenceAt(fewer, zero)""",
    ),
    "chunks whose number follows a size": (
        "a b c d count",
        """rows = SplitToSequence<keepdims=0>(x)  a = SequenceAt(rows, last)
        b = ConcatFromSequence<axis=1, new_axis=1>(rows)  pairs = SplitToSequence(x, two)
        c = SequenceAt(pairs, last)  count = SequenceLength(pairs)
        size = Shape<end=1>(x)  rest = Sub(size, one)  first = Sub(size, rest)
        lengths = Concat<axis=0>(first, rest)  halves = SplitToSequence(x, lengths)
        d = SequenceAt(halves, one)""",
    ),
    "unbind, which has a split that should keep its axis": (
        "a b c",
        """rows = SplitToSequence<keepdims=0>(x, one)  a = ConcatFromSequence<axis=0>(rows)
        unit = Min(n, one)  columns = SplitToSequence<axis=1, keepdims=0>(x, unit)
        b = SequenceAt(columns, two)
        parts = SplitToSequence<axis=1, keepdims=0>(x, uneven)  c = SequenceAt(parts, zero)""",
    ),
    "a loop over chunks": (
        "a b",
        """pairs = SplitToSequence(x, two)  count = SequenceLength(pairs)  none = SequenceEmpty()
        all = Loop(count, yes, none) <body = g (int64 i, bool on, seq(float[]) s)
        => (bool go, seq(float[]) t) {
            go = Identity(on)  chunk = SequenceAt(pairs, i)  y = MatMul(chunk, w)  t = SequenceInsert(s, y)
        }>
        a = ConcatFromSequence<axis=0>(all)  b = SequenceAt(all, last)""",
    ),
    "append and stack": (
        "h a count",
        """none = SequenceEmpty()
        h, all = Loop(n, yes, x, none) <body = g (int64 i, bool on, float[N, 4] old, seq(float[]) s)
        => (bool go, float[N, 4] new, seq(float[]) t) {
            go = Identity(on)  y = MatMul(old, w)  new = Tanh(y)  t = SequenceInsert(s, new)
        }>
        stacked = ConcatFromSequence<axis=1, new_axis=1>(all)  a = MatMul(stacked, w)
        count = SequenceLength(all)""",
    ),
    "a list that its own loop reads, until the data stop it": (
        "a",
        """start = SequenceConstruct(x)
        all = Loop("", yes, start) <body = g (int64 i, bool on, seq(float[]) s) => (bool go, seq(float[]) t) {
            before = SequenceAt(s, last)  y = Concat<axis=1>(before, x)  t = SequenceInsert(s, y)
            count = SequenceLength(t)  go = LessOrEqual(count, n)
        }>
        a = ConcatFromSequence<axis=1>(all)""",
    ),
    "append under a condition, in nested loops": (
        "a",
        """none = SequenceEmpty<dtype=7>()
        all = Loop(n, yes, none) <body = g (int64 i, bool on, seq(int64) s) => (bool go, seq(int64) t) {
            go = Identity(on)
            t = Loop(two, yes, s) <body = h (int64 j, bool on2, seq(int64) u) => (bool go2, seq(int64) v) {
                go2 = Identity(on2)  is_low = LessOrEqual(j, i)
                v = If(is_low) <
                    then_branch = p () => (seq(int64) more) { k = Add(i, j)  more = SequenceInsert(u, k) },
                    else_branch = q () => (seq(int64) same) { same = Identity(u) }>
            }>
        }>
        a = ConcatFromSequence<axis=0, new_axis=1>(all)""",
    ),
    "branches that give lists": (
        "a b",
        """is_many = Greater(n, two)  y = Neg(x)
        alike, unlike = If(is_many) <
            then_branch = p () => (seq(float[]) s, seq(float[]) t) {
                s = SequenceConstruct(x, y)  t = SplitToSequence<axis=1>(y)
            },
            else_branch = q () => (seq(float[]) u, seq(float[]) v) {
                u = SequenceConstruct(y, w)  v = SequenceConstruct(x, y, x)
            }>
        a = SequenceAt(alike, one)  b = ConcatFromSequence<axis=1>(unlike)""",
    ),
    "a map": (
        "a",
        """pairs = SplitToSequence(x, two)
        all = SequenceMap(pairs, w) <body = g (float[M, 4] part, float[4, 4] by) => (float[M, 4] y) {
            y = MatMul(part, by)
        }>
        a = ConcatFromSequence<axis=0>(all)""",
    ),
    "an optional from a branch": (
        "a has",
        """is_many = Greater(n, two)
        maybe = If(is_many) <
            then_branch = p () => (optional(float[N, 4]) some) { y = Neg(x)  some = Optional(y) },
            else_branch = q () => (optional(float[N, 4]) none) { none = Optional<type=float[N, 4]>() }>
        has = OptionalHasElement(maybe)
        a = If(has) <then_branch = r () => (float[N, 4] got) { got = OptionalGetElement(maybe) },
                     else_branch = s () => (float[N, 4] usual) { usual = Identity(x) }>""",
    ),
    "an optional that a loop fills": (
        "a",
        """none = Optional<type=float[N, 4]>()
        filled = Loop(n, yes, none) <body = g (int64 i, bool on, optional(float[N, 4]) old)
        => (bool go, optional(float[N, 4]) new) {
            go = Identity(on)  has = OptionalHasElement(old)
            y = If(has) <
                then_branch = p () => (float[N, 4] z) { h = OptionalGetElement(old)  z = MatMul(h, w) },
                else_branch = q () => (float[N, 4] first) { first = Identity(x) }>
            new = Optional(y)
        }>
        a = OptionalGetElement(filled)""",
    ),
}


def model_of(results: str, nodes: str) -> onnx.ModelProto:
    weights = ", ".join(f"{number:.3f}" for number in np.random.default_rng(0).normal(0, 0.5, 16))
    model = onnx.parser.parse_model(_SIGNATURE.format(outputs="", weights=weights, nodes=nodes))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results.split()))
    return model


def feeds_of(rows: int, n: int) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(rows).standard_normal((rows, 4), np.float32), "n": np.array(n)}
