"""Lines for a person. Names, paths and strings from the input are made harmless here.

Text for a program, such as source or an archive, goes through `files.write` unchanged.
"""

from __future__ import annotations

import click

from tirlint.report.wording import printable


def say(*lines: str, err: bool = False) -> None:
    click.echo("\n".join(map(printable, lines)), err=err)


def say_text(text: str, *, err: bool = False) -> None:
    """For a format whose own line breaks are the only ones in it."""
    say(*text.split("\n"), err=err)


def print_error(message: str) -> None:
    say(f"error: {message}", err=True)
