"""Works out the types that a text does not print.

A function is read once with default types, noting what each untyped thing meets. If that shows
a default to be wrong, it is read again.

People write TVMScript too, and there `i < limit` does not make `limit` an integer. What a decision
depends on is read as a float, of which nothing is concluded, unless TVM would refuse a float there.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tirlint import ir


class Unknown(NamedTuple):
    kind: str  # buffer, variable or call
    name: str


class _Weight(IntEnum):
    LITERAL = 0  # A bare `2` may also be a float64, or be converted.
    EXACT = 1


class Inference:
    """`exact` says that the text spells out every conversion, as a printer does."""

    def __init__(
        self, known: dict[Unknown, ir.DType], *, exact: bool, script: bool = False
    ) -> None:
        self.loose: dict[ir.Expr, Unknown] = {}  # Each expression whose type is an unknown's.
        self.used: dict[Unknown, ir.DType] = {}
        self._known = known
        self._exact = exact
        self._script = script
        self._sources: dict[ir.Expr, frozenset[Unknown]] = {}  # If one is a float, so is it.
        self._decisive: set[Unknown] = set()
        self._parents: dict[Unknown, Unknown] = {}
        self._seen: list[tuple[Unknown, _Weight, ir.DType]] = []
        self._integers: set[Unknown] = set()

    def guess(self, unknown: Unknown, default: ir.DType) -> ir.DType:
        return self.used.setdefault(unknown, self._known.get(unknown, default))

    def note(self, value: ir.Expr, unknown: Unknown) -> None:
        """`value` has the type of `unknown`."""
        self.loose[value], self._sources[value] = unknown, frozenset({unknown})

    def forget(self, value: ir.Expr) -> None:
        """The text states its type after all."""
        self.loose.pop(value, None)
        self._sources.pop(value, None)

    def inherit(self, result: ir.Expr, *operands: ir.Expr) -> ir.Expr:
        for operand in operands:
            if operand in self.loose:
                self.loose[result] = self.loose[operand]
                self._sources[result] = self._sources[operand].union(self._sources.get(result, ()))
        return result

    def meet(self, first: ir.Expr, second: ir.Expr) -> None:
        """The two have one type."""
        if first in self.loose:
            self.equate(self.loose[first], second)
        elif second in self.loose:
            self.equate(self.loose[second], first)

    def equate(self, unknown: Unknown, value: ir.Expr) -> None:
        if value in self.loose:
            if self._exact:
                self._parents[self._root(unknown)] = self._root(self.loose[value])
        elif type(value) is ir.Const and value.dtype == ir.INT32:
            if self._exact:
                self._seen.append((unknown, _Weight.LITERAL, ir.INT32))
        elif self._exact or (unknown.kind != "buffer" and value.dtype.is_float):
            self._seen.append((unknown, _Weight.EXACT, value.dtype.element))

    def expect(self, value: ir.Expr, dtype: ir.DType) -> None:
        if value not in self.loose:
            return
        # A store converts, so it does not show that a captured number fits a narrow type.
        narrow = dtype.is_integer and not dtype.is_index
        if self._exact or not (narrow or self.loose[value].kind == "buffer"):
            self._seen.append((self.loose[value], _Weight.EXACT, dtype.element))

    def expect_integer(self, value: ir.Expr) -> None:
        self._integers.update(self._sources.get(value, ()))

    def depends_on(self, *values: ir.Expr) -> None:
        """They are compared or rounded, where it matters whether they are whole numbers."""
        for value in values if self._script else ():
            self._decisive.update(self._sources.get(value, ()))

    def _root(self, unknown: Unknown) -> Unknown:
        while (parent := self._parents.get(unknown, unknown)) != unknown:
            self._parents[unknown] = self._parents.get(parent, parent)
            unknown = self._parents[unknown]
        return unknown

    def solution(self) -> dict[Unknown, ir.DType]:
        integers = {self._root(unknown) for unknown in self._integers}
        best: dict[Unknown, ir.DType] = {}
        for unknown, _, dtype in sorted(self._seen, key=lambda seen: -seen[1]):
            if (root := self._root(unknown)) not in integers or dtype.is_integer:
                best.setdefault(root, dtype)
        for root in integers:
            best.setdefault(root, ir.INT32)
        for unknown in sorted(self.used, key=lambda unknown: unknown.kind != "buffer"):
            best.setdefault(self._root(unknown), self.used[unknown])
        found = {unknown: best[self._root(unknown)] for unknown in self.used}
        for unknown in self._decisive - self._integers:
            # Only a printer states a type other than int32, and it casts the result of a call.
            printed = self._exact and (found[unknown] != ir.INT32 or unknown.kind == "call")
            if not printed and not found[unknown].is_float:
                found[unknown] = ir.FLOAT32
        return found

    def guessed(self) -> dict[str, ir.DType]:
        """The variables whose uses do not show their types."""
        seen = {
            self._root(unknown)
            for unknown, _, dtype in self._seen
            if not self._script or (dtype != ir.INT32 and dtype == self.used[unknown])
        }
        if not self._script:
            seen |= set(map(self._root, self._integers))
        return {
            unknown.name: dtype
            for unknown, dtype in self.used.items()
            if unknown.kind == "variable"
            if unknown not in self._integers and self._root(unknown) not in seen
        }
