"""Write `docs/rules/` from the rules' docstrings: python docs/make_rule_pages.py

Each page's example is checked and fixed here, so the page shows what tirlint really says.
"""

import re
from difflib import unified_diff
from pathlib import Path

import tirlint
from tirlint.rules.registry import Rule, all_rules

FOLDER = Path(__file__).with_name("rules")
EXAMPLE = re.compile(r"## Example\n.*?```\w*\n(.*?)```\n", re.DOTALL)
OPTIONS = {"target": "avx2"}  # So that no page depends on the machine that wrote it.

INDEX = """# Rules

An `error` is wrong code, and comes with a witness. A `warning` is waste worth removing or, under
TIR9, code that is probably wrong. A `note` is cheap or doubtful, and does not change the exit
status. `fix` applies the fixes of warnings; with `--select` it applies those of the selected rules'
notes too. `tirlint explain RULE` prints a page.

| Code | Rule | Finds | Fix |
|---|---|---|---|
"""


def example(rule: Rule) -> str:
    return EXAMPLE.search(rule.page)[1]


def fixed(rule: Rule) -> str:
    return tirlint.fix(example(rule), select=rule.name, **OPTIONS)


def page(rule: Rule) -> str:
    first = tirlint.check(example(rule), select=rule.name, **OPTIONS).findings[0]
    shown = f"\n> {first.severity}, line {first.line}: {first.message}\n"
    changes = list(unified_diff(example(rule).splitlines(), fixed(rule).splitlines(), n=99))[3:]
    if changes:
        shown += "\n".join(["\nThe fix:\n\n```diff", *changes, "```\n"])
    end = EXAMPLE.search(rule.page).end()
    return f"# {rule.name} ({rule.code})\n\n{rule.page[:end]}{shown}{rule.page[end:]}\n"


def pages() -> dict[str, str]:
    rows = [
        f"| {rule.code} | [{rule.name}]({rule.name}.md) | {rule.summary} | "
        f"{'yes' if fixed(rule) != example(rule) else 'no'} |\n"
        for rule in all_rules()
    ]
    return {"README.md": INDEX + "".join(rows)} | {f"{r.name}.md": page(r) for r in all_rules()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
