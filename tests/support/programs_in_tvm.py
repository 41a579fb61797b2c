"""Random programs that real TVM writes and schedules. This needs a Python that has TVM."""

from contextlib import suppress
from random import Random
from typing import NamedTuple

import tvm
from tvm import s_tir, te, tirx, topi


class Program(NamedTuple):
    plain: tirx.PrimFunc
    inputs: list[tuple[int, ...]]
    output: tuple[int, ...]
    dtype: str
    has_holes: bool  # A product with a dilation's hole may be dropped, so its data must be finite.


def shape_of(tensor):
    return tuple(map(int, tensor.shape))


class Stages:
    """Each public method takes a matrix, and returns one that is computed from it."""

    def __init__(self, random, dtype):
        self._random, self._dtype, self._count = random, dtype, 0
        self.inputs, self.has_holes = [], False

    def _new_input(self, *shape):
        self.inputs.append(te.placeholder(shape, self._dtype, f"in{len(self.inputs)}"))
        return self.inputs[-1]

    def _compute(self, shape, value):
        self._count += 1
        return te.compute(shape, value, f"stage{self._count}")

    def _filtered(self, x, weights, stride=1):
        (taps,), (rows, columns) = shape_of(weights), shape_of(x)
        if columns < taps:
            x, columns = topi.nn.pad(x, [0, taps - 1], [0, 0]), columns + taps - 1
        k = te.reduce_axis((0, taps), "k")
        shape = rows, (columns - taps) // stride + 1
        return self._compute(shape, lambda i, j: te.sum(x[i, j * stride + k] * weights[k], k))

    def product(self, x):
        rows, depth = shape_of(x)
        right, k = self._new_input(depth, self._random.randint(2, 35)), te.reduce_axis((0, depth))
        return self._compute((rows, right.shape[1]), lambda i, j: te.sum(x[i, k] * right[k, j], k))

    def padded_filter(self, x):
        before, after = ([0, self._random.randint(0, 3)] for _ in range(2))
        weights = self._new_input(self._random.randint(2, 4))
        return self._filtered(topi.nn.pad(x, before, after), weights, self._random.randint(1, 2))

    def dilated_filter(self, x):
        self.has_holes = True
        return self._filtered(x, topi.nn.dilate(self._new_input(3), [self._random.randint(2, 4)]))

    def transposed_filter(self, x):
        self.has_holes = True
        return self._filtered(
            topi.nn.dilate(x, [1, 2]), self._new_input(self._random.randint(2, 4))
        )

    def edge_filter(self, x):
        rows, columns = shape_of(x)
        wide = self._compute(
            (rows, columns + 2), lambda i, j: x[i, te.max(te.min(j - 1, columns - 1), 0)]
        )
        return self._filtered(wide, self._new_input(3))

    def row_blur(self, x):
        (rows, columns), x = shape_of(x), topi.nn.pad(x, [1, 0], [1, 0])
        return self._compute((rows, columns), lambda i, j: x[i, j] - x[i + 1, j] + x[i + 2, j])

    def bias(self, x):
        bias = self._new_input(shape_of(x)[0])
        return self._compute(x.shape, lambda i, j: x[i, j] - bias[i])

    def rectified(self, x):
        zero = tirx.const(0, self._dtype)
        return self._compute(x.shape, lambda i, j: tirx.Select(x[i, j] < zero, zero, x[i, j]))

    def transposed(self, x):
        return topi.transpose(x)

    def reshaped(self, x):
        return topi.reshape(x, shape_of(x)[::-1])

    def doubled(self, x):
        return topi.concatenate([x, topi.flip(x, 1)], self._random.randint(0, 1))


def random_program(random: Random) -> Program:
    dtype = random.choice(["float32", "float32", "int32", "int8"])
    stages = Stages(random, dtype)
    x = stages._new_input(random.randint(2, 13), random.randint(5, 37))
    kinds = [kind for name, kind in vars(Stages).items() if not name.startswith("_")]
    for kind in random.choices(kinds, k=random.randint(1, 3)):
        x = kind(stages, x)
    function = te.create_prim_func([*stages.inputs, x])
    return Program(
        function, list(map(shape_of, stages.inputs)), shape_of(x), dtype, stages.has_holes
    )


def _step(random: Random, schedule: s_tir.Schedule) -> None:
    block = random.choice(schedule.get_child_blocks(schedule.get_sblock("root")))
    if not (loops := list(schedule.get_loops(block))):
        return
    loop, consumers = random.choice(loops), schedule.get_consumers(block)

    def sunk():
        if consumers and (outer := schedule.get_loops(consumers[0])):
            schedule.compute_at(block, random.choice(outer))
            if random.random() < 0.3:
                schedule.rolling_buffer(block, 0)

    def split():
        schedule.split(loop, [None, random.choice([2, 3, 4, 8])])

    steps = [
        split,
        split,
        sunk,
        sunk,
        lambda: schedule.split(schedule.fuse(*loops[:2]), [None, random.choice([4, 6, 16])]),
        lambda: schedule.reorder(*random.sample(loops, len(loops))),
        lambda: schedule.compute_inline(block),
        lambda: schedule.compute_at(schedule.cache_read(block, 0, "local"), loop),
        lambda: schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), loops[0]),
        lambda: schedule.decompose_reduction(block, loop),
        lambda: consumers and schedule.storage_align(block, 0, 0, 8, 1),
        lambda: schedule.vectorize(schedule.split(loops[-1], [None, 4])[1]),
        lambda: schedule.unroll(schedule.split(loops[-1], [None, 2])[1]),
        lambda: schedule.parallel(loops[0]),
    ]
    random.choice(steps)()


def scheduled_text(random: Random, function: tirx.PrimFunc) -> str:
    """In block form or, one time in three, with its blocks gone and its buffers flat."""
    schedule = s_tir.Schedule(function)
    for _ in range(random.randint(0, 7)):
        with suppress(s_tir.ScheduleError):  # TVM refuses a step that does not fit.
            _step(random, schedule)
    module = schedule.mod
    if random.random() < 1 / 3:
        passes = s_tir.transform
        lowering = [
            passes.LowerInitBlock(),
            passes.PlanAndUpdateBufferAllocationLocation(),
            passes.ConvertBlocksToOpaque(),
            passes.CompactBufferAllocation(),
            passes.LowerOpaqueBlock(),
            tirx.transform.FlattenBuffer(),
        ]
        module = tvm.transform.Sequential(lowering)(module)
    return module["main"].script()
