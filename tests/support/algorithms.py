"""Small computations, each with the waste that one or more rules are there to remove."""

from __future__ import annotations

from random import Random

from support.nests import BARRIER, Allocate, Axis, Loop, Program, Stage, folded


def nest(target, value, loops, *, init=None, outer=(), where=()):
    """A stage inside its own `loops`: `x` has the axis `vx`, and an `r...` loop reduces.

    `outer` has more axes, as (name, extent, value).
    """
    axes = {name: Axis(str(extent), bound) for name, extent, bound in outer}
    axes |= {f"v{v}": Axis(str(extent), v, v[0] == "r") for v, extent in loops.items()}
    node = Stage(target, value, axes, init, list(where))
    for var, extent in reversed(loops.items()):
        node = Loop(var, str(extent), [node], reduces=var[0] == "r")
    return node


def program(body, params="AWB", **shapes):
    sizes = {
        name: tuple(folded(str(n)) for n in (shape if isinstance(shape, tuple) else (shape,)))
        for name, shape in shapes.items()
    }
    return Program(list(params), sizes, body)


def length(random: Random, low=3, high=19):
    return "n" if random.random() < 0.2 else random.randint(low, high)


def pointwise(random: Random):
    rows, columns = length(random, 2, 9), random.randint(2, 18)
    value = random.choice([
        "A[vy, vx] + W[vx]",
        f"A[vy, {columns - 1} - vx] * W[vx]",
        f"A[vy, (vx + {random.randint(1, 5)}) % {columns}] - W[vx // 2]",
        "B[vy, vx] * W[vx] + A[vy, vx]",
        "A[vy, (vx - 3) // 4 * 4 + (vx - 3) % 4 + 3] + W[((vx - 5) % 2 + 1) // 2]",
        "ite((vx - 3) // 2 < 0, W[0], A[vy, vx]) + ite((vx - 3) % 3 >= 0, W[1], ONE)",
        f"ite((vy * {columns} + vx) // {columns} <= vy, A[vy, vx], W[0])",
        f"ite(1 <= vx and vx < {columns - 1}, A[vy, vx - 1] + A[vy, vx + 1], ZERO)",
        "ite(vx > 0, B[vy, vx - 1], ZERO) + A[vy, vx]",
    ])  # fmt: skip
    body = [nest("B[vy, vx]", value, {"y": rows, "x": columns})]
    return program(body, A=(rows, columns), W=columns, B=(rows, columns))


def vectors(random: Random):
    rows, groups, width = length(random, 2, 9), random.randint(1, 6), random.choice([2, 4])
    at = f"lanes(vx * {width}, {width})"
    body = [nest(f"B[vy, {at}]", f"A[vy, {at}] * W[{at}]", {"y": rows, "x": groups})]
    return program(body, A=(rows, groups * width), W=groups * width, B=(rows, groups * width))


def product(random: Random):
    rows, columns, depth = random.randint(2, 7), length(random, 3, 13), random.randint(2, 9)
    value = "B[vy, vx] + A[vy, vr] * W[vr, vx]"
    body = [nest("B[vy, vx]", value, {"y": rows, "x": columns, "r": depth}, init="ZERO")]
    return program(body, A=(rows, depth), W=(depth, columns), B=(rows, columns))


def columns(random: Random):
    """A walk down the columns, each a cache line or more apart."""
    rows, width = random.choice([(64, 64), (32, 128)])
    value = random.choice([
        "B[vr, vx] + A[vr, vx] * W[vx]",
        "ite(vr > 0, B[vr - 1, vx], ZERO) + A[vr, vx]",
        f"ite(vr > 0 and vx < {width - 1}, B[vr - 1, vx + 1], ZERO) + A[vr, vx]",
        "W[vx] + A[vr, vx]",
    ])  # fmt: skip
    target = "W[vx]" if value.startswith("W") else "B[vr, vx]"
    first = nest("W[vx]", "ONE", {}, outer=[("vx", width, "x")])
    inner = nest(target, value, {"r": rows}, outer=[("vx", width, "x")])
    body = [Loop("x", str(width), [first, inner][random.randint(0, 1) :])]
    return program(body, A=(rows, width), W=width, B=(rows, width))


def _spread(random: Random, source, extent, step, name="D"):
    """Stages that put `step - 1` zeros between the elements of `source`."""
    size, phase = f"({extent} - 1) * {step} + 1", random.choice([0, 0, 0, 1])
    if random.random() < 0.25:
        fill = nest(f"{name}[vz]", "ZERO", {"z": size})
        return [fill, nest(f"{name}[vd * {step}]", f"{source}[vd]", {"d": extent})]
    value = random.choice([
        f"ite(vd % {step} == {phase}, {source}[vd // {step}], ZERO)",
        f"ite(vd % {step} == {phase}, {source}[vd // {step}], ZERO)",
        f"select(vd % {step} == {phase}, {source}[vd // {step}], ZERO)",
        f"ite(vd % {step} != 0, ZERO, {source}[vd // {step}])",
    ])  # fmt: skip
    return [nest(f"{name}[vd]", value, {"d": size})]


def dilated(random: Random):
    taps, step, size = random.randint(2, 4), random.randint(2, 4), length(random, 2, 11)
    span = (taps - 1) * step + 1
    tap = random.choice(["vr", "vr", f"{span - 1} - vr"])
    total = nest("B[vx]", f"B[vx] + A[vx + vr] * D[{tap}]", {"x": size, "r": span}, init="ZERO")
    body = [Allocate("D"), *_spread(random, "W", taps, step), total]
    return program(body, A=f"{size} + {span}", W=taps, B=size, D=span)


def dilated_plane(random: Random):
    taps, step, size = 2, random.randint(2, 3), random.randint(2, 5)
    span = (taps - 1) * step + 1
    real = f"vd % {step} == 0 and ve % {step} == 0"
    holes = nest(
        "D[vd, ve]", f"ite({real}, W[vd // {step}, ve // {step}], ZERO)", {"d": span, "e": span}
    )
    value = "B[vy, vx] + A[vy + vr, vx + vrr] * D[vr, vrr]"
    total = nest("B[vy, vx]", value, {"y": size, "x": size, "r": span, "rr": span}, init="ZERO")
    shapes = {"A": (size + span,) * 2, "W": (taps, taps), "B": (size, size), "D": (span, span)}
    return program([Allocate("D"), holes, total], **shapes)


def transposed(random: Random):
    """Zero-stuff, pad, convolve."""
    size, step, taps = length(random, 2, 6), random.randint(2, 3), random.randint(2, 5)
    stuffed, pad = f"(({size} - 1) * {step} + 1)", random.randint(0, taps - 1)
    padded, out = f"{stuffed} + {2 * pad}", f"{stuffed} + {2 * pad - taps + 1}"
    if size != "n" and eval(out) < 1:
        return transposed(random)
    if random.random() < 0.3:  # All in one stage, where the dividend can be negative.
        at = f"(vx + vr - {pad})"
        real = f"{at} % {step} == 0 and 0 <= {at} // {step} and {at} // {step} < {size}"
        value = f"B[vx] + ite({real}, A[{at} // {step}], ZERO) * W[vr]"
        total = nest("B[vx]", value, {"x": out, "r": taps}, init="ZERO")
        return program([total], A=size, W=taps, B=out)
    border = f"ite({pad} <= vp and vp < {stuffed} + {pad}, D[vp - {pad}], ZERO)"
    body = [
        Allocate("D"),
        Allocate("P"),
        *_spread(random, "A", size, step),
        nest("P[vp]", border, {"p": padded}),
        nest("B[vx]", "B[vx] + P[vx + vr] * W[vr]", {"x": out, "r": taps}, init="ZERO"),
    ]
    return program(body, A=size, W=taps, B=out, D=stuffed, P=padded)


def cached(random: Random):
    """A window that is cached at each step: it may slide, have gaps, or both."""
    size, taps = length(random, 2, 12), random.randint(2, 4)
    gap, stride = random.choice([1, 1, 1, 2, 3, 4]), random.choice([1, 1, 1, 2, 3, 9, -1, -2])
    span, scope = (taps - 1) * gap + 1, random.choice(["local", "global"])
    source = f"{size} * {abs(stride)} + {span}"
    first = f"x * {stride}" if stride > 0 else f"({size} - 1 - x) * {-stride}"
    moves = random.random() < 0.4  # As in block form, where a cache has its source's indexes.
    value = random.choice([
        "A[vs]", "A[vs]", "A[vs] * A[vs + 1]", "ite(vs >= 2, A[vs - 2], ZERO)", "A[vs] + W[0]",
    ])  # fmt: skip
    fill = nest(
        f"L[{'vs' if moves else 'va'}]", value, {"a": span}, outer=[("vs", source, f"{first} + a")]
    )
    if moves:
        del fill.body[0].axes["va"]
    at = f"{first.replace('x', 'vx')} + " * moves + f"vr * {gap}"
    total = nest(
        "B[vx]", f"B[vx] + L[{at}] * W[vr]", {"r": taps}, init="ZERO", outer=[("vx", size, "x")]
    )
    loop = Loop("x", str(size), [fill, total])
    body = [Allocate("L", scope), loop]
    if random.random() < 0.4:
        loop.body.insert(0, body.pop(0))
    return program(body, A=f"{source} + 1", W=taps, B=size, L=source if moves else span)


def rows(random: Random):
    """A stencil over a few cached rows, which a first stage copies or sums."""
    height, width, taps = length(random, 2, 7), random.choice([3, 4, 8]), random.randint(2, 3)
    stride, moves = random.choice([1, 1, 2]), random.random() < 0.5
    source = f"{height} * {stride} + {taps}"
    row, outer = "vs" if moves else "va", [("vs", source, f"y * {stride} + a")]
    if random.random() < 0.5:
        fill = nest(
            f"L[{row}, vb]", "A[vs, vb] + A[vs, vb + 1]", {"a": taps, "b": width}, outer=outer
        )
    else:
        value, loops = f"L[{row}, vb] + A[vs, vb + vrb]", {"a": taps, "b": width, "rb": 2}
        fill = nest(f"L[{row}, vb]", value, loops, init="ZERO", outer=outer)
    value = f"B[vy, vx] + L[{f'vy * {stride} + ' * moves}vr, vx] * W[vr]"
    total = nest(
        "B[vy, vx]", value, {"x": width, "r": taps}, init="ZERO", outer=[("vy", height, "y")]
    )
    body = [Allocate("L"), Loop("y", str(height), [fill, total])]
    cache = (source if moves else taps, width)
    return program(body, A=(source, width + 1), W=taps, B=(height, width), L=cache)


def vector_rows(random: Random):
    """A window of whole vectors, which may slide or have gaps."""
    size, gap, stride = length(random, 2, 7), random.choice([1, 1, 2, 3]), random.choice([1, 1, 2])
    span = 2 * gap + 1
    source = f"{size} * {stride} + {span}"
    outer = [("vs", source, f"x * {stride} + a")]
    fill = nest("L[lanes(va * 4, 4)]", "A[lanes(vs * 4, 4)]", {"a": span}, outer=outer)
    value = f"B[lanes(vx * 4, 4)] + L[lanes(vr * {gap * 4}, 4)] * W[lanes(vr * 4, 4)]"
    total = nest("B[lanes(vx * 4, 4)]", value, {"r": 3}, outer=[("vx", size, "x")])
    body = [Allocate("L", "local"), Loop("x", str(size), [fill, total])]
    return program(body, A=f"({source}) * 4", W=12, B=f"{size} * 4", L=span * 4)


def halo(random: Random):
    tiles, tile, extra = random.randint(2, 4), random.choice([4, 8]), random.randint(1, 3)
    size = tiles * tile - random.choice([0, 0, 1, 3])
    edge = [f"t * {tile} + a < {size + extra}"] * (size % tile > 0)
    outer = [("vs", size + extra, f"t * {tile} + a")]
    fill = nest("L[vs]", "A[vs]", {"a": tile + extra}, outer=outer, where=edge)
    del fill.body[0].axes["va"]
    edge = [f"t * {tile} + i < {size}"] * (size % tile > 0)
    outer = [("vx", size, f"t * {tile} + i")]
    use = nest("B[vx]", f"L[vx] * W[0] + L[vx + {extra}]", {"i": tile}, outer=outer, where=edge)
    del use.body[0].axes["vi"]
    body = [Allocate("L", "local"), Loop("t", str(tiles), [fill, use])]
    return program(body, A=size + extra, W=1, B=size, L=size + extra)


def _launched(blocks, threads, body):
    team = Loop("tx", str(threads), body, kind="threadIdx.x")
    return Loop("bx", str(blocks), [Allocate("S", "shared"), team], kind="blockIdx.x")


def shared_transpose(random: Random):
    threads, width = 32, random.choice([2, 4, 8])
    outer = [("vt", threads, "tx"), ("vb", 2, "bx")]
    fill = nest("S[vt, va]", "A[vb, va, vt]", {"a": width}, outer=outer)
    use = nest("B[vb, vc, vt]", f"S[{threads - 1} - vt, vc] + W[vc]", {"c": width}, outer=outer)
    body = [_launched(2, threads, [fill, BARRIER, use])]
    whole = (2, width, threads)
    return program(body, A=whole, W=width, B=whole, S=(threads, width))


def shared_window(random: Random):
    """Threads fetch a window together, for each of some channels, and each sums its own taps."""
    threads, taps, gap = random.choice([2, 4]), random.randint(2, 3), random.choice([1, 2, 4, 6])
    stride, channels, size = random.choice([1, 1, 2]), random.randint(1, 3), length(random, 3, 11)
    span = (threads - 1) * stride + (taps - 1) * gap + 1
    blocks, source = (
        f"({size} + {threads - 1}) // {threads}",
        f"({size} + {threads}) * {stride} + {span}",
    )
    slot = f"a * {threads} + tx"
    outer = [("vs", span, slot), ("vb", blocks, "bx"), ("vc", channels, "c")]
    value = f"A[vc, vb * {threads * stride} + vs]"
    fill = nest("S[vs]", value, {"a": -(-span // threads)}, outer=outer, where=[f"{slot} < {span}"])
    outer = [("vx", size, f"bx * {threads} + tx"), ("vt", threads, "tx"), ("vc", channels, "c")]
    value = f"B[vc, vx] + S[vt * {stride} + vr * {gap}] * W[vr]"
    inside = [f"bx * {threads} + tx < {size}"]
    use = nest("B[vc, vx]", value, {"r": taps}, init="ZERO", outer=outer, where=inside)
    body = [_launched(blocks, threads, [Loop("c", str(channels), [BARRIER, fill, BARRIER, use])])]
    return program(body, A=(channels, source), W=taps, B=(channels, size), S=span)


ALGORITHMS = (
    pointwise, pointwise, vectors, product, columns, dilated, dilated, dilated_plane, transposed,
    cached, cached, cached, rows, rows, vector_rows, halo, shared_transpose, shared_window,
)  # fmt: skip
