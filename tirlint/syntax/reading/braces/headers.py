"""The headers of `primfn`, of C-like text's `PrimFunc`, and of Halide's `func`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tirlint import ir
from tirlint.ir import build
from tirlint.source import Span
from tirlint.syntax.parsing.nodes import Arguments, Line, NotUnderstood, Term, name_of
from tirlint.syntax.reading.attributes import Attributes
from tirlint.syntax.reading.statements import StatementReader
from tirlint.syntax.reading.values.accesses import pointed_type

_START = re.compile(r"\s*(?:(?:@[\w.]+ = )?primfn|PrimFunc|(?:\w+ )?func [\w$]+ ?)\(")
_HALIDE_TYPE = re.compile(r"assert\(\(?([\w$]+)\.type == \(uint32\)(\d{1,10})")
_HALIDE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}


@dataclass(slots=True)
class Header:
    body: list[Line]
    parameters: list[ir.Var | ir.Buffer] = field(default_factory=list)
    noalias: bool | None = None
    target: str = ""
    attributes: ir.Keywords = ()
    unread: tuple[ir.Unread, ...] = ()


def read_header(reader: StatementReader, lines: list[Line]) -> Header | None:
    """Bind the parameters. Returns None if the lines start with no header."""
    context = reader.context
    if not lines or not _START.match(context.code):
        return None
    count = next((i + 1 for i, line in enumerate(lines) if line.body is not None), len(lines))
    header = Header([*(lines[count - 1].body or ()), *lines[count:]])
    try:
        _fill(reader, header, [line.head for line in lines[:count]])
        if lines[count - 1].body is None:
            raise NotUnderstood("it has no body")
    except NotUnderstood as reason:
        span = Span(lines[0].term.start, lines[count - 1].term.end)
        header.unread = (ir.Unread(context.text[slice(*span)], str(reason), span=span),)
    return header


def _fill(reader: StatementReader, header: Header, terms: list[Term]) -> None:
    context = reader.context
    signature, *others = (term for term in terms if term.type != "braces")
    for term in terms:
        if term.type == "unread":
            raise NotUnderstood(term.text)
    call = signature if signature.type == "call" else signature.parts[-1]
    tables = {term.parts[0].text: term.parts[1] for term in others if term.type == "assign"}
    if call.type != "call" or len(tables) != len(others):
        raise NotUnderstood("the function's header is in no known form")
    stated = Attributes(context, [tables[name] for name in ("attr", "attrs") if name in tables])
    header.target, header.attributes = stated.target, stated.others
    if signature.type != "worded":
        header.noalias = stated.noalias
    types = _asserted_types(context.code) if signature.type == "worded" else {}
    for term in (item for part in call.parts[1:] for item in part.items):
        header.parameters.append(_parameter(reader, term, types))
    _match_buffers(reader, tables)


def _asserted_types(text: str) -> dict[str, ir.DType | None]:
    """Halide checks each buffer's type on entry: one byte gives its kind, the next its bits."""
    codes = ((name, int(code)) for name, code in _HALIDE_TYPE.findall(text))
    return {
        name: ir.dtype_named(f"{_HALIDE_KINDS.get(code & 255)}{code >> 8 & 255}")
        for name, code in codes
    }


def _parameter(reader: StatementReader, term: Term, types: dict[str, ir.DType | None]) -> ir.Var:
    context, name = reader.context, name_of(term)
    dtype, pointed = None, types.get(name)
    if term.type == "declaration":
        dtype, pointed = reader.values.dtype(term.parts[0]), pointed_type(term.parts[0])[1]
    elif name in context.subscripted or f"{name}.buffer" in context.code:
        dtype = ir.HANDLE
    elif stated := re.search(rf"\((\w+|void \*)\){re.escape(name)}(?![\w.$])", context.code):
        dtype = ir.dtype_named(stated[1]) or ir.HANDLE
    var = context.symbol(name, dtype)
    context.bind(name, var, term.span)
    if var.dtype == ir.HANDLE:
        context.unclaimed.add(var)
        if pointed is not None:
            reader.memory.handle_types[var] = pointed
    return var


def _match_buffers(reader: StatementReader, tables: dict[str, Term]) -> None:
    context = reader.context
    entries = {name: table.parts for name, table in tables.items() if table.type == "dict"}
    pairs = [pair.parts for pair in entries.get("buffer_map", ()) if pair.type == "slice"]
    handles = {pair[1].text: context.symbols.get(pair[0].text) for pair in pairs}
    preflattened = entries.get("preflattened_buffer_map", ())
    originals = [pair.parts[1] for pair in preflattened if pair.type == "slice"]
    for term in (*entries.get("buffers", ()), *(pair[1] for pair in pairs), *originals):
        if term.type != "declaration" or term.parts[0].type != "call":
            continue
        if (handle := handles.get(term.text)) is None:
            reader.values.access.buffer(term)
        else:
            context.pointees[handle] = _matched(reader, term)


def _matched(reader: StatementReader, declaration: Term) -> ir.Buffer:
    """The parameter that `name: Buffer(..)` describes. Its data pointer becomes a flat view."""
    context, values, arguments = reader.context, reader.values, Arguments(declaration.parts[0])
    data, given = arguments.need("data", 0), arguments.get("elem_offset")
    shape, strides = values.access.layout(declaration.parts[0])
    offset = values.integer(given) if given else None
    stated = arguments.get("scope")
    scope = stated.text if stated else pointed_type(data.parts[0])[0] if data.parts else ""
    if name_of(data) in context.outer_buffers:
        raise NotUnderstood(f"two parameters share the data `{data.text}`")
    buffer = context.new_buffer(
        declaration.text, values.dtype(arguments.need("dtype", 1)), shape, ir.Origin.PARAMETER,
        scope or "global", strides=strides, offset=None if build.int_value(offset) == 0 else offset,
    )  # fmt: skip
    context.outer_buffers[data.text] = reader.memory.flat(data.text, buffer)
    context.outer_buffers[buffer.name] = buffer
    return buffer
