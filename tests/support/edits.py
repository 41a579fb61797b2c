"""Random changes to a tree, of the kinds that rewrites make. They need not keep its meaning."""

from dataclasses import replace

from tirlint import ir
from tirlint.ir import build, trees

PLAIN = (ir.Store, ir.For, ir.If, ir.Block)


def nodes(function, *kinds):
    """Those that have text of their own: `x: T.int32 = e` is two statements on one line."""
    declared = {declare.span for declare in trees.find(ir.Declare, function)} - {None}
    found = (node for node in trees.walk(function) if isinstance(node, kinds))
    return [node for node in found if type(node) is ir.Declare or node.span not in declared]


def loops(function):
    return [loop for loop in nodes(function, ir.For) if loop.kind is not ir.LoopKind.THREAD]


def condition(random):
    return ir.Binary(ir.Op.LT, build.const(random.randrange(9)), build.const(4), ir.BOOL)


def change_an_index(function, random):
    access = random.choice([a for a in nodes(function, ir.Load, ir.Store) if a.indices])
    parts = [n for n in trees.walk(access.indices[0]) if isinstance(n, ir.Binary | ir.Var)]
    old = random.choice([part for part in parts if part.dtype.is_index and part.dtype.lanes == 1])
    ops = (ir.Op.ADD, ir.Op.SUB, ir.Op.MUL, ir.Op.MIN, *function.division.value)
    new = build.binary(random.choice(ops), old, 3)
    if type(old) is ir.Binary and random.random() < 0.5:
        new = old.left if type(old.left) is not ir.Const else new
    indices = (trees.substitute(access.indices[0], {old: new}), *access.indices[1:])
    return {access: replace(access, indices=indices)}


def change_a_bound(function, random):
    loop = random.choice(nodes(function, ir.For))
    if loop.launched or random.random() < 0.5:
        return {loop: replace(loop, stop=build.add(loop.stop, 2))}
    return {loop: replace(loop, start=build.const(1, loop.var.dtype))}


def change_a_kind(function, random):
    loop = random.choice(loops(function))
    kinds = (ir.LoopKind.SERIAL, ir.LoopKind.UNROLLED, ir.LoopKind.PARALLEL)
    return {loop: replace(loop, kind=random.choice(kinds))}


def split_a_loop(function, random):
    """The new variables' names are taken, by each other if by nothing else."""
    loop = random.choice(loops(function))
    name = random.choice(loops(function)).var.name
    outer, inner = ir.Var(name, loop.var.dtype), ir.Var(name, loop.var.dtype)
    body = trees.substitute(loop, {loop.var: build.add(build.mul(outer, 2), inner)}).body
    zero, two = (build.const(number, outer.dtype) for number in (0, 2))
    return {loop: ir.For(outer, zero, loop.stop, (ir.For(inner, zero, two, body),))}


def peel(function, random):
    loop = random.choice(loops(function))
    cut = build.const(1, loop.var.dtype)
    return {loop: (replace(loop, stop=cut), replace(trees.clone(loop), start=cut))}


def duplicate(function, random):
    statement = random.choice(nodes(function, *PLAIN))
    return {statement: (statement, trees.clone(statement))}


def remove(function, random):
    """Not a mutable scalar's assignment, without which its declaration reads as a let."""
    stores = {part: trees.find(ir.Store, part) for part in nodes(function, *PLAIN)}
    return {random.choice([p for p in stores if not any(s.buffer.scalar for s in stores[p])]): ()}


def wrap(function, random):
    statement = random.choice(nodes(function, *PLAIN))
    otherwise = (trees.clone(statement),) if random.random() < 0.5 else ()
    return {statement: ir.If(condition(random), (statement,), otherwise)}


def unwrap(function, random):
    branch = random.choice(nodes(function, ir.If))
    swapped = replace(branch, then=branch.otherwise, otherwise=branch.then)
    choices = [branch.then, branch.otherwise + branch.then, swapped, replace(branch, otherwise=())]
    return {branch: random.choice(choices)}


def add_an_else(function, random):
    branch = random.choice(nodes(function, ir.If))
    copy = trees.clone(replace(branch, otherwise=()))
    return {branch: replace(branch, otherwise=(*branch.otherwise, copy))}


def forget_the_text(function, random):
    """Everything in one statement is printed afresh."""
    statement = random.choice(nodes(function, *PLAIN))

    def forget(node):
        return node if isinstance(node, ir.Var | ir.Unread | ir.Call) else replace(node, span=None)

    return {statement: trees.transform(statement, forget)}


def add_a_buffer(function, random):
    store = random.choice([s for s in nodes(function, ir.Store) if s.value.dtype.lanes == 1])
    dtype, zero = store.value.dtype, (build.const(0),)
    cell = ir.Buffer(store.buffer.name, dtype, (build.const(1),), ir.Origin.ALLOCATED, "local")
    staged = replace(store, value=build.load(cell, zero))
    return {store: (ir.Declare(cell), ir.Store(cell, zero, store.value), staged)}


def add_a_let(function, random):
    store = random.choice(nodes(function, ir.Store))
    var = ir.Var("value", store.value.dtype)
    return {store: (ir.Let(var, store.value), replace(store, value=var))}


def reshape(function, random):
    used = [user.buffer for user in trees.walk(function) if isinstance(user, trees.BUFFER_USERS)]
    owners = {buffer.base for buffer in used}
    declared = [d.buffer for d in nodes(function, ir.Declare) if d.contents is None]
    old = random.choice([b for b in declared if b.shape and b not in owners and not b.strides])
    new = replace(old, shape=(build.add(old.shape[0], 1), *old.shape[1:]))

    def change(node):
        uses = isinstance(node, trees.BUFFER_USERS) and node.buffer is old
        return replace(node, buffer=new) if uses else node

    return {function: trees.transform(function, change)}


def change_a_block(function, random):
    block = random.choice(nodes(function, ir.Block))
    stores = tuple(part for part in block.body if type(part) is ir.Store)
    lets = any(type(part) in (ir.Let, ir.Declare) for part in block.body)
    axes = tuple(
        replace(axis, value=build.add(axis.value, 1)) if random.random() < 0.5 else axis
        for axis in block.axes
    )
    changes = [
        {"where": None if block.where else condition(random)},
        {"init": None if block.init or lets else tuple(map(trees.clone, stores)) or None},
        {"reads": None, "writes": None},
        {"reads": block.writes, "writes": block.writes or ()},
        {"axes": axes},
    ]
    return {block: replace(block, **random.choice(changes))}


EDITS = (
    change_an_index, change_a_bound, change_a_kind, split_a_loop, peel, duplicate, remove, wrap,
    unwrap, add_an_else, forget_the_text, add_a_buffer, add_a_let, reshape, change_a_block,
)  # fmt: skip


def edited(function, edit, random):
    """`function` after one edit, or None if it has nothing that the edit applies to."""
    try:
        changes = edit(function, random)
    except IndexError:
        return None
    return trees.substitute(function, changes)
