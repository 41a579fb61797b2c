"""What identifies a finding when lines move, text is laid out anew and things are renamed.

Baselines store these, so a change here needs a new version of the baseline.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from hashlib import blake2b

from tirlint import ir
from tirlint.ir import build

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<text>"[^"\n]*"|'[^'\n]*')
      | (?:\w+\.)?int(?:32|64)\((?P<typed>-?\d+)\)
      | (?:[\w$]+\.)*+(?P<called>[\w$]++)(?=\()
      | (?P<name>[^\W\d][\w.$]*)
      | \d[\w.]* | \S | \n""",
    re.VERBOSE,
)


def _digest(*parts: str) -> str:
    return blake2b(" ".join(parts).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def fingerprint(code: str, marked: str, function: ir.Function) -> str:
    """Of the rule, and the text that the finding marks. Of a loop or a block, its first line."""
    return _digest(code, *_nameless(marked, [param.name for param in function.params]))


def _nameless(text: str, parameters: list[str]) -> Iterator[str]:
    """A parameter goes by its position, and any other name by when it first appears."""
    names = {name: f"%{position}" for position, name in enumerate(parameters)}
    depth, others = 0, 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        depth += (word in "([") - (word in ")]")
        if word == "\n" and depth <= 0:
            return
        if token["comment"] or word in "\n,":
            continue
        if token["name"] and not keyword.iskeyword(word):
            others += word not in names
            yield names.setdefault(word, f"${others}")
        else:
            yield '""' if token["text"] else token["typed"] or token["called"] or word


def signature(function: ir.Function) -> str:
    """Of its buffers' types and shapes, by which a kernel is known after it is renumbered."""
    buffers = (param for param in function.params if isinstance(param, ir.Buffer))
    return _digest(*(f"{x.dtype}{[*map(build.int_value, x.shape or ())]}" for x in buffers))
