"""The processors that `--target` names, in the few numbers that scheduling needs."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tirlint.errors import TirlintError

STATIC_SHARED_BYTES = 48 * 1024
"""What a block can have on any NVIDIA GPU, and the most that it can declare statically."""

_SHARED_BYTES_BY_KIND = {"metal": 32768, "webgpu": 32768, "opencl": 16384, "vulkan": 16384}
"""What TVM takes these to have, or Vulkan guarantees, where the target does not say."""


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
def host_features() -> tuple[str, ...]:
    cpuinfo = Path("/proc/cpuinfo")
    listed = cpuinfo.exists() and re.search(r"(?m)^(?:flags|Features)\s*:(.*)", cpuinfo.read_text())
    return tuple(listed[1].split()) if listed else ()


@cache
def host() -> Target:
    features = host_features()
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


@dataclass(frozen=True, slots=True)
class TargetAttribute:
    """What a function's own `target` attribute says."""

    kinds: frozenset[str]  # The code generators, its host's included.
    shared_bytes: int  # The shared memory of a block.
    arm_core: str | None  # A name from `TARGETS`.
    dot_product: bool  # Whether Arm's sdot and udot may be used.

    @classmethod
    def read(cls, text: str) -> TargetAttribute:
        kinds = _stated(text, "kind") or re.findall(r"""^[^"']*["']([^\s"']+)""", text)
        stated = [int(x) for x in _stated(text, "max_shared_memory_per_block") if x.isdecimal()]
        implied = filter(None, map(_SHARED_BYTES_BY_KIND.get, kinds))
        shared_bytes = min(stated or implied, default=0) or STATIC_SHARED_BYTES
        cores = [cpu for cpu in _stated(text, "mcpu") if cpu in TARGETS]
        core = [*cores, "armv8"][0] if re.search("aarch64|arm64|arm_cpu", text) else None
        return cls(frozenset(kinds), shared_bytes, core, _has_dot_product(text, cores))

    def processor(self, name: str | None) -> Target:
        """The one that was asked for, or that the attribute names, or else this one.

        The attribute stays on the function, so what it does not promise is never used.
        """
        if name is None and self.arm_core:
            return replace(TARGETS[self.arm_core], dot_product=self.dot_product)
        target = target_named(name)
        return replace(target, dot_product=target.dot_product and self.dot_product)


def _stated(attribute: str, key: str) -> list[str]:
    """The values of an option, as `"mcpu": "x"`, `mcpu='x'` or `-mcpu=x`."""
    return re.findall(rf"""\b{key}["']?\s*[:=]\s*["']?([\w.+-]+)""", attribute)


def _has_dot_product(attribute: str, cores: list[str]) -> bool:
    """`arm_cpu` is not enough: 32-bit Arm has other intrinsics."""
    if not attribute:
        return True  # Nothing rules it out.
    triples = _stated(attribute, "mtriple")
    if not (triples and all(re.match(r"(aarch64|arm64)-", triple) for triple in triples)):
        return False
    if switches := re.findall(r"([+-])dotprod\b", attribute):
        return bool(switches[-1] == "+")
    return any(TARGETS[core].dot_product for core in cores)
