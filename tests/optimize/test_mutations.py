"""Corrupt what each builder has finished: whatever changes a result must be refused."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest
from support import operators
from support.corruptions import corruptions
from support.kernels import kernel_of, script
from support.operators import Window

from tirlint import ir, targets
from tirlint.backends import interpreter
from tirlint.backends.execution import Inputs, bind
from tirlint.ir import build, trees
from tirlint.optimizer import legality, planning
from tirlint.optimizer.blocking import Packing
from tirlint.optimizer.rescheduling import reschedule
from tirlint.transform.declined import Declined

SAMPLE = int(os.environ.get("TIRLINT_OPTIMIZE_MUTANTS", "80"))
PADDED = Window(3, 3, pad=1)
REVERSED = script(
    "for i, j in T.grid(3, 11):\n    B[2 - i, j] = A[i, j] * i + B[2 - i, j]", A=(3, 11), B=(3, 11)
)
PRODUCT = script(
    "for i, j, k in T.grid(7, 11, 21):\n    C[i, j] = C[i, j] + A[i, k] * B[k, j]",
    "float32",
    A=(7, 21),
    B=(21, 11),
    C=(7, 11),
)


def packs(how):
    return lambda outline: getattr(outline.usual.plans[0].schedule, "left", None) is how


def says(words):
    return lambda outline: words in planning.described(outline.usual.plans[0].schedule)


KINDS = {
    "pointwise": (REVERSED, "sse2", says("sweep")),
    "pool": (operators.pool(PADDED, Window(2, 2, pad=1), 19), "sse2", says("sweep")),
    "depthwise": (operators.convolution(PADDED, Window(9, 3, 1, 2, 2), 2, 2, depthwise=True, accumulate=True), "sse2", says("sweep")),
    "unpacked": (PRODUCT, "sse2", packs(Packing.NONE)),
    "packed by block": (operators.convolution(Window(1), Window(6, 2, 1, 1, 1), 9, 8, channels_last=True, accumulate=True), "sse2", packs(Packing.BY_BLOCK)),
    "packed at once": (operators.matmul(8, 139, 6, "int16", "int32"), "sse2", packs(Packing.AT_ONCE)),
    "halfwords": (operators.matmul(5, 11, 7, "int8"), "sse2", says("int16x8")),
    "dot products": (operators.matmul(6, 7, 10, "int8", "int32"), "cortex-a76", says("sdot")),
    "phases": (operators.convolution(Window(1), Window(5, 4, pad=2, spread=2), 2, 4), "sse2", lambda outline: len(outline.usual.plans) > 1),
    "test at run time": (operators.convolution(Window(1, 3, pad=1), Window(8), 6, 8), "sse2", lambda outline: outline.shortcut),
}  # fmt: skip


def results(function):
    """On plain numbers, and with an infinity at each end of each float buffer in turn."""
    draw = np.random.default_rng(0)
    plain = {
        p.name: draw.integers(-99, 99, [*map(build.int_value, p.shape)]).astype(str(p.dtype))
        for p in function.params
    }
    trials = [plain]
    for name, array in plain.items():
        for at in (0, -1) if array.dtype.kind == "f" else ():
            trials.append({**plain, name: array.copy()})
            trials[-1][name].flat[at] = np.inf
    for arrays in trials:
        outcome = interpreter.run(
            bind(function, Inputs({k: a.copy() for k, a in arrays.items()}, {}))
        )
        yield outcome.fault, [outcome.outputs.get(name) for name in plain]


@pytest.mark.parametrize("kind", KINDS)
def test_a_corruption_that_changes_a_result_is_refused(kind, monkeypatch):
    text, target, is_of_kind = KINDS[kind]
    monkeypatch.setitem(targets.TARGETS, target, replace(targets.TARGETS[target], l2_bytes=2048))
    if kind == "test at run time":
        monkeypatch.setattr(planning, "MIN_CUT_CYCLES", 0)
        monkeypatch.setattr(planning, "WORTHWHILE", 2)
    prove, proved = legality.prove, []
    monkeypatch.setattr(legality, "prove", lambda *both: (prove(*both), proved.append(both)))
    result = reschedule(kernel_of(text, target=target))
    ((outline, body),), (nest,) = proved, result.nests
    assert is_of_kind(outline), result.outcomes
    expected, views = list(results(result.function)), nest.body[: -len(body)]
    mutants = list(corruptions(ir.Function("nest", (), body)))
    refused = 0
    for what, mutant in random.Random(0).sample(mutants, min(SAMPLE, len(mutants))):
        try:
            prove(outline, mutant.body)
        except Declined:
            refused += 1
            continue
        function = trees.substitute(
            result.function, {nest: replace(nest, body=views + mutant.body)}
        )
        np.testing.assert_equal(list(results(function)), expected, err_msg=what)
    assert refused > SAMPLE // 2
