"""Which inputs to try on a pair of functions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from tirlint import ir
from tirlint.analysis.signature import signature
from tirlint.backends.control_inputs import Source
from tirlint.backends.execution import Binding, Number
from tirlint.backends.samples import InputStyle
from tirlint.ir.build import ceil_div
from tirlint.jobs.verification import sizes
from tirlint.jobs.verification.pairing import VersionPair
from tirlint.jobs.verification.thresholds import around, thresholds

Symbols = Mapping[str, Number]
Planted = Mapping[ir.Buffer, Sequence[Number]]

NONFINITE = "Inf and NaN"
THRESHOLDS = "both sides of each threshold"

_SPECIALS = (math.inf, math.nan, -math.inf)
_SHAPED = (
    InputStyle.POSITIVE,
    InputStyle.NEGATIVE,
    InputStyle.EXTREME,
    InputStyle.RISING,
    InputStyle.FALLING,
    InputStyle.LAST,
)
_ORDINARY = 2  # Other styles fill a buffer with values on one side of a threshold this small.
_MOST_GROUPS = 8  # A buffer with more thresholds tries several in one trial.


@dataclass(frozen=True, slots=True)
class InputRecipe:
    """For one trial's inputs. A `planted` buffer holds those values only."""

    symbols: Symbols
    style: InputStyle
    planted: Planted = field(default_factory=dict)
    aim: str = ""  # In words, if the style does not say it.
    if_cheap: bool = False

    @property
    def inputs(self) -> str:
        return self.aim or self.style.value


class InputPlan:
    def __init__(self, pair: VersionPair, fixed: Symbols, *, exact: bool) -> None:
        self._pair, self._exact = pair, exact
        shared = set(pair.symbols.values())
        own = [var for var in sizes.free_symbols(pair.new) if var not in shared]
        symbols = [*sizes.free_symbols(pair.old), *own]
        self._free = [var for var in symbols if var.name not in fixed]
        self.sizes = list(sizes.assignments(symbols, fixed, sizes.tiles(pair.old, pair.new)))
        self._thresholds = thresholds(pair.old, exact=exact)
        counterparts: dict[Source, Source] = {new: old for old, new in pair.buffers.items()}
        counterparts.update({new: old for old, new in pair.symbols.items()})
        for source, values in thresholds(pair.new, exact=exact).items():
            self._thresholds.setdefault(counterparts.get(source, source), set()).update(values)

    def recipes(self, usual: Symbols, blank: Binding, strict: bool) -> Iterator[InputRecipe]:
        """What follows a first trial at the `usual` size. The most telling come first."""
        others = [symbols for symbols in self.sizes if symbols != usual]
        edges = list(self.edges(usual, blank))
        floats = any(buffer.dtype.is_float for buffer in self._pair.buffers)
        rare = [InputStyle.NONFINITE] * (10 if strict else 2) if floats else []
        yield from [InputRecipe(usual, InputStyle.ZEROS)] if strict and floats else []
        yield InputRecipe(usual, InputStyle.SMALL)
        yield from edges[:2]
        yield from (InputRecipe(symbols, InputStyle.WIDE) for symbols in others)
        yield from self._scalars(usual)
        yield from (InputRecipe(usual, style) for style in _SHAPED)
        yield from edges[2:]
        # Two sums that only agree to a tolerance overflow at different places.
        yield from (
            InputRecipe(usual, style) for style in (*rare, *[InputStyle.SCALES] * self._exact)
        )
        for outlier in sizes.outliers(self._pair.old, self._pair.new, self._free):
            yield InputRecipe({**usual, **outlier}, InputStyle.WIDE, if_cheap=True)
        yield from (InputRecipe(symbols, InputStyle.SMALL) for symbols in others)
        yield from (InputRecipe(usual, style) for style in (InputStyle.WIDE, InputStyle.SMALL))

    def edges(self, symbols: Symbols, blank: Binding) -> Iterator[InputRecipe]:
        """Non-finite values and thresholds, in turns. The other buffers hold whole numbers."""
        takes = signature(self._pair.old)
        read = signature(self._pair.new).read
        inputs = [
            old
            for old, new in self._pair.buffers.items()
            if (old in takes.read or new in read) and old not in takes.results
        ]
        aims = {NONFINITE: _nonfinite(inputs), THRESHOLDS: self._near(inputs, blank)}
        for turn in zip_longest(*aims.values()):
            for aim, planted in zip(aims, turn, strict=True):
                if planted is not None:
                    yield InputRecipe(symbols, InputStyle.COUNTS, planted, aim)

    def _near(self, inputs: Sequence[ir.Buffer], blank: Binding) -> Iterator[Planted]:
        """All thresholds together, then a few at a time, so that a vast one hides no other."""
        turns: dict[ir.Buffer, list[list[Number]]] = {}
        for buffer in inputs:
            near = [around(t, buffer.dtype) for t in sorted(self._thresholds.get(buffer, ()))]
            values = list(dict.fromkeys(value for group in near for value in group))
            at_once = max(1, ceil_div(len(values), _MOST_GROUPS), *map(len, near))
            if values and (step := min(at_once, blank.arrays[buffer].size)):
                turns[buffer] = [values[n : n + step] for n in range(0, len(values), step)]
        most = max(map(len, turns.values()), default=0)
        if most:
            yield {buffer: [v for part in parts for v in part] for buffer, parts in turns.items()}
        for turn in range(most):
            yield {buffer: parts[turn % len(parts)] for buffer, parts in turns.items()}
        if most:  # For a test of one cell, or of several buffers at once.
            yield self._on_thresholds()
        lows = {buffer: min(map(min, parts)) for buffer, parts in turns.items()}
        highs = {buffer: max(map(max, parts)) for buffer, parts in turns.items()}
        for ends in (lows, highs):  # A maximum is under a threshold only if every element is.
            if far := {buffer: (end,) for buffer, end in ends.items() if abs(end) > _ORDINARY}:
                yield far

    def _on_thresholds(self) -> Planted:
        planted = {
            buffer: [near[0] for t in sorted(found) if (near := around(t, buffer.dtype))]
            for buffer, found in self._thresholds.items()
            if isinstance(buffer, ir.Buffer) and buffer in self._pair.buffers
        }
        return {buffer: values for buffer, values in planted.items() if values}

    def _scalars(self, usual: Symbols) -> Iterator[InputRecipe]:
        """One symbol at a time goes to each side of its thresholds, and a float to Inf and NaN."""
        counts = sizes.counts(self._pair.old, self._pair.new)
        for var in self._free:
            found = sorted(self._thresholds.get(var, ()))
            if var.name in counts:  # A loop passes a threshold once its extent is 2 beyond it.
                last = [math.floor(t) for t in found if usual[var.name] - 2 < t]
                values = [t + step for t in last for step in (0, 1, 2)]
                near: list[Number] = [n for n in values if n <= var.dtype.limits[1]]
            else:
                near = [value for t in found for value in around(t, var.dtype)]
                if near and (planted := self._on_thresholds()):  # Data may be compared with it.
                    yield InputRecipe(
                        {**usual, var.name: near[0]}, InputStyle.COUNTS, planted, THRESHOLDS
                    )
            for value in dict.fromkeys(near):
                if (symbols := {**usual, var.name: value}) not in self.sizes:
                    yield InputRecipe(symbols, InputStyle.WIDE, aim=THRESHOLDS)
            for value in _SPECIALS if var.dtype.is_float and var.name not in counts else ():
                yield InputRecipe({**usual, var.name: value}, InputStyle.COUNTS, aim=NONFINITE)


def _nonfinite(inputs: Sequence[ir.Buffer]) -> Iterator[Planted]:
    """A mixture, then one buffer at a time: with positive factors, only a zero makes Inf a NaN."""
    floats = [buffer for buffer in inputs if buffer.dtype.is_float]
    if floats:
        yield dict.fromkeys(floats, (*_SPECIALS, 0, 1, -2, 3))
    yield from ({buffer: (value,)} for value in _SPECIALS for buffer in floats)
