"""The `difftest` command. Each subcommand imports what it needs when it runs, so that help is quick."""

from __future__ import annotations

import signal
import sys
import traceback

import typer

from difftest.base.errors import BadInput, HarnessError
from difftest.base.escapes import visible
from difftest.cli import corpus, export, files, fuzz, installs, models, ops, report

app = typer.Typer(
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


def main() -> None:
    # A CI system's request to stop gets the same orderly end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (BadInput, HarnessError, OSError) as error:
        print(visible(f"difftest: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 3)
    except Exception:
        print(visible(traceback.format_exc()), end="", file=sys.stderr)
        print("difftest: this is a fault in difftest itself, not in TVM", file=sys.stderr)
        sys.exit(3)
