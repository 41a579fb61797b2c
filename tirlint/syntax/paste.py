"""Undoes what saving, logging and pasting do to text, without losing track of offsets."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import pairwise

_STRAIGHT = {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"}
_COLOUR = r"\x1b\[[\d;]*m"
_INVISIBLE = rf"{_COLOUR}|[\ufeff\u200b]"  # With byte order marks and zero-width spaces.
_STRING_OR_QUOTE = re.compile(
    r"""(?<![\w\u201c\u2018])[rbfRBF]{0,2}
        (?:(?s:"{3}.*?"{3}|'{3}.*?'{3}) | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+')
      | [\u201c\u201d\u2018\u2019]""",
    re.VERBOSE,
)
TERMINAL_WIDTHS = range(60, 321)
_NATURAL_ENDS = (",", " in", " and", " or", " not", " if", " else")  # Where anyone may wrap.
_AT_THE_MARGIN = re.compile(r" ?\}|@|(?:def|class|for|if|with) ")
_LEVELS = "DEBUG|INFO|WARNING|WARN|ERROR"

LOG_PREFIX = re.compile(
    rf"""[ \t]*(?:(?:
        >+ | \[[^\]\n]{{1,80}}\]:? | \([\w =.,]{{1,60}}pid=[^)\n]{{1,40}}\)
      | [IWEF]?\d[\d:.,/TZ+-]{{4,40}} | (?:{_LEVELS})(?::[\w.]*:|:)? | [\w./-]{{1,200}}:\d+[:\]]
    )[ ]?(?:[-|][ ])?){{1,8}}""",
    re.VERBOSE,
)
"""Quotation marks, and what the usual loggers put before a line."""


@lru_cache(maxsize=16)
def prefix_pattern(prefix: str) -> re.Pattern[str]:
    """Matches `prefix` at the start of a line, with any time, count and log level in it."""
    pattern = ""
    for piece in re.findall(rf" *\d+|(?:{_LEVELS}) *|.", prefix.rstrip()):
        if piece.strip().isdigit():
            pattern += r" *\d++"
        else:
            pattern += f"(?:{_LEVELS}) *" if len(piece) > 1 else re.escape(piece)
    pattern = pattern.removesuffix(" *")
    return re.compile(f"^\ufeff?{pattern}{' ?' * prefix.endswith(' ')}", re.MULTILINE)


def _without_lookalikes(text: str) -> str:
    """With ordinary spaces and straight quotes, but a string's own curly quotes are its text."""
    text = text.replace("\u00a0", " ")
    if not any(quote in text for quote in _STRAIGHT):
        return text
    return _STRING_OR_QUOTE.sub(lambda match: _STRAIGHT.get(match[0], match[0]), text)


def uncoloured(text: str) -> str:
    return re.sub(_COLOUR, "", text)


def _plain(text: str) -> str:
    """With straight quotes, ordinary spaces and one kind of line end, at the same offsets."""
    if "\r" in text:
        text = text.replace("\r\n", " \n").replace("\r", "\n")
    return _without_lookalikes(text)


def _noise(text: str, prefix: str) -> re.Pattern[str] | None:
    patterns = [prefix_pattern(prefix).pattern] if prefix else []
    if "\x1b" in text or not text.isascii():
        patterns.append(_INVISIBLE)
    return re.compile("|".join(patterns), re.MULTILINE) if patterns else None


def _terminal_breaks(text: str, newline: str) -> set[int]:
    """The line ends that a terminal put in, if it cut all long lines at one column."""
    lines = text.split(newline)
    width = max(map(len, lines))
    after_full = (following for line, following in pairwise(lines) if len(line) == width)
    if width not in TERMINAL_WIDTHS or all(line.startswith("  ") for line in after_full):
        return set()
    breaks: set[int] = set()
    certain, depth, end, indented = False, 0, -len(newline), False
    for line, following in pairwise(lines):
        indented = indented if end in breaks else line.startswith("  ")
        end += len(newline) + len(line)
        depth = max(depth + sum(map(line.count, "([")) - sum(map(line.count, ")]")), 0)
        if following.startswith("  ") or not following.strip():
            continue
        telling = depth > 0 and not line.endswith(_NATURAL_ENDS)
        goes_on = (
            depth or following[0] in ":=" or (indented and not _AT_THE_MARGIN.match(following))
        )
        if len(line) == width and goes_on:
            breaks.add(end)
            certain |= telling
        elif telling:
            return set()
    return breaks if certain else set()


def clean(text: str, prefix: str) -> str:
    """`text` with spaces in place of line prefixes and colour codes. Line ends are kept."""
    plain = _without_lookalikes(text)
    noise = _noise(plain, prefix)
    return noise.sub(lambda match: " " * len(match[0]), plain) if noise else plain


class Stripped:
    """A text without line prefixes, colour codes or a terminal's breaks, and the way back."""

    def __init__(self, text: str, prefix: str = "") -> None:
        self.text = _plain(text)
        self._cuts: list[int] = []  # Where each cut lies in the stripped text.
        self._removed = [0]  # The characters gone before the first cut, the second, and so on.
        if noise := _noise(self.text, prefix):
            self.text = noise.sub(self._cut, self.text)
        elif breaks := _terminal_breaks(self.text, newline := " \n" if "\r\n" in text else "\n"):
            self.text = re.sub(
                newline, lambda end: self._cut(end) if end.start() in breaks else end[0], self.text
            )

    def _cut(self, match: re.Match[str]) -> str:
        self._cuts.append(match.start() - self._removed[-1])
        self._removed.append(self._removed[-1] + len(match[0]))
        return ""

    @property
    def shifted(self) -> bool:
        return bool(self._cuts)

    def after_cuts(self, offset: int) -> int:
        """The original offset of something that starts here."""
        return offset + self._removed[bisect_right(self._cuts, offset)]

    def before_cuts(self, offset: int) -> int:
        """The original offset of something that ends here."""
        return offset + self._removed[bisect_left(self._cuts, offset)]
