import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import fixed, found, kernel_of, refusal, script
from support.running import assert_same_results

from tirlint.ir import build
from tirlint.jobs.fixing import fix_text
from tirlint.proof import driver
from tirlint.proof.recomputation import Recomputes
from tirlint.rewrite.restriction.forward import forward
from tirlint.rewrite.restriction.lattices import Restriction
from tirlint.rewrite.restriction.restrict import Nest, restrict
from tirlint.settings import Settings

RULE = "zero-multiply"


def filtered(test="t % 3 == 0", fill="0", update="B[x] + A[x + t] * D[t]", after="", dtype="int32"):
    body = f"""
        D = T.alloc_buffer((7,), "{dtype}")
        for t in range(7):
            D[t] = T.if_then_else({test}, W[t // 3], {fill})
        for x in range(10):
            B[x] = {"0" if dtype == "int32" else "T.float32(0.0)"}
            for t in range(7):
                B[x] = {update}
        {after}
    """
    return script(body, dtype, A=16, W=3, B=10)


def repaired(text, **sizes):
    result = fixed(text, RULE)
    assert found(text, RULE) and not found(result, RULE)
    assert_same_results(text, result, **sizes)
    return result


def reason(text, **options):
    result = fix_text(text, Settings(select=(RULE,), **options))
    assert result.text == text
    return result.declined[0].summary


def test_the_finding_counts_the_products():
    (finding,) = found(filtered(), RULE)
    assert finding.message == "40 of 70 products (57%) are with the zeros of `D`"
    assert "dilation=" in finding.help


def test_the_sum_reads_the_filter_directly():
    result = repaired(filtered())
    assert "for t in range(3):\n            B[x] = B[x] + A[x + t * 3] * W[t]" in result
    assert "D" not in result


def test_the_buffer_stays_for_another_reader():
    assert "* D[t * 3]" in repaired(filtered(after="B[0] = B[0] + D[1]"))


@pytest.mark.parametrize(
    "near_miss",
    [{"fill": "1"}, {"test": "1 <= t and t < 6"}, {"update": "B[x] + A[x + t] + D[t]"}],
    ids=["a zero point", "border padding", "no product"],
)
def test_other_zeros_are_no_finding(near_miss):
    assert not found(filtered(**near_miss), RULE)


@pytest.mark.parametrize("update", ["T.max(B[x], A[x + t] * D[t])", "B[x] * 2 + A[x + t] * D[t]"])
def test_only_a_sum_may_skip_a_zero(update):
    assert "more than add" in reason(filtered(update=update))


def test_floats_state_their_assumption_or_need_a_proof():
    text = filtered(fill="T.float32(0.0)", dtype="float32")
    assert any("x * 0.0" in line for line in fix_text(text, Settings(select=(RULE,))).assumptions)
    assert "strict-float" in reason(text, strict_float=True)
    whole = text.replace('(16,), "float32"', '(16,), "int8"')
    whole = whole.replace("A[x + t]", 'T.Cast("float32", A[x + t])')
    result = fix_text(whole, Settings(select=(RULE,), strict_float=True))
    assert result.applied and not result.assumptions
    negative = whole.replace("B[x] = T.float32(0.0)", "B[x] = T.float32(-0.0)")
    assert "strict-float" in reason(negative, strict_float=True)


def test_a_zero_that_may_be_rounded_is_an_assumption():
    text = """\
// attr [D] storage_scope = "local"
allocate D[float32 * 5]
produce B {
  for (i, 0, 5) {
    D[i] = tvm_if_then_else(((i % 2) == 0), W[(i/2)], 0.000000f)
  }
  for (r, 0, 5) {
    B[0] = (B[0] + (A[r]*D[r]))
  }
}
"""
    result = fix_text(text, Settings(select=(RULE,)))
    assert "(A[(r*2)]*W[r])" in result.text
    assert any("0.000000f" in line for line in result.assumptions)
    assert "tiny" in reason(text, strict_float=True)


def test_zeros_that_were_filled_in_first():
    body = """
        D = T.alloc_buffer((7,), "int32")
        for t in range(7):
            D[t] = 0
        for t in range(3):
            D[t * 3] = W[t]
        for x, t in T.grid(10, 7):
            B[x] = B[x] + A[x + t] * D[t]
    """
    assert "D" not in repaired(script(body, A=16, W=3, B=10))


def test_a_padding_stage_is_packed_to_keep_its_test_out_of_the_sum():
    body = """
        D = T.alloc_buffer((11,), "int32")
        P = T.alloc_buffer((15,), "int32")
        for i in range(11):
            D[i] = T.if_then_else(i % 2 == 0, A[i // 2], 0)
        for i in range(15):
            P[i] = T.if_then_else(2 <= i and i < 13, D[i - 2], 0)
        for x, t in T.grid(12, 4):
            B[x] = B[x] + P[x + t] * W[t]
    """
    result = repaired(script(body, A=6, W=4, B=12))
    assert "T.grid(2, 6, 2)" in result and "P = T.alloc_buffer((8,)" in result and "D" not in result


def test_a_buffer_that_an_attribute_names_stays_declared():
    body = """
        D = T.sblock_alloc_buffer((5,), "int32")
        for t in range(5):
            D[t] = T.if_then_else(t % 2 == 0, W[t // 2], 0)
        for t in range(5):
            with T.sblock("B"):
                v = T.axis.reduce(5, t)
                T.sblock_attr({"layout_free_placeholders": [D]})
                B[0] = B[0] + A[v] * D[v]
    """
    result = repaired(script(body, A=5, W=3, B=1))
    assert "D = " in result and "D[" not in result


def test_unrolled_products_are_one_finding():
    sums = "".join(f"; B[0] = B[0] + A[{t}] * D[{t}]" for t in range(7)).replace("; ", "\n")
    body = 'D = T.alloc_buffer((7,), "int32")\nfor t in range(7):\n'
    text = script(
        body + "    D[t] = T.if_then_else(t % 3 == 0, W[t // 3], 0)" + sums, A=7, W=3, B=1
    )
    assert len(found(text, RULE)) == 1
    assert repaired(text).count("B[0] + A") == 3


LOOPS = {
    "plain": ("x, t in T.grid(6, {taps})", "t", ""),
    "reordered": ("t, x in T.grid({taps}, 6)", "t", ""),
    "split": ("x, t0, t1 in T.grid(6, {half}, 2)", "t0 * 2 + t1", "t0 * 2 + t1 < {taps}"),
    "split around": ("t0, x, t1 in T.grid({half}, 6, 2)", "t0 * 2 + t1", "t0 * 2 + t1 < {taps}"),
}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    stride=st.integers(2, 4),
    phase=st.integers(0, 3),
    taps=st.integers(5, 9),
    transposed=st.booleans(),
    blocks=st.booleans(),
    loops=st.sampled_from(sorted(LOOPS)),
)
def test_the_sum_starts_once_wherever_its_first_tap_is(
    stride, phase, taps, transposed, blocks, loops
):
    header, tap, tail = (text.format(taps=taps, half=(taps + 1) // 2) for text in LOOPS[loops])
    product = "D[vx + vt] * A[vt]" if transposed else "A[vx + vt] * D[vt]"
    update, tail = f"B[vx] = B[vx] + {product}", tail or "x < 6"
    nest = f"""
            if {tail}:
                vx: T.let[T.int32] = x
                vt: T.let[T.int32] = {tap}
                if vt == 0:
                    B[vx] = 7
                {update}"""
    if blocks:
        nest = f"""
            with T.sblock("B"):
                vx = T.axis.spatial(6, x)
                vt = T.axis.reduce({taps}, {tap})
                T.where({tail})
                with T.init():
                    B[vx] = 7
                {update}"""
    body = f"""
        D = T.alloc_buffer((16,), "int32")
        for i in range(16):
            D[i] = T.if_then_else(i % {stride} == {phase % stride}, W[i // {stride}], 0)
        for {header}:{nest}
    """
    repaired(script(body, A=16, W=8, B=6))


@pytest.mark.parametrize(
    ("count", "value", "complaint"),
    [
        (3, lambda t: build.mul(t, 3), None),
        (2, lambda t: build.mul(t, 3), "would be skipped"),
        (3, lambda t: build.mul(t, 2), "would be skipped"),
        (4, lambda t: build.mul(t, 3), "one that did not run"),
        (3, lambda t: build.sub(6, build.mul(t, 3)), "order"),
    ],
)
def test_a_wrong_choice_of_taps_is_refused(count, value, complaint):
    kernel = kernel_of(filtered())
    site = kernel.store_sites()[-1]
    loop, every = site.loops[-1], kernel.polyhedra.iterations(site)
    restriction = Restriction({loop: ((loop.var, count),)}, {loop.var: value(loop.var)})
    nest = Nest({site: every}, {site: every.subtract(every)})
    result = refusal(kernel, restrict(kernel, [(nest, restriction)], zeros=True))
    assert result is None if complaint is None else complaint in result


@pytest.mark.parametrize(
    "update",
    [
        "B[x] + T.if_then_else(t < 6, A[x + t], T.float32(0)) * D[t]",
        "B[x] + A[x + t] * T.if_then_else(t < 6 + x // 10, D[t], T.float32(0))",
    ],
    ids=["padding", "mask"],
)
def test_a_product_with_another_kind_of_zero_stays(update):
    kernel = kernel_of(filtered(fill="T.float32(0)", update=update, dtype="float32"))
    site = kernel.store_sites()[-1]
    loop, every = site.loops[-1], kernel.polyhedra.iterations(site)
    nest = Nest({site: every}, {site: every.subtract(every)})

    def with_taps(count):
        restriction = Restriction({loop: ((loop.var, count),)}, {loop.var: build.mul(loop.var, 3)})
        return refusal(kernel, restrict(kernel, [(nest, restriction)], zeros=True))

    assert with_taps(3) is None
    assert "would be skipped" in with_taps(2)


def test_a_value_from_the_wrong_iteration_is_refused():
    kernel = kernel_of(filtered())
    rewrite = forward(kernel, kernel.store_sites()[0])
    claim = rewrite.claims
    assert refusal(kernel, rewrite) is None
    origins = {load: dict.fromkeys(at, build.const(0)) for load, at in claim.origins.items()}
    new = kernel.rewritten(driver.applied(kernel, [rewrite]))
    assert "another iteration" in Recomputes(claim.store, origins).prove(kernel, new).reason


def test_a_source_that_changes_is_not_read_directly():
    text = filtered().replace("B[x] = 0", "B[x] = 0\n        W[0] = x")
    assert "D[" in repaired(text)


def test_loops_are_not_regrouped_for_nothing():
    body = """
        D = T.alloc_buffer((16,), "int32")
        for i in range(16):
            D[i] = T.if_then_else(i % 2 == 0, A[i // 2], 0)
        for c, t in T.grid(2, 4):
            B[0:4] = B[0:4] + D[t:t + 4] * T.Broadcast(W[c * 4 + t], 4)
    """
    assert "no loop" in reason(script(body, A=8, W=8, B=4))


@pytest.mark.parametrize(("outputs", "taps"), [(16, 4), (17, 3)])
def test_a_transposed_convolution_runs_one_phase_at_a_time(outputs, taps):
    text = script(
        f"""
        for x in range({outputs}):
            B[x] = 0
            for k in range({taps}):
                B[x] = B[x] + T.if_then_else((x + k) % 2 == 0, A[(x + k) // 2], 0) * W[k]
        """,
        A=12,
        W=taps,
        B=outputs,
    )
    new = repaired(text)
    assert "B[x * 2 + phase]" in new and "x % 2" not in new


def test_outputs_that_depend_on_each_other_keep_their_order():
    text = script(
        """
        for x in range(16):
            B[x + 1] = B[x]
            for k in range(4):
                B[x + 1] = B[x + 1] + T.if_then_else((x + k) % 2 == 0, A[(x + k) // 2], 0) * W[k]
        """,
        A=12,
        W=4,
        B=17,
    )
    assert "phase" not in repaired(text)
