"""What the guard rules' default fixes gain in compiled C.

    python benchmarks/peel.py [KERNEL.tir ...]

With no arguments it times a tail-tiled matmul, which must get three times faster. It exits with 1
if that fails, or if any kernel gets slower beyond noise.
"""

import sys
from pathlib import Path

from tirlint.backends.execution import Inputs
from tirlint.jobs.benchmarking import bench
from tirlint.jobs.fixing import fix_text
from tirlint.jobs.verification import versions
from tirlint.rules.registry import all_rules
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile

RULES = ("redundant-guard", "non-divisible-tile", "guard-in-hot-loop")
NOISE = 0.9
SYMBOL_SIZE = 100

MATMUL = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((200, 200), "float32"), B: T.Buffer((200, 200), "float32"),
         C: T.Buffer((200, 200), "float32")):
    T.func_attr({"tirx.noalias": True})
    for i_0, j_0, k in T.grid(50, 13, 200):
        for i_1 in T.unroll(4):
            for j_1 in range(16):
                if j_0 * 2 + j_1 // 8 < 25:
                    i: T.let[T.int32] = i_0 * 4 + i_1
                    j: T.let[T.int32] = j_0 * 16 + j_1
                    C[i, j] = C[i, j] + A[i, k] * B[k, j]
"""


def meets(name: str, text: str, least: float) -> bool:
    settings = Settings(ignore=tuple(rule.name for rule in all_rules() if rule.name not in RULES))
    fixed = fix_text(text, settings).text
    if fixed == text:
        return least <= 1
    ((old, new),) = versions(SourceFile(name, text), SourceFile("fixed", fixed), settings)
    result = bench([old, new], Inputs(symbols={"n": SYMBOL_SIZE}), "c", seconds=0.5)
    if result.speedup is None or result.difference:
        print(f"{name}: {result.difference or 'it could not be timed'}")
        return False
    ratio = result.speedup
    print(f"{name}: {ratio.median:.2f}x ({ratio.low:.2f} to {ratio.high:.2f})", flush=True)
    return ratio.median >= least


if __name__ == "__main__":
    given = [(path, Path(path).read_text(), NOISE) for path in sys.argv[1:]]
    results = [meets(*kernel) for kernel in given or [("matmul", MATMUL, 3)]]
    sys.exit(not all(results))
