"""What no rewrite may do although the function would mean the same: TVM must still build it."""

from __future__ import annotations

from tirlint.analysis.kernel import Kernel
from tirlint.analysis.memory.transfers import spelled_out
from tirlint.analysis.signature import signature
from tirlint.rewrite.plan import Declined
from tirlint.syntax.quirks import is_miscompiled


def disturbance(old: Kernel, new: Kernel) -> Declined | None:
    """What no rewrite may do, although the function would mean the same."""
    if (stages := _pipelines(old)) and stages != _pipelines(new):
        return Declined("a software-pipelined loop would not keep its stages")
    is_script = old.unit is not None and old.unit.dialect.startswith("tvmscript")
    if is_script and (misread := _misread_loops(new)) and misread > _misread_loops(old):
        return Declined("TVM miscompiles nested loops that start from other than zero like these")
    if not old.function.params and _outputs(old) != _outputs(new):
        return Declined("the text, which has no header, would seem to have other outputs")
    return None


def _pipelines(kernel: Kernel) -> list[tuple[str, int]]:
    """The annotation has an entry for each statement of the loop's body."""
    return [
        (x.annotations, len(x.body)) for x in kernel.loops if "software_pipeline" in x.annotations
    ]


def _misread_loops(kernel: Kernel) -> int:
    return sum(map(is_miscompiled, kernel.loops))


def _outputs(kernel: Kernel) -> set[str]:
    return {buffer.name for buffer in signature(spelled_out(kernel.function)).written}
