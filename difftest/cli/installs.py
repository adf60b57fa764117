"""`difftest tvm`."""

from typing import Annotated

import typer
from typer import Argument, Option

from difftest.base.errors import HarnessError
from difftest.catalog.releases import RELEASES
from difftest.catalog.targets import TARGETS

app = typer.Typer(
    help="Add, list, check and remove TVM installs, and get the tools of targets.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def add(
    name: Annotated[str, Argument(help=f"One of {', '.join(RELEASES)}; with --python, any name.")],
    python: Annotated[
        str | None,
        Option(
            metavar="EXE",
            help="An interpreter that imports your own TVM. PYTHONPATH and TVM_LIBRARY_PATH are recorded.",
        ),
    ] = None,
) -> None:
    """Build a pinned environment for a release, or register your own build. Nothing is installed into yours."""
    from difftest.report import terminal
    from difftest.runner import environments, probing

    install = (
        environments.add_interpreter(name, python) if python else environments.add_release(name, terminal.say)
    )
    terminal.show(f"{name}: {probing.probe(install).describe()}")


@app.command("list")
def list_() -> None:
    """List the installs."""
    from difftest.report import terminal
    from difftest.runner import installs, probing

    rows = []
    for install in map(installs.find, installs.names()):
        try:
            tvm = probing.probe(install)
            rows.append(
                [install.name, tvm.version, "Relax, Relay" if tvm.survey.relay else "Relax", install.python]
            )
        except HarnessError:
            rows.append([install.name, "broken", f"see `difftest tvm check {install.name}`", install.python])
    terminal.table(["name", "TVM", "dialects", "python"], rows)


@app.command()
def check(name: Annotated[str | None, Argument(help="Default: every install.")] = None) -> None:
    """Run the self-check again, and say which targets work."""
    from difftest.report import terminal
    from difftest.runner import installs, probing, target_checks
    from difftest.runner.session import Session

    broken = False
    for install in map(installs.find, [name] if name else installs.names()):
        try:
            tvm = probing.probe(install, again=True)
            terminal.show(f"{install.name}: ok: {tvm.describe()}")
            with Session() as session:
                for target in TARGETS.values():
                    terminal.show(f"  {target.name}: {target_checks.state_of(session, tvm, target)}")
        except HarnessError as error:
            terminal.say(f"difftest: {error}")
            broken = True
    raise typer.Exit(3 if broken else 0)


@app.command("tools")
def tools_(
    names: Annotated[list[str] | None, Argument(metavar="[TARGET]...", help="Default: every target.")] = None,
) -> None:
    """Get the compilers, emulators and runtimes that targets lack. They go in difftest's home, and need no root."""
    from difftest.report import terminal
    from difftest.runner import tools, toolsets

    targets = tools.records_of(names or list(TARGETS))
    problems = toolsets.install(targets, terminal.say)
    for problem in problems:
        terminal.say(f"difftest: {problem}")
    terminal.show(f"Targets at hand: {', '.join(tools.at_hand())}.")
    raise typer.Exit(3 if problems else 0)


@app.command()
def remove(name: str) -> None:
    """Forget an install, and delete its environment if difftest built it."""
    from difftest.runner import installs

    installs.remove(name)
    print(f"Removed {name}.")
