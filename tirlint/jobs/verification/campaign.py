"""Chooses the trials for a pair of functions, runs them, and says what they show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tirlint import ir
from tirlint.analysis.signature import signature
from tirlint.backends import steering, tools
from tirlint.backends.execution import Binding, Fault, FaultKind, Inputs, Number, Outcome, bind
from tirlint.backends.runners import INTERPRETER
from tirlint.backends.samples import Style, candidates
from tirlint.errors import TirlintError
from tirlint.ir import trees
from tirlint.jobs.verification import sizes
from tirlint.jobs.verification.findings import Failure, Verification
from tirlint.jobs.verification.pairing import Pair, Version
from tirlint.jobs.verification.trials import Options, Trials

# In nodes evaluated by one version. Counting work, not time, makes a verdict repeatable.
_INTERPRETER_TRIAL = 150_000_000
_INTERPRETER_BUDGET = 60_000_000
_COMPILED_BUDGET = 30_000_000_000
_FOR_SIZES = 4  # Times more, when there are sizes to try.
_OUTLIER_TRIAL = 2_000_000
_MOST_TRIALS = 200

_SHAPED = (Style.POSITIVE, Style.NEGATIVE, Style.EXTREME, Style.RISING, Style.FALLING, Style.LAST)
_STRICT = (Style.NONFINITE, Style.ZEROS, *[Style.NONFINITE] * 10)

_COMPILED_CHECKS = "no access is out of bounds and no index overflows"
_INTERPRETER_CHECKS = (
    "no access is out of bounds, no index overflows, no unwritten value is used"
    " and no barrier diverges"
)


class _Passed(NamedTuple):
    backend: str
    symbols: dict[str, Number]
    inputs: str  # In words.


class Campaign:
    def __init__(self, old: Version, new: Version, pair: Pair, options: Options) -> None:
        self._old, self._new, self._pair, self._options = old, new, pair, options
        self._trials = Trials(pair, options)
        self._passed: list[_Passed] = []
        self._runners: dict[str, None] = {}
        self._assumptions = dict.fromkeys([*pair.old.assumptions, *pair.new.assumptions])
        self._old_faults: list[Fault] = []
        self._too_large = 0
        self._thresholds = sorted({*steering.thresholds(pair.old), *steering.thresholds(pair.new)})

    def given(self, inputs: Inputs) -> Verification:
        with self._old.file.errors():
            symbols = _named(bind(self._pair.old, inputs))
        backend = self._backend(self._work(symbols))
        return self._verdict(self._trial([inputs], backend, "the given inputs", symbols))

    def generated(self, fixed: Mapping[str, Number]) -> Verification:
        plan = list(self._plan(fixed))
        backend = self._backend(self._work(plan[0][0]))
        budget = _INTERPRETER_BUDGET if backend == INTERPRETER else _COMPILED_BUDGET
        budget *= _FOR_SIZES if any(symbols != plan[0][0] for symbols, _ in plan) else 1
        spent = 0
        for seed, (symbols, style) in enumerate(plan):
            work = max(self._work(symbols), budget // _MOST_TRIALS)
            # Until a trial has passed, OLD may only be waiting for inputs that it accepts.
            if seed and spent + work > (budget if self._passed else 4 * budget):
                self._too_large += 1
                continue
            spent += work
            with self._old.file.errors():
                blank = self._pair.blank(Inputs(symbols=symbols))
            self._assumptions.update(dict.fromkeys(blank.assumptions if not self._passed else ()))
            attempts = candidates(blank, style, seed, self._thresholds)
            if failure := self._trial(attempts, backend, style.value, symbols):
                return self._verdict(failure)
        return self._verdict(None)

    def _plan(self, fixed: Mapping[str, Number]) -> Iterator[tuple[dict[str, Number], Style]]:
        """The most telling trials come first, since the budget may not last."""
        old, new = self._pair.old, self._pair.new
        shared = set(self._pair.symbols.values())
        symbols = [
            *sizes.free_symbols(old),
            *(v for v in sizes.free_symbols(new) if v not in shared),
        ]
        usual, *others = sizes.assignments(symbols, fixed, sizes.tiles(old, new))
        floats = any(buffer.dtype.is_float for buffer in self._pair.buffers)
        strict = _STRICT if self._options.strict_float and floats else ()
        thresholds = [Style.THRESHOLDS] * 2 if self._thresholds else []
        free = [var for var in symbols if var.name not in fixed]
        outliers = [{**usual, **outlier} for outlier in sizes.outliers(old, new, free)]
        yield from ((usual, style) for style in (Style.WIDE, *strict[:2], Style.SMALL, *thresholds))
        yield from ((symbols, Style.WIDE) for symbols in others)
        yield from ((usual, style) for style in (*_SHAPED, *strict[2:]))
        yield from ((s, Style.WIDE) for s in outliers if self._work(s) <= _OUTLIER_TRIAL)
        yield from ((symbols, Style.SMALL) for symbols in others)
        yield from ((usual, style) for style in (Style.WIDE, Style.SMALL))

    def _work(self, named: Mapping[str, Number]) -> int:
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
            if not (failure or self._passed) and self._looks_for_early_races(backend):
                failure = self._trials.early_race(old, new)
            if failure:
                return replace(failure, inputs=what, symbols=_named(old))
        self._passed.append(_Passed(backend, _named(old), what))
        return None

    def _looks_for_early_races(self, backend: str) -> bool:
        outgrown = self._options.backend == "auto" and backend != INTERPRETER
        return outgrown and _is_concurrent(self._pair.new)

    def _verdict(self, failure: Failure | None) -> Verification:
        if self._trials.infer_barriers:
            self._assumptions["OLD prints no barriers, so both got those that TVM adds"] = None
        found = Verification(
            self._pair.old.name,
            failure,
            len(self._passed) + bool(failure),
            tuple(self._runners),
            assumptions=tuple(self._assumptions),
        )
        if failure:
            return found
        if not self._passed:
            fault = self._old_faults[0]
            raise TirlintError(
                f"{self._old.place(fault.span)}: OLD faults on every input that was tried, so "
                f"there is nothing to compare with: {fault.kind}: {fault.message}"
            )
        return self._with_claims(found)

    def _with_claims(self, found: Verification) -> Verification:
        backend = self._passed[0].backend
        at = _at_sizes([trial.symbols for trial in self._passed])
        inputs = "; ".join(dict.fromkeys(trial.inputs for trial in self._passed))
        closeness = f"within {self._options.tolerance:g}" if self._options.tolerance else "equal"
        tested = [f"the results are {closeness}{at} on {inputs}"]
        proved, missed = [], self._missed_by(backend)
        faults = _INTERPRETER_CHECKS if backend == INTERPRETER else _COMPILED_CHECKS
        if backend == INTERPRETER and _is_concurrent(self._pair.new):
            tested.append("no threads or parallel iterations race")
        if backend != "cuda" or not tools.gpu():
            if _is_oblivious(self._pair.new):
                proved.append(f"whatever the data{at}, {faults}")
            else:
                tested.append(faults)
        unchecked = [f"{missed}: `--backend {INTERPRETER}` checks them"] if missed else []
        if self._old_faults:
            kinds = ", ".join(dict.fromkeys(fault.kind for fault in self._old_faults))
            unchecked.append(f"{len(self._old_faults)} inputs on which OLD faults ({kinds})")
        if self._too_large:
            unchecked.append(f"{self._too_large} more inputs, which would have taken too long")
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
        if self._looks_for_early_races(backend):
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


def _is_oblivious(function: ir.Function) -> bool:
    """Whether every run at one size takes the same path and touches the same cells."""
    roots = list(steering.indexes_and_guards(function))
    for node in trees.walk(function):
        if type(node) is ir.Select:
            roots.append(node.condition)
        elif type(node) is ir.Binary and node.op in (ir.Op.AND, ir.Op.OR):
            roots.append(node.left)
    return steering.sources(function, roots, arrays=True).isdisjoint(signature(function).buffers)


def _is_concurrent(function: ir.Function) -> bool:
    kinds = {loop.kind for loop in trees.find(ir.For, function)}
    return bool(kinds & {ir.LoopKind.PARALLEL, ir.LoopKind.THREAD})
