"""`--same-results`: whether each function that changed still computes what it did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint.errors import TirlintError
from tirlint.jobs.gate.functions import Pair
from tirlint.jobs.gate.sides import Text
from tirlint.jobs.gate.totals import Total
from tirlint.workspace.cache import Cache


def with_results(pair: Pair, old: Text | None, new: Text | None, cache: Cache | None) -> Pair:
    """Wrong code has failed already, and its repair is meant to compute something else."""
    is_same = pair.old.digest == pair.new.digest != ""
    if old and new and old.unit.is_traced:  # Python may have paths that its defaults do not take.
        is_same = is_same and old.unit == new.unit
    if is_same or pair.repaired or pair.new.wrong_code - pair.old.wrong_code:
        return pair
    if old is None or new is None:
        return _unjudged(pair, "a baseline holds no code: name the old text in its place")
    from tirlint.jobs import verification  # It loads NumPy.

    try:
        versions = (verification.Version(text.file, text.unit) for text in (old, new))
        found = verification.verify(next(versions), next(versions), new.settings, cache=cache)
    except TirlintError as error:
        return _unjudged(pair, str(error))
    if failure := found.failure:
        place = new.file.place_in(new.unit, failure.new_span)
        reason = f"its results changed: {place}: {failure.message}"
        return replace(pair, regressions=(reason, *pair.regressions), unjudged=())
    how = f"in {found.trials:,} trials" if found.trials else "by proof"
    remarks = f"its results are the same {how}", *(f"not checked: {x}" for x in found.unchecked)
    return replace(pair, remarks=(*pair.remarks, *remarks))


def _unjudged(pair: Pair, reason: str) -> Pair:
    if pair.regressions:
        return replace(pair, remarks=(*pair.remarks, f"its results were not compared: {reason}"))
    return replace(pair, unjudged=(*pair.unjudged, f"its results could not be compared: {reason}"))


def with_calls(total: Total) -> Total:
    """Kernels are compared one with one, which says nothing where other kernels are called."""
    if total.regressions:
        return total
    unjudged = tuple(_unlike_calls(total))
    remarks = total.remarks
    if not unjudged and total.old.digest != total.new.digest:
        remarks += ("its Relax code has changed, and only its kernels' results are compared",)
    return replace(total, remarks=remarks, unjudged=total.unjudged + unjudged)


def _unlike_calls(total: Total) -> Iterator[str]:
    names = [f"`{x.name}`" for x in total.changes if x.old.calls != x.new.calls]
    if names or total.old.outside != total.new.outside:
        such = f", such as {', '.join(names[:3])}" * bool(names)
        yield f"its results could not be compared: other kernels do the work{such}"
