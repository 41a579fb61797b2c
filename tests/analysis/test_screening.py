"""The screen clears no pair of accesses that isl finds two workers to meet in."""

from itertools import product

import pytest
from support.interleaved import concurrent_kernel
from support.kernels import kernel_of, script
from support.soundness import chosen_seeds, noting

from tirlint.analysis.conflicts.forks import forks
from tirlint.analysis.conflicts.pairs import Pairs
from tirlint.analysis.conflicts.races import contested
from tirlint.analysis.conflicts.screening import Screen


def test_what_is_cleared_never_meets():
    cleared = 0
    for seed in chosen_seeds(range(60)):
        kernel = kernel_of(text := concurrent_kernel(seed))
        with noting(seed, text):
            for fork in forks(kernel):
                pairs = Pairs(kernel, fork)
                for accesses in contested(kernel, fork).values():
                    doubts = Screen(kernel).suspects(fork, accesses)
                    for pair in product(accesses, repeat=2):
                        if pair[0].is_store and pair not in doubts:
                            cleared += 1
                            meeting = pairs.meeting(*pair)
                            assert pairs.by_two_workers(*pair, meeting, fork.axes).is_empty()
    assert cleared > 100


@pytest.mark.parametrize(
    ("index", "guard", "is_clear"),
    [
        ("t // 8 * 100 + t % 8 // 2 * 20 + t % 2 * 10 + j", "True", True),
        ("t // 8 * 100 + t % 8 // 4 * 20 + t % 2 * 10 + j", "True", False),
        ("t // 4 * 32 + (t // 16 + t % 4 // 2) % 2 * 16 + (t % 16 // 8 + t % 2) % 2 * 8 + j", "True", True),
        ("t // 4 * 32 + (t // 16 + t % 4) % 2 * 8 + j", "True", False),
        ("t // 8 * 64 + (t % 8 ^ t // 8) * 8 + j", "True", True),
        ("j * 30 + t", "t // 2 < 15", True),
        ("j * 30 + t", "t // 2 <= 15", False),
    ],
)  # fmt: skip
def test_digits_swizzles_and_tails(index, guard, is_clear):
    body = f"for t in T.parallel(32):\n for j in range(8):\n  if {guard}:\n   B[{index}] = t"
    kernel = kernel_of(script(body, B=512))
    (fork,) = forks(kernel)
    assert (not Screen(kernel).suspects(fork, kernel.accesses)) == is_clear
