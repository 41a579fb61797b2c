"""Whole functions as the TVMScript of TVM 0.27."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.ir import trees
from tirlint.limits import allow_deep_trees
from tirlint.syntax.printing.comments import Shift
from tirlint.syntax.printing.expressions import quoted
from tirlint.syntax.printing.legalizing import legalized
from tirlint.syntax.printing.names import Bindings, identifier, unused
from tirlint.syntax.printing.original import Original
from tirlint.syntax.printing.statements import ScriptStatements
from tirlint.syntax.printing.style import Style
from tirlint.syntax.printing.writer import Place, Writer
from tirlint.syntax.vocabulary import has_constructor

_STYLE = Style()
_WIDTH = 100
_IMPORT = "# from tvm.script import tirx as T\n"


def to_script(functions: Sequence[ir.Function]) -> str:
    """One `prim_func`, or a module of several. Raises `Unprintable` for what TVM has no form of."""
    allow_deep_trees()
    taken: set[str] = set()
    indent = "" if len(functions) == 1 else _STYLE.step
    texts = [
        _function(legalized(function), unused(identifier(function.name or "main"), taken), indent)
        for function in _with_distinct_symbols(functions)
    ]
    if len(texts) == 1:
        return f"{_IMPORT}\n{texts[0]}"
    return (
        f"# from tvm.script import ir as I\n{_IMPORT}\n@I.ir_module\nclass Module:\n"
        + "\n".join(texts)
    )


def _with_distinct_symbols(functions: Sequence[ir.Function]) -> Iterator[ir.Function]:
    """Dumps of one kernel share its symbol. The first keeps it; the rest go by their names."""
    taken: set[tuple[str, str]] = set()
    for function in functions:
        yield replace(function, attributes=tuple(a for a in function.attributes if a not in taken))
        taken |= {entry for entry in function.attributes if entry[0] == "global_symbol"}


def _function(function: ir.Function, name: str, indent: str) -> str:
    writer, step = Writer(Original(_STYLE), function.body), _STYLE.step
    spelling = writer.spelling
    assert isinstance(spelling, ScriptStatements)
    parameters, prologue = _signature(function, spelling)
    end = f") -> {function.returns}:" if function.returns else "):"
    head = [f"def {name}({', '.join(parameters)}{end}"]
    if len(indent + head[0]) > _WIDTH:
        head = [f"def {name}(", *(f"{step}{parameter}," for parameter in parameters), end]
    options = dict(function.options) | {"s_tir": "True"}
    lines = [
        f"@T.prim_func({', '.join(f'{key}={value}' for key, value in options.items())})",
        *head,
        *(step + line for line in _attributes(function) + prologue),
    ]
    in_block = any(trees.find(ir.Block, function))
    body = writer.body(function.body, (), Place(indent + step, in_block=in_block), Shift())
    return "\n".join(indent + line for line in lines) + body + "\n"


def _attributes(function: ir.Function) -> list[str]:
    named = {re.sub(r"^tir\.", "tirx.", key): value for key, value in function.attributes if key}
    if function.target.startswith("T.target("):
        named["target"] = function.target
    if function.noalias is not False:  # The dialects that do not say compiled them as distinct.
        named["tirx.noalias"] = "True"
    entries = ", ".join(f"{quoted(key)}: {value}" for key, value in named.items() if value)
    tables = [entries and f"{{{entries}}}", *(v for key, v in function.attributes if not key)]
    return [f"T.func_attr({table})" for table in tables if table]


def _signature(function: ir.Function, spelling: ScriptStatements) -> tuple[list[str], list[str]]:
    """The parameters, and the lines that give symbolic shapes to those passed as handles."""
    bindings = Bindings(function)
    taken = {thing.name for thing in (*bindings.bound, *bindings.free)}
    symbols = [v for v in bindings.free if type(v) is ir.Var and v not in function.params]
    symbols += [let.var for let in trees.find(ir.LetIn, function)]  # `T.Let` declares nothing.
    parameters, prologue = [], [*dict.fromkeys(f"{v.name} = T.{v.dtype}()" for v in symbols)]
    for thing in function.params:
        if type(thing) is not ir.Buffer:
            if not has_constructor(thing.dtype):
                raise spelling.missing(f"a parameter of type {thing.dtype}")
            parameters.append(f"{thing.name}: T.{thing.dtype}")
            continue
        layout = spelling.layout(thing, with_dtype=True)
        if trees.variables(*trees.layout(thing)):
            handle = unused(f"{thing.name}_handle", taken)
            parameters.append(f"{handle}: T.handle")
            prologue.append(f"{thing.name} = {spelling.call('match_buffer', handle, *layout)}")
        else:
            parameters.append(f"{thing.name}: {spelling.call('Buffer', *layout)}")
    return parameters, prologue
