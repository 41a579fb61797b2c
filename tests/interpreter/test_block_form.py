"""Threads as a schedule prints them: no barriers, and loops with one tag as one thread."""

import numpy as np
from support.kernels import script
from support.running import bound, interpret

from tirlint.backends import interpreter

A = np.random.default_rng(0).integers(-99, 99, (4, 16), "int32")


def run(body, **shapes):
    return interpret(script(body, A=(4, 16), **shapes), A=A)["B"]


def test_a_guarded_cooperative_fetch_in_a_loop():
    body = """
        S = T.sblock_alloc_buffer((16,), "int32", scope="shared")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for k in range(4):
                for fetch in T.thread_binding(32, thread="threadIdx.x"):
                    with T.sblock("S"):
                        v = T.axis.spatial(16, fetch - 16)
                        T.where(16 <= fetch)
                        S[v] = A[k, v]
                B[tx] = B[tx] + S[tx % 16]
    """
    np.testing.assert_array_equal(run(body, B=32), np.tile(A.sum(0), 2))


def test_sibling_loops_share_a_local_and_virtual_threads_do_not():
    body = """
        L = T.sblock_alloc_buffer((1,), "int32", scope="local")
        for vx in T.thread_binding(4, thread="vthread.x"):
            for tx in T.thread_binding(16, thread="threadIdx.x"):
                L[0] = A[vx, tx]
            for again in T.thread_binding(16, thread="threadIdx.x"):
                B[vx, again] = L[0]
    """
    np.testing.assert_array_equal(run(body, B=(4, 16)), A)


def test_every_thread_sees_a_cross_thread_reduction():
    body = """
        L = T.sblock_alloc_buffer((4,), "int32", scope="local")
        for ty in T.thread_binding(4, thread="threadIdx.y"):
            for k in range(2):
                for tx in T.thread_binding(8, thread="threadIdx.x"):
                    with T.sblock("sum"):
                        row = T.axis.spatial(4, ty)
                        vk = T.axis.reduce(16, k * 8 + tx)
                        with T.init():
                            L[row] = 0
                        L[row] = L[row] + A[row, vk]
            for tx in T.thread_binding(8, thread="threadIdx.x"):
                B[ty, tx] = L[ty]
    """
    np.testing.assert_array_equal(run(body, B=(4, 8)), A.sum(1, keepdims=True).repeat(8, 1))


def test_a_statement_outside_the_thread_loop_runs_once():
    body = """
        for bx in T.thread_binding(4, thread="blockIdx.x"):
            B[bx, 16] = B[bx, 16] + 5
            for tx in T.thread_binding(16, thread="threadIdx.x"):
                B[bx, tx] = A[bx, tx] + B[bx, 16]
    """
    np.testing.assert_array_equal(run(body, B=(4, 17))[:, :16], A + 5)


def test_no_barrier_can_order_two_threads_at_one_store():
    body = """
        S = T.sblock_alloc_buffer((1,), "int32", scope="shared")
        for tx in T.thread_binding(16, thread="threadIdx.x"):
            S[0] = A[0, tx]
            B[tx] = S[0]
    """
    assert interpreter.run(bound(script(body, A=(4, 16), B=16), A=A)).fault.kind == "race"


def test_allreduce_within_each_row_of_threads():
    body = """
        ty = T.launch_thread("threadIdx.y", 4)
        tx = T.launch_thread("threadIdx.x", 16)
        total = T.alloc_buffer((1,), "int32", scope="local")
        with T.attr(T.comm_reducer(lambda x, y: T.max(x, y), [-1000]), "reduce_scope", 0):
            T.tvm_thread_allreduce(T.uint32(1), A[ty, tx], tx < 9, total[0], tx)
        B[ty, tx] = total[0]
    """
    expected = A[:, :9].max(1, keepdims=True).repeat(16, 1)
    np.testing.assert_array_equal(run(body, B=(4, 16)), expected)
