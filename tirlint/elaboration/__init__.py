"""What a kernel does, where its text only abbreviates that.

Fixes edit the text, so they work on the tree as it was written, in which all of this is a call of
unknown effect. Findings, counts and runs are about the elaborated tree.
"""

from __future__ import annotations

from collections.abc import Mapping

from tirlint import ir, syntax
from tirlint.analysis.kernel import Kernel
from tirlint.elaboration.intrinsics import spelled_out
from tirlint.settings import Settings


def executable(
    unit: syntax.Unit, settings: Settings, types: Mapping[str, ir.DType] | None = None
) -> ir.Function:
    """The function for a back end to run."""
    return syntax.read(unit, types)


def analysable(unit: syntax.Unit, settings: Settings) -> Kernel:
    """The kernel for rules and counts."""
    written = Kernel(syntax.read(unit), unit, settings)
    function = spelled_out(written)
    return written if function is written.function else Kernel(function, unit, settings, written)
