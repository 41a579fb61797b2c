import json
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import COMMAND, LEAN, WASTEFUL, tirlint
from support.tools import ROOT

from tirlint import TirlintError
from tirlint.workspace import files

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.rstrip(),
    ],
)
def test_a_file_stays_as_it_was_saved(saved):
    Path("noyau é.tir").write_bytes(saved(WASTEFUL).encode())
    tirlint("fix", "noyau é.tir")
    assert Path("noyau é.tir").read_bytes() == saved(LEAN).encode()


def test_diff_prints_a_patch_and_writes_nothing():
    Path("k.tir").write_text(WASTEFUL)
    patch = tirlint("fix", "--diff", "k.tir", status=1).stdout
    assert "+        B[o * 64 + i] = A[o * 64 + i]  # café\n" in patch
    assert Path("k.tir").read_text() == WASTEFUL
    tirlint("fix", "--verify", "k.tir")
    assert tirlint("fix", "--diff", "k.tir").stdout == ""


def test_links_and_permissions_are_kept():
    Path("k.tir").write_text(WASTEFUL)
    Path("k.tir").chmod(0o640)
    Path("link.tir").symlink_to("k.tir")
    tirlint("fix", "link.tir", "k.tir")
    assert Path("link.tir").is_symlink() and Path("k.tir").stat().st_mode & 0o777 == 0o640
    assert Path("k.tir").read_text() == LEAN


def test_a_read_only_file_is_left():
    Path("k.tir").write_text(WASTEFUL)
    Path("k.tir").chmod(0o444)
    assert "read-only" in tirlint("fix", "k.tir", status=2).stderr
    assert Path("k.tir").read_text() == WASTEFUL


def test_a_write_that_runs_out_of_room_loses_nothing(folder):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    Path("k.tir").write_text(WASTEFUL)
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    assert (
        "cannot be written"
        in tirlint("fix", "k.tir", status=2, preexec_fn=little_room, env=env).stderr
    )
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("k.tir", WASTEFUL)]


def test_a_file_that_changed_meanwhile_is_not_overwritten():
    Path("k.tir").write_text(WASTEFUL)
    source = files.read("k.tir")
    Path("k.tir").write_text("newer")
    with pytest.raises(TirlintError, match="changed while"):
        files.write("k.tir", LEAN, replacing=source)
    assert Path("k.tir").read_text() == "newer"


MODULE = """import os
from tvm.script import tirx as K

TILE = 8


def build():
    @K.prim_func
    def copy(A: K.Buffer((64,), "int32"), B: K.Buffer((64,), "int32")):
        for i in range(64):
            B[i] += A[i // 4 * 4 + i % 4] + A[i % TILE]

    return copy, os.getpid() // 4 * 4 + os.getpid() % 4
"""


def test_the_hooks_work_under_real_pre_commit(folder, monkeypatch):
    def git(*arguments, where):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=where, check=True, capture_output=True)

    hooks, project = folder / "hooks", folder / "project"
    shutil.copytree(
        ROOT / "tirlint", hooks / "tirlint", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, hooks)
    project.mkdir()
    (project / "kernels.py").write_text(MODULE)
    (project / ".pre-commit-config.yaml").write_text(
        f"repos:\n- repo: {hooks}\n  rev: v0\n  hooks:\n  - id: tirlint-fix\n  - id: tirlint-check\n"
    )
    for repository in (hooks, project):
        for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v0"]):
            git(*command, where=repository)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(folder / "home"))
    command = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
    first, second = (
        subprocess.run(command, cwd=project, capture_output=True, text=True) for _ in range(2)
    )
    assert (first.returncode, second.returncode) == (1, 0), first.stdout + second.stdout
    assert (project / "kernels.py").read_text() == MODULE.replace("A[i // 4 * 4 + i % 4]", "A[i]")


PROGRAM = "from tvm.script import tirx as T\n\n"


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        (b"# -*- coding: latin-1 -*-\n", "latin-1"),
        (b"#!/usr/bin/env python\n# Zo\xeb's. vim: set fileencoding=cp1252 :\r\n", "cp1252"),
        (b"# coding: gb18030\n", "gb18030"),
        (b"# coding: from_some_package\n", "utf-8"),
        (b"\xef\xbb\xbf# coding: utf-8\n", "utf-8"),
        (b"# A stray \xff, which Python imports.\n", "utf-8"),
    ],
)
def test_python_is_written_back_in_its_own_encoding(head, encoding):
    old, new = (head + (PROGRAM + text).encode(encoding) for text in (WASTEFUL, LEAN))
    path = Path("kernels.py")
    path.write_bytes(old)
    assert "# café" in tirlint("check", path, status=1).stdout
    patch = subprocess.run([*COMMAND, "fix", "--diff", path], capture_output=True).stdout
    assert b"\n+" + new.splitlines()[-1] + b"\n" in patch
    tirlint("optimize", path, "-o", "optimized.py")
    assert Path("optimized.py").read_bytes().startswith(head + PROGRAM.encode())
    tirlint("fix", "--verify", path)
    assert path.read_bytes() == new


def test_a_file_that_would_not_keep_its_bytes_is_left_and_blocks_nothing():
    one_of_two_spellings = b"# coding: cp932\n# \x87\x90\n"
    old = one_of_two_spellings + (PROGRAM + WASTEFUL).replace("é", "e").encode()
    Path("kernels.py").write_bytes(old)
    assert "not fixed: writing it as cp932" in tirlint("fix", "kernels.py").stderr
    assert Path("kernels.py").read_bytes() == old


def test_a_dialect_of_braces_is_not_held_against_python():
    Path("tirlint.toml").write_text('dialect = "halide"')
    Path("kernels.py").write_text(PROGRAM + WASTEFUL, "utf-8")
    tirlint("fix", "kernels.py")
    assert Path("kernels.py").read_text("utf-8") == PROGRAM + LEAN


def test_curly_quotes_in_pythons_strings_are_text():
    said = "    T.func_attr({'note': 'don\u2019t', \"mark\": \"\u201c\"})\n    for o"
    Path("kernels.py").write_text(PROGRAM + WASTEFUL.replace("    for o", said), "utf-8")
    tirlint("fix", "kernels.py")
    assert Path("kernels.py").read_text("utf-8") == PROGRAM + LEAN.replace("    for o", said)


def test_only_a_function_that_is_fixed_loses_its_colours():
    def coloured(text):
        return re.sub(r"[.+*/%=]|\d+|for", "\x1b[35;01m\\g<0>\x1b[39;00m", text)

    Path("shown.tir").write_text(coloured(LEAN + "\n" + WASTEFUL), "utf-8")
    tirlint("fix", "shown.tir")
    assert Path("shown.tir").read_text("utf-8") == coloured(LEAN) + "\n" + LEAN


def test_a_notebook_is_refused_only_where_it_is_named():
    Path("a.ipynb").write_text(json.dumps({"cells": [{"source": WASTEFUL.splitlines(True)}]}))
    assert "a.ipynb: notebooks are not read" in tirlint("fix", "a.ipynb", status=2).stderr
    assert "0 of 0 files" in tirlint("fix", ".").stderr
