"""Turns a change to a tree into the least change to its text."""

from __future__ import annotations

import re
from collections import Counter

from tirlint import ir
from tirlint.errors import InputError
from tirlint.ir import trees
from tirlint.limits import allow_deep_trees
from tirlint.syntax.dialects import Family
from tirlint.syntax.printing.comparison import difference
from tirlint.syntax.printing.first_uses import with_views_declared
from tirlint.syntax.printing.names import with_safe_names
from tirlint.syntax.printing.original import Original
from tirlint.syntax.printing.showing import show
from tirlint.syntax.printing.style import Unprintable, style_of
from tirlint.syntax.printing.writer import Writer
from tirlint.syntax.reading.functions import read as read_unit
from tirlint.syntax.units import Unit


def splice(unit: Unit, old: ir.Function, new: ir.Function) -> Unit:
    """`unit`, which reads as `old`, edited so that it reads as `new`."""
    if new.body == old.body:
        return unit
    if not old.body:
        raise Unprintable("the function has no statement to edit")
    allow_deep_trees()
    style = style_of(unit)
    original = Original(style, unit.text, unit.cleaned, old)
    words = set(
        re.findall(r"(?<![\w.])\w+\b(?!=[^=])" if style.script else r"[\w.$]+", original.code)
    )
    new = with_safe_names(
        new, old, words | {"range", unit.alias} if style.script else words, style.script
    )
    result = unit.with_text(Writer(original, new.body).function(new.body, old.body))
    if style.family is Family.PRIMFN:
        result = with_views_declared(result, original, old, new)
    _confirm(result, old, new)
    return result


def _confirm(result: Unit, old: ir.Function, new: ir.Function) -> None:
    types = {buffer.name: buffer.dtype for buffer in trees.buffers(new) if not buffer.typed}
    try:
        read = read_unit(result, types)
    except InputError as error:
        raise Unprintable(f"the new text would not parse: {error}") from error
    if lost := Counter(old.verbatim) - Counter(read.verbatim):
        raise Unprintable(f"`{next(iter(lost))[:60]}` is not fully understood, so it must stay")
    if len(read.ambiguities) > len(old.ambiguities):
        raise Unprintable(f"`{read.ambiguities[-1].name}` would name two things at once")
    if (wrong := difference(new, read)) is not None:
        what = (
            "the function's header" if wrong is new else f"`{show(wrong, result).splitlines()[0]}`"
        )
        raise Unprintable(f"{what} would read back as something else in {result.dialect} text")
    if copied := Counter(read.verbatim) - Counter(old.verbatim):
        raise Unprintable(
            f"`{next(iter(copied))[:60]}` is not fully understood, so it is not copied"
        )
