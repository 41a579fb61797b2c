from itertools import combinations
from random import Random

from tirlint.arith import sets
from tirlint.arith.progressions import Progression, connected, meeting


def drawn(random):
    """A progression and its numbers. Its ends need not be among them."""
    low, step, constant = random.randint(-20, 20), random.randint(0, 6), random.randint(-20, 20)
    high = low + random.randint(0, 12)
    low, high = (low, high) if step else (constant, constant)
    numbers = {x for x in range(low, high + 1) if not step or (x - constant) % step == 0}
    return Progression(low, high, step, constant), numbers


def test_no_pair_that_shares_a_number_is_missed():
    cleared = 0
    for random in map(Random, range(300)):
        unit, ranges = random.choice([1, 4, 6]), []
        for _ in range(8):
            start, step = random.randint(-30, 30), unit * random.randint(0, 3)
            ranges.append((step, [start + step * n for n in range(random.randint(1, 4))]))
        found = meeting([Progression(xs[0], xs[-1], step, xs[-1]) for step, xs in ranges])
        for (_, xs), near in zip(ranges, found, strict=True):
            assert {at for at, (_, ys) in enumerate(ranges) if set(xs) & set(ys)} <= set(near)
            cleared += len(ranges) - len(near)
    assert cleared > 300 * 8 * 4


def test_unrolled_indexes_meet_only_themselves():
    interleaved = [Progression(n, n + 700, 100, n) for n in range(100)]
    side_by_side = [Progression(n * 8, n * 8 + 7, 1, n * 8) for n in range(100)]
    assert meeting(interleaved) == meeting(side_by_side) == [[n] for n in range(100)]


def test_two_that_share_a_number_may_meet_and_are_connected():
    apart = 0
    for random in map(Random, range(300)):
        progressions, numbers = zip(*(drawn(random) for _ in range(6)), strict=True)
        groups = connected(progressions)
        assert sorted(at for group in groups for at in group) == list(range(6))
        for a, b in combinations(range(6), 2):
            apart += not progressions[a].may_meet(progressions[b])
            if numbers[a] & numbers[b]:
                assert progressions[a].may_meet(progressions[b])
                assert any({a, b} <= set(group) for group in groups)
    assert apart > 300 * 10


def test_a_set_lies_within_its_progression():
    def of(conditions):
        return sets.progression(sets.Set(f"[n] -> {{ [y, x] : 0 <= y < 4 and ({conditions}) }}"), 1)

    assert of("x = 8y + 3") == (3, 27, 1, 3)
    assert of("x mod 4 = 1 and 0 <= x < 20") == (1, 17, 4, 1)
    assert of("x mod 4 = 1 and 0 <= x < 20 or x = 3").step in (1, 2)
    assert of("(x - n) mod 4 = 1 and 0 <= x < 20") == (0, 19, 1, 0)
    assert of("x = 0 or 5 <= x < n").high > 2**62
