"""`emit`: a function as the source of a back end."""

from __future__ import annotations

from tirlint import syntax
from tirlint.jobs.job import Job, concatenated, too_slow
from tirlint.settings import Settings


def emitting(backend: str) -> Job[list[str]]:
    def on_unit(unit: syntax.Unit, settings: Settings) -> list[str]:
        from tirlint.backends import runners  # It loads NumPy, which a cached answer does not need.

        return [runners.emit(syntax.read(unit), backend, settings.target).text]

    return Job(f"emit {backend}", on_unit, too_slow, concatenated)
