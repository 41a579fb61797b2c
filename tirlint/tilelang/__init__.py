"""tirlint inside a TileLang build. TileLang is first needed by `enable`."""

from __future__ import annotations

import sys

from tirlint.errors import TirlintError
from tirlint.settings import Settings

__all__ = ["disable", "enable"]

_TOOL_NAME = "tirlint"


def enable(settings: Settings | None = None, *, seconds: float = 30) -> None:
    """Check each kernel that TileLang compiles from now on, and log the findings to `tirlint`.

    Without `settings`, the settings file nearest to each kernel's source applies. A check is cut
    short after `seconds`. A kernel that TileLang finds in its cache is not compiled, or checked.
    """
    from tirlint.workspace.config import validated

    validated(settings)
    try:
        from tilelang.instrumentation import register_pass_instrumentation_tool

        from tirlint.tilelang.watching import Watcher
    except ImportError as error:
        raise TirlintError(f"this needs TileLang 0.1.16 or later: {error}") from error
    register_pass_instrumentation_tool(_TOOL_NAME, lambda: Watcher(settings, seconds))


def disable() -> None:
    """Check no more kernels."""
    if instrumentation := sys.modules.get("tilelang.instrumentation"):
        instrumentation.unregister_pass_instrumentation_tool(_TOOL_NAME)
