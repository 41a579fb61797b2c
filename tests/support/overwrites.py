"""Random kernels in which many statements store to and load from the same few cells."""

from random import Random
from textwrap import indent

from support.kernels import script

_RANGES = ["1", "2", "3", "4", "2, 3", "1, 4", "1, 1", "0, 6, 2", "0, 1, 2"]


def overwriting(seed, *, sized=False, threads=False):
    """`R` is the scratch. With `sized`, some loops run to the symbol `n`."""
    draw = Random(seed)
    head = ["n = T.int32()"] * sized + ['t = T.launch_thread("threadIdx.x", 2)'] * threads
    scope = draw.choice(["local", "shared"]) if threads else "global"
    head.append(f'R = T.alloc_buffer((64,), "int32", scope="{scope}")')
    if draw.random() < 0.3:
        head.append('W = T.decl_buffer((32,), "int32x2", data=R.data)')
    views = "W = " in head[-1]

    def index(names):
        scaled = [f"{name} * {draw.choice([1, 1, 2, 4])}" for name in names if draw.random() < 0.5]
        total = " + ".join([*scaled, str(draw.randrange(4))])
        return f"({total}) % 3" if draw.random() < 0.1 else total

    def statement(names):
        at, other, kind = index(names), index(names), draw.random()
        if kind < 0.1:
            return f"R[T.Ramp({at}, 1, 2)] = R[T.Ramp({other}, {draw.randint(1, 2)}, 2)]"
        if kind < 0.2 and views:
            return f"W[{at}] = W[{other}]"
        if kind < 0.5:
            return f"R[{at}] = A[{other}]\nB[{other}] = R[{at}]"
        return draw.choice([f"R[{at}] = R[{other}] + 1", f"B[{at}] = B[{at}] + R[{other}]"])

    def block(names, depth):
        parts = []
        for _ in range(draw.randint(1, 3) if depth else 5):
            kind, name = draw.random(), f"i{depth}"
            if kind < 0.45 and depth < 3:
                extent = draw.choice(_RANGES + ["n"] * 3 * sized)
                inside = block([*names, name], depth + 1)
                parts.append(f"for {name} in range({extent}):\n{indent(inside, '    ')}")
            elif kind < 0.6 and names and depth < 3:
                then, otherwise = (indent(block(names, depth + 1), "    ") for _ in range(2))
                test = f"{draw.choice(names)} {draw.choice(['<', '==', '% 2 <'])} 1"
                parts.append(f"if {test}:\n{then}" + f"\nelse:\n{otherwise}" * (kind < 0.5))
            else:
                parts.append(statement(names))
        return "\n".join(parts)

    return script("\n".join([*head, block(["t"] * threads, 0)]), A=64, B=64)
