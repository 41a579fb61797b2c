"""Byte-compile an editable install, as pip does any other.

Where Python may not write bytecode itself, compiling on each run adds half to a short `check`.
"""

import compileall
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileWhenEditable(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            compileall.compile_dir(Path(self.root, "tirlint"), quiet=1)
