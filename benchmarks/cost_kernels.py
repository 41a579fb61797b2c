"""Times random schedules of common operators, as TVM builds them, for `cost.py`.

    python benchmarks/cost_kernels.py FIRST_SEED:END_SEED [MCPU] > timings.jsonl

It needs TVM 0.27, and not tirlint. Each line has one problem: its schedules' texts and seconds.
"""

from __future__ import annotations

import json
import math
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

os.environ.setdefault("TVM_NUM_THREADS", "1")

import numpy as np
import tvm
from tvm import s_tir, te, topi

SCHEDULES, ROUNDS, ROUND_SECONDS, PROBLEM_SECONDS = 10, 9, 3e-4, 120
SIDES = (48, 64, 72, 100, 112, 144, 192, 256)


def operators(rng: random.Random) -> dict[str, Callable[[], Any]]:
    def tensor(*shape: int, dtype: str = "float32") -> Any:
        return te.placeholder(shape, dtype, name=f"x{rng.randrange(10**6)}")

    m, n, k = rng.choices(SIDES, k=3)
    channels, filters = rng.choices((8, 12, 16, 24), k=2)
    side, window = rng.choice((14, 20, 30, 36)), rng.choice((3, 3, 3, 5))
    large, pad = rng.choice((56, 64, 90, 112)), window // 2
    rows, columns = rng.choice((512, 1000, 2048)), rng.choice((768, 1024, 1500))

    def blur() -> Any:
        x = tensor(4 * m + 2, 4 * n + 2)
        across = te.compute((4 * m + 2, 4 * n), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2])
        return te.compute(
            (4 * m, 4 * n), lambda i, j: across[i, j] + across[i + 1, j] + across[i + 2, j], "blur"
        )

    def pool(kind: str, layout: str) -> Any:
        shape = [{"N": 1, "C": 2 * channels}.get(axis, large) for axis in layout]
        step = (rng.choice((1, 1, 2)),) * 2
        return topi.nn.pool2d(tensor(*shape), (3, 3), step, (1, 1), (1,) * 4, kind, layout=layout)

    def image(extent: int) -> Any:
        return tensor(1, channels, extent, extent)

    return {
        "matmul": lambda: topi.matmul(tensor(m, k), tensor(k, n)),
        "matmul, bias": lambda: topi.add(topi.matmul(tensor(m, k), tensor(k, n)), tensor(n)),
        "dense, int8": lambda: topi.nn.dense(
            tensor(m, k, dtype="int8"), tensor(n, k, dtype="int8"), out_dtype="int32"
        ),
        "matrix by vector": lambda: topi.nn.dense(tensor(1, columns), tensor(rows, columns)),
        "conv, NCHW": lambda: topi.nn.conv2d_nchw(
            image(side), tensor(filters, channels, window, window), rng.choice((1, 1, 2)), pad, 1
        ),
        "conv, NHWC": lambda: topi.nn.conv2d_nhwc(
            tensor(1, side, side, channels), tensor(3, 3, channels, filters), 1, 1, 1
        ),
        "depthwise": lambda: topi.nn.depthwise_conv2d_nchw(
            image(side), tensor(channels, 1, window, window), 1, pad, 1
        ),
        "max pool": lambda: pool("max", rng.choice(("NCHW", "NCHW", "NHWC"))),
        "average pool": lambda: pool("avg", rng.choice(("NCHW", "NHWC"))),
        "blur": blur,
        "scale, shift": lambda: topi.add(
            topi.multiply(image(large), tensor(channels, 1, 1)), tensor(channels, 1, 1)
        ),
        "large add": lambda: topi.nn.relu(topi.add(tensor(rows, columns), tensor(rows, columns))),
        "transpose": lambda: topi.transpose(
            tensor(2 * channels, large, large), rng.choice(((1, 2, 0), (2, 0, 1), (0, 2, 1)))
        ),
        "sum": lambda: topi.sum(tensor(4 * m, 4 * n), rng.randrange(2)),
        "softmax": lambda: topi.nn.softmax(tensor(m, 2 * n)),
        "sigmoid gate": lambda: topi.multiply(topi.sigmoid(tensor(m, n)), tensor(m, n)),
    }


def inputs_of(output: Any) -> list[Any]:
    if isinstance(output.op, te.PlaceholderOp):
        return [output]
    return list(dict.fromkeys(x for each in output.op.input_tensors for x in inputs_of(each)))


def moves(s: Any, rng: random.Random) -> dict[str, Callable[[], object]]:
    """What can be done to one random block. TVM refuses a move that does not fit."""
    blocks = s.get_child_blocks(s.get_sblock("root"))
    (block,) = rng.choices(blocks, [1 if s.get(b).init is None else 3 for b in blocks])
    loops = [loop for loop in s.get_loops(block) if int(s.get(loop).extent) > 1]
    at, factor = rng.randrange(len(loops)), rng.choice((2, 3, 4, 4, 6, 7, 8, 16, 32))
    loop, scope = loops[at], rng.choice(("global", "local"))

    def tile() -> None:
        first, second = (s.split(x, [None, rng.choice((2, 4, 8, 16))]) for x in loops[at : at + 2])
        s.reorder(first[0], second[0], *rng.choice(([], loops[at + 2 :])), first[1], second[1])

    def read_cache() -> None:
        s.compute_at(s.cache_read(block, rng.randrange(len(s.get(block).reads)), scope), loop)

    return {
        "split": lambda: s.split(
            loop, rng.choice(([None, factor], [None, factor], [factor, None]))
        ),
        "reorder": lambda: s.reorder(*rng.sample(loops, min(len(loops), rng.randint(2, 4)))),
        "tile": tile,
        "fuse": lambda: s.fuse(*loops[at : at + 2]),
        "attach": lambda: s.compute_at(rng.choice(s.get_producers(block)), loop),
        "attach consumer": lambda: s.reverse_compute_at(rng.choice(s.get_consumers(block)), loop),
        "inline": lambda: s.compute_inline(rng.choice(blocks)),
        "read cache": read_cache,
        "write cache": lambda: s.reverse_compute_at(s.cache_write(block, 0, scope), loop),
        "rfactor": lambda: s.rfactor(loop, rng.choice((0, -1))),
        "decompose": lambda: s.decompose_reduction(block, loop),
        "vectorize": lambda: s.vectorize(s.split(loops[-1], [None, rng.choice((4, 8, 16))])[1]),
        "unroll": lambda: s.unroll([x for x in loops if int(s.get(x).extent) <= 8][-1]),
        "parallel": lambda: s.parallel(loops[0]),
    }


def scheduled(function: Any, rng: random.Random) -> Any:
    common = ["split", "reorder", "tile", "attach", "read cache"]
    rare = ["fuse", "attach consumer", "inline", "write cache", "rfactor"]
    chosen = rng.choices(2 * common + rare, k=rng.randrange(5))
    chosen += [x for x in ("decompose", "vectorize", "unroll", "parallel") if rng.random() < 1 / 3]
    state = s_tir.Schedule(function, error_render_level="none")
    for name in chosen:
        for _ in range(5):
            with suppress(Exception):
                moves(trial := state.copy(), rng)[name]()
                state = trial
                break
    return state.mod


def timed(seed: int, name: str, mcpu: str) -> None:
    rng = random.Random(f"{seed} {name}")
    output = operators(rng)[name]()
    tensors = [*inputs_of(output), output]
    function = te.create_prim_func(tensors)
    numbers = np.random.default_rng(seed)
    arrays = [
        tvm.runtime.tensor(numbers.normal(0, 2, [int(x) for x in t.shape]).astype(str(t.dtype)))
        for t in tensors
    ]
    modules = [tvm.IRModule({"main": function})]
    modules += [scheduled(function, rng) for _ in range(SCHEDULES - 1)]
    kernels, expected = {}, None
    for text, module in {module.script(): module for module in modules}.items():
        with suppress(RuntimeError):  # TVM cannot build some of its own schedules.
            kernel = tvm.compile(module, target={"kind": "llvm", "mcpu": mcpu}).jit()["main"]
            kernel(*arrays)
            expected = arrays[-1].numpy() if expected is None else expected
            if np.allclose(arrays[-1].numpy(), expected, rtol=1e-2, atol=1e-2):
                kernels[text] = kernel
    best = dict.fromkeys(kernels, math.inf)
    for _ in range(ROUNDS):  # Other load disturbs the least processor time least.
        for text, kernel in kernels.items():
            calls, start = math.ceil(ROUND_SECONDS / best[text]) or 1, time.thread_time()
            for _ in range(calls):
                kernel(*arrays)
            best[text] = min(best[text], (time.thread_time() - start) / calls)
    print(json.dumps({"seed": seed, "operator": name, "mcpu": mcpu, "seconds": best}), flush=True)


def main(seeds: str, mcpu: str = "") -> None:
    mcpu = mcpu or tvm.target.codegen.llvm_get_system_cpu()
    for seed in range(*map(int, seeds.split(":"))):
        for name in operators(random.Random(seed)):  # Each in a process, since TVM may crash.
            child = multiprocessing.get_context("fork").Process(
                target=timed, args=(seed, name, mcpu)
            )
            child.start()
            child.join(PROBLEM_SECONDS)
            child.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
