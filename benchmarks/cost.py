"""How well the cost model predicts the times that `cost_kernels.py` took.

    python benchmarks/cost.py TIMINGS.jsonl [--target NAME] [--fit]

`--fit` prints the prices that suit these timings best, for `analysis/cost/cpu.py`.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tirlint import syntax
from tirlint.analysis.cost import cpu
from tirlint.analysis.cost.machines import DEFAULT_CPU, machine_named
from tirlint.elaboration import analysable
from tirlint.settings import Settings, Thresholds


class Problem(NamedTuple):
    operator: str
    forecasts: list[cpu.Forecast]
    seconds: np.ndarray

    def errors(self, prices: Mapping[str, float]) -> np.ndarray:
        """The logarithm of each estimate over its time."""
        cycles = [sum(x.cycles for x in cpu.charges(each, prices)) for each in self.forecasts]
        return np.log(np.array(cycles) / self.forecasts[0].machine.hertz / self.seconds)


def problems(path: Path, target: str) -> list[Problem]:
    machine, found = replace(machine_named(target), cores=1), []  # They were timed on one thread.
    for line in map(json.loads, path.read_text().splitlines()):
        units = (syntax.outline(text).units[0] for text in line["seconds"])
        forecasts = [cpu.forecast(analysable(unit, Settings()), machine) for unit in units]
        found.append(Problem(line["operator"], forecasts, np.array([*line["seconds"].values()])))
    return found


def least_squares(errors: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> np.ndarray:
    """Gauss-Newton with Cauchy's weights, so that a wrong forecast of the compiler counts little.

    A weak pull towards the start holds what the timings do not decide.
    """
    point, step, pull = start, 0.02, 0.5 * np.eye(len(start))
    for _ in range(8):
        now = errors(point)
        slopes = np.stack([(errors(point + step * x) - now) / step for x in np.eye(len(point))], 1)
        weights = 1 / np.sqrt(1 + (now / 0.3) ** 2)
        rows = np.vstack([slopes * weights[:, None], pull])
        wanted = np.concatenate([-now * weights, pull @ (start - point)])
        point = point + np.clip(np.linalg.lstsq(rows, wanted)[0], -1, 1)
    return point


def fitted(timed: Sequence[Problem]) -> dict[str, float]:
    def prices(logarithms: np.ndarray) -> dict[str, float]:
        return dict(zip(cpu.PRICES, np.exp(logarithms).tolist(), strict=True))

    def errors(logarithms: np.ndarray) -> np.ndarray:
        return np.concatenate([problem.errors(prices(logarithms)) for problem in timed])

    best = prices(least_squares(errors, np.log([*cpu.PRICES.values()])))
    return {name: float(f"{price:.2g}") for name, price in best.items()}


def summary(timed: Sequence[Problem], prices: Mapping[str, float]) -> str:
    counts, factors = Counter[object](), []
    for problem in timed:
        errors = problem.errors(prices)
        factors += np.exp(np.abs(errors)).tolist()
        both = zip(problem.seconds, problem.seconds * np.exp(errors), strict=True)
        for (old, old_estimate), (new, new_estimate) in permutations(both, 2):
            kind = "slower" if new >= 2 * old else "harmless" if new <= old else "between"
            counts[kind] += 1
            counts[kind, "fails"] += new_estimate > old_estimate * (1 + Thresholds().cost / 100)
    shares = [counts[kind, "fails"] / max(counts[kind], 1) for kind in ("slower", "harmless")]
    return (
        f"{len(factors):,} | {np.median(factors):.2f} | {np.mean(np.array(factors) <= 2):.0%} | "
        f"{shares[0]:.0%} of {counts['slower']:,} | {shares[1]:.0%} of {counts['harmless']:,}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--target", default=DEFAULT_CPU)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    timed, prices = problems(arguments.timings, arguments.target), cpu.PRICES
    if arguments.fit:
        print(prices := fitted(timed))
    print(
        "| Operator | Kernels | Median error | Within 2x | Twice as slow: fail | No slower: fail |"
    )
    for name in dict.fromkeys(problem.operator for problem in timed):
        print(f"| {name} | {summary([x for x in timed if x.operator == name], prices)} |")
    print(f"| all | {summary(timed, prices)} |")


if __name__ == "__main__":
    main()
