"""Tells TVMScript's mutable scalars from its lets: the same line can declare either."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from tirlint.syntax.parsing.nodes import Line, Term

Changer = Callable[[Term], bool]
"""Whether a call may change the scalars that it is given by name."""


def reassigned(lines: Sequence[Line], changes: Changer | None) -> set[Line]:
    """The lines that bind a name which a later line may change."""
    found: set[Line] = set()
    _search(lines, ChainMap(), found, changes)
    return found


def _search(
    lines: Sequence[Line],
    live: ChainMap[str, Line | None],
    found: set[Line],
    changes: Changer | None,
) -> None:
    for line in lines:
        term = line.term
        changed = _handed_over(term, changes) if changes else []
        if term.type == "unread":
            changed += assigned_names(term)
        elif term.type == "annotated":
            live[term.parts[0].text] = line if term.parts[1].type != "index" else None
        elif term.type == "assign":
            names = assigned_names(term)
            changed += [name for name in names if live.get(name)]
            if term.parts[0].type == "tuple" and changed:
                found.add(line)
            live.update({name: line for name in names if not live.get(name)})
        found.update(binder for name in changed if (binder := live.get(name)))
        if line.body:
            inner = live.new_child()
            if term.text in ("for", "with") and len(term.parts) == 2:
                targets = term.parts[term.text == "with"]
                inner.update(dict.fromkeys(target.text for target in targets.items))
            _search(line.body, inner, found, changes)


def _handed_over(term: Term, changes: Changer) -> list[str]:
    if term.type == "unread":
        return [token.text for token in term.parts if token.type == "NAME"]
    calls = (part for part in term.walk() if part.type == "call" and changes(part))
    given = (part for call in calls for argument in call.parts[1:] for part in _leaves(argument))
    return [part.text for part in given if part.type == "NAME"]


def _leaves(term: Term) -> Iterator[Term]:
    if term.type in ("keyword", "group", "tuple", "list"):
        yield from (leaf for part in term.parts for leaf in _leaves(part))
    else:
        yield term


def assigned_under(lines: Sequence[Line]) -> Iterator[str]:
    """The names that the branches of an `if` assign, and those of any `if` in them."""
    for line in lines:
        first = line.term.parts[0] if line.term.type == "unread" else line.term
        if first.text in ("if", "elif", "else") and line.body:
            yield from (name for inner in line.body for name in assigned_names(inner.term))
            yield from assigned_under(line.body)


def assigned_names(term: Term) -> list[str]:
    """The names that a line seems to assign, whether or not it parsed."""
    if term.type in ("assign", "annotated"):
        return [target.text for target in term.parts[0].items if target.type == "NAME"]
    if term.type != "unread":
        return []
    names = []
    for token, after in pairwise(term.parts):
        if token.type != "NAME" and token.type != "COMMA":
            break
        if token.type == "NAME" and after.type in ("EQUALS", "UPDATE", "COMMA", "COLON"):
            names.append(token.text)
    return names
