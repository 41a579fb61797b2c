"""Tests for a Python that has TVM, which `tests/tvm/test_build.py` runs under each release."""

import logging
import multiprocessing
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import tvm
import tvm.script
from tvm import relax, te, topi

import tirlint.tvm
from tirlint.settings import Settings
from tirlint.tvm.weights import known_parameters

pytestmark = pytest.mark.filterwarnings("error::tirlint.tvm.ReadBackWarning")
RANDOM = np.random.default_rng(0)
TensorType = getattr(relax, "TensorStructInfo", relax.TensorType)


def finite_in(module):
    kernels = [f for f in module.functions.values() if isinstance(f, tvm.tirx.PrimFunc)]
    known = known_parameters(module, [kernel.script() for kernel in kernels])
    return {name: each.finite for name, each in known.items()}


def whole(*shape):
    """Small whole numbers, whose sums are exact with or without fused multiply-adds."""
    return RANDOM.integers(-3, 4, shape).astype("float32")


def model(compute, *shapes):
    builder = relax.BlockBuilder()
    inputs = [relax.Var(f"x{at}", TensorType(shape, "float32")) for at, shape in enumerate(shapes)]
    with builder.function("main", inputs):
        with builder.dataflow():
            result = builder.emit_output(compute(builder, *inputs))
        builder.emit_func_output(result)
    return builder.get()


def output(executable, *arrays):
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return main(*map(tvm.runtime.tensor, arrays)).numpy()


@contextmanager
def log():
    lines, handler, logger = [], logging.Handler(), logging.getLogger("tirlint")
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield lines
    logger.removeHandler(handler)


def compared(module, *arrays):
    """The log of our build, which must give the output of TVM's and leave the module as it was."""
    before = module.script()
    with log() as lines:
        ours = tirlint.tvm.compile(module, "llvm")
    assert module.script() == before
    expected = output(tvm.compile(module, "llvm"), *arrays)
    np.testing.assert_allclose(output(ours, *arrays), expected, rtol=1e-5, atol=1e-5)
    return "\n".join(lines)


def convolved(x, weights):
    return relax.op.nn.conv2d(x, weights, padding=[1, 1])


def product(rows=24):
    left, right = te.placeholder((rows, 20)), te.placeholder((20, 36))
    return te.create_prim_func([left, right, topi.nn.matmul(left, right)])


def test_a_network():
    def compute(_, x):
        x = relax.op.nn.relu(convolved(x, relax.const(whole(8, 4, 3, 3))) + relax.const(1.0))
        x = relax.op.reshape(relax.op.nn.max_pool2d(x, 2, 2), (8, 36))
        return relax.op.matmul(x, relax.const(whole(36, 20)))

    lines = compared(model(compute, (1, 4, 12, 12)), whole(1, 4, 12, 12))
    assert lines.count("matrix product") == 2 and "rescheduled for sse2" in lines, lines
    assert "reshape" not in lines and "assumed" not in lines, lines


def test_a_function_that_is_partly_rescheduled():
    def compute(builder, x):
        def shuffled(x):
            doubled = te.compute((8, 8), lambda i, j: x[i, j] * 2, "doubled")
            picked = te.compute((8,), lambda i: doubled[i, x[i, 0].astype("int32") % 8], "picked")
            return topi.cumsum(picked)

        return builder.call_te(shuffled, x)

    lines = compared(model(compute, (8, 8)), whole(8, 8))
    assert "`doubled`: rescheduled" in lines and "`picked`: rescheduled" in lines, lines
    assert "not rescheduled" in lines, lines


@pytest.mark.parametrize("step", ["transposed", "multiplied", "blurred"])
def test_buffers_of_one_size_do_not_come_to_share_memory(step):
    def chain(x):
        first = topi.add(x, x)
        second = {
            "transposed": lambda: topi.transpose(first),
            "multiplied": lambda: topi.nn.matmul(first, x),
            "blurred": lambda: te.compute(x.shape, lambda i, j: first[i, j] + first[0, j]),
        }[step]()
        return topi.add(second, x)

    module = model(lambda builder, x: builder.call_te(chain, x), (32, 32))
    assert ": rescheduled" in compared(module, whole(32, 32))


def test_a_symbolic_size_is_right_at_each_value():
    rows = te.var("rows", "int64")
    weights = relax.const(whole(64, 64))
    module = model(lambda _, x: relax.op.matmul(x, weights), (rows, 64))
    for count in (1, 517):
        assert "matrix product" in compared(module, whole(count, 64))


def test_only_weights_that_are_always_finite_count():
    good, bad = whole(4, 4, 3, 3), whole(4, 4, 3, 3)
    bad[0, 0, 0, 0] = np.inf

    def twice(second):
        def compute(_, x, given):
            weights = given if second is None else relax.const(second)
            return convolved(x, relax.const(good)) + convolved(x * x, weights)

        return relax.transform.LegalizeOps()(model(compute, (1, 4, 3, 3), good.shape))

    assert finite_in(twice(good * 2))["conv2d"] == (1,)
    assert finite_in(twice(bad))["conv2d"] == ()
    assert finite_in(twice(None))["conv2d"] == ()
    assert "conv2d" not in finite_in(relax.transform.AttachGlobalSymbol()(twice(good)))
    compared(twice(bad), whole(1, 4, 3, 3), good)


def test_finite_weights_skip_padding_and_others_keep_their_nan():
    weights = whole(48, 32, 3, 3)

    def lines():
        def compute(_, x):
            return relax.op.nn.conv2d(x, relax.const(weights), padding=[9, 9], dilation=[9, 9])

        return compared(model(compute, (1, 32, 16, 16)), whole(1, 32, 16, 16))

    assert "without the padding" in lines()
    weights[0, 0, 0, 0] = np.inf
    assert "without the padding" not in lines()


def test_batch_norm_keeps_its_mode():
    statistics = [relax.const(np.abs(whole(4)) + 1) for _ in range(4)]
    for training in (False, True):

        def compute(builder, x, training=training):
            return builder.emit(relax.op.nn.batch_norm(x, *statistics, 1, training=training))[0]

        compared(model(compute, (2, 4, 5, 5)), whole(2, 4, 5, 5))


def test_an_outside_call_with_an_unused_result_is_made():
    seen = []

    def compute(builder, x):
        builder.emit(relax.call_dps_packed("test.copy", [x], TensorType((8,), "float32")))
        return x + x

    tvm.register_global_func("test.copy", lambda x, _: seen.append(x.numpy()), override=True)
    compared(model(compute, (8,)), whole(8))
    assert len(seen) == 2


def test_the_target_is_the_functions_or_the_contexts():
    def rescheduled(function, context):
        with log() as lines, tvm.target.Target(context):
            new = tirlint.tvm.optimize_pass()(tvm.IRModule({"main": function}))["main"]
        assert ("target" in new.attrs) == ("target" in function.attrs)
        return lines[0]

    x86 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
    arm = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}
    own = product().with_attr("target", tvm.target.Target({**x86, "mcpu": "haswell"}))
    assert "for sse2" in rescheduled(product(), x86)
    assert "for avx512" in rescheduled(product(), {**x86, "mcpu": "skylake-avx512"})
    assert "for cortex-a76" in rescheduled(product(), arm)
    assert "for avx2" in rescheduled(own, arm)
    with pytest.raises(ValueError, match="`main` has no target"):
        tirlint.tvm.optimize_pass()(tvm.IRModule({"main": product()}))


@pytest.mark.parametrize("make", [tirlint.tvm.fix_pass, tirlint.tvm.optimize_pass])
@pytest.mark.parametrize(
    "mistake", [{"select": ("nope",)}, {"target": "nope"}, {"dialect": "nope"}]
)
def test_a_mistake_in_the_settings_is_an_error_at_once(make, mistake):
    with pytest.raises(tirlint.TirlintError, match="nope"):
        make(Settings(**mistake))


def test_a_kernel_alone_keeps_its_name():
    left, right, result = whole(24, 20), whole(20, 36), tvm.runtime.tensor(whole(24, 36))
    built = tirlint.tvm.compile(product().with_attr("global_symbol", "dense"), "llvm")
    built["dense"](tvm.runtime.tensor(left), tvm.runtime.tensor(right), result)
    np.testing.assert_array_equal(result.numpy(), left @ right)


def test_instruments_are_entered_once_and_see_each_pass():
    @tvm.ir.instrument.pass_instrument
    class Counting:
        def enter_pass_ctx(self):
            events["entered"] += 1

        def run_before_pass(self, _, info):
            events[info.name.rpartition(".")[2]] += 1

    events, timing = Counter(), tvm.ir.instrument.PassTimingInstrument()
    with tvm.transform.PassContext(instruments=[Counting(), timing]):
        tvm.compile(product(), "llvm", tir_pipeline=tirlint.tvm.pipeline())
        assert "tirlint.Fix" in timing.render()
    assert [events[name] for name in ("entered", "FlattenBuffer", "MakePackedAPI")] == [1, 1, 1]
    assert events["Fix"] == 2


def _lines_of_a_build(rows):
    with log() as lines:
        tirlint.tvm.compile(product(rows), "llvm")
    return lines


def test_a_pool_of_builders():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert "matrix product" in pool.apply(_lines_of_a_build, [25])[0]


@pytest.mark.parametrize("reduction", [topi.nn.softmax, topi.argmin])
def test_the_limits_of_float64_are_read_back(reduction):
    def compute(builder, x):
        return builder.emit_te(lambda x: reduction(topi.exp(topi.cast(x, "float64")), 1), x)

    assert ": rescheduled" in compared(model(compute, (5, 19)), whole(5, 19))
