"""The grammar's LALR tables. A file keeps them, which spares each run the import of lark."""

from __future__ import annotations

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tirlint.folders import cache_folder

_STARTS = ["script_line", "brace_line", "expr"]


class Tables(NamedTuple):
    rules: list[tuple[int, str, str]]  # Each one's length, the symbol that it makes, and its name.
    shifts: list[dict[str, int]]  # For each state: the state that each symbol leads to,
    reductions: list[dict[str, int]]  # or the rule that it completes.
    first: dict[str, int]  # The state for each start symbol.
    last: dict[str, int]


def tables() -> Tables:
    """They are built afresh if the file is out of reach, or if zlib's checksum shows damage."""
    grammar = (Path(__file__).parents[2] / "grammar.lark").read_text(encoding="utf-8")
    version = zlib.crc32(repr((grammar, _STARTS, Tables._fields)).encode())
    file = cache_folder() / f"grammar-{version}.tables"
    with suppress(OSError, zlib.error):
        return Tables(*json.loads(zlib.decompress(file.read_bytes())))
    built = _built(grammar)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(zlib.compress(json.dumps(built).encode()))
    return built


def _built(grammar: str) -> Tables:
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", start=_STARTS)
    table: Any = lark.parse_interactive(start="expr").parser_state.parse_conf.parse_table
    rows = [table.states[state].items() for state in range(len(table.states))]
    numbers = {rule: at for at, rule in enumerate(lark.rules)}
    return Tables(
        [(len(x.expansion), x.origin.name, x.alias or x.origin.name) for x in lark.rules],
        [{symbol: to for symbol, (_, to) in row if to not in numbers} for row in rows],
        [{symbol: numbers[to] for symbol, (_, to) in row if to in numbers} for row in rows],
        table.start_states,
        table.end_states,
    )
