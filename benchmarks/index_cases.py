"""Generate the indexes and guards that fusing, splitting and relaying out a tensor leave behind."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from random import Random

Extent = int | str
SIDES = (5, 7, 12, 13, 14, 17, 19, 26, 28, 38, 52, 56)
CHANNELS = (3, 8, 16, 24, 32, 40, 64, 96, 160)


@dataclass
class Case:
    family: str
    text: str
    ranges: dict[str, tuple[Extent, Extent]] = field(default_factory=dict)


def times(extents: Sequence[Extent]) -> str:
    symbols = [f"({extent})" for extent in extents if isinstance(extent, str)]
    return " * ".join([*symbols, str(prod(e for e in extents if isinstance(e, int)))])


def flat(subscripts: Sequence[str], shape: Sequence[Extent]) -> str:
    index = subscripts[0]
    for subscript, extent in zip(subscripts[1:], shape[1:], strict=True):
        index = f"({index}) * ({extent}) + ({subscript})"
    return index


class Nest:
    """A tensor whose loops were fused, then split for a GPU or for vectors."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.ranges: dict[str, tuple[Extent, Extent]] = {}
        side = random.choice(SIDES)
        self.shape = [random.choice((1, 2, 4, 6)), side, side, random.choice(CHANNELS)]

    def fused(self, size: Extent) -> str:
        inner = self.random.choice(
            ({"tx": 128}, {"tx": 1024}, {"v": 8}, {"ty": 4, "tx": 32}, {"tx": 64, "v": 4})
        )
        tile = prod(inner.values())
        blocks = -(-size // tile) if isinstance(size, int) else f"({size} + {tile - 1}) // {tile}"
        loops = {"bx": blocks, **inner}
        self.ranges |= {name: (0, extent) for name, extent in loops.items()}
        return flat(list(loops), list(loops.values()))

    def split(self, index: str, shape: Sequence[Extent]) -> list[str]:
        """The subscripts of a flat index, in one of the three usual spellings."""
        style, subscripts = self.random.randrange(3), []
        for axis, extent in enumerate(shape):
            stride = times(shape[axis + 1 :])
            chain = "".join(f" // ({inner})" for inner in reversed(shape[axis + 1 :]))
            quotient = f"({index}){chain}" if style == 0 else f"({index}) // ({stride})"
            if axis and style == 2:
                subscripts.append(f"({index}) % ({times(shape[axis:])}) // ({stride})")
            else:
                subscripts.append(f"{quotient} % ({extent})" if axis else quotient)
        return [subscript.replace(" // (1)", "") for subscript in subscripts]

    def subscripts(self, shape: Sequence[int] | None = None) -> list[str]:
        shape = shape or self.shape
        return self.split(self.fused(prod(shape)), shape)

    def taps(self, subscripts: list[str], stride: int = 1) -> list[str]:
        size = self.random.choice((3, 5))
        self.ranges |= {"rh": (0, size), "rw": (0, size)}
        n, h, w, c = subscripts
        h, w = (f"({x}) * {stride} + {r} - {size // 2}" for x, r in ((h, "rh"), (w, "rw")))
        return [n, h, w, c]


def _permuted(nest: Nest, subscripts: list[str], shape: Sequence[Extent]) -> tuple[str, list[int]]:
    order = nest.random.sample(range(len(shape)), len(shape))
    return flat([subscripts[axis] for axis in order], [shape[axis] for axis in order]), order


def elementwise(nest: Nest) -> str:
    return flat(nest.subscripts(), nest.shape)


def transpose(nest: Nest) -> str:
    return _permuted(nest, nest.subscripts(), nest.shape)[0]


def two_transposes(nest: Nest) -> str:
    index, order = _permuted(nest, nest.subscripts(), nest.shape)
    shape = [nest.shape[axis] for axis in order]
    return _permuted(nest, nest.split(index, shape), shape)[0]


def reshapes(nest: Nest) -> str:
    n, h, w, c = nest.shape
    index = elementwise(nest)
    for _ in range(2):
        shape = nest.random.choice(([n, h * w, c], [n * h, w * c], [n * c, h, w], [n, c, h * w]))
        step = nest.random.random() < 0.4
        subscripts = nest.split(index, shape)
        index = _permuted(nest, subscripts, shape)[0] if step else flat(subscripts, shape)
    return index


def blocked_channels(nest: Nest) -> str:
    batch, side, _, channels = nest.shape
    block = nest.random.choice((4, 8))
    n, c, h, w = nest.subscripts([batch, channels * block, side, side])
    subscripts = [n, f"({c}) // {block}", h, w, f"({c}) % {block}"]
    return flat(subscripts, [batch, channels, side, side, block])


def window(nest: Nest) -> str:
    n, h, w, c = nest.shape
    stride, padding = nest.random.choice((1, 1, 2)), nest.random.choice((0, 2, 4))
    shape = [n, h * stride + padding, w * stride + padding, c]
    return flat(nest.taps(nest.subscripts(), stride), shape)


def clamp(nest: Nest) -> str:
    n, h, w, c = nest.subscripts()
    last = nest.shape[1] - 1
    h, w = (f"min(max({x} + {nest.random.randint(-2, 2)}, 0), {last})" for x in (h, w))
    return flat([n, h, w, c], nest.shape)


def broadcast(nest: Nest) -> str:
    kept = sorted(nest.random.sample(range(4), nest.random.randint(1, 3)))
    subscripts = nest.subscripts()
    return flat([subscripts[axis] for axis in kept], [nest.shape[axis] for axis in kept])


def flip_or_roll(nest: Nest) -> str:
    subscripts, axis = nest.subscripts(), nest.random.randint(1, 3)
    x, extent = subscripts[axis], nest.shape[axis]
    subscripts[axis] = nest.random.choice((f"{extent - 1} - {x}", f"({x} + 2) % {extent}"))
    return flat(subscripts, nest.shape)


def guard(nest: Nest) -> str:
    random, subscripts, side = nest.random, nest.subscripts(), nest.shape[1]
    _, h, w, _ = nest.taps(subscripts) if random.random() < 0.5 else subscripts
    return random.choice(
        (
            f"0 <= {h} and {h} < {side} and 0 <= {w} and {w} < {side}",
            f"{h} < 1 or {h} == {side - 1} or not 1 <= {w}",
            f"({h}) % 2 == 0 and ({w}) % 2 == 0",
            f"{h} == 0 and {w} == 0",
            f"{flat(subscripts, nest.shape)} < {prod(nest.shape)}",
        )
    )


def symbolic(nest: Nest) -> str:
    random = nest.random
    nest.ranges |= {"n": (1, 1025), "m": (1, 65)}
    shape: list[Extent] = [random.choice((2, 12)), "n", random.choice(("m", 8)), nest.shape[3]]
    if random.random() < 0.5:
        index = nest.fused(times(shape))
    else:
        nest.ranges |= {name: (0, extent) for name, extent in zip("bijd", shape, strict=True)}
        index = flat("bijd", shape)
    subscripts = nest.split(index, shape)
    if random.random() < 0.3:
        return _permuted(nest, subscripts, shape)[0]
    return flat(subscripts, [shape[0], random.choice(("n", "n + 1")), *shape[2:]])


FAMILIES: tuple[Callable[[Nest], str], ...] = (
    elementwise, transpose, two_transposes, reshapes, blocked_channels, window, clamp, broadcast,
    flip_or_roll, guard, symbolic,
)  # fmt: skip


def cases(each: int, seed: int = 0) -> Iterator[Case]:
    random = Random(seed)
    for family in FAMILIES:
        for _ in range(each):
            nest = Nest(random)
            text = ast.unparse(ast.parse(family(nest)))  # Without the spare brackets.
            yield Case(family.__name__.replace("_", " "), text, nest.ranges)
