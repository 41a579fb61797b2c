"""Runs as many trials as the budget allows, and says what they show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.signature import signature
from tirlint.backends import control_inputs, runners, tools
from tirlint.backends.execution import Binding, Fault, FaultKind, Inputs, Number, Outcome, bind
from tirlint.backends.runners import INTERPRETER
from tirlint.backends.samples import InputStyle, candidates
from tirlint.errors import TirlintError
from tirlint.ir import trees
from tirlint.jobs.verification import sizes
from tirlint.jobs.verification.findings import Failure, Verification
from tirlint.jobs.verification.pairing import Version, VersionPair
from tirlint.jobs.verification.test_plan import (
    NONFINITE,
    THRESHOLDS,
    InputPlan,
    InputRecipe,
    Symbols,
)
from tirlint.jobs.verification.trials import TrialOptions, Trials
from tirlint.proof.equivalence.readings import HOLES
from tirlint.proof.equivalence.safety import INFERRED_BARRIERS
from tirlint.rules.wording import counted

# In nodes evaluated by one version. Counting work, not time, makes a verdict repeatable.
_INTERPRETER_TRIAL = 150_000_000
_INTERPRETER_BUDGET = 60_000_000
_COMPILED_BUDGET = 30_000_000_000
_EXTRA_BUDGET = 10_000_000_000  # Compiled: after the interpreter's, or after a benchmark.
_EMULATED = 30  # Times less, for an emulator.
_FOR_SIZES = 4  # Times more, when there are sizes to try.
_OUTLIER_TRIAL = 2_000_000
_MOST_TRIALS = 200

_COMPILED_CHECKS = "no access is out of bounds and no index overflows"
_INTERPRETER_CHECKS = (
    "no access is out of bounds, no index overflows, no unwritten value is used"
    " and no barrier diverges"
)


class OldFaults(TirlintError):
    """On most of the inputs, so that nothing is checked."""


class _Passed(NamedTuple):
    backend: str
    symbols: dict[str, Number]
    inputs: str  # In words.


class DifferentialTest:
    def __init__(
        self, old: Version, new: Version, pair: VersionPair, options: TrialOptions
    ) -> None:
        self._old, self._new, self._pair, self._options = old, new, pair, options
        self._trials = Trials(pair, options)
        self._passed: list[_Passed] = []
        self._runners: dict[str, None] = {}
        self._assumptions = dict.fromkeys(pair.assumptions)
        self._old_faults: list[Fault] = []
        self._rejected: list[Symbols] = []  # The sizes at which it faulted.
        self._too_long: list[str] = []  # The inputs of each trial that was left out.
        self._spent = Counter[str]()  # By back end.
        self._first: tuple[Binding, ...] = ()  # Both versions, in the first trial that passed.
        self._seeds = count()

    def given(self, inputs: Inputs) -> Verification:
        with self._old.file.errors():
            symbols = _named(bind(self._pair.old, inputs))
        backend = self._backend(self.work(symbols))
        return self._verdict(self._trial([inputs], backend, "the given inputs", symbols))

    def generated(self, fixed: Symbols) -> Verification:
        plan = self._plan(fixed)
        backend = self._backend(self.work(plan.sizes[0]))
        budget = _INTERPRETER_BUDGET if backend == INTERPRETER else _COMPILED_BUDGET
        budget *= _FOR_SIZES if len(plan.sizes) > 1 else 1
        usual = plan.sizes[0]
        self._spent[backend] = self.work(usual)
        failure = self._try(InputRecipe(usual, InputStyle.WIDE), backend)
        if not (failure or self._passed):  # OLD may take whole tiles only.
            for symbols in (s for s in plan.sizes[1:] if min(s.values()) > 1):
                if self._affords(self.work(symbols), backend, budget):
                    failure = self._try(InputRecipe(symbols, InputStyle.WIDE), backend)
                if failure or self._passed:
                    usual = symbols
                    break
        for recipe in plan.recipes(usual, self._blank(usual), self._options.strict_float):
            if failure:
                break
            is_usual = recipe.symbols == usual
            if not is_usual and recipe.symbols in self._rejected:
                continue
            work = self.work(recipe.symbols)
            if recipe.if_cheap and work > _OUTLIER_TRIAL:
                self._too_long.append("a large size")
            elif self._affords(work, backend, budget):
                failure = self._try(recipe, backend)
            elif is_usual and self._can_compile and self._affords(work, "c", _EXTRA_BUDGET):
                failure = self._try(recipe, "c")
            else:
                self._too_long.append(recipe.inputs)
        return self._verdict(failure)

    def edges(self, symbols: Symbols, backend: str, emulated: bool) -> Verification:
        """What small whole numbers do not show, for a caller that has compared those."""
        budget = _EXTRA_BUDGET // (_EMULATED if emulated else 1)
        edges = list(self._plan(symbols).edges(symbols, self._blank(symbols)))
        nodes = trees.walk(self._pair.old, self._pair.new)
        rounds = any(isinstance(node, ir.Expr) and node.dtype.is_float for node in nodes)
        plain = InputRecipe(symbols, InputStyle.QUARTERS if rounds else InputStyle.WIDE)
        for recipe in (*edges[:2], plain, *edges[2:]):
            if not self._affords(self.work(symbols), backend, budget):
                self._too_long.append(recipe.inputs)
            elif failure := self._try(recipe, backend):
                return self._found(failure)
        return replace(self._found(None), unchecked=tuple(self._skipped()))

    def _plan(self, fixed: Symbols) -> InputPlan:
        return InputPlan(self._pair, fixed, exact=not self._options.closeness)

    def _affords(self, work: int, backend: str, budget: int) -> bool:
        """If so, the work counts as spent."""
        # Until a trial has passed, OLD may only be waiting for inputs that it accepts.
        patience = 4 if self._old_faults and not self._passed else 1
        total = self._spent[backend] + max(work, budget // _MOST_TRIALS)
        if total <= patience * budget:
            self._spent[backend] = total
        return total <= patience * budget

    @cached_property
    def _can_compile(self) -> bool:
        """Whether C can take over from the interpreter, with the same meaning."""
        if self._options.backend != "auto" or self._trials.infer_barriers:
            return False
        if not self._passed or self._passed[0].backend != INTERPRETER:
            return False
        try:
            for binding in self._first:
                runners.program(binding, "c", self._options.running, timing=False)
        except TirlintError:
            return False  # The trials that needed it are reported as not checked.
        return True

    def _blank(self, symbols: Symbols) -> Binding:
        with self._old.file.errors():
            return self._pair.blank(Inputs(symbols=symbols))

    def _try(self, recipe: InputRecipe, backend: str) -> Failure | None:
        blank = self._blank(recipe.symbols)
        self._assumptions.update(dict.fromkeys(blank.assumptions if not self._passed else ()))
        attempts = candidates(blank, recipe.style, next(self._seeds), recipe.planted)
        return self._trial(attempts, backend, recipe.inputs, recipe.symbols)

    def work(self, named: Mapping[str, Number]) -> int:
        old = {
            var: named[var.name] for var in signature(self._pair.old).symbols if var.name in named
        }
        new = {self._pair.symbols[var]: n for var, n in old.items() if var in self._pair.symbols}
        return max(sizes.work(self._pair.old, old), sizes.work(self._pair.new, new))

    def _backend(self, work: int) -> str:
        if self._options.backend != "auto":
            return self._options.backend
        return INTERPRETER if work <= _INTERPRETER_TRIAL else "c"

    def _accepted(
        self, attempts: Iterable[Inputs], backend: str
    ) -> tuple[Inputs, Binding, Outcome] | None:
        """OLD's run on the first of these inputs that it does not fault on."""
        with self._old.file.errors(self._old.unit):
            for inputs in attempts:
                binding = bind(self._pair.old, inputs)
                outcome = self._trials.run_old(binding, backend)
                if (fault := outcome.fault) is None:
                    return inputs, binding, outcome
                if fault.kind is FaultKind.TIMEOUT:
                    break
        assert fault is not None
        self._old_faults.append(fault)
        return None

    def _trial(
        self, attempts: Iterable[Inputs], backend: str, what: str, symbols: Mapping[str, Number]
    ) -> Failure | None:
        if (accepted := self._accepted(attempts, backend)) is None:
            self._rejected.append(symbols)
            return None
        inputs, old, expected = accepted
        self._runners[expected.runner] = None
        extra = Inputs(inputs.arrays, {**symbols, **inputs.symbols})
        try:
            new = bind(self._pair.new, self._pair.for_new(old, extra))
        except TirlintError as error:
            return Failure("different-signature", f"NEW does not take OLD's inputs: {error}")
        with self._new.file.errors(self._new.unit):
            failure = self._trials.failure(old, expected, new, backend)
            outgrown = self._options.backend == "auto" and backend != INTERPRETER
            if outgrown and not (failure or self._passed) and _is_concurrent(self._pair.new):
                failure = self._trials.early_race(old, new)
            if failure:
                return replace(failure, inputs=what, symbols=_named(old))
        self._first = self._first or (old, new)
        self._passed.append(_Passed(backend, _named(old), what))
        return None

    def _found(self, failure: Failure | None) -> Verification:
        assumptions = [*self._assumptions]
        if self._trials.infer_barriers:
            assumptions.append(INFERRED_BARRIERS)
        if self._trials.dropped_holes:
            assumptions.append(HOLES)
        trials, name = len(self._passed) + bool(failure), self._pair.old.name
        return Verification(
            name, failure, trials, tuple(self._runners), assumptions=tuple(assumptions)
        )

    def _verdict(self, failure: Failure | None) -> Verification:
        if failure:
            return self._found(failure)
        faults, passed = len(self._old_faults), len(self._passed)
        if faults > passed:
            fault = self._old_faults[0]
            some = f"{faults} of the {faults + passed} inputs that were"
            share = some if passed else "every input that was"
            raise OldFaults(
                f"{self._old.place(fault.span)}: OLD faults on {share} tried, so the results "
                f"are not checked: {fault.kind}: {fault.message}"
            )
        return self._with_claims(self._found(None))

    def _skipped(self) -> Iterator[str]:
        if self._old_faults:
            kinds = ", ".join(dict.fromkeys(fault.kind for fault in self._old_faults))
            yield f"{counted(len(self._old_faults), 'input')} on which OLD faults ({kinds})"
        if self._too_long:
            edges = [aim for aim in (NONFINITE, THRESHOLDS) if aim in self._too_long]
            among = f", with {' and with '.join(edges)} among them" if edges else ""
            inputs = counted(len(self._too_long), "more input")
            yield f"{inputs}, which would have taken too long{among}"

    def _with_claims(self, found: Verification) -> Verification:
        backend = self._passed[0].backend
        at = _at_sizes([trial.symbols for trial in self._passed])
        inputs = "; ".join(dict.fromkeys(trial.inputs for trial in self._passed))
        closeness = f"within {self._options.closeness:g}" if self._options.closeness else "equal"
        tested = [f"the results are {closeness}{at} on {inputs}"]
        proved, missed = [], self._missed_by(backend)
        faults = _INTERPRETER_CHECKS if backend == INTERPRETER else _COMPILED_CHECKS
        if backend == INTERPRETER and _is_concurrent(self._pair.new):
            tested.append("no threads or parallel iterations race")
        if backend != "cuda" or not tools.gpu():
            if is_oblivious(self._pair.new):
                proved.append(f"whatever the data{at}, {faults}")
            else:
                tested.append(faults)
        unchecked = [f"{missed}: `--backend {INTERPRETER}` checks them"] if missed else []
        unchecked += self._skipped()
        unchecked += self._pair.unchecked
        return replace(
            found, proved=tuple(proved), tested=tuple(tested), unchecked=tuple(unchecked)
        )

    def _missed_by(self, backend: str) -> str | None:
        """The faults that this back end does not look for."""
        if backend == INTERPRETER:
            return None
        if backend == "cuda" and tools.gpu():
            return "bounds, overflow, uninitialized reads and races"
        if backend == "cuda":
            return "uninitialized reads and races between parallel iterations"
        if self._trials.sought_early_races:
            return "uninitialized reads and races after the first iterations"
        return "uninitialized reads and races"


def _named(binding: Binding) -> dict[str, Number]:
    return {var.name: value for var, value in binding.symbols.items()}


def _at_sizes(tried: list[dict[str, Number]]) -> str:
    rows = sorted({tuple(symbols.values()) for symbols in tried})
    if rows == [()]:
        return ""
    if len(tried[0]) == 1:
        return f" at {next(iter(tried[0]))} = {', '.join(f'{row[0]:g}' for row in rows)}"
    if len(rows) == 1:
        return " at " + ", ".join(f"{name} = {value:g}" for name, value in tried[0].items())
    return f" at {len(rows)} choices of {', '.join(tried[0])}"


def is_oblivious(function: ir.Function) -> bool:
    """Whether every run at one size takes the same path and touches the same cells."""
    roots = list(control_inputs.indexes_and_guards(function))
    for node in trees.walk(function):
        if type(node) is ir.Select:
            roots.append(node.condition)
        elif type(node) is ir.Binary and node.op in (ir.Op.AND, ir.Op.OR):
            roots.append(node.left)
    return control_inputs.sources(function, roots, arrays=True).isdisjoint(
        signature(function).buffers
    )


def _is_concurrent(function: ir.Function) -> bool:
    kinds = {loop.kind for loop in trees.find(ir.For, function)}
    return bool(kinds & {ir.LoopKind.PARALLEL, ir.LoopKind.THREAD})
