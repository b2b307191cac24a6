"""Jinja, set up to write Python, with a template's mistakes reported by file and line."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from harness.errors import Location, UsageError
from harness.variants.origins import MarkLines
from harness.workspace import Workspace

BRACES = (
    "`{{`, `{%` and `{#` belong to Jinja. To write them as they are, as in an f-string or in C++, "
    "put that code between `{% raw %}` and `{% endraw %}`."
)


def literal(value: Any) -> str:
    """Python source for a plain value, with the quotes that formatters use."""
    if isinstance(value, jinja2.Undefined):
        return str(value)  # raises, and names what is missing
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def environment(workspace: Workspace, *first: Path, with_marks: bool = False) -> jinja2.Environment:
    folders = (*first, *workspace.template_folders)
    return _environment(tuple(folder.absolute() for folder in folders), with_marks)


@cache
def _environment(folders: tuple[Path, ...], with_marks: bool) -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders, encoding="utf-8-sig"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=[MarkLines] if with_marks else [],
    )
    jinja.filters["literal"] = literal
    jinja.filters["or_else"] = lambda value, other: literal(other if value is None else value)
    return jinja


@contextmanager
def located_errors(name: str) -> Iterator[None]:
    """Turn whatever a template raises into a `UsageError` with its file and line."""
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        where = Location(Path(error.filename or name), error.lineno)
        message = (error.message or "invalid template").rstrip(".")
        raise UsageError(f"{message}. {BRACES}", where) from None
    except UnicodeDecodeError as error:
        where = Location(Path(name), error.object.count(b"\n", 0, error.start) + 1)
        raise UsageError("save the template as UTF-8.", where) from None
    except Exception as error:
        if isinstance(error, UsageError) and error.where:
            raise
        where = Location(Path(name), 1)
        for frame, line in traceback.walk_tb(error.__traceback__):
            if "__jinja_exception__" in frame.f_globals:
                where = Location(Path(frame.f_code.co_filename), line)
        cause = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        is_unknown_name = isinstance(error, jinja2.UndefinedError) and "undefined" in str(error)
        advice = f". {BRACES}" if is_unknown_name else ""
        raise UsageError(f"{cause}{error}{advice}", where) from None


def render_template(jinja: jinja2.Environment, name: str, slots: dict[str, Any]) -> str:
    with located_errors(name):
        return jinja.get_template(name).render(slots).strip("\n")
