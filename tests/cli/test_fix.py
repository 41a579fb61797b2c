import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import LEAN, WASTEFUL, tirlint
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
