"""The command line. A command's module is imported only when that command runs.

A command takes `@settings_options(...)` and gets `choices`; `choices.settings(path)` gives the
`Settings` for a file. `files.read(path)` gives a `SourceFile`, with `only_unit`, and `errors` to
put a place before a message. A `TirlintError` is printed and exits with 2; a command exits with
1 through `sys.exit`. Lines for a person go through `messages.say`, and all else through
`files.write`. A parameter named `output` or `outputs` is refused if it names an input.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from tirlint.cli.messages import print_error
from tirlint.errors import TirlintError
from tirlint.limits import allow_deep_trees
from tirlint.report.wording import printable

_MODULES = {
    "check": "lint_commands",
    "fix": "lint_commands",
    "stats": "stats_command",
    "diff": "gate_commands",
    "baseline": "gate_commands",
    "report": "report_command",
    "run": "backend_commands",
    "verify": "verify_command",
    "bench": "backend_commands",
    "emit": "backend_commands",
    "optimize": "optimize_command",
    "convert": "tvm_commands",
    "blame": "tvm_commands",
    "simplify": "help_commands",
    "explain": "help_commands",
    "server": "server_command",
    "doctor": "backend_commands",
    "completion": "help_commands",
}

INTERRUPTED = 130


def _open_standard_output() -> None:
    """Unbuffered, it would drop the rest of a short write. Closed, it would drop everything."""
    if (old := sys.stdout) is not sys.__stdout__:  # Whoever calls us has put their own there.
        return
    if old is None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 1)  # Each write to this fails.
    encoding = old.encoding if old else None
    sys.stdout = open(1, "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(f"tirlint.cli.{_MODULES[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        _open_standard_output()
        try:
            try:
                return super().main(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except OSError as error:  # Such as a full disk behind standard output.
            try:
                place = f"{error.filename}: " if error.filename else ""
                print_error(place + (error.strerror or str(error)))
            finally:
                os._exit(2)  # An ordinary exit would try to flush the output again.
        except Exception:  # A fault of ours. Python's own status, 1, would mean findings.
            sys.excepthook(*sys.exc_info())
            sys.exit(2)

    def invoke(self, ctx: click.Context) -> Any:
        allow_deep_trees()
        gc.set_threshold(300_000)  # Modules and trees are many small objects that all stay alive.
        try:
            return super().invoke(ctx)
        except TirlintError as error:
            print_error(str(error))
            sys.exit(2)
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message()), error.ctx) from error
        except BrokenPipeError:  # Click would exit with 1, which means findings.
            os._exit(2)
        except MemoryError:
            print_error("out of memory")
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tirlint")
def main() -> None:
    """Find the bugs and the waste in TVM, TileLang and Halide kernels, and make them faster."""


def script() -> None:
    """The installed command. It frees nothing on the way out, which takes a twentieth of a run."""
    status = 2
    atexit.register(lambda: os._exit(status))  # The first to be registered runs last.
    try:
        main(prog_name="tirlint")
    except SystemExit as ended:
        status = int(ended.code or 0)
        raise
