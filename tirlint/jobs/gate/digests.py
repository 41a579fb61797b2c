"""Short names for content, by which the gate tells what has changed."""

from __future__ import annotations

from dataclasses import fields
from hashlib import blake2b

from tirlint import ir

_NAMED = (ir.Var, ir.Buffer, ir.Block, ir.Function)
_LEFT_OUT = ("span", "verbatim", "ambiguities", "assumptions", "options")


def of_text(*parts: str) -> str:
    """Layout does not count."""
    words = " ".join(" ".join(parts).split())
    return blake2b(words.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def of_function(function: ir.Function) -> str:
    """Two functions have one if they differ only in layout and in what they call things.

    A fragment's names count, since nothing else says what they stand for.
    """
    words, numbers, stack = [], dict[object, int](), list[object]([function])
    while stack:
        match item := stack.pop():
            case ir.Var() | ir.Buffer() if item in numbers:
                words.append(f"#{numbers[item]}")
            case ir.Node() | ir.Buffer():
                numbers[item] = len(numbers)
                words.append(type(item).__name__)
                is_nameless = isinstance(item, _NAMED) and not function.fragment
                left_out = _LEFT_OUT if item is function else ("span",)
                names = (x.name for x in fields(item) if x.name not in left_out)
                stack += (getattr(item, x) for x in names if not (x == "name" and is_nameless))
            case ("global_symbol", _) | ir.DType():
                words.append(str(item) * isinstance(item, ir.DType))
            case tuple():
                words.append(f"({len(item)}")
                stack += item
            case _:
                words.append(repr(item).replace(" ", "\\s"))
    return of_text(*words)
