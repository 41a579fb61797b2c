"""Outputs that many statements write, which the prover compares a region at a time."""

from random import Random

import pytest
from support.kernels import script
from support.soundness import chosen_seeds

import tirlint


def pieces(draw, rank):
    """Stores to runs, combs and single cells, each with the cells that it leaves a value in."""
    for number in range(10):
        row, start = draw.randrange(3) if rank > 1 else 0, draw.randrange(50)
        step, count = draw.choice([1, 1, 4]), draw.randint(1, 4)
        at = f"{row}, " * (rank > 1) + f"i * {step} + {start}"
        left = {(row, start + step * i): (number, i) for i in range(count)}
        yield f"for i in range({count}):\n    B[{at}] = A[{number}, i]", left


def text(stores, rank):
    return script("\n".join(line for line, _ in stores), A=(10, 4), B=(3, 64)[-rank:])


def result(stores):
    return {cell: value for _, left in stores for cell, value in left.items()}


@pytest.mark.parametrize("rank", [1, 2])
def test_stores_may_move_or_go_just_where_no_cell_changes(rank):
    answers = set()
    for seed in chosen_seeds(range(5)):
        old = list(pieces(draw := Random(seed), rank))
        new = draw.sample(old, len(old) - (seed % 4 == 0))
        for first, second in ((old, new), (new, old)):
            answer = tirlint.prove(text(first, rank), text(second, rank))
            assert answer.status == ("proved" if result(old) == result(new) else "refuted"), seed
            answers.add(answer.status)
    assert answers == {"proved", "refuted"}
