"""The exact lines that `splice` takes out and puts in."""

from dataclasses import replace
from difflib import ndiff
from pathlib import Path

import pytest

from tirlint import ir, syntax
from tirlint.ir import build, trees

FIXTURES = Path(__file__).parents[1] / "fixtures" / "printing"


class Case:
    def __init__(self, source):
        text = source if "\n" in source else (FIXTURES / source).read_text()
        (self.unit,) = syntax.outline(text).units
        self.function = syntax.read(self.unit)

    def all(self, kind):
        return list(trees.find(kind, self.function))

    def loop(self, name):
        return next(loop for loop in self.all(ir.For) if loop.var.name == name)

    def text(self, changes):
        return syntax.splice(
            self.unit, self.function, trees.substitute(self.function, changes)
        ).text

    def diff(self, changes):
        lines = ndiff(self.unit.text.splitlines(), self.text(changes).splitlines())
        changed = [f"{line[0]} {line[1:].strip()}" for line in lines if line[0] in "+-"]
        return sorted(changed, key=lambda line: line[0] == "+")

    def added(self, changes):
        return [line[2:] for line in self.diff(changes) if line[0] == "+"]


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
def test_a_clone_has_the_same_text(path):
    case = Case(path.name)
    clone = trees.clone(case.function)
    assert syntax.splice(case.unit, case.function, clone).text == case.unit.text


def test_a_changed_bound_in_a_grid_takes_its_axis_out_of_the_remap():
    case = Case("blocks.tir")
    loop = case.loop("j")
    assert case.added({loop: replace(loop, stop=build.const(4, ir.INT64))}) == [
        "for i, j in T.grid(T.int64(8), T.int64(4)):  # over everything",
        'vi = T.axis.remap("S", [i])',
        "vj = T.axis.spatial(T.int64(6), j)",
    ]


def test_a_changed_kind_splits_a_grid():
    case = Case("blocks.tir")
    loop = case.loop("k")
    assert (
        "    for i_0, i_1 in T.grid(T.int64(3), T.int64(3)):\n"
        "        for k in T.unroll(T.int64(6)):\n"
        '            with T.sblock("S"):\n'
    ) in case.text({loop: replace(loop, kind=ir.LoopKind.UNROLLED)})


def test_dropped_clauses_leave_only_their_comments():
    case = Case("blocks.tir")
    block = case.all(ir.Block)[1]
    text = case.text({block: replace(block, where=None, init=None, reads=None, writes=None)})
    assert text.endswith(
        "            vk = T.axis.reduce(T.int64(6), k)\n"
        '            T.sblock_attr({"note": 1})\n'
        "            # start from nothing\n"
        "            S[vi] = S[vi] + scaled[vi, vk]"
    )


def test_a_statement_with_no_span_keeps_the_comments_of_the_one_it_replaces():
    case = Case("blocks.tir")
    store = case.all(ir.Store)[0]
    assert case.diff({store: ir.Store(store.buffer, store.indices, store.value.left)}) == [
        "- scaled[vi, vj] = A[vi, vj] * T.float32(0.5)  # exactly",
        "+ scaled[vi, vj] = A[vi, vj]  # exactly",
    ]


def test_a_copied_block_gets_a_name_of_its_own():
    case = Case("blocks.tir")
    loop = case.loop("i")
    text = case.text({loop: (loop, trees.clone(loop))})
    assert text.index('T.sblock("scaled")') < text.index('T.sblock("scaled_1")')


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "blocks.tir",
            'scaled = T.sblock_alloc_buffer((3, T.int64(6)), scope="local")  # the cache',
        ),
        ("script_08.tir", 'row = T.allocate([3], "float32", "local")'),
        ("c_like.tir", "allocate row[float32 * 3 * 4]"),
        ("halide.stmt", "allocate g$1[float32 * 3]"),
    ],
)
def test_a_new_shape_keeps_the_rest_of_its_declaration(name, expected):
    case = Case(name)
    old = case.all(ir.Declare)[0].buffer
    new = replace(old, shape=(build.const(3), *old.shape[1:]))

    def change(node):
        uses = isinstance(node, trees.BUFFER_USERS) and node.buffer is old
        return replace(node, buffer=new) if uses else node

    assert case.added({case.function: trees.transform(case.function, change)}) == [expected]


def test_a_removed_allocation_takes_its_scope_attribute_with_it():
    case = Case("c_like_05.tir")
    text = case.text({case.all(ir.Declare)[0]: (), **dict.fromkeys(case.all(ir.Scope), ())})
    assert text.splitlines() == [
        '// attr [blur] storage_scope = "global"',
        "allocate blur[float32 * 3 * 4]",
        "// three taps",
    ]


def test_a_statement_after_a_launch_makes_it_a_with():
    case = Case("lowered.tir")
    launch = case.loop("threadIdx_x")
    sync = next(each for each in case.all(ir.Evaluate))
    text = case.text({launch: (launch, trees.clone(sync))})
    assert (
        '        with T.launch_thread("threadIdx.x", 16) as threadIdx_x:  # one per vector\n'
        "            tile_1 = T.Buffer"
    ) in text
    assert text.endswith('\n        T.tvm_storage_sync("shared")')


def test_an_emptied_body_is_still_a_body():
    case = Case("script_08.tir")
    assert case.added({case.all(ir.Store)[0]: ()}) == ["T.evaluate(0)"]


def test_an_elif_that_is_hoisted_becomes_an_if():
    case = Case("lowered.tir")
    branch = case.all(ir.If)[0]
    assert "\n            if k < 3:\n" in case.text({branch: branch.otherwise})


def test_a_vector_slice_follows_its_base():
    case = Case("lowered.tir")
    store = case.all(ir.Store)[0]
    ramp = store.indices[0]
    (line,) = case.added({ramp: replace(ramp, base=build.add(ramp.base, 8))})
    assert line.startswith("tile_1[cse_var_1 + 8:cse_var_1 + 8 + 4] = A_1[blockIdx_x * 64 + ")


def test_new_vector_loads_are_ramps_for_the_tvm_that_cannot_read_slices():
    case = Case(
        "@T.prim_func(s_tir=True)\n"
        'def main(A: T.Buffer((8,), "int32")):\n'
        "    A[0:4] = A[T.Ramp(4, 1, 4)]\n"
    )
    load = case.all(ir.Load)[0]
    moved = build.load(load.buffer, [build.ramp(build.const(2), 1, 4)])
    assert case.added({load: moved}) == ["A[0:4] = A[T.Ramp(2, 1, 4)]"]


def test_brackets_come_and_go_with_precedence():
    case = Case("for i in range(8):\n    A[(i + 1) * 2] = A[i * 3]\n")
    first, _, second = case.all(ir.Binary)
    changes = {first.left: first.left.left, second: replace(second, left=build.sub(second.left, 1))}
    assert case.added(changes) == ["A[i * 2] = A[(i - 1) * 3]"]


def test_an_update_stays_an_update():
    case = Case("by_hand.tir")
    remainder = next(each for each in case.all(ir.Binary) if each.op is ir.Op.FLOORMOD)
    assert case.added({remainder: remainder.left}) == ["out[r] += A[i + r] & 3  # low bits"]


def test_a_new_variable_captures_nothing():
    case = Case("for i in range(8):\n    A[i] = B[i + n]\n")
    (store,), fresh = case.all(ir.Store), [ir.Var(name, ir.INT32) for name in ("i", "n", "a.b")]
    body = (store,)
    for var in reversed(fresh):
        body = (ir.For(var, build.const(0), build.const(2), body),)
    assert case.added({store: body})[0] == "for i_1, n_1, a_b in T.grid(2, 2, 2):"


def test_a_first_use_declaration_moves_to_the_next_use():
    case = Case("primfn.tir")
    declaration = 't_1: Buffer(t, float32, [4], [], scope="local", align=16)'
    assert case.added({case.loop("i"): ()}) == [
        f"B[at] = @tir.exp({declaration}[(j - 1)], dtype=float32)  // even"
    ]


def test_old_loops_are_given_by_start_and_extent():
    case = Case("c_like.tir")
    loop = case.loop("x")
    assert case.added({loop: replace(loop, start=build.const(3))}) == [
        "for (x, 3, 5) {  // six of them"
    ]


def test_an_alignment_claim_goes_with_its_index():
    case = Case("halide.stmt")
    ramp = case.all(ir.Store)[1].indices[0]
    (line,) = case.added({ramp: replace(ramp, base=build.add(ramp.base, 1))})
    assert line.startswith(
        "f[ramp((f.s0.x*4) + 1, 1, 4)] = g$1[ramp(f.s0.x*4, 1, 4) aligned(4, 0)]"
    )


def test_an_operator_that_the_dialect_lacks_is_refused():
    case = Case("c_like_05.tir")
    index = case.all(ir.Store)[1].indices[0]
    with pytest.raises(syntax.Unprintable, match=r"c-like-0\.5 text cannot spell `floordiv`"):
        case.text({index: build.floordiv(index, 2)})


def test_a_tree_that_its_text_would_not_mean_is_refused():
    case = Case("for i in range(8):\n    A[i] = 1\n")
    (loop,) = case.all(ir.For)
    with pytest.raises(syntax.Unprintable, match=r"`A\[i\] = 1` would read back as something else"):
        case.text({loop: (loop, *loop.body)})


def test_an_edit_at_the_bottom_of_a_deep_expression():
    case = Case(f"for i in range(8):\n    A[i] = A[i + 1]{' + A[i]' * 3000}\n")
    index = case.all(ir.Load)[0].indices[0]
    assert case.text({index: index.left}) == case.unit.text.replace("i + 1", "i")


def test_captured_names_stay_names_and_a_captured_type_is_never_guessed():
    text = (
        "def make(N, dtype):\n"
        "    @T.prim_func\n"
        "    def f(A: T.Buffer((N,), dtype)):\n"
        "        B = T.alloc_buffer((N, 2), dtype)\n"
        "        for i in range(N):\n"
        "            B[i, 0] = A[i]\n"
    )
    (unit,) = syntax.outline(text, python_file=True).units
    old = syntax.read(unit)
    declare, loop = old.body
    shorter = replace(old, body=(declare, replace(loop, stop=build.sub(loop.stop, 1))))
    assert syntax.splice(unit, old, shorter).text == unit.text.replace("range(N)", "range(N - 1)")
    another = ir.Declare(replace(declare.buffer, name="C"))
    with pytest.raises(syntax.Unprintable, match="the type of `C` is captured"):
        syntax.splice(unit, old, replace(old, body=(declare, another, loop)))
