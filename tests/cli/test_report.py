import os
import re
import subprocess
from pathlib import Path

from support.commands import LEAN, tirlint
from support.tools import need

from tirlint.rules.registry import rules_named

HOSTILE = "<script>document.title = 'ran'</script><img src=x>"


def example(rule):
    (found,) = rules_named([rule])
    return re.search(r"```\w*\n(.*?)```", found.page, re.DOTALL)[1]


def test_the_page_in_a_browser(folder):
    Path("a.tir").write_text(
        LEAN.replace("café", HOSTILE)
        .replace("main", "heavy")
        .replace("75", "7500")
        .replace("4800", "480000")
    )
    Path("b.tir").write_text(example("bank-conflict"))
    tirlint("report", ".", "-o", "report.html")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={folder / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    browser = [need("chromium", "chromium-browser", "google-chrome"), *flags, "--dump-dom"]
    dom = subprocess.run(
        [*browser, (folder / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert re.findall(r"<a href[^>]*>(.*?)</a>", dom) == ["a.tir: heavy", "b.tir: main"]
    assert "<title>tirlint: .</title>" in dom and "&lt;script&gt;" in dom
    assert not re.search(r"<(script|img|link)\b", dom)
    assert dom.count('<rect class="waste"') == 31
    assert "tile[tx * 33 + c]" in dom.partition('<pre class="after">')[2]


def test_the_report_never_replaces_its_input(folder):
    Path("a.tir").write_text(LEAN)
    assert "is an input too" in tirlint("report", "a.tir", "-o", "./a.tir", status=2).stderr
