"""Arm's `sdot` and `udot`, in place of the loops that say what they mean.

for lane in T.vectorized(4):
    for k in T.unroll(4):
        acc[a + lane] += int32(left[b + k]) * int32(right[c + lane * 4 + k])
"""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Body, Expr, LoopKind, Op, build, trees
from tirlint.ir.loops import literal_extent
from tirlint.optimizer import indexes
from tirlint.optimizer.cpu.integers import QUAD

_LANES = 4
"""Of a vector of sums, or of words."""

_WORD = ir.DType("uint", 32)


def with_dot_products(body: Body) -> Body:
    words: set[ir.Node] = set()

    def change(node: ir.Node) -> trees.Replacement:
        if type(node) is not ir.For or build.int_value(node.start) != 0:
            return node
        if node.kind is LoopKind.UNROLLED:
            return _sharing_loads(node, words) or node
        return _instruction(node, words) or node

    return trees.transform(body, change)


def _instruction(lanes: ir.For, words: set[ir.Node]) -> ir.Store | None:
    match lanes:
        case ir.For(
            kind=LoopKind.VECTORIZED,
            stop=ir.Const(4),
            body=(ir.For(k, ir.Const(0), ir.Const(4), (ir.Store(value=value) as store,)),),
        ):
            pass
        case _:
            return None
    match value:
        case ir.Binary(
            Op.ADD,
            ir.Load() as total,
            ir.Binary(Op.MUL, ir.Cast(ir.Load() as left), ir.Cast(ir.Load() as right)),
            dtype,
        ) if dtype.bits == 32 and left.dtype == right.dtype == dtype._replace(bits=8):
            pass
        case _:
            return None

    def run(cell: ir.Load, by_lane: int, by_k: int, count: int) -> ir.Load | None:
        *rows, last = cell.indices
        strides = indexes.stride(last, lanes.var), indexes.stride(last, k)
        if strides != (by_lane, by_k) or trees.variables(*rows).keys() & {lanes.var, k}:
            return None
        first = indexes.normal(
            indexes.substituted(last, dict.fromkeys((lanes.var, k), build.const(0)))
        )
        return build.load(cell.buffer, [*rows, build.ramp(first, 1, count)])

    sums, row, columns = (
        run(total, 1, 0, _LANES),
        run(left, 0, 1, QUAD),
        run(right, QUAD, 1, _LANES * QUAD),
    )
    if not (
        sums and row and columns and trees.same(total, build.load(store.buffer, store.indices))
    ):
        return None
    words.add(word := build.reinterpret(row, _WORD))
    spread = build.reinterpret(build.broadcast(word, _LANES), columns.dtype)
    name = ir.Text(f"llvm.aarch64.neon.{'sdot' if dtype.kind == 'int' else 'udot'}")
    call = ir.Call("call_llvm_pure_intrin", (name, sums, columns, spread), sums.dtype)
    return ir.Store(store.buffer, trees.clone(sums).indices, call)


def _sharing_loads(rows: ir.For, words: set[ir.Node]) -> Body | None:
    """The instruction can take its word from any lane, so one load serves four rows."""
    found = [node for node in trees.walk(rows) if node in words]
    if len(found) != 1 or any(trees.find(ir.If, rows)) or not (count := literal_extent(rows)):
        return None
    (load,) = trees.find(ir.Load, word := found[0])
    *outer, ramp = load.indices
    assert isinstance(ramp, ir.Ramp)
    inner = {loop.var for loop in trees.find(ir.For, *rows.body)}
    if outer or indexes.stride(ramp.base, rows.var) != QUAD or trees.variables(ramp).keys() & inner:
        return None
    result: list[ir.Stmt] = []
    for row in range(count):
        values: dict[ir.Node, Expr] = {rows.var: build.const(row, rows.var.dtype)}
        if row % _LANES == 0 and row + _LANES <= count:
            run = build.ramp(indexes.normal(trees.substitute(ramp.base, values)), 1, _LANES * QUAD)
            held = ir.Var("words", _WORD.with_lanes(_LANES))
            result.append(
                ir.Let(held, build.reinterpret(build.load(load.buffer, [run]), held.dtype))
            )
        if row < count // _LANES * _LANES:
            values[word] = ir.Shuffle((held,), (row % _LANES,), _WORD)
        result += trees.clone(trees.substitute(rows.body, values))
    return tuple(result)
