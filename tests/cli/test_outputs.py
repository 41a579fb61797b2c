"""Every output is whole or absent, no input is lost, and nothing outlives the command."""

import os
import resource
import subprocess
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from support.commands import COMMAND, WASTEFUL, tirlint
from support.kernels import script

WRITERS = {
    "optimize": "optimize a.tir -o",
    "convert": "convert a.tir -o",
    "report": "report . -o",
    "baseline": "baseline a.tir -o",
    "run": "run a.tir --backend interp --outputs",
}


def size_limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))


@pytest.fixture
def kernel(folder, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # A size limit would leave it cut short.
    (path := folder / "a.tir").write_text(WASTEFUL)
    return path


@pytest.mark.parametrize(
    ("command", "link"), list(zip(WRITERS.values(), cycle([os.link, os.symlink]))), ids=WRITERS
)
def test_no_output_replaces_the_kernel(kernel, command, link):
    link("a.tir", "out.json")
    assert "is an input too" in tirlint(*command.split(), "out.json", status=2).stderr
    assert kernel.read_text() == WASTEFUL


def test_no_output_replaces_data_settings_or_standard_input(kernel):
    np.savez("in.npz", **{"in:A": np.ones(4800, "float32")})
    Path("tirlint.toml").write_text("strict-float = true\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    tirlint("run", kernel, "--inputs", "in.npz", "--outputs", "./in.npz", status=2)
    tirlint("convert", kernel, "-o", "tirlint.toml", status=2)
    with kernel.open() as text:
        assert subprocess.run([*COMMAND, "convert", "-", "-o", kernel], stdin=text).returncode == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)
def test_a_new_file_that_does_not_fit_is_absent(kernel, command):
    done = tirlint(*command.split(), "out.json", status=2, preexec_fn=size_limit)
    assert "out.json: cannot be written: File too large" in done.stderr
    assert os.listdir() == ["a.tir"]


def test_a_new_file_has_the_usual_permissions(kernel):
    tirlint("convert", kernel, "-o", "out.py", umask=0o027)
    assert os.stat("out.py").st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "command", ["emit a.tir", "optimize a.tir", "fix --diff a.tir", "stats a.tir", "check a.tir", "--help"]
)  # fmt: skip
def test_standard_output_that_is_cut_short(kernel, command):
    with open("out", "w") as out:
        done = subprocess.run(
            [*COMMAND, *command.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            preexec_fn=size_limit,
        )
    assert (done.returncode, done.stderr) == (2, b"error: File too large\n")


def test_closed_standard_output_matters_only_if_it_is_used(kernel):
    for command, status in (("emit", 2), ("stats", 2), ("fix", 0)):
        tirlint(command, kernel, status=status, preexec_fn=lambda: os.close(1))


def test_standard_output_by_name_is_appended_to(kernel):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([*COMMAND, "convert", kernel, "-o", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + tirlint("convert", kernel).stdout


@pytest.mark.parametrize(
    "command",
    ["run {} --backend interp", "bench {}", "verify {} {}", "check {}x", "emit {} {}",
     "fix --diff {}", "check {} --output-format github", "check {}", "optimize {} -o out"],
)  # fmt: skip
def test_no_control_character_reaches_the_terminal(folder, command):
    name = "a\x1b[2J\nforged\u2028.tir"
    guard = '    assert A[0] != A[0], "\\x1b]0;title\\x07\\nforged"\n    for o'
    Path(name).write_text(WASTEFUL.replace("    for o", guard))
    arguments = [word.format(name) for word in command.split()]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8")
    printed = done.stdout + done.stderr
    assert "forged" in printed and "Traceback" not in printed
    assert not any(mark in printed for mark in ("\x1b", "\x07", "\u2028", "\nforged"))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [*children, *(found for child in children for found in descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


WORKER = (
    "from tirlint.workers import *\n"
    "list(run([Task(lambda: (open('started', 'w'), sum(range(10**12))), 600)]))"
)


@pytest.mark.parametrize("child", ["worker", "compiler", "kernel"])
def test_children_die_with_their_parent(folder, child):
    Path("a.tir").write_text(script('T.call_extern("int32", "spin")\nA[0] = A[1]', A=2))
    Path("spin.c").write_text(
        f'#include <stdio.h>\nint spin(void) {{ fopen("{folder}/started", "w"); for (;;); }}'
    )
    Path("slow-cc").write_text(f"#!/bin/sh\nsleep 600 &\n: > '{folder}/started'\nwait\n")
    Path("slow-cc").chmod(0o755)
    run = [*COMMAND, "run", "a.tir", "--backend", "c", "--extern", "spin.c"]
    env = {**os.environ, "TMPDIR": str(folder)}
    if child == "compiler":
        env["CC"] = str(folder / "slow-cc")
    with subprocess.Popen(
        [COMMAND[0], "-c", WORKER] if child == "worker" else run, env=env
    ) as parent:
        try:
            eventually(Path("started").exists)
            started = descendants(parent.pid)
        finally:
            parent.kill()
    assert len(started) >= 2
    eventually(lambda: not any(map(is_running, started)))


def test_a_table_is_whole_on_a_dumb_terminal(folder):
    name = "a_long_name" * 8
    Path("long.tir").write_text(WASTEFUL.replace("A[", f"{name}[").replace("A:", f"{name}:"))
    assert name in tirlint("stats", "long.tir", env={"TERM": "dumb", "FORCE_COLOR": "1"}).stdout
