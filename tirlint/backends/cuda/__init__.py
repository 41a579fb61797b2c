"""The CUDA back end: a `.cu` file, run on a GPU or, without one, on the host with fibers."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from tirlint.backends import tools
from tirlint.backends.cuda.emitter import CudaEmitter
from tirlint.backends.cuda.host import with_device_code_in_kernels
from tirlint.backends.cuda.vectors import StructVectors
from tirlint.backends.emitter.code import Source
from tirlint.backends.lowering import Lowered
from tirlint.backends.lowering.blocks import simplified
from tirlint.backends.lowering.splitting import split
from tirlint.backends.lowering.vectorize import vectorized
from tirlint.backends.programs import Toolchain, runtime_text
from tirlint.targets import Target

TOOLS = (tools.CPP_COMPILER, tools.NVCC, tools.NVDISASM)
MODEL_ARCHITECTURE = "sm_80"

_PREAMBLE = "#define TIRLINT_CUDA\n"


def emit(kernel: Lowered, target: Target, checked: bool = False) -> Source:
    """Checked source is for the host: it also watches for races and divergent barriers."""
    vectors = StructVectors()
    body = simplified(with_device_code_in_kernels(simplified(kernel.body)))
    body = simplified(split(vectorized(body, kernel.facts, vectors.width), vectors.width))
    return CudaEmitter(kernel, body, vectors, checked).file(body)


def toolchain(target: Target, timing: bool) -> Toolchain:
    if name := tools.gpu():
        compiler = (tools.NVCC.need(), "-O3", "-arch=native", f"--fmad={str(timing).lower()}")
        return Toolchain(
            f"CUDA on {name}", compiler, suffix=".cu", preamble=_PREAMBLE, checks=False
        )
    flags = ("-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-w")
    return Toolchain(
        "CUDA on the host, with threads as fibers (no GPU)",
        (tools.CPP_COMPILER.need(), *flags),
        suffix=".cpp",
        preamble=_PREAMBLE + runtime_text("cuda_on_host.h"),
        timed=False,
    )


def figures(source: Source, target: Target) -> dict[str, int | float | str]:
    """What nvcc makes of the kernels: the most that any one uses, and all their instructions."""
    if tools.NVCC.find() is None:
        return {}
    with tempfile.TemporaryDirectory(prefix="tirlint-") as name:
        Path(name, "kernel.cu").write_text(source.text)
        flags = [f"-arch={MODEL_ARCHITECTURE}", "-cubin", "--resource-usage"]
        usage = tools.output_of([tools.NVCC.need(), *flags, "kernel.cu"], Path(name))
        disassembler = tools.NVDISASM.find()
        listing = disassembler and tools.output_of([disassembler, "-c", "kernel.cubin"], Path(name))

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, usage)), default=0)

    found: dict[str, int | float | str] = {
        "architecture": MODEL_ARCHITECTURE,
        "registers": most(r"Used (\d+) registers"),
        "static shared bytes": most(r"(\d+) bytes smem"),
        "stack bytes": most(r"(\d+) bytes stack frame"),
    }
    if listing:
        operations = re.findall(r"/\*[\da-f]{4,}\*/\s+(\S+)", listing)
        found["SASS instructions"] = sum(not word.startswith("NOP") for word in operations)
    return found
