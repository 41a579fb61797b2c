"""What must hold of any kernel: its fix computes the same, and its errors are real."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from tirlint import ir, syntax
from tirlint.backends import interpreter
from tirlint.backends.execution import Inputs, bind
from tirlint.backends.samples import InputStyle, candidates
from tirlint.errors import TirlintError
from tirlint.jobs.checking import CHECK
from tirlint.jobs.fixing import fix_text
from tirlint.jobs.verification import sizes, verify, versions
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile

MAX_WORK = 1_000_000
_ABOUT_NAMES = (
    "ambiguous-name",
    "unbound-variable",
)  # The interpreter takes any name for a symbol.


@dataclass(frozen=True)
class Trial:
    runs: bool  # Whether the interpreter accepts the kernel, so that its fixes were compared.
    rules: frozenset[str]  # Those that changed it.


def _accepted(function: ir.Function, symbols: dict, style: InputStyle, seed: int) -> Inputs | None:
    if sizes.work(function, {}) > MAX_WORK:
        return None
    with suppress(TirlintError):  # The interpreter refuses what it cannot run.
        blank = bind(function, Inputs(symbols=symbols), partial=True)
        if sum(array.size for array in blank.arrays.values()) <= MAX_WORK:
            for inputs in candidates(blank, style, seed):
                if interpreter.run(bind(function, inputs), seconds=5).fault is None:
                    return inputs
    return None


def accepted_inputs(function: ir.Function) -> Inputs | None:
    """Some on which it does not fault."""
    symbols = {symbol.name: 13 for symbol in sizes.free_symbols(function)}
    return _accepted(function, symbols, InputStyle.WIDE, 0)


def inputs_to_try(text: str, lengths: Sequence[int], strict_float: bool) -> Iterator[Inputs | None]:
    """Inputs for each length of the symbols, or None where the kernel faults on all of them."""
    (function,) = syntax.parse(text)
    symbols = [symbol.name for symbol in sizes.free_symbols(function)]
    styles = [InputStyle.WIDE] + [InputStyle.NONFINITE, InputStyle.ZEROS] * strict_float
    for seed, length in enumerate(lengths if symbols else lengths[:1]):
        for style in styles:
            yield _accepted(function, dict.fromkeys(symbols, length), style, seed)


def assert_sound(
    text: str, lengths: Sequence[int] = (13, 0, 1, 8), *, strict_float=False, singly=True
) -> Trial:
    """With `singly`, `--dma` and each rule also fix alone, as an earlier fix may hide a mistake."""
    attempts = list(inputs_to_try(text, lengths, strict_float))
    accepted = [inputs for inputs in attempts if inputs is not None]
    findings = CHECK.on_text(text, Settings()).findings
    errors = [f for f in findings if f.severity == "error" and f.rule not in _ABOUT_NAMES]
    # The interpreter lets a racing store pass if it changes nothing, as a repeated one does.
    lines = [line.strip() for line in text.splitlines()]
    errors = [
        e for e in errors if e.rule != "missing-barrier" or lines.count(lines[e.line - 1]) == 1
    ]
    assert not (errors and accepted == attempts), f"a false error: {errors[0].message}"
    compared, rules = {text}, set()
    default = Settings(strict_float=strict_float)
    choices = [default, replace(default, select=("all",))]
    if singly:
        fixable = sorted({finding.rule for finding in findings if finding.fixable})
        choices += [replace(default, select=(rule,)) for rule in fixable]
        choices.append(replace(default, dma={"local": "dma", "shared": "dma"}))
    for settings in choices:
        fixed = fix_text(text, settings)
        rules |= {change.rule for change in fixed.applied}
        if fixed.text not in compared:
            compared.add(fixed.text)
            (pair,) = versions(SourceFile("old", text), SourceFile("new", fixed.text), settings)
            for inputs in accepted:
                failure = verify(*pair, settings, inputs, backend="interp").failure
                assert failure is None, f"{failure.kind}: {failure.message}\n{fixed.text}"
            assert fix_text(fixed.text, settings).text == fixed.text, "a second fix changes it"
    return Trial(bool(accepted), frozenset(rules))


def chosen_seeds(default: range) -> range:
    given = os.environ.get("TIRLINT_SEEDS")
    return range(*map(int, given.split(":"))) if given else default


@contextmanager
def noting(seed: int, text: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text}")
        raise
