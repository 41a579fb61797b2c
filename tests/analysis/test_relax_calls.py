"""How often a Relax entry point calls each kernel."""

import textwrap

import pytest

from tirlint import syntax
from tirlint.analysis.relax import entry_points
from tirlint.errors import InputError

KERNELS = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def twice(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        for i in range(8):
            B[i] = A[i] * T.float32(2)

    @T.prim_func
    def copy(a: T.handle, b: T.handle):
        T.func_attr({"global_symbol": "exported_copy"})
        m = T.int64()
        A = T.match_buffer(a, (m,))
        B = T.match_buffer(b, (m,))
        for i in range(m):
            B[i] = A[i]

    @T.prim_func
    def fill(a: T.handle, k: T.int64):
        A = T.match_buffer(a, (k * 2,))
        for i in range(k * 2):
            A[i] = T.float32(0)
"""
V = 'R.Tensor((8,), "float32")'
TWICE = f"y = R.call_tir(cls.twice, (x,), out_sinfo={V})"


def function(*body, name="main", private=False, params=f"x: {V}"):
    lines = ["cls = Module", *body, "return x"]
    header = f"@R.function{'(private=True)' * private}\ndef {name}({params}):\n"
    return "\n" + textwrap.indent(header + textwrap.indent("\n".join(lines), "    "), "    ") + "\n"


def entries(*functions, sizes=None):
    return entry_points(syntax.outline(KERNELS + "".join(functions)), sizes or {}, 100)


def counts(entry):
    return [(calls.unit.name, str(calls.times), calls.sizes) for calls in entry.calls]


@pytest.mark.parametrize(
    "call",
    [
        f"y = R.call_tir(cls.copy, (x,), out_sinfo={V})",
        f"y = R.call_tir(Module.copy, x, {V})",
        f"y = R.call_tir(cls.copy, args=[x], out_ty=[{V}])",
        f"y = R.call_tir_inplace(cls.copy, (x, x), out_ty={V}, inplace_indices=[1])",
        f'y = R.call_dps_packed("exported_copy", (x,), out_sinfo={V})',
        f"y = R.tuple(R.call_tir(cls.copy, (x,), {V}))",
        "cls.copy(x, x)",
        "_: R.Tuple = cls.copy(x, x)",
        "R.vm.call_tir_dyn(cls.copy, (x, x))",
        'R.call_packed("vm.builtin.call_tir_dyn", cls.copy, x, x, sinfo_args=(R.Tuple,))',
        "f = cls.copy\nf(x, x)",
    ],
)
def test_each_way_to_call_a_kernel_counts(call):
    (entry,) = entries(function("with R.dataflow():", textwrap.indent(call, "    "), call))
    assert counts(entry) == [("copy", "2", {"m": 8})]
    assert not (entry.doubts or entry.outside or entry.unread or entry.assumed)


def test_calls_multiply_through_private_functions_which_are_no_entry_points():
    layers = [function(TWICE, name="f0", private=True)] + [
        function(f"a = cls.f{i}(x)", f"b = cls.f{i}(a)", name=f"f{i + 1}", private=True)
        for i in range(40)
    ]
    main, other = entries(*layers, function("y = cls.f40(x)"), function(TWICE, name="other"))
    assert counts(main) == [("twice", str(2**40), {})]
    assert (other.name, counts(other)) == ("other", [("twice", "1", {})])


def test_branches_give_bounds_unless_they_agree():
    (entry,) = entries(function("if c:", f"    {TWICE}", f"    {TWICE}", "else:", f"    {TWICE}"))
    assert counts(entry) == [("twice", "1 to 2", {})]
    assert entry.doubts == ("`main` calls under an `if`",)
    (entry,) = entries(function("if c:", f"    {TWICE}", "else:", f"    {TWICE}"))
    assert (counts(entry), entry.doubts) == ([("twice", "1", {})], ())


def test_recursion_has_no_upper_bound_and_leaves_other_counts_exact():
    ping = function(TWICE, "if c:", "    z = cls.pong(x)", name="ping", private=True)
    pong = function("z = cls.ping(x)", name="pong", private=True)
    (entry,) = entries(ping, pong, function("cls.copy(x, x)", "y = cls.pong(x)"))
    assert counts(entry) == [("copy", "1", {"m": 8}), ("twice", "1 or more", {})]
    assert entry.doubts == ("`pong` is recursive",)


def test_nested_functions_and_closures_count_when_they_are_called():
    nested = "@R.function", f"def inner(x: {V}):", f"    {TWICE}", "    return y"
    assert counts(entries(function(*nested))[0]) == []
    assert counts(entries(function(*nested, "a = inner(x)", "b = inner(a)"))[0])[0][1] == "2"
    lifted = function("cls.copy(x, z)", name="lifted", private=True, params="x, z")
    closure = "f = R.make_closure(cls.lifted, (x,))", "y = R.invoke_closure(f, (x,))"
    assert counts(entries(lifted, function(*closure))[0]) == [("copy", "1", {"m": 8})]


def test_a_kernel_that_is_handed_on_has_no_known_count():
    (entry,) = entries(function('c = R.call_pure_packed("make_cache", x, cls.twice)'))
    assert counts(entry) == [("twice", "0 or more", {})]
    assert list(entry.outside) == ["make_cache"] and entry.doubts


def test_a_kernel_that_a_kernel_calls_has_no_known_count():
    caller = """
    @T.prim_func
    def outer(A: T.Buffer((8,), "float32")):
        for i in range(4):
            Module.twice(A.data, A.data)
"""
    (entry,) = entries(caller, function("cls.outer(x)"))
    assert counts(entry) == [("outer", "1", {}), ("twice", "0 or more", {})]


def test_work_outside_the_kernels_is_listed_and_bookkeeping_is_not():
    body = "a = R.nn.relu(x)", f'b = R.call_dps_packed("cublas", (x,), {V})', "R.vm.kill_object(a)"
    (entry,) = entries(function(*body, "c = R.nn.relu(b)"))
    assert {name: str(n) for name, n in entry.outside.items()} == {"R.nn.relu": "2", "cublas": "1"}


@pytest.mark.parametrize("name", ["main", "main[n]"])
def test_sizes_follow_the_entry_points_symbols(name):
    inner = function(
        "p = T.int64()",
        'y = R.call_tir(cls.fill, (), R.Tensor((p * 2,), "float32"), tir_vars=R.shape([p]))',
        name="inner", private=True, params='x: R.Tensor(("p",), "float32")',
    )  # fmt: skip
    main = function(
        "n = T.int64()",
        "cls.copy(x, x)",
        'w: R.Tensor((n * 4 + 1,), "float32") = R.reshape(x, R.shape([n * 4 + 1]))',
        "cls.copy(w, w)",
        "z = cls.inner(w)",
        name=name, params='x: R.Tensor(("n",), "float32")',
    )  # fmt: skip
    (entry,) = entries(inner, main, sizes={"n": 3, "m": 7})
    assert [calls.sizes for calls in entry.calls] == [{"m": 3}, {"m": 13}, {"k": 13}]
    assert entry.assumed == {}
    (entry,) = entries(inner, main)
    assert (entry.calls[1].sizes, entry.assumed) == ({"m": 401}, {"n": 100})


@pytest.mark.parametrize("damage", ["...", "z = = 1", "for i in range(3): cls.copy(x, x)"])
def test_text_that_is_not_understood_is_said(damage):
    (entry,) = entries(function(TWICE, damage))
    assert entry.unread == ("main",) and entry.doubts
    assert entry.calls[0].unit.name == "twice"


def test_a_function_that_was_cut_short_is_said():
    assert entries(function(TWICE).replace("return x", ""))[0].unread == ("main",)


def test_each_module_of_a_log_has_its_own_kernels():
    text = (KERNELS + function(TWICE)) + KERNELS.replace("8", "9") + function(TWICE, TWICE)
    logged = textwrap.indent(text, "[12:00:01] ", lambda line: True)
    first, second = entry_points(syntax.outline(logged), {}, 100)
    assert (counts(first), counts(second)) == ([("twice", "1", {})], [("twice", "2", {})])
    assert "range(9)" in second.calls[0].unit.text and "range(8)" in first.calls[0].unit.text


def test_calls_beyond_following_are_an_error():
    chain = [function(f"y = cls.f{i + 1}(x)", name=f"f{i}", private=i > 0) for i in range(80)]
    with pytest.raises(InputError, match="too many calls"):
        entries(*chain)
