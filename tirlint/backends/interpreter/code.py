"""The Python source that a kernel becomes.

It holds only fixed words, numbers and generated names. All else, and so all of the user's text,
reaches it as objects in its namespace.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tirlint.errors import TirlintError

_MAX_LOOPS = 16  # Python compiles at most 20 nested loops,
_MAX_DEPTH = 95  # and 100 levels of indentation.
_MAX_INLINE = 160


class Lane(NamedTuple):
    """One scalar, as a Python expression with no effects. Integers know their range."""

    code: str
    low: int = 0
    high: int = -1  # Below `low` for a float.
    doubtful: bool = False  # It may be `Undefined`.

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high and not self.doubtful else None

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


def literal(value: int) -> Lane:
    return Lane(f"({value})" if value < 0 else str(value), value, value)


def listed(lanes: Sequence[Lane]) -> str:
    return "".join(f"{lane.code}, " for lane in lanes)


class PythonSource:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._headers: list[str] = []
        self._functions: list[str] = []
        self._names = 0
        self._namespace: dict[str, Any] = {}
        self._references: dict[int, str] = {}

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def refer(self, value: object) -> str:
        """The name by which the source can use an object."""
        name = self._references.setdefault(id(value), f"k{len(self._references)}")
        self._namespace[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.refer(function)}({', '.join(arguments)})"

    def line(self, text: str) -> None:
        self._lines.append(" " * (len(self._headers) + 1) + text)

    def assign(self, text: str) -> str:
        name = self.fresh()
        self.line(f"{name} = {text}")
        return name

    def named(self, lane: Lane) -> Lane:
        """`lane`, in a form that costs nothing to mention again."""
        simple = lane.code.isalnum() or lane.constant is not None
        return lane if simple else lane._replace(code=self.assign(lane.code))

    def shortened(self, lane: Lane) -> Lane:
        if lane.constant is not None:
            return literal(lane.constant)
        return self.named(lane) if len(lane.code) > _MAX_INLINE else lane

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        if len(self._headers) >= _MAX_DEPTH:
            raise TirlintError(f"cannot run a jump out of more than {_MAX_DEPTH} nested statements")
        self.line(f"{header}:")
        self._headers.append(header)
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.line("pass")
        self._headers.pop()

    @property
    def crowded(self) -> bool:
        loops = sum(header.startswith("for") for header in self._headers)
        return loops >= _MAX_LOOPS or len(self._headers) >= _MAX_DEPTH // 2

    def function(self, write: Callable[[], object], *parameters: str) -> tuple[str, bool]:
        """Put what `write` writes in a function of its own, and tell whether that is a generator.

        The first result is an expression for a callable that takes `parameters`.
        """
        outer, known = (self._lines, self._headers), self._names
        self._lines, self._headers = [" pass"], []
        write()
        body = "\n".join(self._lines)
        self._lines, self._headers = outer
        used = dict.fromkeys(re.findall(r"\bv\d+", body))
        captured = [name for name in used if int(name[1:]) <= known and name not in parameters]
        name, names = f"f{len(self._functions)}", ", ".join([*captured, *parameters])
        self._functions.append(f"def {name}({names}):\n{body}")
        return f"(lambda {', '.join(parameters)}: {name}({names}))", "yield" in body

    def outlined(self, write: Callable[[], object]) -> str:
        """An expression that runs what `write` writes, from the left margin again."""
        function, waits = self.function(write)
        return f"(yield from {function}())" if waits else f"{function}()"

    def compiled(self) -> Callable[[], None]:
        source = "\n".join([*self._functions, "def main():", " pass", *self._lines])
        exec(compile(source, "<kernel>", "exec"), self._namespace)
        main: Callable[[], None] = self._namespace["main"]
        return main
