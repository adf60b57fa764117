"""The `difftest` command. Each subcommand imports what it needs when it runs, so that help is quick."""

from __future__ import annotations

import gc
import resource
import signal
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from difftest.base.errors import BadInput, HarnessError
from difftest.base.escapes import visible
from difftest.cli import corpus, export, files, fuzz, installs, models, ops, report


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:
            # Typer takes this for a prompt that the user left, and exits 1, which here means a finding.
            raise RuntimeError("a file or a connection ended early") from error


app = typer.Typer(
    cls=_Commands,
    help="Differential testing for the TVM compiler.\n\n"
    "Exit codes: 0 nothing new; 1 a new finding; 2 bad usage or a bad file; "
    "3 a broken install, a fault of difftest, or nothing was compared.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    fuzz.fuzz, fuzz.merge, files.run, files.reduce, files.show, export.export, models.models, report.report,
    corpus.promote, corpus.known, ops.ops,
):  # fmt: skip
    app.command()(command)
app.add_typer(installs.app, name="tvm")


def _split(args: list[str]) -> tuple[list[str], list[str]]:
    """What follows `--` is for a script, if one is named before it. Otherwise `--` only ends the options."""
    if "--" in args:
        place = args.index("--")
        if any(arg.endswith(".py") for arg in args[:place]):
            return args[:place], args[place + 1 :]
    return args, []


def _with_revision_apart(args: list[str]) -> list[str]:
    """Typer has no option with an optional value, so the revision of `--changed` is an argument of its own."""
    parts: list[str] = []
    for arg in args:
        parts += arg.split("=", 1) if arg.startswith("--changed=") else [arg]
    return parts


def main() -> None:
    # Imports and generation make many small objects and few cycles, which the collector would search again and again.
    gc.set_threshold(50_000)
    # A CI system's request to stop gets the same orderly end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        sys.dont_write_bytecode = (
            True  # Python would keep a file that was cut short, and fail on it ever after.
        )
    try:
        own, of_the_script = _split(sys.argv[1:])
        app(_with_revision_apart(own), obj=of_the_script)
    except (BadInput, HarnessError, OSError) as error:
        print(visible(f"difftest: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 3)
    except Exception:
        print(visible(traceback.format_exc()), end="", file=sys.stderr)
        print("difftest: this is a fault in difftest itself, not in TVM", file=sys.stderr)
        sys.exit(3)
