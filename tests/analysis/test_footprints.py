"""Footprints of random small nests, against plain enumeration."""

from collections import defaultdict

import pytest
from support.kernels import kernel_of, script
from support.small_nests import RandomNest

from tirlint.analysis import footprints
from tirlint.analysis.extents import inferred_shapes
from tirlint.arith import Facts, sets
from tirlint.ir import build, trees
from tirlint.transform.regions import with_fresh_regions

SEEDS = range(60)


def value(expr, nest, point):
    values = {loop.var: build.const(at) for loop, at in zip(nest.kernel.loops, point, strict=False)}
    return Facts().constant(trees.substitute(expr, values))


def test_the_touched_cells_are_those_that_a_run_touches():
    for nest in map(RandomNest, SEEDS):
        kernel, found = nest.kernel, []
        cells = footprints.touched_cells(kernel, kernel.accesses, kernel.loops[:1])
        cells.wrap().foreach_point(found.append)
        pairs = {
            tuple(point.get_coordinate_val(sets.Dim.set, at).to_python() for at in (0, 1))
            for point in found
        }
        assert pairs == {(point[0], cell) for point, *both in nest.run() for cell in both}


def test_a_box_holds_each_iteration_at_one_start():
    for nest in map(RandomNest, SEEDS):
        kernel, starts = nest.kernel, defaultdict(set)
        (side,) = footprints.bounding_box(kernel, [nest.store, nest.load], kernel.loops[:1])
        for point, *cells in nest.run():
            for cell, place in zip(cells, side.places, strict=True):
                at = value(place, nest, point)
                assert 0 <= at < side.count
                starts[point[0]].add(cell - at * side.stride)
        assert {len(start) for start in starts.values()} == {1}


def test_a_range_holds_every_index_and_is_tight_for_a_plain_sum():
    tight = 0
    for nest in map(RandomNest, SEEDS):
        store, loops = nest.store, nest.kernel.loops
        inner = {loop.var for loop in loops[1:]}
        ends = footprints.index_range(store.node.indices[0], store.facts, loops, inner)
        if ends is None:
            assert not nest.written.endswith(")")
            continue
        low, high = (value(end, nest, [1]) for end in ends)
        cells = [cell for point, cell, _ in nest.run() if point[0] == 1]
        assert low <= min(cells) <= max(cells) <= high
        if nest.guard == "i >= 0":
            assert (low, high) == (min(cells), max(cells))
            tight += 1
    assert tight


def cooperative_fetch(index):
    body = f"""
        S = T.alloc_buffer((1024,), "int32", scope="shared")
        for b in T.thread_binding(8, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for step in range(2):
                    with T.sblock("fetch"):
                        v = T.axis.spatial(1024, {index})
                        T.where(step * 32 + t < 40)
                        S[v] = A[v]
                A[b * 32 + t] = S[{index.replace("step * 32 + ", "")}]
    """
    kernel = kernel_of(script(body, A=1024))
    return kernel, next(iter(kernel.declarations))


@pytest.mark.parametrize(
    ("index", "size"),
    [("b * 40 + step * 32 + t", 40), ("(b * 40 + step * 32 + t) * 2", 79), ("A[t]", 1024)],
    ids=["a predicate bounds it", "holes stay", "data leaves it whole"],
)
def test_the_shape_that_tvm_compacts_a_tile_to(index, size):
    assert footprints.compacted_shape(*cooperative_fetch(index)) == (size,)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("A[i] = T.Select(i < 5, B[i], 0)", 5),
        ("if i > 99: B[i] = 0", 1),
        ("row = A[i] % 3; at = row * 8; A[i] = B[at + i]", 24),
        ("n = T.min(A[i], 20); for j in range(n): B[j] = 0", 20),
    ],
)
def test_an_inferred_size_is_as_far_as_the_accesses_reach(body, size):
    body = body.replace("; ", "\n    ").replace(": ", ":\n        ")
    function = kernel_of(script(f"for i in range(8):\n    {body}", A=8, B=99)).function
    assert inferred_shapes(function, function.params[1:], {}) == {function.params[1]: (size,)}


def test_a_box_counts_a_thread_that_is_bound_twice_and_added_twice():
    body = """
    for b in T.thread_binding(4, thread="blockIdx.x"):
        for again in T.thread_binding(4, thread="blockIdx.x"):
            B[b] = A[b] + A[b + again]
    """
    kernel = kernel_of(script(body, A=8, B=4))
    (side,) = footprints.bounding_box(kernel, kernel.accesses[:2], kernel.loops)
    assert side.count == 7


def test_a_region_ends_with_its_symbolic_buffer_and_not_with_the_last_tile():
    text = """
@T.prim_func(s_tir=True)
def main(a: T.handle, n: T.int32):
    A = T.match_buffer(a, (n,), "int32")
    with T.sblock("fill"):
        T.reads()
        T.writes()
        for o, i in T.grid((n + 7) // 8, 8):
            if o * 8 + i < n:
                A[o * 8 + i] = 0
"""
    kernel = kernel_of(text)
    (region,) = with_fresh_regions(kernel.function.body[0]).writes
    assert [(kernel.show(x.start), kernel.show(x.stop)) for x in region.intervals] == [("0", "n")]
