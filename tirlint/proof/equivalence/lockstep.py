"""Follows two values backwards through their functions, in step, until both reach the inputs.

A goal says that two terms are equal at some pairs of their instances. Where it leads back to
itself, the terms are recurrences. The goal is then widened until it covers all that it leads to,
which proves it by induction on time, at a cost that does not depend on any loop's extent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar

from tirlint.arith import sets
from tirlint.arith.budget import Budget
from tirlint.arith.sets import Dim, Map, Set
from tirlint.ir import Op
from tirlint.proof.equivalence import terms
from tirlint.proof.equivalence.terms import Apply, Choice, Index, Input, Number, Read, Source, Term
from tirlint.transform.declined import require

T = TypeVar("T")

MAX_STEPS = 12
"""How many different steps of one recurrence the widening may meet."""

MAX_RESCUES = 2
"""How often two operations that differ get another chance. Nested tries would multiply."""

_REMEMBERED = 8
"""How many of the goals that were proved of two terms are searched for a new one."""

Step = Callable[[Map], Map]
"""From some pairs of a goal to those of the goal before it that led to them."""


class Mismatch(Exception):
    """Two terms were not shown to be equal at these pairs. The values may be equal all the same."""

    def __init__(self, old: Term, new: Term, pairs: Map, path: Sequence[Step]) -> None:
        self.old, self.new, self._depth = old, new, len(path)
        # Pairs at which they may really differ, each with the way back to the first goal.
        self.leads: list[tuple[Map, Sequence[Step]]] = [(pairs, tuple(path))]

    def nearness(self) -> tuple[bool, int]:
        """Of two orders of some operands, the one that was meant comes nearer to a proof."""
        old, new = self.old, self.new
        same_input = type(old) is Input and type(new) is Input and old.identity == new.identity
        return same_input, self._depth


def traced_back(pairs: Map, path: Sequence[Step]) -> Map:
    """One pair of the path's first goal that leads to one of these. It may be empty."""
    for step in reversed(path):
        pairs = step(sets.one_pair(pairs))
    return sets.one_pair(pairs)


@dataclass(slots=True)
class _Hypothesis:
    """An open goal, and where it has led back to itself."""

    depth: int
    returns: list[tuple[Map, tuple[Step, ...]]] = field(default_factory=list)
    steps: list[tuple[int, ...]] = field(default_factory=list)  # From a pair to one it leads to.
    starts: list[Map] = field(default_factory=list)  # A pair that takes each step.
    is_passed: bool = False  # Whether the path goes through it a second time.


Rescue = Callable[[Term, Term, Map], None]
"""Another way to prove a goal, for operations that differ in structure."""


class _Mode(NamedTuple):
    rescues: tuple[Rescue, ...] = ()
    barred: tuple[Rescue, ...] = ()  # For the next operations only, not for their operands.
    enclosing: Hashable = None  # The associative operation whose operands are being compared.
    unselected: bool = False  # Whether a select on data may pass over the goal.


class Lockstep:
    """Raises `Mismatch` unless it has a proof. Use it inside `sets.attempt`."""

    def __init__(
        self,
        rescues: Sequence[Callable[[Lockstep], Rescue]] = (),
        *,
        real: bool,
        reductions_alone: bool = False,
        goals: Budget | None = None,
    ) -> None:
        """With `real`, floats are real numbers. The rescues may be kept for reductions alone."""
        self.real, self._reductions_alone = real, reductions_alone
        self._goals = goals
        self.matched: list[tuple[Apply, Set]] = []  # Where OLD risks each of NEW's hazards too.
        self._mode = _Mode(tuple(make(self) for make in rescues))
        self._path: list[Step] = []
        self._open: dict[tuple[Term, Term], _Hypothesis] = {}
        self._proved: dict[tuple[Term, Term, bool], list[Map]] = {}
        self._unrescued = Counter[tuple[Term, Term]]()
        self._undo: list[Callable[[], object]] = []

    def compare(self, old: Term, new: Term, pairs: Map) -> None:
        """`pairs` relates instances of `old` to instances of `new`, and is not empty."""
        sets.renew_budget()
        require(not self._goals or self._goals.spend(), "the proof takes too many steps")
        old, new = _unwrapped(old), _unwrapped(new)
        if type(old) is Choice:
            for arm, part in _split(old, pairs.intersect_domain, pairs.subtract_domain):
                self.compare(arm, new, part)
        elif type(new) is Choice:
            for arm, part in _split(new, pairs.intersect_range, pairs.subtract_range):
                self.compare(old, arm, part)
        elif type(old) is Read or type(new) is Read:
            self._by_induction(old, new, pairs)
        elif rescues := self._rescues_for(old, new):
            self._by_any_means(old, new, pairs, rescues)
        elif terms.is_update(old) and terms.is_update(new):  # Its operands get the widened pairs.
            self._by_induction(old, new, pairs)
        else:
            self._by_structure(old, new, pairs)

    def _rescues_for(self, old: Term, new: Term) -> list[Rescue]:
        """What is inside a sum has had its second chance already, as a part of that sum."""
        if not self._may_rescue(old, new):
            return []
        labels = [terms.label_of(term) for term in (old, new) if type(term) is Apply]
        if not labels or self._mode.enclosing in labels or self._unrescued[old, new] >= MAX_RESCUES:
            return []
        return [rescue for rescue in self._mode.rescues if rescue not in self._mode.barred]

    def _may_rescue(self, *both: Term) -> bool:
        """A part of a reduction, with the factors that were moved into it, has no node."""
        is_part = any(type(term) is Apply and term.node is None for term in both)
        return not self._reductions_alone or is_part or any(map(terms.is_update, both))

    def _by_any_means(self, old: Term, new: Term, pairs: Map, rescues: list[Rescue]) -> None:
        """As they stand; rearranged; and last with only their operands rearranged."""
        by_structure = partial(self._by_structure, old, new, pairs)
        with self._in_mode(self._mode._replace(rescues=())):
            if not self.failure(by_structure):
                return
        failures = []
        for rescue in rescues:
            with self._stepping(partial(_before_rescue, pairs)):
                if not (failure := self.failure(partial(rescue, old, new, pairs))):
                    return
            failures.append(failure)
        self._unrescued[old, new] += 1
        if failure := self.failure(by_structure):
            failure.leads[:0] = failures[0].leads
            raise failure

    def through(self, old: Source, new: Source, pairs: Map, *barred: Rescue) -> None:
        """Compare the terms at the instances that these pairs lead to."""
        there = sets.coalesced(pairs.apply_domain(old.at).apply_range(new.at))

        def back(found: Map) -> Map:
            return found.apply_domain(old.at.reverse()).apply_range(new.at.reverse()) & pairs

        with (
            self._stepping(back),
            self._in_mode(self._mode._replace(barred=barred, enclosing=None)),
        ):
            if not there.is_empty():
                self.compare(old.term, new.term, there)

    def fail(self, old: Term, new: Term, pairs: Map) -> NoReturn:
        raise Mismatch(old, new, pairs, self._path)

    def failure(self, proof: Callable[[], object]) -> Mismatch | None:
        """Try a proof. If it fails, all that it took for granted is forgotten."""
        mark = len(self._undo)
        try:
            proof()
        except Mismatch as mismatch:
            while len(self._undo) > mark:
                self._undo.pop()()
            return mismatch
        return None

    def _note(self, notes: list[T], item: T) -> None:
        notes.append(item)
        self._undo.append(notes.pop)

    @contextmanager
    def _stepping(self, back: Step) -> Iterator[None]:
        self._path.append(back)
        try:
            yield
        finally:
            self._path.pop()

    @contextmanager
    def _in_mode(self, mode: _Mode) -> Iterator[None]:
        outside, self._mode = self._mode, mode
        try:
            yield
        finally:
            self._mode = outside

    # Reads

    def _by_induction(self, old: Term, new: Term, pairs: Map) -> None:
        key = old, new
        if hypothesis := self._open.get(key):
            self._return_to(hypothesis, key, pairs)
            return
        proved = self._proved.setdefault((old, new, self._mode.unselected), [])
        if _is_among(pairs, proved[-_REMEMBERED:]):
            return
        hypothesis = self._open[key] = _Hypothesis(len(self._path) + 1)
        widened, steps = pairs, hypothesis.steps
        try:
            while True:
                with self._stepping(partial(_reaching, pairs, tuple(steps))):
                    self._resolve(old, new, widened)
                if (wider := self._widened(key, pairs, widened)) is widened:
                    break
                widened = wider
        except (
            Mismatch
        ) as mismatch:  # A step that few pairs take spoils all that are widened by it.
            path: list[Step] = [*self._path, partial(_reaching, pairs, tuple(steps))]
            mismatch.leads += [(start, path) for start in reversed(hypothesis.starts[1:])]
            raise
        finally:
            del self._open[key]
        self._note(proved, widened)

    def _return_to(self, hypothesis: _Hypothesis, key: tuple[Term, Term], pairs: Map) -> None:
        """A step round a block of a reduction is shorter at its tail; one to the next term is not.

        So a goal at a copy is passed once, for one at an accumulator to close the cycle.
        """
        inner = (other for other, x in self._open.items() if x.depth > hypothesis.depth)
        if hypothesis.is_passed or _accumulates(key) or not any(map(_accumulates, inner)):
            self._note(hypothesis.returns, (pairs, tuple(self._path[hypothesis.depth :])))
            return
        hypothesis.is_passed = True
        try:
            self._resolve(*key, pairs)
        finally:
            hypothesis.is_passed = False

    def _widened(self, key: tuple[Term, Term], first: Map, pairs: Map) -> Map:
        """All that the first pairs reach by the steps seen so far, taken any number of times."""
        (old, new), hypothesis = key, self._open[key]
        steps = hypothesis.steps
        for reached, path in hypothesis.returns:
            while not reached.is_subset(pairs):
                end = sets.one_pair(reached.subtract(pairs))
                start = traced_back(end, path)
                if start.is_empty() or len(steps) == MAX_STEPS:
                    self.fail(old, new, first)
                hypothesis.starts.append(start)
                ends = zip(sets.coordinates(start), sets.coordinates(end), strict=True)
                steps.append(tuple(b - a for a, b in ends))
                pairs = sets.translated(first, steps)
                pairs = (
                    pairs.intersect_domain(old.points) if isinstance(old, Read | Apply) else pairs
                )
                pairs = (
                    pairs.intersect_range(new.points) if isinstance(new, Read | Apply) else pairs
                )
                pairs = sets.coalesced(pairs.detect_equalities())
        return pairs

    def _resolve(self, old: Term, new: Term, pairs: Map) -> None:
        if type(old) is Read:
            old.require_covers(pairs.domain())
            for at, term, *_ in old.sources:
                if not (there := pairs.apply_domain(at)).is_empty():
                    with self._stepping(partial(_before, Map.apply_domain, at, pairs)):
                        self.compare(term, new, sets.coalesced(there))
        elif type(new) is Read:
            new.require_covers(pairs.range())
            for at, term, *_ in new.sources:
                if not (there := pairs.apply_range(at)).is_empty():
                    with self._stepping(partial(_before, Map.apply_range, at, pairs)):
                        self.compare(old, term, sets.coalesced(there))
        else:
            self._by_structure(old, new, pairs)

    # Operations

    def _by_structure(self, old: Term, new: Term, pairs: Map) -> None:
        if type(old) is Apply and type(new) is Apply and terms.label_of(old) == terms.label_of(new):
            self._by_operands(old, new, pairs)
        elif (unequal := self._unequal(old, new, pairs)) is not None:
            self.fail(old, new, unequal)

    def _unequal(self, old: Term, new: Term, pairs: Map) -> Map | None:
        match old, new:
            case Number(a), Number(b) if repr(a) == repr(b) or (self.real and a == b):
                return None
            case terms.Unwritten(), terms.Unwritten() if self._mode.unselected:
                return None
            case Input(a), Input(b) if a == b and pairs.dim(Dim.in_) == pairs.dim(Dim.out):
                equal = Map.identity(pairs.get_space())
            case ((Index() | Number(int())), (Index() | Number(int()))):
                values = _values(old, pairs.domain()), _values(new, pairs.range())
                equal = values[0].apply_range(values[1].reverse())
            case _:
                return pairs
        return None if pairs.is_subset(equal) else pairs.subtract(equal)

    def _by_operands(self, old: Apply, new: Apply, pairs: Map) -> None:
        is_flattened = old.operator in terms.ASSOCIATIVE and self._may_rescue(old, new)
        enclosing = terms.label_of(old) if is_flattened else None
        inside = self._mode._replace(barred=(), enclosing=enclosing)

        def in_order(operands: Sequence[Term], mode: _Mode) -> None:
            for place, (a, b) in enumerate(zip(old.operands, operands, strict=True)):
                is_arm = old.operator == terms.SELECT and place > 0
                with self._in_mode(mode._replace(unselected=True) if is_arm else mode):
                    self.compare(a, b, pairs)

        if not self._commutes(old):
            in_order(new.operands, inside)
        elif failure := self.failure(partial(in_order, new.operands, inside)):
            swapped = partial(in_order, new.operands[::-1], inside._replace(rescues=()))
            if other := self.failure(swapped):
                raise max(failure, other, key=Mismatch.nearness)
        if new.guards is not None and old.guards is not None and self._runs_too(old, new, pairs):
            self._note(self.matched, (new, pairs.range()))

    def _commutes(self, term: Apply) -> bool:
        """A float's `max(a, b)` is `a > b ? a : b`, which NaN tells from `max(b, a)`."""
        if term.operator in (Op.MIN, Op.MAX):
            return self.real or not term.dtype.is_float
        return term.operator in terms.ASSOCIATIVE or term.operator in (Op.EQ, Op.NE)

    def _runs_too(self, old: Apply, new: Apply, pairs: Map) -> bool:
        """Whether each condition on data that OLD's operation is under holds where NEW's runs."""
        return all(
            any(
                holds == also and not self.failure(partial(self.compare, test, other, pairs))
                for other, also in new.guards or ()
            )
            for test, holds in old.guards or ()
        )


def _unwrapped(term: Term) -> Term:
    """An operation that has no special cases."""
    if type(term) is Read and term.unfolded and len(term.sources) == 1:
        return term.sources[0].term
    return term


def _accumulates(goal: tuple[Term, Term]) -> bool:
    return any(type(x) is Read and x.reduces for x in goal) or all(map(terms.is_update, goal))


def _is_among(pairs: Map, proved: Sequence[Map]) -> bool:
    """One pair tells most goals apart, and far more quickly."""
    one = sets.one_pair(pairs) if proved else pairs
    return any(not one.is_disjoint(known) and pairs.is_subset(known) for known in proved[::-1])


def _split(
    choice: Choice, inside: Callable[[Set], Map], outside: Callable[[Set], Map]
) -> list[tuple[Term, Map]]:
    arms = (choice.then, inside(choice.taken)), (choice.otherwise, outside(choice.taken))
    return [(arm, sets.coalesced(part)) for arm, part in arms if not part.is_empty()]


def _values(term: Term, points: Set) -> Map:
    if type(term) is Index:
        return term.value
    assert type(term) is Number
    anything = Map.from_domain(points).add_dims(Dim.out, 1)
    return anything.fix_val(Dim.out, 0, sets.literal(int(term.value)))


def _before(apply: Callable[[Map, Map], Map], at: Map, pairs: Map, found: Map) -> Map:
    return apply(found, at.reverse()) & pairs


def _before_rescue(pairs: Map, found: Map) -> Map:
    """A rescue relates points whose first coordinates are those of its own pairs."""
    olds, news = pairs.dim(Dim.in_), pairs.dim(Dim.out)
    if (found.dim(Dim.in_), found.dim(Dim.out)) == (olds, news):
        return found
    goals = found.domain().project_out(Dim.set, olds + news, found.dim(Dim.in_) - olds - news)
    return Map.from_range(goals).move_dims(Dim.in_, 0, Dim.out, 0, olds) & pairs


def _reaching(first: Map, steps: Sequence[tuple[int, ...]], found: Map) -> Map:
    return sets.translated(found, steps) & first if steps else found
