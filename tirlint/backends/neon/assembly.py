"""Reading the hot loop out of a compiler's AArch64 assembly."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

_MULTIPLY_ADD = re.compile(
    r"(?:f?ml[as]|[su]ml[as]l2?|[su]dot|fn?m(?:add|sub)|[su]?m(?:add|sub)l?)\s"
)
_LANES = re.compile(r"\.(\d+)[bhsd]\b")
_INDEPENDENT = 24


def multiply_adds(instruction: str) -> int:
    """The first operand has the lanes, and a dot product has four terms in each."""
    if not _MULTIPLY_ADD.match(instruction):
        return 0
    lanes = _LANES.search(instruction)
    return (int(lanes[1]) if lanes else 1) * (4 if instruction[1:4] == "dot" else 1)


def _destination(instruction: str) -> str:
    return re.split(r"[\s,.]+", instruction)[1]


@dataclass(frozen=True, slots=True)
class HotLoop:
    instructions: tuple[str, ...]

    @property
    def multiply_adds(self) -> int:
        return sum(map(multiply_adds, self.instructions))

    @property
    def loads(self) -> int:
        """In registers filled."""
        loads = (text.partition("[")[0] for text in self.instructions if text.startswith("ld"))
        return sum(int(text[2]) if text[2] in "234" else text.count(",") for text in loads)

    @property
    def accumulators(self) -> int:
        return len({_destination(text) for text in self.instructions if multiply_adds(text)})

    @property
    def spills(self) -> int:
        """Loads and stores on the stack, where registers go when they run out."""
        return sum("[sp" in text for text in self.instructions)

    def at_best(self) -> HotLoop:
        """Its commonest multiply-add and nothing else, on enough registers never to wait."""
        kinds = Counter[str]()
        for text in filter(multiply_adds, self.instructions):
            kinds[re.sub(r"\b([vhsdwx])\d+\b", r"\g<1>0", text)] += multiply_adds(text)
        [(common, _)] = kinds.most_common(1)
        copies = (
            re.sub(r"(?<=\s[vhsdwx])0", str(n + 1), common, count=1) for n in range(_INDEPENDENT)
        )
        return HotLoop(tuple(copies))


def innermost_loops(assembly: str) -> list[HotLoop]:
    """Each stretch from a label to a branch back to it that holds no other."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops, last_end = [], 0
    for line in assembly.splitlines():
        text = " ".join(line.partition("//")[0].split())
        if text.endswith(":"):
            labels[text[:-1]] = len(instructions)
        elif text and text[0] not in ".#":
            instructions.append(text)
            start = labels.get(text.split()[-1], -1)
            if start >= last_end and re.match(r"b\.?(?!l\s)[a-z]{0,2}\s|[ct]bn?z\s", text):
                loops.append(HotLoop(tuple(instructions[start:])))
                last_end = len(instructions)
    return loops


def hot_loop(assembly: str) -> HotLoop | None:
    """The innermost loop with the most multiply-adds or, failing that, the most vector work."""

    def weight(loop: HotLoop) -> tuple[int, int, int]:
        vectors = sum(bool(_LANES.search(text)) for text in loop.instructions)
        return loop.multiply_adds, vectors, len(loop.instructions)

    return max(innermost_loops(assembly), key=weight, default=None)
