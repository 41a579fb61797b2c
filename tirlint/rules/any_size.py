"""A fault that needs a particular value of a symbolic size is no finding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint.analysis.cost.counts import DEFAULT_SIZE
from tirlint.analysis.kernel import Kernel
from tirlint.analysis.sizing import Sizing
from tirlint.rules.registry import Finder, Finding


def at_any_size(kernel: Kernel, find: Finder, *, tails: bool = False) -> Iterator[Finding]:
    """What is found in one place both at a size that tiles divide and at one that they do not.

    A fault that lies in the `tails` is looked for only at the latter.
    """
    sizing = kernel.shared(Sizing)
    found = list(find(sizing.typical))
    if not (found and sizing.assumed):
        yield from found
        return
    again = {finding.span for finding in (found if tails else find(sizing.round))}
    sizes = " = ".join(symbol.name for symbol in sizing.assumed)
    for finding in found:
        if finding.span in again:
            yield replace(finding, message=f"{finding.message} (with {sizes} = {DEFAULT_SIZE})")
