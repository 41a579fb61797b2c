"""Pairs the two sides, and gathers the verdicts on functions and on totals."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tirlint.jobs.gate import functions, results
from tirlint.jobs.gate.functions import Pair
from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.pairing import Pairing, paired_entries, paired_functions
from tirlint.jobs.gate.sides import Entry, Side, Text
from tirlint.jobs.gate.subroutines import with_subroutines
from tirlint.jobs.gate.totals import Total, judged_replacement, judged_total, unread_in
from tirlint.rules.registry import all_rules
from tirlint.settings import Thresholds
from tirlint.workspace.cache import Cache


@dataclass(frozen=True, slots=True)
class Comparison:
    pairs: tuple[Pair, ...]  # Regressions first.
    added: tuple[Measure, ...]
    removed: tuple[Measure, ...]
    totals: tuple[Total, ...] = ()
    added_entries: tuple[Entry, ...] = ()
    removed_entries: tuple[Entry, ...] = ()
    version_1: bool = False  # One side is such a baseline, so the other is measured as written.
    unjudged_rules: tuple[str, ...] = ()  # They found something, but a baseline lacks them.
    overlooked: tuple[str, ...] = ()  # Those removed whose `def` is still there.
    errors: tuple[str, ...] = ()  # One for each file that could not be read.

    @property
    def _seen_additions(self) -> list[Measure]:
        return [m for m in self.added if not (self.version_1 and m.elaborated)]

    @property
    def faulty_additions(self) -> list[Measure]:
        return [measure for measure in self._seen_additions if measure.wrong_code]

    @property
    def regressions(self) -> list[tuple[str, str]]:
        """What each is of, and a sentence."""
        found = [(label(x.new), reason) for x in self._verdicts for reason in x.regressions]
        for added in self.faulty_additions:
            found += [(label(added), x) for x in functions.new_wrong_code(None, added)]
        return found

    @property
    def regressed(self) -> bool:
        return bool(self.regressions)

    @property
    def unjudged(self) -> list[tuple[str, str]]:
        """The changes that could not be read or analysed. With any, a pass means little."""
        found = [(label(x.new), reason) for x in self._verdicts for reason in x.unjudged]
        found += [(x, "it is still defined, but no longer recognised") for x in self.overlooked]
        for added in (x for x in self._seen_additions if not x.wrong_code):
            found += [(label(added), reason) for reason in functions.unseen(None, added)]
        found += [(label(x), why) for x in self.added_entries for why in unread_in(None, x)]
        return found + [(label(x), why) for x in self.removed_entries for why in self._lost(x)]

    def _lost(self, entry: Entry) -> Iterator[str]:
        """Why an entry point may not simply have been removed."""
        gained = [x.name for x in self.added_entries if x.path == entry.path]
        kept = {x.new.path for x in self.totals if x.new.name}
        files = {x.path for x in (*self.added, *(pair.new for pair in self.pairs))}
        gone = any(x.path == entry.path and x.name in entry.kernels for x in self.removed)
        if gained:
            yield f"it is gone and `{gained[0]}` is new, with no kernel in common to pair them by"
        elif gone and entry.path in files - kept:
            yield "it is gone with some of its kernels, and its file has no entry point left"

    @property
    def _verdicts(self) -> tuple[Pair | Total, ...]:
        return *self.totals, *self.pairs


def label(named: Measure | Entry) -> str:
    name = named.name or "the kernels that replace others"
    return f"{named.path}: {name}" if named.path else name


def _recount(text: Text, unknown: Container[str], sizes: Mapping[str, int]) -> Measure:
    return text.measured_at(sizes).without(unknown)


def _called(entries: Iterable[Entry]) -> set[tuple[str, str]]:
    return {(entry.path, name) for entry in entries for name in entry.kernels}


class _Judged:
    """A side, less what the other could not see."""

    def __init__(self, side: Side, unknown: Container[str], *, version_1: bool) -> None:
        self.measures = [measure.without(unknown) for measure in side.measures]
        self.texts: Sequence[Text | None] = side.texts or [None] * len(side.measures)
        self.entries = [] if version_1 else side.entries
        self.called = _called(self.entries)

    def calls(self, measure: Measure) -> bool:
        return (measure.path, measure.name) in self.called

    def idle(self, positions: Iterable[int], path: str) -> list[Measure]:
        """Those of a file that no entry point calls."""
        measures = (self.measures[at] for at in positions)
        return [x for x in measures if x.path == path and not self.calls(x)]


def _paired(left: _Judged, right: _Judged) -> Pairing:
    """Two kernels of entry points with other shapes only share a name, unless one is mended."""
    found, kept = paired_functions(left.measures, right.measures, left.called | right.called), []
    for a, b in found.pairs:
        old, new = left.measures[a], right.measures[b]
        is_another = left.calls(old) and right.calls(new) and old.signature != new.signature
        if is_another and not old.wrong_code:
            found.removed.append(a)
            found.added.append(b)
        else:
            kept.append((a, b))
    return found._replace(pairs=kept)


def _replacements(
    left: _Judged, right: _Judged, pairing: Pairing, pairs: Sequence[Pair], limits: Thresholds
) -> Iterator[Total]:
    """Where a file lost some kernels and gained others, the others are taken to do their work."""
    for path in sorted({left.measures[at].path for at in pairing.removed}):
        old, new = left.idle(pairing.removed, path), right.idle(pairing.added, path)
        if old and new:
            yield judged_replacement(path, old, new, pairs, limits)


def compare(old: Side, new: Side, limits: Thresholds, cache: Cache | None = None) -> Comparison:
    """Only a rule that both sides know is judged."""
    version_1 = old.is_version_1 or new.is_version_1
    fired = {rule for m in (*old.measures, *new.measures) for rule in (*m.errors, *m.warnings)}
    every = fired.union(rule.name for rule in all_rules())
    unknown = every - every.intersection(*(x.rules for x in (old, new) if x.rules is not None))
    left, right = (_Judged(side, unknown, version_1=version_1) for side in (old, new))
    pairing = _paired(left, right)
    partners = ((left.measures[a], right.measures[b]) for a, b in pairing.pairs)
    became = {(was.path, was.name): (now.path, now.name) for was, now in partners}
    entries = paired_entries(left.entries, right.entries, became)
    together = [(left.entries[a], right.entries[b]) for a, b in entries.pairs]
    summed = _called(entry for _, entry in together)
    pairs = []
    for a, b in pairing.pairs:
        was, now, text = left.measures[a], right.measures[b], right.texts[b]
        if version_1:
            is_dump = text is not None and not text.unit.python
            pair = functions.judged_by_version_1(was, now, limits, is_dump=is_dump)
        else:
            recount = partial(_recount, text, unknown) if text else None
            in_total = (now.path, now.name) in summed
            pair = functions.judged(was, now, limits, recount, in_total=in_total)
        if not version_1 and len(left.measures) + len(right.measures) > 2:
            pair = functions.as_strangers(pair)
        if limits.same_results:
            pair = results.with_results(pair, left.texts[a], text, cache)
        pairs.append(with_subroutines(pair, right.measures))
    totals = [judged_total(*both, pairs, limits) for both in together]
    totals += () if version_1 else _replacements(left, right, pairing, pairs, limits)
    pairs.sort(key=lambda p: (not p.regressions, p.old.cost - p.new.cost, p.new.path, p.new.name))
    gone: list[Measure | Entry] = [left.measures[at] for at in pairing.removed]
    gone += [left.entries[at] for at in entries.removed]
    return Comparison(
        tuple(pairs),
        tuple(right.measures[at] for at in pairing.added),
        tuple(left.measures[at] for at in pairing.removed),
        tuple(results.with_calls(x, old, new, pairs) if limits.same_results else x for x in totals),
        tuple(right.entries[at] for at in entries.added),
        tuple(left.entries[at] for at in entries.removed),
        version_1,
        tuple(sorted(fired & unknown)),
        tuple(label(x) for x in gone if new.overlooks(x.path, x.name)),
    )
