"""Pairs the two sides, and gathers the verdicts on functions and on totals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tirlint.jobs.gate import functions, results
from tirlint.jobs.gate.functions import Pair
from tirlint.jobs.gate.measures import Measure
from tirlint.jobs.gate.pairing import paired_entries, paired_functions
from tirlint.jobs.gate.sides import Entry, Side, Text
from tirlint.jobs.gate.totals import Total, as_entry, judged_total, unread_in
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
            found += [(label(added), x) for x in functions.new_wrong_code(Counter(), added)]
        return found

    @property
    def regressed(self) -> bool:
        return bool(self.regressions)

    @property
    def unjudged(self) -> list[tuple[str, str]]:
        """The changes that could not be read or analysed. With any, a pass means little."""
        found = [(label(x.new), reason) for x in self._verdicts for reason in x.unjudged]
        for added in (x for x in self._seen_additions if not x.wrong_code):
            found += [(label(added), reason) for reason in functions.unseen(None, added)]
        return found + [(label(x), why) for x in self.added_entries for why in unread_in(None, x)]

    @property
    def _verdicts(self) -> tuple[Pair | Total, ...]:
        return *self.totals, *self.pairs


def label(named: Measure | Entry) -> str:
    name = named.name or "the kernels that replace others"
    return f"{named.path}: {name}" if named.path else name


def _recount(text: Text, unknown: Container[str], sizes: Mapping[str, int]) -> Measure:
    return text.measured_at(sizes).without(unknown)


def _called(entries: Sequence[Entry]) -> set[tuple[str, str]]:
    return {(entry.path, name) for entry in entries for name in entry.kernels}


def _replacements(
    removed: Sequence[Measure], added: Sequence[Measure]
) -> Iterator[tuple[Entry, Entry]]:
    """Where a file lost some kernels and gained others, the others are taken to do their work."""
    for path in sorted({m.path for m in removed} & {m.path for m in added}):
        old, new = (
            as_entry(path, [m for m in side if m.path == path]) for side in (removed, added)
        )
        yield old, new


def compare(old: Side, new: Side, limits: Thresholds, cache: Cache | None = None) -> Comparison:
    """Only a rule that both sides know is judged."""
    version_1 = old.is_version_1 or new.is_version_1
    fired = {rule for m in (*old.measures, *new.measures) for rule in (*m.errors, *m.warnings)}
    every = fired.union(rule.name for rule in all_rules())
    unknown = every - every.intersection(*(x.rules for x in (old, new) if x.rules is not None))
    left, right = ([m.without(unknown) for m in side.measures] for side in (old, new))
    before, after = ([] if version_1 else side.entries for side in (old, new))
    entries, pairing = paired_entries(before, after), paired_functions(left, right)
    summed = (
        _called([before[a] for a, _ in entries.pairs]),
        _called([after[b] for _, b in entries.pairs]),
    )
    called = _called(before), _called(after)
    pairs, removed, added = (
        [],
        [left[a] for a in pairing.removed],
        [right[b] for b in pairing.added],
    )
    for a, b in pairing.pairs:
        was, now = left[a], right[b]
        in_total = (was.path, was.name) in summed[0] or (now.path, now.name) in summed[1]
        is_called = (was.path, was.name) in called[0] and (now.path, now.name) in called[1]
        if is_called and was.signature != now.signature and len(left) + len(right) > 2:
            removed.append(was)  # Another problem, that only has its name.
            added.append(now)
            continue
        texts = (old.texts[a] if old.texts else None, new.texts[b] if new.texts else None)
        if version_1:
            pair = functions.judged_by_version_1(was, now, limits)
        else:
            recount = partial(_recount, texts[1], unknown) if texts[1] else None
            pair = functions.judged(was, now, limits, recount, in_total=in_total)
        pairs.append(results.with_results(pair, *texts, cache) if limits.same_results else pair)
    together = [(before[a], after[b]) for a, b in entries.pairs]
    if not version_1:
        idle = (
            [m for m in side if (m.path, m.name) not in known]
            for side, known in zip((removed, added), called, strict=True)
        )
        together += _replacements(*idle)
    totals = [judged_total(*both, pairs, limits) for both in together]
    pairs.sort(key=lambda p: (not p.regressions, p.old.cost - p.new.cost, p.new.path, p.new.name))
    return Comparison(
        tuple(pairs),
        tuple(added),
        tuple(removed),
        tuple(map(results.with_calls, totals) if limits.same_results else totals),
        tuple(after[b] for b in entries.added),
        tuple(before[a] for a in entries.removed),
        version_1,
        tuple(sorted(fired & unknown)),
    )
