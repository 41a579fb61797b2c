"""Blame as a pass instrument, which needs no folder of dumps."""

from __future__ import annotations

import tvm

from tirlint.jobs.blame import Blamed, BuildStage, blame
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile


@tvm.ir.instrument.pass_instrument
class Blame:
    """Give it to a `PassContext`, build, then ask for `findings()`."""

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings
        self._stages: list[BuildStage] = []

    def run_before_pass(self, module: tvm.IRModule, info: tvm.transform.PassInfo) -> None:
        if not self._stages:
            self._keep("input", module)

    def run_after_pass(self, module: tvm.IRModule, info: tvm.transform.PassInfo) -> None:
        self._keep(info.name, module)

    def _keep(self, name: str, module: tvm.IRModule) -> None:
        # Text rather than the module, which a later pass may change in place.
        text = module.script()
        if not self._stages or self._stages[-1].file.text != text:
            self._stages.append(BuildStage(name, SourceFile(name, text)))

    def findings(self) -> list[Blamed]:
        return blame(self._stages, self._settings)
