"""A change of axes that goes wrong must be caught by the proofs."""

from dataclasses import replace

import pytest
from support import operators
from support.kernels import kernel_of
from support.operators import Window

from tirlint import ir
from tirlint.ir import build, trees
from tirlint.optimizer import legality
from tirlint.optimizer.axes import pieces_of
from tirlint.optimizer.lifting import lift
from tirlint.optimizer.zeros import marked
from tirlint.transform.declined import Declined


@pytest.fixture(scope="module")
def unmarked():
    kernel = kernel_of(operators.convolution(Window(5, 3, 1, 2, 2), Window(9, 3, 1, 2, 2), 2, 6))
    (found,) = lift(kernel, kernel.site(kernel.function.body[-1]), across=True)
    return found


@pytest.fixture(scope="module")
def lifted(unmarked):
    return replace(unmarked, computation=marked(unmarked.computation, (), holes=True))


@pytest.fixture(scope="module")
def piece(lifted):
    (only,) = pieces_of(lifted)
    legality.prove_pieces(lifted, [only])
    return only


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
    with pytest.raises(Declined, match=claim):
        legality.prove_pieces(lifted, mistake(piece))


def test_skipping_a_zero_that_is_not_marked_is_refused(unmarked, piece):
    with pytest.raises(Declined, match="only idle steps"):
        legality.prove_pieces(unmarked, [piece])
