import json
import os
import signal
import subprocess
import time
from pathlib import Path

import click
import jsonschema
import pytest
from support.commands import COMMAND, LEAN, WASTEFUL, tirlint
from support.kernels import script
from support.tools import missing

from tirlint.report.terminal import trimmed

pytestmark = pytest.mark.usefixtures("folder")


def as_json(*arguments, status=1, **options):
    return json.loads(
        tirlint("check", "--output-format", "json", *arguments, status=status, **options).stdout
    )


def test_the_full_format_marks_the_span():
    Path("k.tir").write_text(WASTEFUL)
    lines = tirlint("check", "k.tir", status=1, env={"NO_COLOR": "1"}).stdout.splitlines()
    assert (
        lines[0] == "warning[TIR101 redundant-index]: this index takes 2 div/mods, and needs none"
    )
    assert lines[1] == " --> k.tir:5:27, in main"
    assert (
        lines[3][lines[4].index("^") : lines[4].rindex("^") + 1]
        == "(o * 64 + i) // 24 * 24 + (o * 16 + i) % 24"
    )
    assert lines[5] == "  = fix: `o * 64 + i`"


def test_a_long_line_is_trimmed_around_its_span():
    line, start, end = trimmed("a" * 500 + "SPAN" + "b" * 500, 500, 504, 60)
    assert (len(line), line[start:end], line[0], line[-1]) == (60, "SPAN", "…", "…")


def test_json_from_standard_input():
    (file,) = as_json("-", stdin=WASTEFUL)["files"]
    assert (file["dialect"], file["unread"], file["complete"]) == ("tvmscript", 0, True)
    wanted = {"rule": "redundant-index", "code": "TIR101", "severity": "warning", "function": "main", "line": 5, "column": 27, "end_line": 5, "end_column": 70, "fixable": True}  # fmt: skip
    assert file["findings"][0].items() >= wanted.items()


def test_sarif_fits_its_schema():
    schema = os.environ.get("TIRLINT_SARIF_SCHEMA") or missing(
        "the SARIF schema ($TIRLINT_SARIF_SCHEMA)"
    )
    Path("é k.tir").write_text(WASTEFUL + "    ...\n")
    log = json.loads(
        tirlint("check", ".", "absent.tir", "--output-format", "sarif", status=2).stdout
    )
    jsonschema.validate(log, json.loads(Path(schema).read_text(encoding="utf-8")))
    place = log["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "%C3%A9%20k.tir"


def test_an_annotation_is_one_line_whatever_the_path():
    Path("a,b\n::stop.tir").write_text(WASTEFUL)
    (line,) = tirlint("check", "--output-format", "github", status=1).stdout.splitlines()
    assert line.startswith(
        "::warning title=TIR101 redundant-index,file=a%2Cb%0A%3A%3Astop.tir,line=5"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "bad.tir:1:1: no TIR found"),
        (b"just some words\n", "no TIR found"),
        (WASTEFUL.encode("latin-1"), "bad.tir:5: not UTF-8"),
        (WASTEFUL.encode("utf-16"), "bad.tir: is UTF-16, which PowerShell"),
        (
            WASTEFUL.replace("# café", "# tirlint: ignore[redundant-indx]").encode(),
            "did you mean 'redundant-index'",
        ),
    ],
)
def test_a_bad_file_does_not_stop_the_others(content, message):
    Path("bad.tir").write_bytes(content)
    Path("good.tir").write_text(WASTEFUL)
    done = tirlint("check", "bad.tir", "good.tir", status=2)
    assert message in done.stderr and "good.tir:5" in done.stdout


def test_a_file_past_the_size_limit_is_refused_unread():
    with open("huge.tir", "wb") as sparse:
        sparse.truncate(2**31)
    assert "larger than the limit" in tirlint("check", "huge.tir", status=2).stderr


def test_ordinary_python_is_skipped():
    Path("setup.py").write_text("print('hello')\n")
    assert as_json("setup.py", status=0)["files"] == []


def test_a_comment_silences_its_line_for_check_and_fix():
    text = WASTEFUL.replace("# café", "# tirlint: ignore[TIR101]")
    tirlint("check", "-", stdin=text)
    assert tirlint("fix", "-", stdin=text).stdout == text


def test_settings_come_from_the_nearest_file():
    Path("dumps/old").mkdir(parents=True)
    for name in ("a.tir", "b.tir", "old/c.tir"):
        Path("dumps", name).write_text(WASTEFUL)
    Path("dumps/d.tir").write_text(WASTEFUL.replace("main", "fused_add"))
    Path("pyproject.toml").write_text(
        '[tool.tirlint]\nexclude = ["old"]\nper-file-ignores = {"dumps/b.*" = ["TIR1"]}\n'
        'per-function-ignores = {"fused_*" = ["redundant-index"]}\n'
    )
    counts = {file["path"]: len(file["findings"]) for file in as_json("dumps")["files"]}
    assert counts == {"dumps/a.tir": 1, "dumps/b.tir": 0, "dumps/d.tir": 0}
    assert len(as_json("dumps", "--isolated")["files"]) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("selct = []", "unknown key 'selct': did you mean 'select'?"),
        ('select = "all"', "select: expected a list of strings"),
        ("sizes = {n = -1}", "sizes: expected a number from 0 up"),
        ("[diff]\nmax-cost = 1", "did you mean 'max-cost-growth'?"),
        ("select = [", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(settings, message):
    Path("tirlint.toml").write_text(settings)
    assert message in tirlint("check", "-", stdin=LEAN, status=2).stderr


def test_an_unknown_function_lists_the_known_ones():
    assert "found main" in tirlint("check", "-", "--function", "mian", stdin=LEAN, status=2).stderr


def test_the_cache_gives_the_same_answer_even_when_damaged(folder):
    Path("k.tir").write_text("".join(WASTEFUL.replace("main", f"f{n}") + "\n" for n in range(5)))
    env = {"XDG_CACHE_HOME": str(folder / "cache")}
    first = as_json("k.tir", env=env)
    assert [f["function"] for f in first["files"][0]["findings"]] == [f"f{n}" for n in range(5)]
    entries = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert len(entries) >= 5 and as_json("k.tir", env=env) == first
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged")
    assert as_json("k.tir", env=env) == first


def test_a_closed_pipe_ends_quietly():
    Path("k.tir").write_text(WASTEFUL)
    process = subprocess.Popen(
        [*COMMAND, "check", "k.tir"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert process.stderr.read() == b""
    process.wait()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it finds the workers in /proc")
def test_an_interrupt_ends_quietly_and_leaves_no_worker():
    Path("k.tir").write_text("".join(WASTEFUL.replace("main", f"f{n}") + "\n" for n in range(5000)))
    process = subprocess.Popen(
        [*COMMAND, "check", "k.tir", "--no-cache"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while process.poll() is None and not children.read_text():
        time.sleep(0.02)
    time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == (b"", 130)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_simplify_explain_and_completion():
    done = tirlint("simplify", "(i * m + j) // m", "--range", "m=1:9", "i=0:8", "--range", "j=0:m")
    assert done.stdout == "i\n"
    assert "## Example" in tirlint("explain", "TIR201").stdout
    assert "_TIRLINT_COMPLETE" in tirlint("completion", "bash").stdout
    words = {
        "_TIRLINT_COMPLETE": "bash_complete",
        "COMP_WORDS": "tirlint explain zero",
        "COMP_CWORD": "2",
    }
    assert tirlint(env=words).stdout == "plain,zero-multiply\n"


def test_thorough_finds_what_selecting_does_but_fixes_no_note(folder):
    slight_overlap = """
    for o in range(64):
        C = T.alloc_buffer((9,), "int32", scope="local")
        for i in range(9):
            C[i] = A[o * 8 + i]
        for i in range(8):
            B[o * 8 + i] = C[i] + C[i + 1]
    """
    Path("k.tir").write_text(script(slight_overlap, A=513, B=512))
    assert "sliding-reload" not in tirlint("check", "k.tir").stdout
    selected = tirlint("check", "k.tir", "--select", "all").stdout
    assert "sliding-reload" in selected
    assert tirlint("check", "k.tir", "--thorough").stdout == selected
    Path("tirlint.toml").write_text("thorough = true")
    assert tirlint("check", "k.tir").stdout == selected
    assert tirlint("fix", "k.tir", "--diff").stdout == ""


def test_colours_are_for_terminals_and_those_who_ask():
    def output(**env):
        return tirlint("check", "-", stdin=WASTEFUL, status=1, env=env).stdout

    coloured, plain = output(FORCE_COLOR="1", NO_COLOR="", TERM="xterm"), output(FORCE_COLOR="")
    assert coloured.startswith("\x1b[33m\x1b[1mwarning[TIR101")
    assert click.unstyle(coloured) == plain == output(FORCE_COLOR="1", NO_COLOR="1")
