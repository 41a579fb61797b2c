"""`blame --prove`: the first pass of a TVM build after which a function computes something else."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tirlint import progress, syntax
from tirlint.errors import TirlintError
from tirlint.jobs import verification
from tirlint.jobs.blame import BuildStage, followed_units, require_some
from tirlint.jobs.verification import Verification, Version
from tirlint.settings import Settings


@dataclass(frozen=True, slots=True)
class PassChange:
    """What one pass did to one function."""

    by: str
    old: Version
    new: Version
    found: Verification


@dataclass(slots=True)
class Lineage:
    """The passes that changed a function's text, up to the first that changed its results."""

    function: str
    changes: list[PassChange] = field(default_factory=list)

    @property
    def culprit(self) -> PassChange | None:
        return next((change for change in self.changes if change.found.failure), None)

    def those(self, status: str) -> list[PassChange]:
        return [change for change in self.changes if change.found.status == status]


def lineages(
    stages: Iterable[BuildStage], settings: Settings | None = None, *, reassociate: bool = False
) -> list[Lineage]:
    """Each version of a function is compared with the one before it."""
    settings = settings or Settings()
    found: dict[str, Lineage] = {}
    latest: dict[str, Version] = {}
    for stage in stages:
        with stage.file.errors():
            document = syntax.outline(stage.file.text, settings.dialect)
        for unit in followed_units(document, settings, found.keys()):
            lineage = found.setdefault(unit.name, Lineage(unit.name))
            old, latest[unit.name] = latest.get(unit.name), Version(stage.file, unit)
            if old and old.unit.text != unit.text and not lineage.culprit:
                progress.doing(unit.name, stage.name)
                verdict = _compared(old, latest[unit.name], settings, reassociate)
                lineage.changes.append(PassChange(stage.name, old, latest[unit.name], verdict))
    require_some(found.keys(), settings)
    return list(found.values())


def _compared(old: Version, new: Version, settings: Settings, reassociate: bool) -> Verification:
    """A pass may change how a function is called, and what it leaves in its own allocations."""
    unknown = Verification(old.unit.name, None, method="proof")
    try:
        found = verification.prove(old, new, settings, reassociate=reassociate, lowering=True)
    except TirlintError as error:
        place = re.compile(rf"^({re.escape(old.file.path)}|{re.escape(new.file.path)})[:\d]* ")
        return replace(unknown, undecided=place.sub("", str(error)))
    if found.failure and found.failure.kind == "different-signature":
        return replace(unknown, undecided="it is called in another way")
    return found
