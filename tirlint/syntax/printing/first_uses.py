"""primfn text declares a view inside the first expression that uses it, and an edit moves that."""

from __future__ import annotations

import re

from tirlint import ir
from tirlint.ir import trees
from tirlint.source import Edit, Span, apply_edits
from tirlint.syntax.printing.expressions import quoted
from tirlint.syntax.printing.original import Original
from tirlint.syntax.printing.patching import Patcher
from tirlint.syntax.printing.style import Style
from tirlint.syntax.units import Unit

_DECLARATION = re.compile(r"([\w.]+): Buffer\(")


def with_views_declared(unit: Unit, original: Original, old: ir.Function, new: ir.Function) -> Unit:
    style, before = original.style, _views(old)
    written = {
        found[1]: original.slice(found.start(), original.closing(found.end() - 1))
        for found in _DECLARATION.finditer(original.code, _body_start(original))
    }
    spliced, edits = Original(style, unit.text, unit.cleaned), []
    for name, views in _views(new).items():
        if len(views) > 1 or (name in before and name not in written):
            continue
        (view,) = views
        declaration = _declaration(view, style)
        if name in written and declaration == _declaration(before.get(name, views)[0], style):
            declaration = written[name]
        use = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])(: Buffer\()?")
        for number, found in enumerate(use.finditer(spliced.code, _body_start(spliced))):
            end = spliced.closing(found.end() - 1) if found[1] else found.end()
            edits.append(Edit(Span(found.start(), end), name if number else declaration))
    return unit.with_text(apply_edits(unit.text, edits))


def _body_start(text: Original) -> int:
    """The header ends with the last of its maps."""
    maps = list(re.finditer(r"buffer_map = ", text.code))
    return text.closing(maps[-1].end()) if maps else 0


def _views(function: ir.Function) -> dict[str, list[ir.Buffer]]:
    """Those with a name of their own that no statement declares."""
    declared = {declare.buffer for declare in trees.find(ir.Declare, function)}
    views: dict[str, list[ir.Buffer]] = {}
    for buffer in trees.buffers(function):
        if buffer.name != buffer.storage.name and buffer not in declared:
            views.setdefault(buffer.name, []).append(buffer)
    return views


def _declaration(view: ir.Buffer, style: Style) -> str:
    spelling = Patcher(Original(style)).spelling
    sizes = [f"[{spelling.listed(exprs or ())}]" for exprs in (view.shape, view.strides)]
    arguments = [view.storage.name, str(view.dtype), *sizes]
    if view.offset is not None:
        arguments.append(f"elem_offset={spelling.text(view.offset)}")
    if view.scope != "global":
        arguments.append(f"scope={quoted(view.scope)}")
    return f"{view.name}: Buffer({', '.join(arguments)})"
