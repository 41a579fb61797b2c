"""What is not known is said, or is a reason to leave the code alone."""

from support.kernels import fixed, kernel_of, reasons, script
from support.running import assert_same_results

from tirlint.jobs.checking import CHECK
from tirlint.jobs.fixing import DISTINCT, fix_text
from tirlint.jobs.optimizing import optimize_text
from tirlint.settings import Settings


def test_a_fix_says_when_it_takes_buffers_as_distinct():
    nest = (
        "for o, i in T.grid(4, 8):\n    if o * 8 + i < 28:\n        B[o * 8 + i] = A[o * 8 + i]\n"
    )
    settings = Settings(select=("non-divisible-tile",))
    assert DISTINCT in fix_text(nest, settings).assumptions
    declared = fix_text(script(nest, A=28, B=28), settings)
    assert declared.applied and not declared.assumptions


def test_a_pasted_nest_is_not_reordered_without_its_header():
    nest = "for j, i in T.grid(64, 512):\n    B[i * 64 + j] = A[i * 64 + j] + T.float32(1)\n"
    assert "may overlap" in reasons(nest, "strided-inner-loop")
    whole = script(nest, "float32", A=32768, B=32768)
    assert fixed(whole, "strided-inner-loop") != whole


def test_a_function_that_reads_what_nothing_wrote_is_not_rescheduled():
    body = """
        Filled = T.alloc_buffer((256,), "int32")
        Blank = T.alloc_buffer((256,), "int32")
        for i in range(256):
            Filled[i] = A[i] + 1
        for i in range(256):
            B[i] = Blank[i] * 3 + Filled[i]
    """
    text = script(body, A=256, B=256)
    assert optimize_text(text.replace("= Blank[i]", "= A[i]")).reports[0].rescheduled
    (nest,) = optimize_text(text).reports[0].nests
    assert "nothing writes `Blank`" in nest.summary


def test_an_analysis_that_stops_at_a_size_limit_is_incomplete():
    def chain(length):
        lets = "".join(f"    v{n + 1} = v{n} % 6 * 35 + v{n} // 6\n" for n in range(length))
        return script(f"for v0 in range(210):\n{lets}    B[v0] = A[v{length}]", A=210, B=210)

    settings = Settings(select=("out-of-bounds",))
    assert CHECK.on_text(
        chain(2).replace("A: T.Buffer((210,", "A: T.Buffer((9,"), settings
    ).complete
    assert not CHECK.on_text(
        chain(9).replace("A: T.Buffer((210,", "A: T.Buffer((9,"), settings
    ).complete


def test_a_select_that_a_fact_puts_in_its_own_test_does_not_recurse():
    choice = "T.if_then_else(h % 2 + w < 3 and 1 <= w, 1, 0)"
    body = f"for h, w in T.grid(9, 9):\n    if h % 2 == {choice}:\n        A[h + {choice}] = w"
    kernel = kernel_of(text := script(body, A=10))
    site = kernel.sites[-1]
    index = kernel.show(site.facts.canonical(site.stmt.indices[0]))
    assert_same_results(text, text.replace(f"h + {choice}]", f"{index}]"))


def test_a_symbolic_fused_index_does_not_recurse():
    body = """
        n = T.int32()
        for f in range(n * 15):
            B[f // (n * 5), f % (n * 5) // n, f % n] = 1
    """
    text = script(body).replace("()", "(b: T.handle)", 1)
    text = text.replace("    for f", '    B = T.match_buffer(b, (3, 5, n), "int32")\n    for f')
    report = CHECK.on_text(text, Settings())
    assert (report.findings, report.unread, report.complete) == ((), (), True)


def test_a_loop_over_threads_with_a_step_is_not_understood():
    loop = 'for tx in T.thread_binding(0, 16, {}thread="threadIdx.x"):\n    B[tx] = 0'
    (plain,) = kernel_of(script(loop.format(""), B=16)).function.body
    assert plain.thread == "threadIdx.x"
    (unread,) = kernel_of(script(loop.format("step=2, "), B=16)).function.body
    assert unread.reason == "a loop over threads has no step"
