"""A text, cut into functions that can each be read alone.

The spans in a tree that was read index its unit's `text`, and follow these rules.

- Every node but a `Var` has a span if it has text of its own.
- An expression's span leaves out brackets that only group it, and includes those round its
  operands: in `((a + b)*c)` the product is `(a + b)*c`. A hint such as Halide's `(float32)`
  prefix is included.
- A statement runs from its first character to the end of its last nested statement, or to its
  closing brace. It includes a final `;`, and no trailing comment.
- Each loop of one `T.grid`, and each `Axis` of one `remap`, has the whole statement's span.
- A line that covers the rest of its block (`tx = T.launch_thread(..)`, `T.attr(..)`, `// attr`)
  spans all that it covers. `Let`, `Declare` and `Assert` span their own line alone. If they were
  written with a body (`with T.LetStmt(..) as t:`, `allocate(..) { }`, `realize`), a `Scope` of
  kind `with` spans the whole, and its first statement is the header's.
- An `elif` or `else if` is an `If` that starts at `elif`, or at the second word.
- A slice's `Ramp` spans `b:e`, its base spans `b`, and its stride has a span only if printed.
- No span: implicit casts and broadcasts, an omitted start, and a `stop` computed from an extent.
  That is the extent itself if the start is 0, a constant if both are, `x` for the extent
  `(x - start)`, and otherwise `Binary(ADD, start, extent)` with its own copy of `start`.
- A bare literal takes the type that it is converted to, and keeps its span. So does
  arithmetic on bare literals, which Python makes one literal.
- In `A[i] += e` the sum and its load span the whole statement and `A[i]`.
- Lines that only declare something are not in the tree, and lie between the statements' spans:
  `T.func_attr`, `n = T.int32()`, `T.env_thread`, a parameter's `T.match_buffer`, a docstring.
- The attribute that gives an allocation's scope, on the line before it, is part of its `Declare`.
- A mutable scalar's first line is a `Declare` and a `Store`, which both span it.
- A pointer and the buffer over it: `p = T.allocate(..)` declares a flat buffer `p`, and
  `T.Buffer(.., data=p)` declares a view of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import field, replace
from hashlib import blake2b
from typing import NamedTuple

from tirlint.records import record
from tirlint.source import Edit, Span, apply_edits
from tirlint.syntax.dialects import Dialect
from tirlint.syntax.paste import clean, uncoloured

GLOBAL_SYMBOL = re.compile(r'"global_symbol": "([\w.]+)"')
"""The attribute that gives a function its name outside the module."""


class Around(NamedTuple):
    """The rest of the Python that a kernel stands in."""

    before: str = ""
    after: str = ""

    def __repr__(self) -> str:
        """Short, since results are remembered by it."""
        return repr([blake2b(text.encode(errors="surrogatepass")).hexdigest() for text in self])


@record
class Unit:
    """One function or fragment. It starts at the start of a line, unless it shares that line."""

    name: str
    text: str
    dialect: Dialect
    start: int = field(default=0, compare=False)  # Where `text` lies in the document.
    alias: str = "T"  # What TVMScript's names are reached through: `T`, `tir`, `tvm.script.tir`.
    prefix: str = ""  # What a new line needs before its indentation, such as `> ` or a log's tag.
    python: bool = False  # Written by hand in a Python file, so it may capture names.
    cut: bool = False  # The text round it shows that it is part of something larger.
    assumptions: tuple[str, ...] = ()  # Those made in choosing the dialect.
    shadowed: tuple[str, ...] = ()  # Python's built-in functions that its file binds anew.
    tilelang: bool = False  # It is TileLang's source.
    around: Around = field(default_factory=Around)

    @property
    def is_traced(self) -> bool:
        """Whether Python runs to make it, so that it is not just a printer's text."""
        return self.python or self.tilelang

    @property
    def cleaned(self) -> str:
        """`text` with line prefixes and other paste damage blanked out, at the same offsets."""
        return clean(self.text, self.prefix)

    def for_editing(self) -> Unit:
        """Without a terminal's colours, which lie inside the words that an edit looks for."""
        return self if self.python else self.with_text(uncoloured(self.text))

    def with_text(self, text: str) -> Unit:
        return replace(self, text=text)


class RelaxText(NamedTuple):
    """A Relax function, from its decorator on. It is no unit: only its calls are ever read."""

    name: str
    text: str
    start: int
    prefix: str  # As a unit's.


@record
class Document:
    text: str
    dialect: str  # Of the first unit, or empty if there is none.
    units: tuple[Unit, ...]
    assumptions: tuple[str, ...] = ()
    relax: tuple[RelaxText, ...] = ()

    def with_texts(self, texts: Iterable[tuple[Unit, str]]) -> str:
        """The whole text, with a new one in place of each of these units."""
        edits = [Edit(Span(0, len(unit.text)).shifted(unit.start), new) for unit, new in texts]
        return apply_edits(self.text, edits)
