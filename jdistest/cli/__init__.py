"""The ``jdistest`` command. Nothing here imports JAX until there is work to do."""

import io
import sys
from collections.abc import Sequence

import typer

from jdistest import __version__
from jdistest.cli import check, counts, estimates, properties, regress, simulate
from jdistest.cli.terminal import complain

app = typer.Typer(
    help="Hypothesis selection, distribution tests and early-stopped kernel tests.",
    epilog="Example: jdistest regress examples/data/engel.csv --x income --y foodexp --null linear",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(counts.select)
app.command()(counts.fit)
app.command()(check.check)
app.command()(regress.regress)
app.command()(simulate.simulate)
app.add_typer(properties.app, name="test")
app.add_typer(estimates.app, name="estimate")


@app.callback(invoke_without_command=True)
def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"jdistest {__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. Bad input ends it with status 2 and one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="jdistest")
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}." if error.filename else error)
    except ValueError as error:
        _refuse(error)


def _refuse(message: object) -> None:
    complain(f"Error: {message}")
    sys.exit(2)
