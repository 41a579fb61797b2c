"""Finds the functions and fragments in a text, among whatever else it holds."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from tirlint.errors import InputError
from tirlint.limits import MAX_BYTES
from tirlint.records import record
from tirlint.syntax.dialects import Dialect, Family, dialect_named
from tirlint.syntax.outlining import extents
from tirlint.syntax.outlining.detection import brace_dialect, script_dialect
from tirlint.syntax.outlining.extents import Row, rows
from tirlint.syntax.outlining.shadowing import shadowed_builtins
from tirlint.syntax.paste import LOG_PREFIX, Stripped, prefix_pattern
from tirlint.syntax.python.program import parsed
from tirlint.syntax.units import GLOBAL_SYMBOL, Around, Document, RelaxText, Unit

_START = re.compile(
    rf"""(?P<decorator>@(?:(?P<alias>[\w.]{{1,80}})\.)?prim_func\b)
      | (?P<definition>def[ ]\w{{1,400}}[(\[])
      | (?P<header>{extents.BRACE_HEADER})
      | (?P<braces>{extents.BRACE_STATEMENT})
      | (?P<script>{extents.SCRIPT_STATEMENT})""",
    re.VERBOSE,
)
_START_AFTER_TEXT = re.compile(
    rf"""(?<![\w./`])(?:@[\w.]{{0,80}}(?:prim_func|ir_module)\b | {extents.BRACE_HEADER}
      | {extents.BRACE_STATEMENT} | (?:for[ ][\w, ]{{1,200}}[ ]in|with)[ ]T\.\w+\()""",
    re.VERBOSE,
)
_DEFINITION = re.compile(r"\bdef (\w+)")
_TIR_SIGNATURE = re.compile(r": (?:(T|tirx?)\.(?:handle|Buffer)|ty\.handle)\b")
_IMPORT = re.compile(r"^[ \t]*(?:import [\w.]+|from (?!__future__)[\w.]+ import )", re.MULTILINE)
_FENCED = re.compile(r"^```", re.MULTILINE)
_RENAMED = re.compile(r"\bprim_func as (\w+)|^(\w+) = [\w.]+\.prim_func *$", re.MULTILINE)
_ALIAS = re.compile(r"\b(?:tirx?|language) as (\w+)")
_LAUNCH = re.compile(r"with(?<!\wwith) [\w.]+Kernel\(")  # A search is quick if it starts with text.
_JIT = re.compile(r"^[ \t]*@[\w.]*\bjit\b", re.MULTILINE)
_TILELANG = re.compile(r"\btilelang(?:\.\w+)?(?:\.| import )language\b")
_SKIPPED = re.compile(r"buffer [\w$]+ = \{$|#\[metadata\]|def @.*\{$")
_RELAX = re.compile(r"@(?:R|(?:\w+\.)*relax)\.function\b")
_UNLIKE_TIR = re.compile(r";[ \t]*$|\bint \w|\bprint\(|\bnp\.|\blambda\b", re.MULTILINE)
_LIKE_BRACES = re.compile(r"\{|\] = \(.*\)\s*$|\d[fh]\b|\bramp\(|^\s*let ", re.MULTILINE)
_STORE = re.compile(r"\] ?[-+*]?=(?!=)")
_ALLOCATED = r"\ballocate[ (]([\w.$]+)|\b(\w++) = \w+\.(?:\w*alloc\w*|decl_buffer|Buffer)\("
_FIRST_COLUMNS = 400  # How far into a line that starts with other text a dump may begin.


@record
class _Found:
    start: int
    end: int
    script: bool
    name: str = ""
    alias: str = "T"
    prefix: str = ""
    cut: bool = False
    certain: bool = True  # False for bare loops and stores, which could be in any language.


def outline(text: str, dialect: str | None = None, *, python_file: bool = False) -> Document:
    """Find each function without parsing its body. Text with no TIR has no units."""
    if len(text) > MAX_BYTES:
        raise InputError(f"the text is larger than {MAX_BYTES >> 20} MB, which is the limit")
    chosen = dialect_named(dialect) if dialect else None
    source = Stripped(text)
    imports = "import " in text and _IMPORT.search(source.text) is not None
    python = python_file or (imports and not _FENCED.search(source.text))
    search = _UnitSearch(source.text, python, python_file, chosen)
    try:
        found = search.all()
    except InputError as error:
        raise InputError(error.message, source.after_cuts(error.offset)) from None
    if eager := search.eager_kernels():
        outside = [p for p in found if not any(k.start < p.end and p.start < k.end for k in eager)]
        found = sorted([*outside, *eager], key=lambda place: place.start)
    units = []
    shadowed, imports_tilelang = cache(shadowed_builtins), cache(_TILELANG.search)
    for place in found:
        body = source.text[place.start : place.end]
        start, end = source.before_cuts(place.start), source.after_cuts(place.end)
        start += text.startswith("\ufeff", start)
        end -= text.startswith("\r", end - 1)
        program = source.text if python else _fenced_program(source.text, place) if imports else ""
        by_hand = place.script and bool(program)
        detect = partial(script_dialect, python=by_hand) if place.script else brace_dialect
        detected, assumptions = (chosen, ()) if chosen else detect(body)
        if (detected.family is Family.SCRIPT) != place.script:
            raise InputError(f"this text is not in the `{detected}` dialect", start)
        symbol = None if place.name else GLOBAL_SYMBOL.search(body)
        tilelang = place.script and bool(_LAUNCH.search(body) or imports_tilelang(program))
        unit = Unit(
            place.name or (symbol[1] if symbol else "main"), text[start:end], detected, start,
            place.alias, place.prefix, by_hand, place.cut, assumptions,
            shadowed(program) if by_hand else (), tilelang,
            _around(text, start, end, whole=python) if by_hand or tilelang else Around(),
        )  # fmt: skip
        units.append(unit)
    said = dict.fromkeys(sentence for unit in units for sentence in unit.assumptions)
    relax = tuple(
        RelaxText(x.name, source.text[x.start : x.end], source.before_cuts(x.start), x.prefix)
        for x in search.relax
        if x.name
    )
    return Document(text, str(units[0].dialect) if units else "", tuple(units), tuple(said), relax)


def _around(text: str, start: int, end: int, *, whole: bool) -> Around:
    """A kernel among other text stands alone, unless its fenced block is Python too."""
    fence = text.rfind("```", 0, start)
    if whole:
        return Around(text[:start], text[end:])
    if fence >= 0 and text.count("```", 0, start) % 2:
        return Around(text[text.find("\n", fence) + 1 : start], text[end:].partition("```")[0])
    if _DEFINITION.search(text, 0, start) and parsed(text):  # A factory, pasted without imports.
        return Around(text[:start], text[end:])
    return Around("if True:\n" * text[start : start + 1].isspace())


def _fenced_program(text: str, place: _Found) -> str:
    """The fenced block that holds `place`, up to there, if it is a Python file."""
    fence = text.rfind("```", 0, place.start)
    start = 0 if fence < 0 else text.find("\n", fence) + 1
    return text[start : place.end] if _IMPORT.search(text, start, place.start) else ""


class _UnitSearch:
    def __init__(self, text: str, python: bool, only_python: bool, dialect: Dialect | None) -> None:
        self._text, self._python, self._dialect = text, python, dialect
        self._only_python = only_python
        self._prefix = ""
        self._renamed: set[str] = set()
        self._alias = "T"
        self._visible = text
        self.relax: list[_Found] = []
        if python:
            self._renamed = {f"@{first or second}" for first, second in _RENAMED.findall(text)}
            self._alias = alias[1] if (alias := _ALIAS.search(text)) else "T"
            self._visible = extents.SCRIPT_NOISE.sub(_hide_long_string, text)

    def all(self) -> list[_Found]:
        found: list[_Found] = []
        position: int | None = 0
        while position is not None:
            position = self._advance(position, found)
        certain = [place for place in found if place.certain]
        return _with_pieces_marked(certain if certain or self._python else found, self._text)

    def eager_kernels(self) -> list[_Found]:
        """TileLang's kernels that have no `prim_func`. Each starts at its `def`."""
        text = self._text
        if not ("jit" in text and ("Kernel(" in text or "T.Tensor" in text)):
            return []
        if (program := parsed(text)) is None:
            return list(self._eager_by_their_looks()) if self._python else []
        alias = found[1] if (found := _ALIAS.search(text)) else "T"
        places = ((kernel.name, program.span(kernel)) for kernel in program.eager_kernels())
        return [
            _Found(text.rfind("\n", 0, start) + 1, end, True, name, alias)
            for name, (start, end) in places
        ]

    def _eager_by_their_looks(self) -> Iterator[_Found]:
        """In Python that is half typed, or newer than ours."""
        end = 0
        for decorator in _JIT.finditer(self._visible):
            if decorator.start() < end:
                continue
            place = self._function(decorator.start(), None)
            body = self._text[place.start : place.end]
            if (
                place.name
                and (_LAUNCH.search(body) or "T.Tensor" in body)
                and "prim_func" not in body
            ):
                end, head = place.end, body.index(f"def {place.name}")
                yield replace(place, start=place.start + body.rfind("\n", 0, head) + 1)

    def _advance(self, position: int, found: list[_Found]) -> int | None:
        """Add the next function to `found`, or skip something. Returns where to go on from."""
        for row in rows(self._visible, position, self._prefix):
            if self._python and row.code.partition("(")[0] in self._renamed:
                return self._add(found, self._function(row.start, None))
            if self._only_python and not row.code.startswith(("@", "def ")):
                continue
            if _SKIPPED.match(row.code):
                return self._past_braces(row)
            if _RELAX.match(row.code):
                self.relax.append(self._function(row.start, None, nests=True))
                return self.relax[-1].end
            if place := self._at(row, row.start, row.code):
                return self._add(found, place)
            if self._only_python or row.code[0] in "#`" or (self._python and "(" not in row.code):
                continue
            if (lead := self._lead(row)) is not None:
                prefix = self._visible[row.start : lead]
                if not row.prefixed and prefix != self._prefix and self._repeats(prefix, row):
                    self._prefix = prefix
                    return self._first_with_prefix(row, position)
                if place := self._at(row, lead, self._visible[lead : row.end]):
                    return self._add(found, place)
        return None

    def _add(self, found: list[_Found], place: _Found) -> int:
        body = self._text[place.start : place.end]
        if (
            not place.certain
            and not body.lstrip().startswith("@")
            and _START_AFTER_TEXT.search(body, body.find("\n") + 1 or len(body))
        ):
            place = replace(place, certain=True)
        if place.certain or (_STORE.search(body) and not _UNLIKE_TIR.search(body)):
            if found and found[-1].cut:  # It follows a `}` that closes nothing.
                place = replace(place, cut=True)
            found.append(place)
        return place.end + 1

    def _lead(self, row: Row) -> int | None:
        """Where code may start in a line that starts with something else."""
        text = self._visible
        logged = LOG_PREFIX.match(text, row.start, row.end)
        if logged and not row.prefixed:
            code = text[logged.end() : row.end].strip()
            if _START.match(code) or extents.SCRIPT_LINE.match(code) or code.startswith("@"):
                return logged.end()
        start = _START_AFTER_TEXT.search(text, row.start, min(row.end, row.start + _FIRST_COLUMNS))
        if start is None or not text[row.start : start.start()].strip():
            return None
        if text[start.start() : row.end].rstrip().endswith((".", "?", "!")):
            return None
        before = text[row.start : start.start()]
        return row.start + len(before.rstrip()) + before.endswith(" ")

    def _repeats(self, prefix: str, row: Row) -> bool:
        following = next(rows(self._visible, row.end + 1), None)
        return bool(following and prefix_pattern(prefix).match(self._visible, following.start))

    def _first_with_prefix(self, row: Row, floor: int) -> int:
        """The lines above may hold code too, now that their prefix is known."""
        start, pattern = row.start, prefix_pattern(self._prefix)
        while start > floor:
            above = max(self._visible.rfind("\n", floor, start - 1) + 1, floor)
            if not pattern.match(self._visible, above):
                break
            start = above
        return start

    def _past_braces(self, row: Row) -> int:
        """Skip Relay functions, metadata and Halide's embedded buffers."""
        end = self._text.find("\0", row.end) if row.code.startswith("buffer") else -1
        if end >= 0 and "\nexternal" not in self._text[row.end : end]:
            return end + 1
        for later in rows(self._text, row.end + 1, self._prefix):
            if extents.FENCE.match(later.code) or (_START.match(later.code) and later.indent == 0):
                return later.start
            if later.indent <= row.indent and later.code[0] == "}":
                return later.end + 1
        return len(self._text)

    def _at(self, row: Row, start: int, code: str) -> _Found | None:
        """The function or fragment that starts with `code`, if one does."""
        match = _START.match(code.lstrip())
        kind = match.lastgroup if match else None
        if not self._python and kind != "definition" and extents.is_prose(code):
            return None
        if match and kind == "decorator":
            return self._function(start, match["alias"])
        if kind == "definition":
            signature = _TIR_SIGNATURE.search(code)
            if signature is None or (self._python and not self._in_an_old_module(row, signature)):
                return None
            return self._function(start, signature[1] or "tir")
        if self._only_python:
            return None
        if match and kind == "header":
            end = extents.brace_end(self._text, start, self._prefix, header=True).end
            name = match["primfn"] or match["func"] or ""
            return _Found(start, end, False, name, "tir", self._prefix)
        certain = kind is not None
        if not certain and (start != row.start or not _could_be_code(code)):
            return None
        script = kind == "script" or (not certain and self._looks_like_script(row))
        if script and self._python:
            return None
        if script:
            end = extents.script_end(self._text, start, self._prefix, header=False)
            alias = "tir" if "tir." in code else "T"
            return _Found(start, end, True, "", alias, self._prefix, certain=certain)
        end, cut = extents.brace_end(self._text, start, self._prefix, header=False)
        return _Found(start, max(end, row.end), False, "", "tir", self._prefix, cut, certain)

    def _in_an_old_module(self, row: Row, signature: re.Match[str]) -> bool:
        """Before `prim_func`, one decorator covered a function or all of a class."""
        return signature[1] is None and "script.tir" in self._text[: row.start]

    def _looks_like_script(self, row: Row) -> bool:
        if self._dialect is not None:
            return self._dialect.family is Family.SCRIPT
        if row.code.endswith(":"):
            return True
        nearby = self._text[row.start : row.start + 2000].partition("```")[0]
        return " T." in nearby or not _LIKE_BRACES.search(nearby)

    def _function(self, start: int, alias: str | None, *, nests: bool = False) -> _Found:
        """The `def` at `start`, or the one that the decorator there applies to."""
        for count, row in enumerate(rows(self._text, start, self._prefix)):
            if (name := _DEFINITION.search(row.code)) and not row.code.startswith("#"):
                begins = row.start
                break
            if count > 50 or extents.FENCE.match(row.code):
                return _Found(start, row.start - 1, True, certain=False)
        else:
            return _Found(start, len(self._text), True, certain=False)
        end = extents.script_end(
            self._text, begins, self._prefix, header=True, python=self._python, nests=nests
        )
        return _Found(start, end, True, name[1], alias or self._alias, self._prefix)


def _with_pieces_marked(found: list[_Found], text: str) -> list[_Found]:
    """A remark can part a dump in two. Then the headless part uses what the other allocates."""
    if all(place.name for place in found[1:]):
        return found
    owners: dict[str, _Found] = {}
    pieces: set[_Found] = set()
    for place in found:
        body = text[place.start : place.end]
        own = {"".join(names) for names in re.findall(_ALLOCATED, body)}
        used = set() if place.name else set(re.findall(r"(?<![\w.$])[\w.$]++(?=\[)", body))
        for name in used - own:
            if name in owners:
                pieces |= {owners[name], place}
        owners |= dict.fromkeys(own, place)
    return [replace(place, cut=True) if place in pieces else place for place in found]


def _could_be_code(code: str) -> bool:
    if code.endswith("{"):
        return code.startswith("if ")
    if code.endswith(":"):
        return re.match(r"for [\w, ]+ in range\(|if .*[<>=]", code) is not None
    return re.match(rf"{extents.STORE}|let [\w.$]+(?: =|: )|\w+: T\.", code) is not None


def _hide_long_string(match: re.Match[str]) -> str:
    """A kernel quoted in a Python string is not one of the file's."""
    return re.sub(r"[^\n]", " ", match[0]) if match[0][:3] in ('"""', "'''") else match[0]
