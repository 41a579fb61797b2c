"""The NEON back end: C with `arm_neon.h` intrinsics, for 64-bit Arm."""

from __future__ import annotations

from tirlint.backends import c
from tirlint.backends.emitter.code import Source
from tirlint.backends.lowering import Lowered
from tirlint.backends.neon.building import TOOLS, toolchain
from tirlint.backends.neon.cores import core_of
from tirlint.backends.neon.model import figures
from tirlint.backends.neon.vectors import NeonVectors
from tirlint.targets import Target

__all__ = ["TOOLS", "emit", "figures", "toolchain"]


def emit(kernel: Lowered, target: Target, checked: bool = False) -> Source:
    """Checked source fuses no multiply-add, so that its floats are the interpreter's."""
    core = core_of(target)
    return c.emit_with(kernel, lambda a: NeonVectors(a, core, fuse=not checked), checked)
