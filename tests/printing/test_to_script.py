from pathlib import Path

import pytest

from tirlint import ir, syntax
from tirlint.syntax.printing.comparison import difference

FIXTURES = Path(__file__).parents[1] / "fixtures" / "printing"


def read(name):
    (function,) = syntax.parse((FIXTURES / f"{name}.tir").read_text())
    return function


@pytest.mark.parametrize("name", ["blocks", "lowered", "by_hand", "script_07", "primfn_blocks"])
def test_the_script_reads_as_the_same_tree(name):
    function = read(name)
    (again,) = syntax.parse(syntax.to_script([function]))
    assert difference(function, again) is None
    assert again.noalias == (function.noalias is not False)


def test_different_trees_are_told_apart():
    text = (FIXTURES / "blocks.tir").read_text()
    (swapped,) = syntax.parse(text.replace("= A[vi, vj]", "= A[vj, vi]"))
    assert type(difference(read("blocks"), swapped)) is ir.Store


def test_several_functions_make_a_module_with_distinct_names():
    functions = syntax.parse(syntax.to_script([read("blocks"), read("lowered")]))
    assert [function.name for function in functions] == ["main", "main_1"]


def test_names_become_identifiers_without_meeting():
    (function,) = syntax.parse(
        "allocate def[int32 * 4]\nfor (a.b, 0, 2) {\n  for (a_b, 0, 2) {\n    def[(a.b + a_b)] = T\n  }\n}"
    )
    assert "for a_b, a_b_1 in T.grid(2, 2):\n        v_def[a_b + a_b_1] = T_1" in syntax.to_script(
        [function]
    )


def test_a_statement_that_was_not_read_is_refused():
    (function,) = syntax.parse("for i in range(4):\n    A[i] = 1\n    ...\n")
    with pytest.raises(syntax.Unprintable, match=r"`\.\.\.` in .* was not read"):
        syntax.to_script([function])
