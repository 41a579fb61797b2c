"""The hot loop's speed in llvm-mca's model of a core. Time under an emulator means nothing."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from tirlint.backends.emitter.code import Source
from tirlint.backends.neon.assembly import HotLoop, hot_loop
from tirlint.backends.neon.building import LLVM_MCA, compiler
from tirlint.backends.neon.cores import Core, core_of
from tirlint.backends.tools import output_of
from tirlint.errors import TirlintError
from tirlint.targets import Target, host

_ITERATIONS = 300


def figures(source: Source, target: Target) -> dict[str, int | float | str]:
    if host().is_arm and not LLVM_MCA.find():  # There the clock can speak alone.
        return {}
    core = core_of(target)
    with tempfile.TemporaryDirectory(prefix="tirlint-") as name:
        folder = Path(name)
        (folder / "kernel.c").write_text(source.text)
        output_of([*compiler(core), "-S", "kernel.c"], folder)
        loop = hot_loop((folder / "kernel.s").read_text())
        if loop is None:
            return {"model": "none: the compiled kernel has no loop"}
        cycles = _cycles(loop, core, folder)
        found: dict[str, int | float | str] = {
            "model": f"llvm-mca's {core.model}, on the hot loop; not a measurement",
            "instructions": len(loop.instructions),
            "cycles an iteration": round(cycles, 1),
        }
        if loop.multiply_adds:
            best = loop.at_best()
            found |= {
                "multiply-adds a cycle": round(loop.multiply_adds / cycles, 1),
                "the core's limit": round(best.multiply_adds / _cycles(best, core, folder), 1),
                "loads per multiply-add": round(loop.loads / loop.multiply_adds, 3),
                "accumulators": loop.accumulators,
            }
    return found | {"spills": loop.spills}


def _cycles(loop: HotLoop, core: Core, folder: Path) -> float:
    (folder / "loop.s").write_text("\n".join(loop.instructions) + "\n")
    options = ["-mtriple=aarch64", f"-mcpu={core.model}", f"-iterations={_ITERATIONS}"]
    report = output_of(
        [LLVM_MCA.need(), *options, "--all-views=0", "--summary-view", "loop.s"], folder
    )
    total = re.search(r"Total Cycles:\s+(\d+)", report)
    if total is None or "not a recognized processor" in report:
        raise TirlintError(f"this llvm-mca has no model of {core.model}: install a later LLVM")
    return int(total[1]) / _ITERATIONS
