"""Which of TVMScript's loops, scopes and declarations the tree holds in full.

Of any other, the reader takes the meaning and loses the rest: the threads of `T.Kernel`, the stages
of `T.Pipelined`, a keyword that it does not know. That text is noted, and `splice` keeps it.
"""

from __future__ import annotations

from tirlint.syntax.parsing.nodes import Arguments, Line
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.script.buffers import DECLARERS
from tirlint.syntax.reading.statements import AXIS_KINDS

_LOOP = 3, {"start", "stop", "step", "thread", "annotations"}
_LAYOUT = {"shape", "dtype", "data", "strides", "elem_offset", "scope"}
_OWNER = 2, _LAYOUT | {"align", "offset_factor"}
_HELD: dict[str, tuple[int, set[str]]] = {
    **dict.fromkeys(("range", "serial", "parallel", "vectorized", "unroll"), _LOOP),
    **dict.fromkeys(AXIS_KINDS, (2, {"dom", "binding"})),
    **dict.fromkeys(("alloc_buffer", "sblock_alloc_buffer"), _OWNER),
    **dict.fromkeys(("Buffer", "decl_buffer", "buffer_decl"), (2, _LAYOUT)),
    **dict.fromkeys(("alloc_scalar", "local_scalar", "shared_scalar"), (1, {"dtype", "scope"})),
    **dict.fromkeys(("block", "sblock"), (2, {"name"})),
    **dict.fromkeys(("LetStmt", "let", "Bind", "bind"), (2, {"value", "var"})),
    "thread_binding": _LOOP,
    "grid": (64, set()),
    "axis.remap": (2, {"kinds", "bindings"}),
    "launch_thread": (2, {"thread", "extent"}),
    "allocate": (4, {"extents", "dtype", "scope", "condition"}),
    "match_buffer": (3, {"shape", "dtype", "scope"}),
    "realize": (3, {"region", "storage_scope", "condition"}),
    "Assert": (2, {"condition", "message"}),
    "attr": (3, set()),
}  # fmt: skip
"""For each: how many arguments it may have by position, and which by keyword."""

_HELD_IN_DUMPS = dict.fromkeys(("alloc_local", "alloc_shared"), _OWNER)  # TileLang's are others.
_WITH_A_FREE_SHAPE = frozenset({
    "alloc_buffer", "sblock_alloc_buffer", "allocate", "alloc_local", "alloc_shared", "Buffer",
    "decl_buffer", "buffer_decl",
})  # fmt: skip
_DEFAULT_ANNOTATIONS = '{"buffer_allocated_addr":[],"buffer_data_alignment":64}'
"""Lowering puts these on every allocation."""


def keep_what_is_lost(context: Context, line: Line) -> None:
    term = line.term
    header = term.type == "worded" and term.text in ("for", "with")
    holds = term.parts and (header or term.type == "assign")
    call = term.parts[0 if term.text == "with" else -1].bare if holds else term
    if call.type != "call":
        return
    operation = context.operation(call) or call.text
    if not (header or operation in _HELD or operation in DECLARERS):
        return  # An ordinary call, which the tree holds with all its arguments.
    if _is_held(context, operation, Arguments(call)):
        return
    if operation in _WITH_A_FREE_SHAPE and call.parts[1:] and call.parts[1].type != "keyword":
        context.keep(call.parts[0], *call.parts[2:])
    else:
        context.keep(term)


def _is_held(context: Context, operation: str, arguments: Arguments) -> bool:
    held = _HELD.get(operation) or (None if context.unit.python else _HELD_IN_DUMPS.get(operation))
    name = arguments.get("name", 0) if operation in ("block", "sblock") else None
    captured = name is not None and name.type not in ("STRING", "list", "tuple")
    if held is None or captured:
        return False
    if operation == "match_buffer" and arguments.need("param", 0).type != "index":
        held = 3, _OWNER[1]  # A parameter, rather than a window.
    if operation in ("serial", "unroll") and arguments.positional[2:]:
        return False  # TileLang's step. TVM's is a keyword.
    given = {keyword for keyword in arguments.keywords if arguments.get(keyword)}
    notes = context.source(arguments.keywords.get("annotations"))
    if held is _OWNER and "".join(notes.split()) == _DEFAULT_ANNOTATIONS:
        given.remove("annotations")
    return len(arguments.positional) <= held[0] and given <= held[1]
