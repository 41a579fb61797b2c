"""The options that commands share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from tirlint.errors import TirlintError
from tirlint.rules.registry import all_rules, rules_named
from tirlint.syntax.dialects import Dialect
from tirlint.targets import TARGET_NAMES, target_named
from tirlint.workspace import config, files
from tirlint.workspace.cache import Cache

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _Named(click.Path):
    """An empty name, as an unset shell variable leaves, must not pass for none."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the name is empty.", param, ctx)
        return super().convert(value, param, ctx)


FILE = _Named(allow_dash=True, readable=False)
"""Not opened here, so that a file that cannot be read does not stop the others."""

PATH = _Named(path_type=Path, readable=False)


class Amount(click.FloatRange):
    """Click lets NaN into any range, since it is neither below nor above."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


TIMEOUT = Amount(0, 86_400, min_open=True)


def _words(values: Sequence[str]) -> tuple[str, ...]:
    return tuple(word.strip() for value in values for word in value.split(",") if word.strip())


def _rules(values: Sequence[str]) -> tuple[str, ...]:
    rules_named(_words(values))
    return _words(values)


def pairs(values: Sequence[str], example: str) -> dict[str, str]:
    split = [word.partition("=") for word in _words(values)]
    for name, sign, value in split:
        if not (name and value):
            raise TirlintError(f"expected something like {example}, not {name + sign + value!r}")
    return {name: value for name, _, value in split}


def _sizes(values: Sequence[str]) -> dict[str, int]:
    given = pairs(values, "--size n=33")
    for name, value in given.items():
        if not (value.isdecimal() and len(value) < 19):
            raise TirlintError(f"--size {name}: expected a whole number, not {value!r}")
    return {name: int(value) for name, value in given.items()}


def _target(name: str) -> str:
    target_named(name)
    return name


def complete_rules(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [rule.name for rule in all_rules() if rule.name.startswith(start)]


_RULES = {"multiple": True, "metavar": "RULES", "shell_complete": complete_rules}
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any], dict[str, Any]]] = {
    "select": ("--select", _rules, {**_RULES, "help": "Only these rules: names, codes or `all`."}),
    "ignore": ("--ignore", _rules, {**_RULES, "help": "Not these rules."}),
    "thorough": (
        "--thorough",
        bool,
        {"is_flag": True, "help": "Look for smaller and rarer waste too, as --select does."},
    ),
    "function": (
        "--function",
        str,
        {
            "metavar": "NAME",
            "help": "Only this function, this glob, or the kernels of this entry point.",
        },
    ),
    "sizes": (
        "--size",
        _sizes,
        {"multiple": True, "metavar": "NAME=N", "help": "The value of a symbol."},
    ),
    "dialect": (
        "--dialect",
        str,
        {"type": click.Choice([str(d) for d in Dialect]), "help": "Read the text as this dialect."},
    ),
    "target": (
        "--target",
        _target,
        {"metavar": "NAME", "help": f"The processor: {TARGET_NAMES}."},
    ),
    "strict_float": (
        "--strict-float",
        bool,
        {"is_flag": True, "help": "Let NaN, infinity and the sign of zero count."},
    ),
    "fast_math": (
        "--fast-math",
        bool,
        {"is_flag": True, "help": "Reorder float sums, and use vector math within 4 ulp."},
    ),
    "dma": (
        "--dma",
        lambda values: pairs(values, "--dma shared=dma_copy"),
        {"multiple": True, "metavar": "SCOPE=FUNCTION", "help": "Copy into SCOPE by FUNCTION."},
    ),
}
RULE_OPTIONS = ("select", "ignore", "thorough")
_EVERYWHERE = ("function", "dialect", "sizes", "target", "strict_float")


def _protect_inputs(context: click.Context, choices: config.Choices) -> None:
    """Every path that a command is given is an input, but for its output. So are its settings."""
    inputs, outputs = [], []
    for parameter in context.command.params:
        given = context.params.get(str(parameter.name))
        if given and isinstance(parameter.type, click.Path):
            paths = list(map(str, given if isinstance(given, tuple) else [given]))
            if parameter.name in ("output", "outputs"):
                outputs += paths
            else:
                inputs += paths
    for output in outputs:
        roots = {choices.config(path).root for path in inputs}
        settings = [str(root / name) for root in roots for name in config.FILE_NAMES]
        files.refuse_to_overwrite(output, [*inputs, *settings])


def settings_options(*extra: str) -> Decorator:
    """Add the options that fill in `Settings`, and pass the command `choices` in their place.

    `extra` names those beyond the usual: `RULE_OPTIONS`, `dma`, `fast_math`.
    """
    names = (*extra, *_EVERYWHERE)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_choices(config_file: str | None, isolated: bool, **arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            overrides = {name: _OPTIONS[name][1](value) for name, value in given.items() if value}
            fixed = config.load(Path(config_file)) if config_file else None
            if fixed is None and (config_file or isolated):
                fixed = config.Config(Path.cwd())
            choices = config.Choices(overrides, fixed)
            _protect_inputs(click.get_current_context(), choices)
            command(choices=choices, **arguments)

        options = [click.option(_OPTIONS[name][0], name, **_OPTIONS[name][2]) for name in names]
        options += [
            click.option("--config", "config_file", type=FILE, help="Use this settings file."),
            click.option("--isolated", is_flag=True, help="Use no settings file."),
        ]
        decorated: Callable[..., None] = with_choices
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def output_format(*formats: str) -> Decorator:
    """The first is the default."""
    return click.option("--output-format", type=click.Choice(formats), default=formats[0])


no_cache = click.option(
    "--no-cache",
    "cache",
    is_flag=True,
    callback=lambda context, parameter, off: None if off else Cache(),
    help="Neither use nor keep results and compiled kernels.",
)
"""Passes the command a `cache`, or None."""


reassociate_option = click.option(
    "--reassociate",
    is_flag=True,
    help="Take floats as real numbers, so that sums may be reordered.",
)

externs_option = click.option(
    "--extern", "externs", type=PATH, multiple=True, help="A C file that defines extern functions."
)
