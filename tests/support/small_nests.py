"""Random nests that are small enough to enumerate."""

from itertools import combinations, product
from random import Random

from support.kernels import kernel_of, script

NAMES = "ijk"


class RandomNest:
    """Three loops around `if guard: A[written] = A[read] + 1`."""

    def __init__(self, seed):
        random = Random(seed)

        def index():
            scales = [random.choice([0, 1, 2, 3, 4, 12, -1]) for _ in NAMES]
            terms = " + ".join(f"{name} * {n}" for name, n in zip(NAMES, scales, strict=True))
            total = f"({terms} + {random.randrange(12, 16)})"
            return total + random.choice(["", "", "", " // 2", " % 7"])

        self.extents = [random.randint(2, 4) for _ in NAMES]
        self.guard = random.choice(["i >= 0", "j <= i", "(i + k) % 2 == 0", "i + j + k < 4"])
        self.written = index()
        self.read = random.choice([self.written, f"{self.written} + 1", index()])
        body = f"""
            for i, j, k in T.grid{tuple(self.extents)}:
                if {self.guard}:
                    A[{self.written}] = A[{self.read}] + 1
        """
        self.kernel = kernel_of(script(body, A=256))
        self.load, self.store = self.kernel.accesses

    def run(self):
        """Each iteration in order, with the cell that it writes and the one that it reads."""
        for point in product(*map(range, self.extents)):
            values = dict(zip(NAMES, point, strict=True))
            if eval(self.guard, values):
                yield point, eval(self.written, values), eval(self.read, values)

    def conflicts(self):
        pairs = combinations(self.run(), 2)
        return [(p, q) for (p, w, r), (q, x, s) in pairs if w in (x, s) or x == r]
