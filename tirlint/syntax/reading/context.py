"""What each name stands for while one function is being read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tirlint import ir
from tirlint.errors import InputError
from tirlint.limits import MAX_STATEMENT_DEPTH
from tirlint.source import Span
from tirlint.syntax.dialects import Family
from tirlint.syntax.parsing.nodes import Line, NotUnderstood, Term
from tirlint.syntax.parsing.tokens import NESTED_TOO_DEEP
from tirlint.syntax.reading.inference import Inference, Unknown
from tirlint.syntax.units import Unit

UNDECIDED = "Python decides what"
"""How the reason starts, where a statement is unread for a name that it uses."""

_USUAL_ALIASES = ("T", "tir", "tirx", "ty", "Tx", "tvm.tir", "tvm.tirx")


class NameBinding(NamedTuple):
    meaning: ir.Var | ir.Buffer
    span: Span
    thread: str = ""
    undecided: bool = False  # Only running the Python would show what it stands for.


class Context:
    def __init__(
        self, unit: Unit, code: str, types: Mapping[str, ir.DType], inference: Inference
    ) -> None:
        self.unit = unit
        self.text = unit.cleaned  # What spans index.
        self.code = code  # To search in: prefixes and colour codes are cut out.
        self.dialect = unit.dialect
        self.family = unit.dialect.family
        self.inference = inference
        self.symbol_type: ir.DType | None = None  # Of a name that nothing declares, if known.
        self.symbols: dict[str, ir.Var] = {}
        self.outer_buffers: dict[str, ir.Buffer] = {}  # Those in scope everywhere.
        self.pointees: dict[ir.Var, ir.Buffer] = {}  # The buffer that each handle points to.
        self.unclaimed: set[ir.Var] = set()  # Handle parameters that nothing has used yet.
        self.untyped: dict[ir.Buffer, Unknown] = {}
        self.ambiguities: list[ir.Ambiguity] = []
        self.assumptions = dict.fromkeys(unit.assumptions)
        self.verbatim: list[str] = []
        self.undeclared: list[str] = []  # The symbols that the text gives no type.
        self.just_ended: list[str] = []  # The names of the scope that ended last.
        self._types = types
        self._bindings: dict[str, list[NameBinding]] = {}
        self._scopes: list[list[str]] = [[]]
        self._depth = 0
        self._operations: dict[str, str] = {}
        self._searched: dict[re.Pattern[str], bool] = {}

    def source(self, term: Term | Line | None) -> str:
        return self.text[slice(*term.span)] if term else ""

    def assume(self, sentence: str) -> None:
        self.assumptions[sentence] = None

    def keep(self, *terms: Term | Line) -> None:
        """Note source that says more than the tree will, so that no edit may touch it."""
        self.verbatim.append(" ".join(" ".join(map(self.source, terms)).split()))

    @cached_property
    def subscripted(self) -> frozenset[str]:
        """The names that the text indexes, anywhere."""
        name = r"(?<!\w)(\w++)" if self.family is Family.SCRIPT else r"(?<![\w.$])([\w.$]++)"
        return frozenset(re.findall(name + r"\[", self.code))

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Whether the text holds a match, anywhere."""
        if pattern not in self._searched:
            self._searched[pattern] = pattern.search(self.code) is not None
        return self._searched[pattern]

    def operation(self, term: Term) -> str:
        """`axis.remap` for a name or call that spells `T.axis.remap`; otherwise empty."""
        name = term.text
        if term.type not in ("NAME", "call", "index"):
            return ""
        if name not in self._operations:
            aliases = (f"{alias}." for alias in (self.unit.alias, *_USUAL_ALIASES))
            alias = next(filter(name.startswith, aliases), name)
            self._operations[name] = name[len(alias) :]
        return self._operations[name]

    @contextmanager
    def scope(self, offset: int, *, counted: bool = True) -> Iterator[None]:
        """Names bound inside it end with it. If `counted`, it is a level of statements."""
        self._scopes.append([])
        self._depth += counted
        if self._depth > MAX_STATEMENT_DEPTH + 1:  # The outermost body is inside nothing.
            raise InputError(NESTED_TOO_DEEP, offset)
        try:
            yield
        finally:
            self._depth -= counted
            self.just_ended = self._scopes.pop()
            for name in self.just_ended:
                self._bindings[name].pop()

    def bind(self, name: str, meaning: ir.Var | ir.Buffer, span: Span, thread: str = "") -> None:
        self._bindings.setdefault(name, []).append(NameBinding(meaning, span, thread))
        self._scopes[-1].append(name)

    def bind_undecided(self, name: str, span: Span) -> None:
        """Until it is bound again, a statement that uses `name` is not understood."""
        self.bind(name, ir.Var(name, ir.VOID), span)
        self._bindings[name][-1] = self._bindings[name][-1]._replace(undecided=True)

    def bind_unknown(self, name: str, span: Span) -> None:
        """Bind `name` to what a statement that was not understood gave it."""
        self.bind(name, self._untyped(name), span)

    def declare(self, buffer: ir.Buffer, span: Span) -> ir.Declare:
        self.bind(buffer.name, buffer, span)
        return ir.Declare(buffer, span=span)

    def binding(self, name: str) -> NameBinding | None:
        live = self._bindings.get(name)
        return live[-1] if live else None

    def lookup(self, use: Term, *, indexed: bool = False) -> ir.Var | ir.Buffer | None:
        """What the name at `use` stands for, if the text has said."""
        name = use.text
        live = self._bindings.get(name)
        if not live:
            if indexed:
                return self.outer_buffers.get(name)
            return self.symbols.get(name) or self.outer_buffers.get(name)
        if live[-1].undecided:
            raise NotUnderstood(f"{UNDECIDED} `{name}` stands for")
        if len(live) == 1 or self.family is Family.SCRIPT:
            return live[-1].meaning
        # Outside Python's syntax, a buffer and a variable can share a name.
        live = [b for b in live if isinstance(b.meaning, ir.Buffer) == indexed] or live
        one_thread = live[-1].thread and all(b.thread == live[-1].thread for b in live)
        if self.family is Family.CLIKE and len(live) > 1 and not one_thread:
            self.ambiguities.append(ir.Ambiguity(name, use.span, tuple(b.span for b in live)))
        return live[-1].meaning

    def owner(self, term: Term) -> ir.Var | ir.Buffer | None:
        """`A`, for TVMScript's name `A.shape`."""
        owner, dot, _ = term.text.partition(".")
        if not dot or self.family is not Family.SCRIPT or self.operation(term):
            return None
        return self.lookup(replace(term, text=owner))

    def symbol(self, name: str, dtype: ir.DType | None = None) -> ir.Var:
        """The one variable for a name that nothing binds."""
        if name not in self.symbols:
            stated = dtype or self.symbol_type
            self.symbols[name] = ir.Var(name, stated) if stated else self._untyped(name)
            self.undeclared += [name] * (stated is None)
        return self.symbols[name]

    def _untyped(self, name: str) -> ir.Var:
        unknown = Unknown("variable", name)
        var = ir.Var(name, self.inference.guess(unknown, ir.INT32))
        self.inference.note(var, unknown)
        return var

    def new_buffer(
        self,
        name: str,
        dtype: ir.DType | None,
        shape: tuple[ir.Expr, ...] | None,
        origin: ir.Origin,
        scope: str = "global",
        **layout: object,
    ) -> ir.Buffer:
        """A buffer. Its type is inferred unless the text or the caller of `read` gives it."""
        unknown = Unknown("buffer", name)
        stated = dtype or self._types.get(name)
        element = stated or self.inference.guess(unknown, ir.FLOAT32)
        buffer = ir.Buffer(name, element, shape, origin, scope, typed=bool(stated), **layout)  # type: ignore[arg-type]
        if stated is None:
            self.untyped[buffer] = unknown
        return buffer

    def external(self, name: str, dtype: ir.DType | None = None) -> ir.Buffer:
        """The one buffer for a name that nothing declares."""
        if name not in self.outer_buffers:
            self.outer_buffers[name] = self.new_buffer(name, dtype, None, ir.Origin.EXTERNAL)
        return self.outer_buffers[name]

    def parameters(self, declared: list[ir.Var | ir.Buffer]) -> tuple[ir.Var | ir.Buffer, ...]:
        """The parameters, with each handle that was matched to a buffer replaced by it."""
        matched: dict[ir.Var | ir.Buffer, ir.Buffer] = {
            handle: buffer
            for handle, buffer in self.pointees.items()
            if buffer.origin is ir.Origin.PARAMETER
        }
        return tuple(matched.get(parameter, parameter) for parameter in declared)
