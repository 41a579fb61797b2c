"""`optimize` as a job: what it keeps of the file, what it reads back, its cache and its deadline."""

import os
import signal
from dataclasses import replace
from textwrap import indent

import pytest
from click.testing import CliRunner
from support import operators
from support.kernels import script
from support.running import assert_same_results

from tirlint.cli import main
from tirlint.jobs import batch, optimizing
from tirlint.jobs.optimizing import OPTIMIZE, optimize_text
from tirlint.settings import Settings
from tirlint.syntax.printing.writer import Writer
from tirlint.workspace.cache import Cache
from tirlint.workspace.files import SourceFile

AVX2 = Settings(target="avx2")
PRODUCT = operators.matmul(13, 37, 9, "float32")
NEGATE = script("for i in range(64):\n    B[i] = 0 - A[i]", A=64, B=64)


def module_of(**functions):
    named = (text.replace("def main", f"def {name}") for name, text in functions.items())
    return "@I.ir_module\nclass Module:\n" + indent("\n".join(named), "    ")


def test_the_rest_of_a_python_file_is_kept():
    before = "import json\nfrom tvm.script import tirx as T\n\n\n# Ours.\n"
    after = '\n\ndef sizes(path):\n    return json.load(open(path))["sizes"]\n'
    source = SourceFile("model.py", before + PRODUCT + after)
    result = batch.run_on(OPTIMIZE, source, AVX2, cache=None)
    assert result.reports[0].rescheduled
    assert result.text.startswith(before) and result.text.endswith(after)
    assert_same_results(PRODUCT, result.text)


def test_the_rest_of_a_module_is_kept():
    entry = """
    @R.function
    def main(x: R.Tensor((64,), "int32")):
        return R.call_tir(Module.second, (x,), R.Tensor((64,), "int32"))
"""
    text = module_of(first=PRODUCT, second=NEGATE) + entry
    result = optimize_text(text, replace(AVX2, function="second"))
    assert result.text.startswith(module_of(first=PRODUCT)) and result.text.endswith(entry)
    assert "T.Ramp" in result.text


def test_the_exported_name_is_kept():
    text = NEGATE.replace('{"tirx', '{"global_symbol": "negate_i32", "tirx')
    result = optimize_text(text, AVX2)
    assert result.reports[0].rescheduled and '"global_symbol": "negate_i32"' in result.text


@pytest.mark.parametrize(
    "text", [NEGATE, NEGATE.replace("(s_tir=True)", "").replace("tirx", "tir")]
)
def test_text_that_reads_back_as_another_tree_is_not_written(text, monkeypatch):
    assert optimize_text(text, AVX2).reports[0].rescheduled
    lines = Writer._simple

    def misprinted(*arguments):
        return lines(*arguments).replace(" - ", " + ")

    monkeypatch.setattr(Writer, "_simple", misprinted)
    result = optimize_text(text, AVX2)
    assert result.text == text
    assert "it cannot be written" in result.reports[0].nests[0].summary


def test_a_function_past_its_deadline_is_left_and_the_others_are_done(folder, monkeypatch):
    def endless_on_first(kernel, known, reschedule=optimizing.reschedule):
        while kernel.function.name == "first":
            pass
        return reschedule(kernel, known)

    monkeypatch.setattr(optimizing, "reschedule", endless_on_first)
    monkeypatch.setattr(
        batch, "deadline_seconds", lambda size: 0.1 if size > len(NEGATE) + 30 else 60
    )
    (folder / "a.tir").write_text(module_of(first=PRODUCT, second=NEGATE))
    done = CliRunner().invoke(main, ["optimize", "a.tir", "--target", "avx2"])
    assert done.exit_code == 0
    assert done.stdout.startswith(module_of(first=PRODUCT))
    assert "first: not rescheduled: it ran past its deadline" in done.stderr
    assert "second: `B`: rescheduled" in done.stderr


def test_the_second_run_comes_from_the_cache(monkeypatch):
    source = SourceFile("a.tir", PRODUCT)
    first = batch.run_on(OPTIMIZE, source, AVX2, cache=Cache())
    monkeypatch.setattr(optimizing, "reschedule", None)
    assert batch.run_on(OPTIMIZE, source, AVX2, cache=Cache()) == first
    with pytest.raises(RuntimeError, match="not callable"):
        batch.run_on(OPTIMIZE, source, Settings(target="sse2"), cache=Cache())


def endless(*_):
    while True:
        pass


def test_a_proof_that_does_not_end_is_given_up(monkeypatch):
    monkeypatch.setattr("tirlint.optimizer.runs.Equivalence.prove", endless)
    monkeypatch.setattr("tirlint.optimizer.runs.PROOF_SECONDS", 0.05)
    result = optimize_text(NEGATE, AVX2)
    assert result.text == NEGATE
    assert "no proof was found" in result.reports[0].nests[0].summary


def test_a_proof_whose_process_is_killed_is_given_up(monkeypatch):
    monkeypatch.setattr(
        "tirlint.optimizer.runs.Equivalence.prove", lambda _: os.kill(os.getpid(), signal.SIGKILL)
    )
    result = optimize_text(NEGATE, AVX2)
    assert result.text == NEGATE
    assert "out of memory?" in result.reports[0].nests[0].summary


def test_padding_stays_if_its_proof_does_not_end(monkeypatch):
    body = """
    for i, j in T.grid(8, 64):
        B[i, j] = 0
        for k in range(9):
            B[i, j] = B[i, j] + T.if_then_else(i + k < 8, A[i + k, j], 0)
    """
    text = script(body, A=(8, 64), B=(8, 64))
    assert "without the padding" in optimize_text(text, AVX2).reports[0].nests[0].summary
    monkeypatch.setattr("tirlint.optimizer.runs.harmless_guards", endless)
    monkeypatch.setattr("tirlint.optimizer.runs.PROOF_SECONDS", 0.5)
    monkeypatch.setattr("tirlint.optimizer.runs.Run.proof_by", lambda *_: [])
    (nest,) = optimize_text(text, AVX2).reports[0].nests
    assert nest.rescheduled
    assert "without the padding" not in nest.summary


def test_a_fault_in_a_proof_is_not_hidden(monkeypatch):
    monkeypatch.setattr("tirlint.optimizer.runs.Equivalence.prove", lambda _: 1 // 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        optimize_text(NEGATE, AVX2)


def test_two_runs_declare_views_of_different_names():
    body = """
    V = T.decl_buffer((64,), "int32", data=B.data)
    for i in range(64):
        V[i] = A[i]
    for i in range(63):
        V[i + 1] = V[i] + V[i + 1]
    for i in range(64):
        V[i] = V[i] * 3
    """
    result = optimize_text(text := script(body, A=64, B=(8, 8)), AVX2)
    names = [line.split()[0] for line in result.text.splitlines() if "decl_buffer" in line]
    assert len(set(names)) == len(names) == 3
    assert_same_results(text, result.text)


def test_an_old_dump_that_cannot_be_converted_is_still_fixed():
    text = """\
primfn(A_1: handle) -> ()
  attr = {"global_symbol": "main", "tir.noalias": True}
  buffers = {A: Buffer(A_2: Pointer(float32), float32, [512], [])}
  buffer_map = {A_1: A} {
  for (i: int32, 0, 512) {
    A_2[((floordiv(i, 8)*8) + floormod(i, 8))] = @tir.my_op((float32*)B[i], dtype=float32)
  }
}
"""
    result = optimize_text(text, replace(AVX2, select=("redundant-index",)))
    assert "A_2[i] = @tir.my_op" in result.text
