"""Random kernels: an algorithm, some schedule steps, and often one detail out of place.

A step need not keep the algorithm's meaning, since a kernel is only compared with its own fix.
"""

from __future__ import annotations

import re
from copy import deepcopy
from random import Random

from support import nests
from support.algorithms import ALGORITHMS
from support.nests import Branch, Form, Let, Loop, Stage, bodies, every, folded, substitute


def random_kernel(seed: int) -> str:
    random = Random(seed)
    program = ALGORITHMS[seed % len(ALGORITHMS)](random)
    for _ in range(random.choice([0, 1, 1, 2, 2, 3, 4])):
        if loops := [loop for loop in every(Loop, program.body) if loop.kind == "serial"]:
            random.choice(STEPS)(random, random.choice(loops))
    if random.random() < 0.25:
        random.choice([compute_at, bind])(random, program)
    dialect = random.choice(["block", "flat", "flat", "c-like"])
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        random.choice(NEAR_MISSES + OWN_MISSES[dialect])(random, program)
    old = dialect == "c-like"
    form = Form(
        dialect,
        dtype=random.choice(["int32", "float32"] + ["int8"] * (not old)),
        int64=not old and random.random() < 0.25,
        flattened=old or (dialect == "flat" and random.random() < 0.6),
        lets=dialect != "block" and random.random() < 0.3,
        noalias=random.random() < 0.9,
    )
    return nests.text(program, form)


# Schedule steps


def _counter(loop: Loop, index: str) -> str:
    return index if loop.start == "0" else f"{index} + ({loop.start})"


def split(random: Random, loop: Loop):
    factor, outer, inner = random.choice([2, 3, 4, 8]), f"{loop.var}o", f"{loop.var}i"
    index, extent = f"{outer} * {factor} + {inner}", folded(loop.extent)
    substitute(loop.body, {loop.var: _counter(loop, index)})
    if not extent.isdigit() or int(extent) % factor or random.random() < 0.1:
        for stage in every(Stage, loop.body):
            stage.where.append(f"{index} < {extent}")
    loop.body = [Loop(inner, str(factor), loop.body, reduces=loop.reduces)]
    loop.var, loop.start, loop.extent = outer, "0", f"(({extent}) + {factor - 1}) // {factor}"


def _only_child(loop: Loop) -> Loop | None:
    inner = loop.body[0]
    perfect = len(loop.body) == 1 and isinstance(inner, Loop) and inner.kind == "serial"
    return (
        inner
        if perfect and loop.var not in re.findall(r"\w+", f"{inner.start} {inner.extent}")
        else None
    )


def fuse(random: Random, loop: Loop):
    if inner := _only_child(loop):
        var, extent = f"{loop.var}_{inner.var}", f"({folded(inner.extent)})"
        digits = _counter(loop, f"{var} // {extent}"), _counter(inner, f"{var} % {extent}")
        substitute(inner.body, dict(zip((loop.var, inner.var), digits, strict=True)))
        loop.var, loop.start, loop.extent = var, "0", f"({loop.extent}) * {extent}"
        loop.body, loop.reduces = inner.body, loop.reduces or inner.reduces


def fuse_and_split(random: Random, loop: Loop):
    fuse(random, loop)
    split(random, loop)


def split_and_fuse(random: Random, loop: Loop):
    split(random, loop)
    fuse(random, loop)


def reorder(random: Random, loop: Loop):
    if inner := _only_child(loop):
        for name in ("var", "start", "extent", "reduces"):
            mine, theirs = getattr(loop, name), getattr(inner, name)
            setattr(loop, name, theirs)
            setattr(inner, name, mine)


def shift(random: Random, loop: Loop):
    offset = random.choice([-7, -2, -1, 1, 3, 2**31 - 200])
    substitute(loop.body, {loop.var: f"{loop.var} - {offset}"})
    loop.start = folded(f"{loop.start} + {offset}")


def reverse(random: Random, loop: Loop):
    if not loop.reduces:
        substitute(loop.body, {loop.var: f"({loop.start}) * 2 + ({loop.extent}) - 1 - {loop.var}"})


def annotate(random: Random, loop: Loop):
    kinds = ["parallel"] * (not loop.reduces)
    if folded(loop.extent).isdigit():
        kinds += ["unroll"] + ["vectorized"] * 2 * (not (loop.reduces or every(Loop, loop.body)))
    if loop.start == "0" and kinds:
        loop.kind = random.choice(kinds)


def hoist_guard(random: Random, loop: Loop):
    """A stage's guard becomes an `if` around it, which may get an else-branch."""
    for body in list(bodies(loop.body)):
        for at, stage in enumerate(body):
            if isinstance(stage, Stage) and stage.where:
                body[at] = Branch(stage.where.pop(0), [stage])


def hoist_init(random: Random, loop: Loop):
    """As `decompose_reduction` does."""
    for at, inner in enumerate(loop.body):
        stages = every(Stage, [inner])
        if isinstance(inner, Loop) and inner.reduces and len(stages) == 1 and stages[0].init:
            first = deepcopy(stages[0])
            first.value, first.init, stages[0].init = first.init, None, None
            if all(x.reduces for x in every(Loop, [inner])):
                substitute([first], {x.var: x.start for x in every(Loop, [inner])})
                loop.body.insert(at, first)
            return


def strips(random: Random, loop: Loop):
    """Tiles that run at once."""
    if not loop.reduces:
        split(random, loop)
        loop.kind = "parallel"


def unroll(random: Random, loop: Loop):
    """Written out, as after lowering."""
    extent = folded(loop.extent)
    if extent.isdigit() and 0 < int(extent) < 8 and not every(nests.Allocate, loop.body):
        copies = [deepcopy(loop.body) for _ in range(int(extent))]
        for at, copy in enumerate(copies):
            substitute(copy, {loop.var: folded(f"{loop.start} + {at}")})
        loop.body, loop.start, loop.extent = [node for copy in copies for node in copy], "0", "1"


def compute_at(random: Random, program):
    """The stages before the last are run again at each step of its outer loop."""
    *others, last = program.body
    producers = [node for node in others if isinstance(node, Loop)]
    if isinstance(last, Loop) and last.kind == "serial":
        program.body[:] = [*(node for node in others if not isinstance(node, Loop)), last]
        last.body[:0] = producers


def bind(random: Random, program):
    """The last nest goes to a GPU, where each thread has its own buffers."""
    compute_at(random, program)
    *allocations, loop = program.body
    if isinstance(loop, Loop) and loop.kind == "serial" and not loop.reduces:
        split(random, loop)
        loop.kind, inner = "blockIdx.x", loop.body[0]
        if random.random() < 0.6:
            inner.kind = "threadIdx.x"
        for allocation in every(nests.Allocate, program.body):
            allocation.scope = "local"
        loop.body[:0], program.body[:] = allocations, [loop]


STEPS = (
    split, split, split, fuse, fuse_and_split, split_and_fuse, reorder, reorder, shift, reverse,
    annotate, annotate, strips, unroll, hoist_guard, hoist_init, hoist_init,
)  # fmt: skip


# Near misses


def _place(random: Random, program):
    """A stage and the list that holds it."""
    pairs = [(s, body) for body in bodies(program.body) for s in body if isinstance(s, Stage)]
    return random.choice(pairs)


def _cell(random: Random, program, stage: Stage, names=None):
    """An element of a buffer, which may move with one of the stage's axes."""
    name = random.choice(
        names or [*program.params, *re.findall(r"(\w+)\[", stage.target + stage.value)]
    )
    axis = random.choice([*stage.axes, "0"])
    shape = program.shapes[name]
    return f"{name}[{', '.join(f'({axis} + {random.randint(0, 2)}) % ({n})' for n in shape)}]"


def _is_scalar(stage: Stage) -> bool:
    return "lanes" not in stage.target


def nudge_a_number(random: Random, program):
    node = random.choice(every(Stage | Loop | Branch, program.body))
    holder, name = node, {Loop: "extent", Branch: "condition", Stage: "value"}[type(node)]
    if isinstance(node, Stage) and random.random() < 0.5 and node.axes:
        holder = random.choice(list(node.axes.values()))
    source = getattr(holder, name)
    if "lanes" not in source and (numbers := list(re.finditer(r"\b\d+\b", source))):
        number = random.choice(numbers)
        value = max(int(number[0]) + random.choice([-1, 1]), 1)
        setattr(holder, name, f"{source[: number.start()]}{value}{source[number.end() :]}")


def change_an_operator(random: Random, program):
    stage, _ = _place(random, program)
    old, new = random.choice([
        ("ZERO", "ONE"), ("==", "!="), (" and ", " or "), ("] + ", "] - "), ("] + ", "] * "),
        ("] * ", "] + "), ("<=", "<"), ("ite", "select"),
    ])  # fmt: skip
    stage.value = stage.value.replace(old, new, 1)


def store_beside(random: Random, program):
    stage, body = _place(random, program)
    target, source = _cell(random, program, stage), _cell(random, program, stage, ["W", "B"])
    extra = Stage(target, f"{source} + ONE", deepcopy(stage.axes), where=[*stage.where])
    body.insert(body.index(stage) + random.randint(0, 1), extra)


def store_between(random: Random, program):
    """In a loop further out, or after everything."""
    loop = random.choice([*every(Loop, program.body), None])
    body, axes = (
        (loop.body, {"vq": nests.Axis(loop.extent, loop.var)}) if loop else (program.body, {})
    )
    stage, declared = Stage("", "", axes), [a.name for a in every(nests.Allocate, program.body[:2])]
    names = [*program.params, *declared, *declared]
    stage.target, stage.value = (_cell(random, program, stage, names) for _ in range(2))
    first = max((at + 1 for at, n in enumerate(body) if isinstance(n, nests.Allocate)), default=0)
    body.insert(random.randint(first, len(body)), stage)


def load_as_well(random: Random, program):
    stage, _ = _place(random, program)
    if _is_scalar(stage):
        cell = _cell(random, program, stage)
        stage.value = random.choice([f"{stage.value} + {cell}", f"max({stage.value}, {cell})"])


def guard(random: Random, program):
    stage, _ = _place(random, program)
    value = random.choice([axis.value for axis in stage.axes.values()] or ["1"])
    stage.where.append(random.choice([
        f"({value}) % 2 == 0", f"({value}) != {random.randint(0, 4)}",
        f"({value}) < {random.randint(1, 9)}", f"({value}) >= {random.randint(0, 2)}",
    ]))  # fmt: skip


def guard_a_loop(random: Random, program):
    loop = random.choice(every(Loop, program.body))
    first = f"W[{', '.join('0' * len(program.shapes['W']))}]"
    condition = random.choice(
        [f"{loop.var} % 2 == 1", f"{loop.var} > 0", f"{loop.var} < 3", f"{first} > ZERO"]
    )
    otherwise = deepcopy(loop.body) if random.random() < 0.3 else []
    for stage in every(Stage, otherwise):
        stage.value = stage.value.replace("] * ", "] - ")
    arms = [loop.body, otherwise]
    if random.random() < 0.3:
        arms = [[Stage(first, f"{first} + ONE", {})], loop.body]
    loop.body = [Branch(condition, *arms)]


def drop_a_statement(random: Random, program):
    if crowded := [body for body in bodies(program.body) if len(body) > 1]:
        body = random.choice(crowded)
        at = random.randrange(len(body))
        if not isinstance(body[at], nests.Allocate | Let) and len(every(Stage, program.body)) > 1:
            body[at : at + 1] = [] if body[at] is nests.BARRIER else [body[at], deepcopy(body[at])]


def hold_a_load(random: Random, program):
    """A let keeps a value that memory may no longer hold when it is used."""
    loop = random.choice([x for x in every(Loop, program.body) if every(Stage, x.body)])
    stage = random.choice(every(Stage, loop.body))
    var = f"held{len(every(Let, program.body))}"
    if _is_scalar(stage):
        cell = _cell(random, program, Stage("", "", dict.fromkeys([loop.var])), program.params)
        loop.body.insert(0, Let(var, cell))
        stage.value = f"{stage.value} + {var}"


def jump(random: Random, program):
    if loops := [loop for loop in every(Loop, program.body) if loop.kind == "serial"]:
        loop, word = random.choice(loops), random.choice(["break", "continue"])
        leave = Branch(f"{loop.var} == {random.randint(0, 3)}", [nests.Verbatim(word, "break")])
        loop.body.insert(random.randint(0, len(loop.body)), leave)


NEAR_MISSES = (
    nudge_a_number, nudge_a_number, change_an_operator, store_beside, store_between, store_between,
    load_as_well, guard, guard_a_loop, drop_a_statement,
)  # fmt: skip
OWN_MISSES = {"block": (), "flat": (hold_a_load, jump), "c-like": (jump,)}
