"""The `kettle` command. This package is the only code that prints."""

import pkgutil
import sys
from importlib import import_module

import typer

from harness.cli import commands
from harness.errors import UsageError


def _kettle() -> None:
    """Render, check, time and tune GPU MODE submissions."""


def build_app(first_argument: str | None = None) -> typer.Typer:
    modules = {
        found.name.rstrip("_"): found.name for found in pkgutil.iter_modules(commands.__path__)
    }
    # Loading only the command in use keeps `kettle render` clear of the tuner's libraries.
    names = [first_argument] if first_argument in modules else list(modules)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_kettle)
    for name in names:
        app.command(name)(import_module(f"{commands.__name__}.{modules[name]}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        build_app(next(iter(arguments), None))(arguments, prog_name="kettle")
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
