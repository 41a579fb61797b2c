"""Short ways to write a kernel and to ask what a rule makes of it."""

import re
from textwrap import dedent, indent

from tirlint import syntax
from tirlint.analysis.kernel import Kernel
from tirlint.jobs.checking import CHECK
from tirlint.jobs.fixing import fix_text
from tirlint.proof import driver
from tirlint.settings import Settings
from tirlint.transform.declined import Declined


def script(body, dtype="int32", **shapes):
    """A `prim_func` whose parameters are the keywords: `script("B[0] = A[0]", A=4, B=(2, 2))`."""
    params = ", ".join(
        f'{name}: T.Buffer({(shape,) if isinstance(shape, int) else shape}, "{dtype}")'
        for name, shape in shapes.items()
    )
    return (
        f"@T.prim_func(s_tir=True)\ndef main({params}):\n"
        '    T.func_attr({"tirx.noalias": True})\n'
        + indent(dedent(body).strip("\n"), "    ").rstrip()
        + "\n"
    )


def kernel_of(text, **settings):
    (unit,) = syntax.outline(text).units
    return Kernel(syntax.read(unit), unit, Settings(**settings))


def found(text, rule, **settings):
    return list(CHECK.on_text(text, Settings(select=(rule,), **settings)).findings)


def fixed(text, *rules, **settings):
    """The text after `fix --select RULES`, which a second `fix` must leave alone."""
    chosen = Settings(select=rules, **settings)
    result = fix_text(text, chosen).text
    assert fix_text(result, chosen).text == result
    return result


def refusal(kernel, rewrite):
    """Why the driver declines the rewrite, or None if it proves it."""
    try:
        driver.perform(kernel, rewrite)
    except Declined as declined:
        return str(declined)
    return None


def reasons(text, rule):
    """Why `fix --select RULE` declines."""
    return " ".join(change.summary for change in fix_text(text, Settings(select=(rule,))).declined)


def variants(text):
    """A fault and its repair, from a text in which `<<fault|repair>>` marks where they differ."""
    return [re.sub(r"<<(.*?)\|(.*?)>>", rf"\{side}", text, flags=re.S) for side in (1, 2)]
