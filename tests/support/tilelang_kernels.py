"""Run in a Python that has TileLang: prints each kernel as traced and as device code, in JSON."""

import json

import tilelang
import tilelang.language as T


@tilelang.jit
def linear(A, W, bias, rows=24, tile=32, relu=True, dtype=T.float16):
    A: T.Tensor((rows, 2 * tile), dtype)
    W: T.Tensor((tile, 2 * tile), dtype)
    bias: T.Tensor((tile,), dtype)
    Out = T.empty((rows, tile), T.float32)
    with T.Kernel(T.ceildiv(rows, tile), threads=64) as bx:
        a, w = T.alloc_shared((tile, tile), dtype), T.alloc_shared((tile, tile), dtype)
        total = T.alloc_fragment((tile, tile), T.float32)
        T.clear(total)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[bx * tile, k * tile], a)
            T.copy(W[:, k * tile : (k + 1) * tile], w)
            T.gemm(a, w, total, transpose_B=True)
        for i, j in T.Parallel(tile, tile):
            total[i, j] += bias[j]
            if relu:
                total[i, j] = T.max(total[i, j], 0)
        T.copy(total, Out[bx * tile, 0])
    return Out


@T.macro
def spread(tile, out):
    low = T.alloc_fragment(out.shape, out.dtype)
    T.reduce_max(tile, out)
    T.reduce_min(tile, low)
    for i in T.Parallel(out.shape[0]):
        out[i] -= low[i]


def make_ranges(shape=(6, 64), rows=4):
    @T.prim_func
    def ranges(A: T.Tensor(shape, "float32"), Out: T.Tensor(shape[:1], "float32")):
        with T.Kernel(tilelang.cdiv(shape[0], rows), threads=64) as bx:
            tile = T.alloc_fragment((rows, shape[-1]), "float32")
            part = T.alloc_fragment((rows,), "float32")
            T.copy(A[bx * rows, 0], tile)
            spread(tile, part)
            T.atomic_add(Out[bx * rows], part)

    return ranges


def make_prefixes(length=64, taps=(1, 2, 4)):
    @T.prim_func
    def prefixes(A: T.Tensor((length,), "float32"), Out: T.Tensor((length,), "float32")):
        with T.Kernel(1, threads=length):
            tx = T.get_thread_binding()
            sums = T.alloc_shared((length,), "float32")
            T.copy(A, sums)
            T.cumsum(sums)
            mine = T.alloc_var("float32", init=A[-1])
            for tap in taps:
                mine += sums[(tx + tap) % length] * tap
            for back in T.serial(6, 0, -2):
                mine -= A[tx - back]
            Out[tx] = mine

    return prefixes


target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
texts = {}
for name, traced in (
    ("linear", linear.get_tir()),
    ("ranges", make_ranges()),
    ("prefixes", make_prefixes()),
):
    with target:
        texts[name] = traced.script(), tilelang.lower(traced, target=target).device_mod.script()
print(json.dumps(texts))
