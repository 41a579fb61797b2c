"""Whatever is wrong with a file or its surroundings, the answer is a message and exit 2."""

import os
import signal
import subprocess
from pathlib import Path

import click
import pytest
from support.commands import COMMAND, LEAN, WASTEFUL, tirlint

from tirlint import InputError, check, fix
from tirlint.cli import main

HEADER = "@T.prim_func\ndef f(A: T.Buffer((4,))):\n"
UNREADABLE = {
    "prose": (HEADER + "    for i in range(4):\n        what goes here\n", "unexpected `goes`"),
    "only a header": (HEADER, "it has no body"),
    "only a primfn header": ("primfn(a: handle) -> ()\n", "it has no body"),
    "no indentation": (HEADER + "for i in range(4):\nA[i] = 1\n", "its indentation was lost"),
    "only a declaration": ("t = T.alloc_buffer((4,))\n", "there is none"),
    "all elided": ("for (i, 0, 4) {\n  ...\n}\n", "part of the text was left out"),
}


@pytest.mark.parametrize("job", [check, fix])
@pytest.mark.parametrize(("text", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_text_with_nothing_readable_is_not_clean(job, text, cause):
    with pytest.raises(InputError, match=f"no statement could be read: {cause}"):
        job(text)


def test_one_readable_function_is_enough():
    assert len(check(LEAN + UNREADABLE["prose"][0]).unread) == 1


def test_the_error_names_the_first_line_that_was_not_read():
    done = tirlint("check", "-", stdin="\n\n" + UNREADABLE["prose"][0], status=2)
    assert done.stderr.startswith("error: -:6:9: no statement could be read")


def test_a_folder_gives_names_in_any_case_but_no_pipes(tmp_path):
    os.mkfifo(tmp_path / "pipe.tir")
    (tmp_path / "LEAN.TIR").write_text(LEAN)
    assert "1 function in 1 file" in tirlint("check", tmp_path).stdout


def test_closed_standard_input():
    done = tirlint("check", "-", status=2, preexec_fn=lambda: os.close(0))
    assert "-: cannot be read" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["check", "fix"])
def test_a_full_disk_behind_standard_output(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, command, "-"], input=WASTEFUL.encode(), stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (2, b"error: No space left on device\n")


@pytest.mark.parametrize(
    "settings", ["select = " + "[" * 100_000, f"sizes.n = {'9' * 5000}"], ids=["deep", "long"]
)
def test_settings_that_python_cannot_hold(settings, tmp_path):
    (tmp_path / "tirlint.toml").write_text(settings)
    (tmp_path / "a.tir").write_text("for i in range(8):\n    A[i] = 0\n")
    assert "not valid TOML" in tirlint("check", tmp_path / "a.tir", status=2).stderr


def test_convert_never_replaces_its_input(tmp_path):
    Path(path := tmp_path / "a.tir").write_text(WASTEFUL)
    assert "is an input too" in tirlint("convert", path, "-o", path, status=2).stderr
    assert path.read_text() == WASTEFUL


def test_decorators_with_no_function_are_no_tir():
    with pytest.raises(InputError, match="no TIR found"):
        check("@T.prim_func\n" * 60)


def test_a_fix_that_is_killed_as_it_writes_loses_nothing(tmp_path):
    (path := tmp_path / "a.tir").write_text(WASTEFUL)
    code = "import os; from tirlint.cli import main; os.fsync = lambda _: os.kill(os.getpid(), 9); main()"
    done = subprocess.run([COMMAND[0], "-c", code, "fix", tmp_path], capture_output=True)
    assert (done.returncode, path.read_text()) == (-signal.SIGKILL, WASTEFUL)
    tirlint("fix", tmp_path)
    assert path.read_text() == LEAN


@pytest.mark.parametrize(
    ("other", "message"), [(LEAN.encode(), "2 files hold TIR"), (b"\xff\xfe\0", "b.tir")]
)
def test_stats_never_speaks_for_one_file_of_several(tmp_path, other, message):
    (tmp_path / "a.tir").write_text(LEAN)
    (tmp_path / "b.tir").write_bytes(other)
    done = tirlint("stats", tmp_path, status=2)
    assert done.stderr.startswith("error: ") and message in done.stderr


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [(click.types.FloatParamType, "nan", "not a number"), (click.Path, "", "the name is empty")],
)
def test_values_that_no_option_of_a_kind_takes(kind, value, message):
    commands = (main.get_command(None, name) for name in main.list_commands(None))
    options = [x for command in commands for x in command.params if isinstance(x.type, kind)]
    assert options
    for option in options:
        with pytest.raises(click.BadParameter, match=message):
            option.type.convert(value, option, None)
