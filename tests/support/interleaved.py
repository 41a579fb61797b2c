"""Small random kernels whose workers may or may not get in each other's way."""

import re
from itertools import count
from random import Random
from textwrap import indent

import numpy as np
from support.kernels import script

SIZE = 96

_IRREGULAR = (
    "{}", "({} + {})", "{} * {}", "({} ^ {})", "({} & {})", "T.max({}, {})", "{} // ({} + 1)",
    "T.shift_left(1, {} % 3)", "T.Select({} < 2, {}, 1)",
)  # fmt: skip
_STAGED = f"""\
bx = T.launch_thread("blockIdx.x", 2)
S = T.alloc_buffer(({SIZE},), "int32", scope="shared")
tx = T.launch_thread("threadIdx.x", 4)
for n in range({SIZE // 4}):
    S[n * 4 + tx] = A[n * 4 + tx]
T.tvm_storage_sync("shared")
"""


def concurrent_kernel(seed, *, changing=False):
    """With `changing`, no store leaves its cell as it was, or hides what that held."""
    random = Random(seed)
    body = [_on_cpu, _on_cpu, _on_gpu, _on_gpu, _in_blocks][seed % 5](random)
    if changing:
        body = re.sub(r"([BCS]\[(?!n)[^]]*\]) = (.*)", r"\1 = \1 * 3 + \2", body)
    return script(body, A=SIZE, B=SIZE, C=SIZE)


def inputs():
    """No two cells hold one value, so that no race is hidden."""
    values = np.random.default_rng(0).permutation(100_000)[: 3 * SIZE].astype("int32") + 1000
    return dict(zip("ABC", values.reshape(3, SIZE), strict=True))


def _index(random, extents):
    """Mostly a one-to-one index, and often with one detail out of place."""
    digits = []
    for name, extent in extents.items():
        if extent == 4 and random.random() < 0.3:
            digits += [(f"{name} // 2", 2), (f"{name} % 2", 2)]
        else:
            digits.append((name, extent))
    if random.random() < 0.4:
        random.shuffle(digits)
    terms, scale = [], 1
    for digit, extent in reversed(digits):
        if random.random() > 0.08:
            terms.append(f"{digit} * {scale}")
        scale *= extent - (random.random() < 0.15)
    index = " + ".join(terms) or "0"
    return random.choice(
        [index] * 8 + [f"{index} + 1", f"{scale + 20} - ({index})", f"({index}) % 7",
         f"({index}) // 2", f"T.min({index}, 5)", f"({index}) // 3 * 4 + ({index}) % 3"]
    )  # fmt: skip


def _statements(random, extents, buffers, *, barriers=False, wrap=lambda line: line):
    usual = {name: _index(random, extents) for name in ("A", *buffers)}

    def cell(name):
        return f"{name}[{usual[name] if random.random() < 0.8 else _index(random, extents)}]"

    lines = []
    for _ in range(random.randint(1, 3)):
        target, source = cell(random.choice(buffers)), cell(random.choice(["A", "A", *buffers]))
        line = wrap(f"{target} = {random.choice([source, source, f'{target} + {source}', '7'])}")
        if random.random() < 0.2:
            test = f"{random.choice(list(extents))} {random.choice(['<', '==', '>='])} 1"
            line = f"if {test}:\n{indent(line, '    ')}"
        elif random.random() < 0.3:
            tail = " + ".join(re.findall(r"[a-z]+ \* \d+", target)[: random.randint(1, 2)]) or "0"
            tail = random.choice([tail, f"({tail}) // 2"])
            line = f"if {tail} {random.choice(['<', '<='])} {random.randint(1, 7)}:\n{indent(line, '    ')}"
        lines.append(line)
        if barriers and random.random() < 0.6:
            test = random.choice([""] * 9 + [f"if {name} < 1: " for name in extents])
            lines.append(f'{test}T.tvm_storage_sync("shared")')
    return "\n".join(lines)


def _nested(headers, body):
    for header in reversed(headers):
        body = f"{header}:\n{indent(body, '    ')}"
    return body


def _on_cpu(random):
    extents = {name: random.choice([2, 3, 4]) for name in "ijk"}
    kinds = [
        random.choice(["T.parallel", "range"]),
        random.choice(["T.parallel", "range", "range"]),
    ]
    kinds.append(random.choice(["T.vectorized", "range"]))
    headers = [f"for {x} in {kind}({extents[x]})" for x, kind in zip("ijk", kinds, strict=True)]
    return _nested(headers, _statements(random, extents, ["B", "C"]))


def _on_gpu(random):
    extents = {"bx": random.choice([1, 2]), "k": random.choice([1, 2, 3]), "tx": 4}
    headers = ['with T.launch_thread("threadIdx.x", 4) as tx', f"for k in range({extents['k']})"]
    body = _nested(headers[1:], _statements(random, extents, ["B", "S", "S"], barriers=True))
    fill = f'for n in range({SIZE // 4}):\n    S[n * 4 + tx] = A[n * 4 + tx]\nT.tvm_storage_sync("shared")'
    block = f'S = T.alloc_buffer(({SIZE},), "int32", scope="shared")\n'
    block += _nested(headers[:1], f"{fill}\n{body}")
    return _nested([f'with T.launch_thread("blockIdx.x", {extents["bx"]}) as bx'], block)


def _in_blocks(random):
    extents = {"bx": 2, "vx": random.choice([1, 2]), "ty": 2, "tx": 4}
    tags = {"bx": "blockIdx.x", "vx": "vthread.x", "ty": "threadIdx.y", "tx": "threadIdx.x"}
    headers = [f'for {x} in T.thread_binding({extents[x]}, thread="{tags[x]}")' for x in extents]
    return _nested(
        headers,
        _statements(random, extents, ["B", "C"], wrap=lambda x: _nested(['with T.sblock("b")'], x)),
    )


def irregular_kernel(seed):
    """Threads whose indexes, tests and loops are often not affine, or rest on what is loaded."""
    random, numbers = Random(seed), count()

    def atom(names):
        loaded = [f"(A[{random.choice(['0', *names])}] % 2)"] * (random.random() < 0.5)
        return random.choice([*names * 4, str(random.randint(0, 3)), *loaded])

    def number(names):
        return random.choice(_IRREGULAR).format(atom(names), atom(names))

    def cell(buffers, names):
        own = "(bx * 4 + tx)"
        others = [f"({own} + {number(names)}) % 16", f"7 - {own}", number(names)]
        return f"{random.choice(buffers)}[{random.choice([own] * 4 + others)}]"

    def statement(names, depth):
        kind, new = random.random(), f"k{next(numbers)}"
        deciding = random.choice([names, [name for name in names if name != "tx"]])
        if kind < 0.45 or depth > 2:
            return f"{cell('BS', names)} = {cell('ABS', names)} + 1"
        if kind < 0.7:
            return 'T.tvm_storage_sync("shared")'
        if kind < 0.85:
            test = f"{number(deciding)} {random.choice(['<', '==', '!='])} {atom(deciding)}"
            return _nested([f"if {test}"], body(names, depth + 1))
        ends = random.choice(["2", number(deciding), f"0, {atom(deciding)}, {atom(deciding)} + 1"])
        return _nested([f"for {new} in range({ends})"], body([*names, new], depth + 1))

    def body(names, depth):
        return "\n".join(statement(names, depth) for _ in range(random.randint(1, 3)))

    return script(_STAGED + body(["bx", "tx"], 0), A=SIZE, B=SIZE, C=SIZE)
