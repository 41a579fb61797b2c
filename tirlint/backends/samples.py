"""Random inputs, in styles that each bring out another kind of mistake."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

import numpy as np

from tirlint import ir
from tirlint.backends import control_inputs
from tirlint.backends.execution import Array, Binding, Inputs, Number, numpy_type
from tirlint.backends.gathers import index_ranges
from tirlint.errors import TirlintError
from tirlint.ir import trees
from tirlint.ir.evaluate import evaluate


class InputStyle(Enum):
    WIDE = "full-range integers and order-sensitive floats"
    SMALL = "small whole numbers of both signs"
    POSITIVE = "positive numbers"
    NEGATIVE = "negative numbers"
    RISING = "rising values"
    FALLING = "falling values"
    LAST = "zeros but for each last element"
    COUNTS = "small positive whole numbers"
    QUARTERS = "small fractions"
    SCALES = "numbers of every magnitude"
    EXTREME = "each type's extremes"
    NONFINITE = "a rare Inf, NaN or -0.0"
    ZEROS = "zeros of both signs"


MAX_ELEMENTS = 2**27

_SMALL = 12
_LONGEST_LOOP = 64


def random_array(
    dtype: ir.DType,
    shape: tuple[int, ...],
    style: InputStyle,
    random: np.random.Generator,
    planted: Sequence[Number] = (),
) -> Array:
    """If values are `planted`, it holds those alone, and all of them if they fit."""
    values = np.array((_floats if dtype.is_float else _integers)(dtype, shape, style, random))
    flat = values.reshape(-1)
    match style:
        case InputStyle.RISING:  # The last element decides a maximum, and the first a minimum.
            flat.sort()
        case InputStyle.FALLING:
            flat[::-1].sort()
        case InputStyle.LAST:
            flat[:-1] = 0
    if planted:
        shuffled = random.permutation(np.array(planted, flat.dtype))
        flat[:] = random.permutation(np.resize(shuffled, flat.size))
    if dtype.kind == "bfloat":
        return np.asarray(values.astype("float32").view("uint32") >> 16, "uint16")
    return values.astype(numpy_type(dtype))


def _integers(
    dtype: ir.DType, shape: tuple[int, ...], style: InputStyle, random: np.random.Generator
) -> Array:
    low, high = dtype.limits
    held = numpy_type(dtype)
    match style:
        case InputStyle.EXTREME:
            return random.choice(np.array([low, high, max(low, -1), 0, min(high, 1)], held), shape)
        case InputStyle.SCALES if high > 1:
            shifts = random.integers(0, dtype.bits, shape, held)
            return np.asarray(random.integers(low, high, shape, held, endpoint=True) >> shifts)
        case InputStyle.COUNTS:
            low, high = min(high, 1), min(high, 4)
        case InputStyle.POSITIVE | InputStyle.LAST:
            low, high = min(high, 1), min(high, 300)
        case InputStyle.NEGATIVE if low < 0:
            low, high = max(low, -300), -1
        case InputStyle.SMALL | InputStyle.QUARTERS | InputStyle.ZEROS:
            low, high = max(low, -_SMALL), min(high, _SMALL)
    return random.integers(low, high, shape, held, endpoint=True)


def _floats(
    dtype: ir.DType, shape: tuple[int, ...], style: InputStyle, random: np.random.Generator
) -> Array:
    match style:
        case InputStyle.SMALL:
            return random.integers(-4, 5, shape).astype(float)
        case InputStyle.COUNTS:
            return random.integers(1, 5, shape).astype(float)
        case InputStyle.QUARTERS:  # Their products and sums are exact, fused or not.
            return random.integers(-7, 8, shape) / 4
        case InputStyle.SCALES:
            top = 15 if dtype.kind == "float" and dtype.bits == 16 else 127
            return random.uniform(-2, 2, shape) * 2.0 ** random.integers(1 - top, top, shape)
        case InputStyle.POSITIVE | InputStyle.LAST:
            return random.uniform(0.25, 2, shape)
        case InputStyle.NEGATIVE:
            return random.uniform(-2, -0.25, shape)
        case InputStyle.ZEROS:
            return random.choice([-0.0, 0.0, -1.0, 1.0], shape, p=[0.6, 0.2, 0.1, 0.1])
    # Full mantissas at several scales, so that a sum in another order rounds differently.
    scales = 1 if dtype.bits == 16 else 8 if style is InputStyle.EXTREME else 3
    values = random.standard_normal(shape) * 2.0 ** random.integers(-scales, scales + 1, shape)
    if style is InputStyle.NONFINITE:  # Few of them, or every sum would be NaN in both versions.
        values = np.array(values)
        count = min(values.size, int(random.integers(0, 3)))
        places = random.choice(values.size, count, replace=False)
        values.flat[places] = random.choice([np.inf, -np.inf, np.nan, -0.0], count)
    return values


def candidates(
    binding: Binding,
    style: InputStyle = InputStyle.WIDE,
    seed: int = 0,
    planted: Mapping[ir.Buffer, Sequence[Number]] | None = None,
) -> Iterator[Inputs]:
    """Contents for a partial binding's buffers. Take the first on which the kernel does not fault.

    They differ in the integers that end up in indexes, whose range narrows to what their subscripts
    allow, and then to each buffer's extent in turn. The last has distinct ones, for a scatter.
    """
    if (elements := sum(array.size for array in binding.arrays.values())) > MAX_ELEMENTS:
        raise TirlintError(
            f"the buffers hold {elements:,} elements, and random inputs are made for up to "
            f"{MAX_ELEMENTS:,}: give --inputs, or a smaller --size"
        )
    function, random = binding.function, np.random.default_rng(seed)
    buffers = [b for b in binding.signature.buffers if b not in binding.signature.results]
    arrays = {
        b: random_array(b.dtype, binding.arrays[b].shape, style, random, (planted or {}).get(b, ()))
        for b in buffers
    }
    symbols = {var.name: value for var, value in binding.symbols.items()}

    def inputs() -> Inputs:
        return Inputs({buffer.name: array for buffer, array in arrays.items()}, symbols)

    def redraw(chosen: list[ir.Buffer], limit: int, least: int = 0) -> None:
        for buffer in chosen:
            array, top = arrays[buffer], min(limit - 1, buffer.dtype.limits[1])
            arrays[buffer] = random.integers(least, top, array.shape, array.dtype, endpoint=True)

    def feeding(roots: Iterator[ir.Expr]) -> list[ir.Buffer]:
        sources = control_inputs.sources(function, roots, arrays=True)
        return [buffer for buffer in buffers if buffer in sources and buffer.dtype.is_integer]

    counts = feeding(control_inputs.extents(function))
    redraw(counts, _LONGEST_LOOP)
    yield inputs()
    if indexes := feeding(control_inputs.indexes_and_guards(function)):
        ranges = index_ranges(binding)
        if solved := [buffer for buffer in indexes if buffer in ranges and buffer not in counts]:
            for buffer in solved:
                redraw([buffer], ranges[buffer][1] + 1, ranges[buffer][0])
            yield inputs()
        for limit in _limits(binding):
            redraw(indexes, limit)
            redraw(counts, min(limit, _LONGEST_LOOP))
            yield inputs()
        for buffer in indexes:
            array = arrays[buffer]
            arrays[buffer] = random.permutation(array.size).astype(array.dtype).reshape(array.shape)
        yield inputs()


def _limits(binding: Binding) -> list[int]:
    """Downwards: the extents that an index could be meant for, and powers of four.

    Not 1: that a kernel accepts all zeros says nothing of it.
    """
    limits = {extent for array in binding.arrays.values() for extent in (*array.shape, array.size)}
    for declare in trees.find(ir.Declare, binding.function):
        limits.update(evaluate(e, binding.symbols) or 1 for e in declare.buffer.shape or ())
    limits.update(4**power for power in range((max(limits, default=1).bit_length() + 1) // 2))
    return sorted((limit for limit in limits | {2} if limit > 1), reverse=True)
