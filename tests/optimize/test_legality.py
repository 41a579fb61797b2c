"""A step that goes wrong must be caught by the proofs, which share no code with it."""

from dataclasses import replace

import pytest
from support import operators
from support.kernels import kernel_of
from support.operators import Window

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.rewrite.schedule import legality, planning
from tirlint.rewrite.schedule.axes import pieces_of
from tirlint.rewrite.schedule.computation import Unschedulable
from tirlint.rewrite.schedule.lifting import lift
from tirlint.targets import TARGETS


@pytest.fixture(scope="module")
def lifted():
    kernel = kernel_of(operators.convolution(Window(5, 3, 1, 2, 2), Window(9, 3, 1, 2, 2), 2, 6))
    (found,) = lift(kernel, kernel.site(kernel.function.body[-1]), across=True)
    return found


@pytest.fixture(scope="module")
def piece(lifted):
    (only,) = pieces_of(lifted, strict_float=False)
    assert legality.prove_pieces(lifted, [only], strict_float=False)
    return only


@pytest.fixture(scope="module")
def nest(piece):
    target = TARGETS["avx2"]
    built = planning.built(planning.plan(piece, target), target, strict_float=False)
    legality.prove_nest(piece.computation, built, strict_float=False)
    return built


def edited(piece, **changes):
    return replace(piece, computation=replace(piece.computation, **changes))


def shifted(piece):
    load = next(trees.find(ir.Load, piece.computation.step))
    moved = replace(load, indices=(build.add(load.indices[0], 1),))
    return [edited(piece, step=trees.substitute(piece.computation.step, {load: moved}))]


@pytest.mark.parametrize(
    ("mistake", "claim"),
    [
        (lambda p: [p, p], "cover each output once"),
        (lambda p: [p.restricted(p.computation.spatial[0], range(5))], "cover each output once"),
        (lambda p: [p.restricted(p.computation.reduced[1], range(2))], "only idle steps"),
        (lambda p: [p.restricted(p.computation.reduced[0], range(3))], "no term is added"),
        (lambda p: [edited(p, reduced=p.computation.reduced[::-1])], "keep their order"),
        (lambda p: [edited(p, start=build.const(1, ir.FLOAT32))], "each output is the same"),
        (shifted, "each step is the same"),
    ],
)
def test_wrong_pieces_are_refused(lifted, piece, mistake, claim):
    with pytest.raises(Unschedulable, match=claim):
        legality.prove_pieces(lifted, mistake(piece), strict_float=False)


def test_skipping_zeros_is_refused_under_strict_float(lifted, piece):
    with pytest.raises(Unschedulable, match="only idle steps"):
        legality.prove_pieces(lifted, [piece], strict_float=True)


@pytest.mark.parametrize("copies", [0, 2])
def test_a_lost_or_repeated_store_is_refused(piece, nest, copies):
    store = [s for s in trees.find(ir.Store, *nest.body) if s.buffer is piece.computation.output][
        -1
    ]
    change = {store: tuple(trees.clone(store) for _ in range(copies))}
    wrong = replace(nest, body=tuple(trees.substitute(stmt, change) for stmt in nest.body))
    with pytest.raises(Unschedulable, match="stores each output once"):
        legality.prove_nest(piece.computation, wrong, strict_float=False)


def test_wrong_reduction_loops_are_refused(piece, nest):
    (walk,) = nest.walks
    *outer, last = walk.loops
    short = replace(walk, loops=(*outer, replace(last, stop=build.sub(last.stop, 1))))
    backwards = replace(walk, point=(build.sub(1, walk.point[0]), *walk.point[1:]))
    for wrong, claim in ((short, "each term once"), (backwards, "terms in order")):
        with pytest.raises(Unschedulable, match=claim):
            legality.prove_nest(
                piece.computation, replace(nest, walks=(wrong,)), strict_float=False
            )
