"""The processors that `--target` names: what scheduling needs of a CPU, and a GPU's limits."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from tirlint.errors import TirlintError
from tirlint.records import record

LINE_BYTES = 64
"""A cache line, on each CPU that is listed here."""

STATIC_SHARED_BYTES = 48 * 1024
"""What a block can have on any NVIDIA GPU, and the most that it can declare statically."""

_SHARED_BYTES_BY_KIND = {"metal": 32768, "webgpu": 32768, "opencl": 16384, "vulkan": 16384}
"""What TVM takes these to have, or Vulkan guarantees, where the target does not say."""


@record
class Target:
    name: str
    architecture: str  # x86_64 or aarch64
    vector_bytes: int
    registers: int  # Vector registers.
    latency: int  # Cycles from one float multiply-add to the next on the same accumulator.
    pipes: int  # Vector multiply-adds issued each cycle.
    l2_bytes: int
    dot_product: bool = False  # Arm's sdot and udot.
    cores: int = 8  # That share a parallel loop.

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
TARGET_NAMES = f"host, {', '.join(TARGETS)}, or a GPU such as sm_80, sm_90a or gfx942"


@record
class Gpu:
    """The most that a launch can ask for. None is no limit that is known."""

    name: str  # As a message calls it.
    kind: str  # Its code generator, if that is known.
    shared_bytes: int  # Static and dynamic together.
    static_shared_bytes: int | None = None
    threads: int = 1024
    block: tuple[int | None, ...] = (None, None, None)
    grid: tuple[int | None, ...] = (None, None, None)
    multiprocessors: int = 108  # That a schedule should keep busy.


_CUDA_SHARED_KB = {
    **dict.fromkeys((50, 52, 53, 60, 61, 62), 48), 70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163,
    89: 99, **dict.fromkeys((90, 100, 101, 103, 110), 227), 120: 99, 121: 99,
}  # fmt: skip
"""By compute capability, from the CUDA programming guide's technical specifications."""

_MULTIPROCESSORS = {70: 80, 75: 40, 80: 108, 86: 82, 87: 16, 89: 128, 90: 132, 100: 148, 120: 170}
"""Of a common chip: V100, T4, A100, RTX 3090, Orin, RTX 4090, H100, B200 and RTX 5090."""

EVERY_GPU = Gpu("any GPU", "", max(_CUDA_SHARED_KB.values()) * _KB)
NVIDIA = replace(
    EVERY_GPU, name="an NVIDIA GPU", kind="cuda", static_shared_bytes=STATIC_SHARED_BYTES,
    block=(1024, 1024, 64), grid=(2**31 - 1, 65535, 65535),
)  # fmt: skip
_AMD_SHARED_KB = {"gfx908": 64, "gfx90a": 64, "gfx942": 64, "gfx950": 160, "gfx1100": 64}
_APPLE = Gpu("an Apple GPU", "metal", _SHARED_BYTES_BY_KIND["metal"])


def gpu_named(name: str | None) -> Gpu | None:
    """Such as `sm_80`, `sm_90a` or `gfx942`."""
    if name in _AMD_SHARED_KB:
        return Gpu(name, "rocm", _AMD_SHARED_KB[name] * _KB)
    found = re.fullmatch(r"sm_(\d{2,3})([af]?)", name or "")
    if found is None or int(found[1]) not in _CUDA_SHARED_KB:
        return None
    static = None if found[2] else STATIC_SHARED_BYTES  # ptxas lifts it for one architecture.
    shared = _CUDA_SHARED_KB[int(found[1])] * _KB
    return replace(
        NVIDIA, name=found[0], shared_bytes=shared, static_shared_bytes=static,
        multiprocessors=_MULTIPROCESSORS.get(int(found[1]), NVIDIA.multiprocessors),
    )  # fmt: skip


def cuda_named(name: str | None) -> Gpu | None:
    """The GPU, if it is one that `optimize` has schedules for."""
    gpu = gpu_named(name)
    return gpu if gpu and gpu.kind == "cuda" else None


@cache
def host_features() -> tuple[str, ...]:
    cpuinfo = Path("/proc/cpuinfo")
    listed = cpuinfo.exists() and re.search(r"(?m)^(?:flags|Features)\s*:(.*)", cpuinfo.read_text())
    return tuple(listed[1].split()) if listed else ()


@cache
def host() -> Target:
    features, cores = host_features(), os.cpu_count() or 1
    if platform.machine() in ("aarch64", "arm64"):
        dot_product = "asimddp" in features or platform.system() == "Darwin"
        return replace(TARGETS["armv8"], name="host", dot_product=dot_product, cores=cores)
    level = "avx512" if "avx512bw" in features else "avx2" if "avx2" in features else "sse2"
    return replace(TARGETS[level], name="host", cores=cores)


def target_named(name: str | None) -> Target:
    """`host`, or a name from `TARGETS`. The suffix `+nodotprod` turns that extension off.

    Beside a GPU, the CPU is the host.
    """
    if gpu_named(name):
        return host()
    base = (name or "host").removesuffix("+nodotprod")
    if base != "host" and base not in TARGETS:
        raise TirlintError(f"unknown target {name!r}: choose {TARGET_NAMES}")
    target = host() if base == "host" else TARGETS[base]
    return replace(target, dot_product=False) if name and name != base else target


@record
class TargetAttribute:
    """What a function's own `target` attribute says."""

    kinds: frozenset[str]  # The code generators, its host's included.
    shared_bytes: int  # The shared memory of a block.
    arm_core: str | None  # A name from `TARGETS`.
    dot_product: bool  # Whether Arm's sdot and udot may be used.
    gpu: Gpu | None

    @classmethod
    def read(cls, text: str) -> TargetAttribute:
        kinds = _stated(text, "kind") or re.findall(r"""^[^"']*["']([^\s"']+)""", text)
        stated = [int(x) for x in _stated(text, "max_shared_memory_per_block") if x.isdecimal()]
        implied = filter(None, map(_SHARED_BYTES_BY_KIND.get, kinds))
        shared_bytes = min(stated or implied, default=0) or STATIC_SHARED_BYTES
        cores = [cpu for cpu in _stated(text, "mcpu") if cpu in TARGETS]
        core = [*cores, "armv8"][0] if re.search("aarch64|arm64|arm_cpu", text) else None
        dot_product = _has_dot_product(text, cores)
        return cls(frozenset(kinds), shared_bytes, core, dot_product, _gpu(text, kinds))

    def processor(self, name: str | None) -> Target:
        """The one that was asked for, or that the attribute names, or else this one.

        The attribute stays on the function, so what it does not promise is never used.
        """
        if (name is None or gpu_named(name)) and self.arm_core:
            return replace(TARGETS[self.arm_core], dot_product=self.dot_product)
        target = target_named(name)
        return replace(target, dot_product=target.dot_product and self.dot_product)


def _stated(attribute: str, key: str) -> list[str]:
    """The values of an option, as `"mcpu": "x"`, `mcpu='x'` or `-mcpu=x`."""
    return re.findall(rf"""\b{key}["']?\s*[:=]\s*["']?([\w.+-]+)""", attribute)


def _gpu(attribute: str, kinds: list[str]) -> Gpu | None:
    """For CUDA, Metal and OpenCL, TVM fills in limits that real devices exceed."""

    def most(*keys: str) -> int | None:
        values = (value for key in keys for value in _stated(attribute, key))
        return max((int(value) for value in values if value.isdecimal()), default=None)

    models = map(gpu_named, _stated(attribute, "arch") + _stated(attribute, "mcpu"))
    if model := next(filter(None, models), None):
        return model
    if {"cuda", "nvptx", "cutedsl"}.intersection(kinds):
        return NVIDIA
    if "metal" in kinds:
        return _APPLE
    if kind := next((x for x in kinds if x in ("vulkan", "webgpu")), None):
        return Gpu(
            f"its {kind} target", kind,
            shared_bytes=most("max_shared_memory_per_block") or EVERY_GPU.shared_bytes,
            threads=most("max_num_threads", "max_threads_per_block") or EVERY_GPU.threads,
            block=tuple(most(f"max_block_size_{axis}") for axis in "xyz"),
        )  # fmt: skip
    kind = next((x for x in kinds if x in ("opencl", "rocm", "hip")), None)
    return replace(EVERY_GPU, kind=kind) if kind else None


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
