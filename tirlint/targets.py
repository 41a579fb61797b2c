"""The processors that `--target` names, in the few numbers that scheduling needs."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tirlint.errors import TirlintError


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    architecture: str  # x86_64 or aarch64
    vector_bytes: int
    registers: int  # Vector registers.
    latency: int  # Cycles from one float multiply-add to the next on the same accumulator.
    pipes: int  # Vector multiply-adds issued each cycle.
    l2_bytes: int
    dot_product: bool = False  # Arm's sdot and udot.

    @property
    def is_arm(self) -> bool:
        return self.architecture == "aarch64"


_KB = 1024
TARGETS = {
    target.name: target
    for target in (
        Target("sse2", "x86_64", 16, 16, 4, 2, 256 * _KB),
        Target("avx2", "x86_64", 32, 16, 4, 2, 512 * _KB),
        Target("avx512", "x86_64", 64, 32, 4, 2, 1024 * _KB),
        Target("armv8", "aarch64", 16, 32, 4, 2, 256 * _KB),
        Target("cortex-a53", "aarch64", 16, 32, 8, 1, 256 * _KB),
        Target("cortex-a55", "aarch64", 16, 32, 4, 1, 128 * _KB, dot_product=True),
        Target("cortex-a72", "aarch64", 16, 32, 7, 1, 512 * _KB),
        Target("cortex-a76", "aarch64", 16, 32, 4, 2, 256 * _KB, dot_product=True),
        Target("neoverse-n1", "aarch64", 16, 32, 4, 2, 1024 * _KB, dot_product=True),
        Target("neoverse-v2", "aarch64", 16, 32, 4, 4, 1024 * _KB, dot_product=True),
    )
}


@cache
def host() -> Target:
    cpuinfo = Path("/proc/cpuinfo")
    features = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    if platform.machine() in ("aarch64", "arm64"):
        dot_product = "asimddp" in features or platform.system() == "Darwin"
        return replace(TARGETS["armv8"], name="host", dot_product=dot_product)
    level = "avx512" if "avx512bw" in features else "avx2" if "avx2" in features else "sse2"
    return replace(TARGETS[level], name="host")


def target_named(name: str | None) -> Target:
    """`host`, or a name from `TARGETS`. The suffix `+nodotprod` turns that extension off."""
    base = (name or "host").removesuffix("+nodotprod")
    if base != "host" and base not in TARGETS:
        raise TirlintError(f"unknown target {name!r}: choose host, {', '.join(TARGETS)}")
    target = host() if base == "host" else TARGETS[base]
    return replace(target, dot_product=False) if name and name != base else target
