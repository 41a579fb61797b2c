"""What the default `fix` gains in compiled C, and how often the cost estimate agrees.

    python benchmarks/fixes.py [FILE.tir ...]

With no arguments it takes the examples. Kernels that bind threads, or that `fix` leaves alone,
are passed over. It exits with 1 if a kernel gets slower beyond noise, or its results change.
"""

import statistics
import sys
from pathlib import Path

import tirlint
from tirlint import syntax
from tirlint.analysis.kernel import Kernel
from tirlint.backends.execution import Inputs
from tirlint.jobs.benchmarking import bench
from tirlint.jobs.verification import versions
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile

NOISE = 0.9
CLEAR_DIFFERENCE = 1.2
SYMBOL_SIZE = 250


def measured(path: Path) -> tuple[float, float] | None:
    """The speed-up, as timed and as estimated."""
    text = path.read_text(encoding="utf-8")
    kernel, *others = map(Kernel, syntax.parse(text))
    if others or kernel.binds_threads or (fixed := tirlint.fix(text)) == text:
        return None
    ((old, new),) = versions(SourceFile(str(path), text), SourceFile("fixed", fixed), Settings())
    sizes = {symbol.name: SYMBOL_SIZE for symbol in kernel.symbols}
    result = bench([old, new], Inputs(symbols=sizes), "c", seconds=1)
    if result.speedup is None or result.difference:
        sys.exit(f"{path}: {result.difference or 'it could not be timed'}")
    (pair,) = tirlint.diff(text, fixed, target="host", threads=1).pairs
    ratio, estimate = result.speedup, pair.old.cost / pair.new.cost
    spread = f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"
    print(f"| {path.parent.name}/{path.stem} | {spread} | {estimate:.2f} |", flush=True)
    return ratio.median, estimate


def main(paths: list[Path]) -> int:
    print("| Kernel | Times faster | Estimated |\n|---|--:|--:|")
    results = [result for path in paths if (result := measured(path))]
    clear = [(a, b) for a, b in results if max(a, 1 / a) > CLEAR_DIFFERENCE]
    agreed = sum(estimate > 1 if timed > 1 else estimate < 1 for timed, estimate in clear)
    slowest = min(timed for timed, _ in results)
    mean = statistics.geometric_mean(timed for timed, _ in results)
    print(f"\n{len(results)} kernels: {mean:.1f} times faster on average, {slowest:.2f} at worst.")
    print(f"The estimate picks the faster in {agreed} of the {len(clear)} that differ by over 20%.")
    return int(slowest < NOISE)


if __name__ == "__main__":
    examples = sorted((Path(__file__).parents[1] / "examples").glob("*.tir"))
    sys.exit(main([Path(name) for name in sys.argv[1:]] or examples))
