"""Runs in a Python that has TileLang: prints, as JSON, what each way of building logs."""

import json
import logging
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress
from io import StringIO
from itertools import count
from pathlib import Path
from runpy import run_path
from unittest import mock

import tilelang

import tirlint.tilelang
from tirlint.settings import Settings

KERNELS = """\
import tilelang
import tilelang.language as T

@T.prim_func
def flip(A: T.Tensor((32, 32), "float32"), B: T.Tensor((32, 32), "float32")):
    with T.Kernel(1, threads=32):
        tile = T.alloc_shared((32, 32), "float32")
        T.copy(A, tile)
        for c in T.serial(32):
            for r in T.Parallel(32):
                B[c, r] = tile[r, c]  # remark

@tilelang.jit
def product(A, B):
    A: T.Tensor((64, 64), "float16")
    B: T.Tensor((64, 64), "float16")
    C = T.empty((64, 64), "float16")
    with T.Kernel(1, threads=128):
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[0, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, c)
        T.copy(c, C)
    return C

@T.prim_func
def overrun(A: T.Tensor((8,), "float32")):
    with T.Kernel(1, threads=32):
        tile = T.alloc_shared((8,), "float32")
        for i in T.serial(9):
            tile[i // 4 * 4 + i % 4] = 1.0
        T.copy(tile, A)
"""
TARGET = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
NUMBERS = count()


def kernels(settings="", remark="remark"):
    """From a folder of their own, so that their findings are new ones."""
    folder = Path(f"project{next(NUMBERS)}").absolute()
    folder.mkdir()
    (folder / "tirlint.toml").write_text(settings)
    (folder / "kernels.py").write_text(KERNELS.replace("remark", remark))
    return run_path(str(folder / "kernels.py"))


def lower(kernel):
    with TARGET:
        return tilelang.lower(kernel, target=TARGET).kernel_source


def printed(*built, work=lower):
    """What reaches standard error with logging left as Python starts it."""
    with redirect_stderr(StringIO()) as stream:
        assert all(work(kernel) for kernel in built)
    return stream.getvalue()


def through_jit(kernel):
    """As far as the source, since building that needs nvcc."""
    enough = mock.patch.object(tilelang.JITKernel, "_create_adapter_from_artifact")
    with enough:
        return tilelang.JITKernel(kernel, target=TARGET, execution_backend="cython")


def on_threads(several):
    with ThreadPoolExecutor(3) as pool:
        return all(pool.map(through_jit, several))


def failing(kernel):
    broken = mock.patch.object(tilelang.transform, "LowerTileOp", side_effect=LookupError)
    with broken, suppress(LookupError):
        return not lower(kernel)
    return True


def logs():
    own = kernels()
    plain = lower(own["flip"])
    tirlint.tilelang.enable()
    tirlint.tilelang.enable()
    yield "first", printed(own["flip"], work=lambda kernel: lower(kernel) == plain)
    yield "again", printed(own["flip"])
    yield "product", printed(own["product"].get_tir())
    yield "overrun", printed(own["overrun"])
    with mock.patch.object(logging.lastResort, "level", logging.INFO):
        logging.getLogger("tirlint").setLevel(logging.INFO)
        yield "with notes", printed(kernels()["overrun"])
        yield "failed build", printed(kernels('select = ["TIR1"]')["overrun"], work=failing)
    yield "threads", printed([kernels()["flip"]] * 2 + [kernels()["flip"]], work=on_threads)
    yield "comment", printed(kernels(remark="tirlint: ignore[bank-conflict]")["flip"])
    yield "excluded", printed(kernels('exclude = ["kernels.py"]')["flip"])
    yield "ignored", printed(kernels('per-function-ignores = {flip = ["TIR6"]}')["flip"])
    yield "bad settings", printed(kernels("selct = []")["flip"])
    with mock.patch.object(tilelang.tvm.tirx.PrimFunc, "script", side_effect=ValueError("no form")):
        yield "unprintable", printed(own["flip"])
    with mock.patch.object(sys, "executable", "/bin/false"):
        yield "crash", printed(own["flip"])
    tirlint.tilelang.enable(Settings(ignore=("TIR6",)))
    yield "given", printed(kernels()["flip"])
    tirlint.tilelang.enable(seconds=0.001)
    yield "deadline", printed(own["flip"])
    tirlint.tilelang.disable()
    yield "disabled", printed(kernels()["flip"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print(json.dumps(dict(logs())))
