"""`check --baseline`: which baseline each file is held against."""

from __future__ import annotations

import os
from dataclasses import replace

from tirlint.errors import TirlintError
from tirlint.jobs.batch import Batch
from tirlint.jobs.checking import Report
from tirlint.workspace import files
from tirlint.workspace.config import Choices


def beyond_baselines(checked: Batch[Report], given: str | None, choices: Choices) -> Batch[Report]:
    """Each file is held against the baseline that was given, or else that of its settings."""
    paths = [given or (choices.baseline(x.source.path) if x.units else None) for x in checked.done]
    if not any(paths):
        return checked
    from tirlint.jobs.gate.baseline import loads
    from tirlint.jobs.known_findings import only_new

    done = list(checked.done)
    for path in filter(None, dict.fromkeys(paths)):
        if not os.path.lexists(path):
            raise TirlintError(
                f"{path}: no such baseline: `tirlint baseline PATH... -o {path}` writes it"
            )
        source = files.read(path)
        with source.errors():
            saved = loads(source.text)
        held = [at for at, own in enumerate(paths) if own == path]
        judged = only_new([done[at] for at in held], saved.findings, saved.rules, path)
        for at, each in zip(held, judged, strict=True):
            done[at] = each
    return replace(checked, done=done)
