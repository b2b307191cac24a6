"""The `kettle` command. This package is the only code that prints."""

import io
import json
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from harness import __version__
from harness.cli import commands
from harness.cli.output import stderr
from harness.database_urls import outside_storage, refuse_database_urls
from harness.errors import UsageError
from harness.workspace import BUNDLED

_LONGEST_ERROR = 1000


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"Kettle {__version__}\npackaged templates: {BUNDLED / 'templates'}")
        raise typer.Exit


def _kettle(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Render, check, time and tune GPU MODE submissions."""


def build_app(first_argument: str | None = None) -> typer.Typer:
    modules = {
        found.name.rstrip("_").replace("_", "-"): found.name
        for found in pkgutil.iter_modules(commands.__path__)
    }
    # Loading only the command in use keeps `kettle render` clear of the tuner's libraries.
    names = [first_argument] if first_argument in modules else list(modules)
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_kettle)
    for name in names:
        app.command(name)(import_module(f"{commands.__name__}.{modules[name]}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A µ in an ASCII locale, or a file's name that is not text, must not end a command.
        sys.stdout.reconfigure(errors="replace")
    try:
        refuse_database_urls(outside_storage(arguments))
        build_app(next(iter(arguments), None))(arguments, prog_name="kettle")
    except (UsageError, OSError) as error:
        stderr.print(f"error: {_shortened(_cause(error))}")
        if "--json" in arguments:
            print(json.dumps({"error": _cause(error)}))
        sys.exit(2)


def _shortened(message: str) -> str:
    """The message, less its middle if it quotes something huge. Its end has the advice."""
    half = _LONGEST_ERROR // 2
    return message if len(message) <= _LONGEST_ERROR else f"{message[:half]} ... {message[-half:]}"


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
