"""Two versions of a function, read with the same types, and which buffers answer to which."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TypeVar

from tirlint import ir, syntax
from tirlint.analysis.signature import Signature, signature
from tirlint.backends.execution import Binding, Inputs, bind
from tirlint.backends.preparation import prepared
from tirlint.backends.runners import runnable
from tirlint.elaboration import executable
from tirlint.errors import TirlintError
from tirlint.ir import build, trees
from tirlint.ir.expressions import own_expressions
from tirlint.jobs.verification.captures import assignments
from tirlint.jobs.verification.returns import with_returns_stored
from tirlint.source import Span
from tirlint.workspace.files import SourceFile

Named = TypeVar("Named", ir.Buffer, ir.Var)


@dataclass(frozen=True, slots=True)
class Version:
    file: SourceFile
    unit: syntax.Unit

    def read(self, sizes: Mapping[str, float], types: Mapping[str, ir.DType]) -> ir.Function:
        with self.file.errors(self.unit):
            return runnable(prepared(executable(self.unit, sizes, types)))

    def place(self, span: Span | None) -> str:
        return self.file.place_in(self.unit, span)


@dataclass(frozen=True, slots=True)
class VersionPair:
    old: ir.Function
    new: ir.Function
    buffers: Mapping[ir.Buffer, ir.Buffer]  # From OLD's to NEW's.
    symbols: Mapping[ir.Var, ir.Var]
    unknown: tuple[str, ...] = ()  # What Python supplies to one version alone.
    scratch: frozenset[ir.Buffer] = frozenset()  # Allocations of OLD's that are no results.

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What reading and pairing the two texts took for granted."""
        found = [*self.old.assumptions, *self.new.assumptions]
        if names := sorted(set(self.old.captured).intersection(self.new.captured)):
            found.append(f"Python gives both versions the same `{'`, `'.join(names)}`")
        for name in (each.name for version in (self.old, self.new) for each in version.ambiguities):
            found.append(f"where two variables are printed as `{name}`, the inner is meant")
        return tuple(dict.fromkeys(found))

    @property
    def unchecked(self) -> tuple[str, ...]:
        if self.old.noalias is False and len(self.buffers) > 1:
            return ("buffers that overlap, which OLD allows since it has no `noalias`",)
        return ()

    def without(self, scratch: Set[ir.Buffer]) -> VersionPair:
        buffers = {old: new for old, new in self.buffers.items() if old not in scratch}
        return replace(self, buffers=buffers, scratch=self.scratch | scratch)

    def mismatch(self) -> str | None:
        """Why NEW cannot give OLD's results, whatever its body."""
        takes = signature(self.old)
        for old in takes.buffers:
            new = self.buffers.get(old)
            if new is None and old in takes.written and old not in self.scratch:
                return f"`{old.name}` is an output of OLD and not of NEW"
            if new is not None and new.dtype.element != old.dtype.element:
                return f"`{old.name}` is {old.dtype} in OLD and {new.dtype} in NEW"
            if new is not None and (shapes := _unlike_shapes(old, new)):
                return f"`{old.name}` has shape {shapes[0]} in OLD and {shapes[1]} in NEW"
        return self._unlike_parameters() if _called_alike(self.old, self.new) else None

    def _unlike_parameters(self) -> str | None:
        """A symbol, or an undeclared buffer, of one version may be a parameter of the other."""
        for number, pair in enumerate(zip(self.old.params, self.new.params, strict=False), 1):
            old, new = map(_kind, pair)
            if old and new and old != new:
                return f"parameter {number} is {old} in OLD and {new} in NEW"
        known = {x for pair in (*self.buffers.items(), *self.symbols.items()) for x in pair}
        for version, function in (("OLD", self.old), ("NEW", self.new)):
            for param in filter(_kind, function.params):
                if (param.storage if isinstance(param, ir.Buffer) else param) not in known:
                    return f"only {version} takes `{param.name}`"
        return None

    def for_new(self, old: Binding, extra: Inputs) -> Inputs:
        """What OLD starts from, under NEW's names. `extra` has what only NEW takes."""
        arrays = {new.name: old.arrays[b] for b, new in self.buffers.items() if b in old.given}
        symbols = {new.name: old.symbols[var] for var, new in self.symbols.items()}
        counterparts = {buffer.name for buffer in self.buffers.values()}
        others = {name: array for name, array in extra.arrays.items() if name not in counterparts}
        return Inputs({**others, **arrays}, {**extra.symbols, **symbols})

    def blank(self, inputs: Inputs) -> Binding:
        """OLD, bound to zeros. A size that only NEW prints is taken from NEW."""
        sized = {old: new for old, new in self.buffers.items() if old.shape is None and new.shape}
        if not sized:
            return bind(self.old, inputs, partial=True)
        renamed = {
            n.name: inputs.symbols[o.name]
            for o, n in self.symbols.items()
            if o.name in inputs.symbols
        }
        new = bind(self.new, Inputs(symbols={**inputs.symbols, **renamed}), partial=True)
        arrays = {old.name: new.arrays[buffer] for old, buffer in sized.items()}
        return bind(self.old, Inputs(arrays, inputs.symbols), partial=True)


def paired(old: Version, new: Version, given: Inputs) -> VersionPair:
    """A type that one text does not print comes from `given`, or else from the other text."""
    sizes, types = given.symbols, given.types
    first, second = old.read(sizes, types), new.read(sizes, types)
    pair = paired_functions(first, second)
    untyped = [(a, b) for a, b in pair.buffers.items() if a.dtype != b.dtype]
    if for_old := {a.name: b.dtype for a, b in untyped if b.typed and not a.typed}:
        first = old.read(sizes, {**for_old, **types})
    if for_new := {b.name: a.dtype for a, b in untyped if not b.typed}:
        second = new.read(sizes, {**types, **for_new})
    before, after = (_supplied(function) - given.symbols.keys() for function in (first, second))
    for name in sorted(before & after):
        _require_assigned_alike(name, old, new)
    pair = paired_functions(*with_returns_stored(first, second))
    return replace(pair, unknown=tuple(sorted(before ^ after)))


def _supplied(function: ir.Function) -> set[str]:
    symbols = (var for var in signature(function).symbols if var not in function.params)
    return {var.name for var in symbols if var.name in function.captured}


def _require_assigned_alike(name: str, old: Version, new: Version) -> None:
    """Both versions are about to get one value for the name, so their files must not disagree."""
    before, after = (assignments(version.file.text, name) for version in (old, new))
    if before and after and before != after:
        raise TirlintError(
            f"{new.file.path}: `{name}` is captured from Python, and {old.file.path} assigns it "
            f"differently, so the results are not checked: `--size {name}=N` gives both one value"
        )


def paired_functions(old: ir.Function, new: ir.Function) -> VersionPair:
    before, after = signature(old), signature(new)
    places = list(zip(old.params, new.params, strict=False)) if _called_alike(old, new) else []
    passed = {
        a.storage: b.storage for a, b in places if type(a) is ir.Buffer and type(b) is ir.Buffer
    }
    buffers = _matched(before.buffers, after.buffers, passed)
    extents: list[tuple[ir.Expr, ir.Expr]] = []
    for a, b in buffers.items():
        if a.shape and b.shape and len(a.shape) == len(b.shape):
            extents += zip(a.shape, b.shape, strict=True)
    scalars: dict[ir.Var, ir.Var] = {}
    for x, y in (*places, *extents):
        if type(x) is ir.Var and type(y) is ir.Var and y not in scalars.values():
            scalars.setdefault(x, y)
    # What Python supplies has a value of its own, so only its name or its place can pair it.
    symbols = _matched(before.symbols, after.symbols, scalars)
    symbols = {
        x: y
        for x, y in symbols.items()
        if x.name == y.name
        or x in scalars
        or not (x.name in old.captured or y.name in new.captured)
    }
    return VersionPair(old, new, buffers, symbols).without(_working_state(old, before))


def _working_state(function: ir.Function, takes: Signature) -> set[ir.Buffer]:
    """Beside real outputs, what other statements read is no result: an argmax's running maximum."""
    if not any(buffer.origin is ir.Origin.PARAMETER for buffer in takes.written):
        return set()
    return {
        load.buffer.storage
        for stmt in trees.walk(function)
        if isinstance(stmt, ir.Store | ir.Let | ir.If)
        for load in trees.find(ir.Load, *own_expressions(stmt))
        if not (type(stmt) is ir.Store and stmt.buffer.storage is load.buffer.storage)
    } & takes.results


def _kind(param: ir.Buffer | ir.Var) -> str | None:
    if isinstance(param, ir.Buffer):
        return "a buffer"
    return None if param.dtype == ir.HANDLE else "a number"


def _unlike_shapes(old: ir.Buffer, new: ir.Buffer) -> tuple[list[int | None], ...] | None:
    """Lowering flattens a buffer, but nothing gives it other rows."""
    a, b = ([build.int_value(extent) for extent in x.shape or ()] for x in (old, new))
    return (a, b) if len(a) == len(b) > 1 and None not in (*a, *b) and a != b else None


def _called_alike(old: ir.Function, new: ir.Function) -> bool:
    """Whether one caller serves both. TVM sorts a device kernel's parameters by name."""
    old_kernel, new_kernel = (
        any(name.endswith("kernel_launch_params") for name, _ in function.attributes)
        for function in (old, new)
    )
    return bool(old.params and new.params) and old_kernel == new_kernel


def _matched(
    old: Sequence[Named], new: Sequence[Named], by_position: Mapping[Named, Named]
) -> dict[Named, Named]:
    """The rest go by name, as TVMScript spells it, or by order if equally many are left."""
    matches = dict(by_position)
    left = [item for item in new if item not in matches.values()]
    for spelling in (str, lambda name: re.sub(r"\W", "_", name)):
        for item in old:
            same = [other for other in left if spelling(other.name) == spelling(item.name)]
            if same and item not in matches:
                matches[item] = same[0]
                left.remove(same[0])
    unmatched = [item for item in old if item not in matches]
    if len(unmatched) == len(left):
        matches.update(zip(unmatched, left, strict=True))
    return matches
