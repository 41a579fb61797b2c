"""The modules in a text that have Relax functions, with those functions as Python's trees."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from tirlint import ir
from tirlint.errors import InputError
from tirlint.records import record
from tirlint.syntax.outlining.extents import rows
from tirlint.syntax.paste import Stripped
from tirlint.syntax.reading.functions import read
from tirlint.syntax.units import GLOBAL_SYMBOL, Document, RelaxText, Unit

_TYPE_PARAMETERS = re.compile(r"(\bdef \w+)\[[^()]*\](?=\()")  # Python 3.11 cannot parse them.
_INTERNAL = re.compile(r"""\A[^\n]*\bprivate ?= ?True|func_attr\(\{[^\n]*["']Codegen["']""")
_COMPOUND = re.compile(r"(?:for|with|if|while) ")


@record
class RelaxFunction:
    name: str
    text: str
    start: int  # In the document.
    public: bool  # It can be called from outside the module.
    tree: ast.FunctionDef | None  # None if the text is not Python.


@dataclass(slots=True)
class Module:
    kernels: dict[str, Unit] = field(default_factory=dict)  # By name, and by `global_symbol`.
    functions: dict[str, RelaxFunction] = field(default_factory=dict)


def modules(document: Document) -> Iterator[Module]:
    """A log may hold several, whose names are each their own."""
    if not document.relax:
        return
    members: list[Unit | RelaxText] = [*document.units, *document.relax]
    module, end = Module(), 0
    for member in sorted(members, key=lambda member: member.start):
        if "ir_module" in document.text[end : member.start]:
            yield from [module] if module.functions else []
            module = Module()
        end = member.start + len(member.text)
        if isinstance(member, RelaxText):
            module.functions[member.name] = _function(member)
            continue
        module.kernels[member.name] = member
        if symbol := GLOBAL_SYMBOL.search(member.text):
            module.kernels.setdefault(symbol[1], member)
    yield from [module] if module.functions else []


def _function(found: RelaxText) -> RelaxFunction:
    text = Stripped(found.text, found.prefix).text
    source = textwrap.dedent(_TYPE_PARAMETERS.sub(r"\1", text))
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about the user's text.
            body = ast.parse("if 1:\n" * source[0].isspace() + source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        body = []
    body = body[0].body if body and isinstance(body[0], ast.If) else body
    tree = body[0] if len(body) == 1 and isinstance(body[0], ast.FunctionDef) else None
    return RelaxFunction(found.name, text, found.start, not _INTERNAL.search(text), tree)


def parameters(kernel: Unit) -> tuple[ir.Buffer | ir.Var, ...] | None:
    """Read from the lines before the first loop or block, which is quick. None if they fail."""
    for row in () if kernel.is_traced else rows(kernel.text, 0, kernel.prefix):
        if _COMPOUND.match(row.code):
            statement = kernel.text.index(row.code, row.start)
            kernel = kernel.with_text(f"{kernel.text[:statement]}{kernel.alias}.evaluate(0)")
            break
    try:
        return read(kernel).params
    except InputError:  # Whoever reads the kernel itself reports it.
        return None
