"""The keys of a variant file. The reader and the editor schema both take them from here."""

from typing import Any

from pydantic import BaseModel, ConfigDict

SCHEMA_FILE = "variant.schema.json"

Scalar = bool | int | float | str


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class KnobDeclaration(_Model):
    default: Scalar | None = None
    """Its value where no rule sets it. This also gives its type. null is Python's None."""
    range: list[Scalar | None] = []
    """The values that `kettle tune` tries."""
    formula: str | None = None
    """In place of both: Python over other knobs and the case keys, such as cdiv(k, block_k)."""


class VariantFile(_Model):
    """A Kettle variant: a backend and its knobs for each shape of a leaderboard problem."""

    problem: str | None = None
    """A board's name, or the path of a GPU MODE problem folder. A child inherits it."""
    gpu: str | None = None
    """The board's first GPU by default. One that the board lacks makes the variant local-only."""
    extends: str | None = None
    """The parent: a name in variants/, or a path from this file."""
    notes: Scalar | None = None
    """Free text. It becomes a comment in the submission."""
    env: dict[str, Scalar | None] | None = None
    """Environment variables, set as typed before torch is imported. null unsets an entry."""
    default: dict[str, Any] | None = None
    """`backend` and knobs for every shape."""
    shapes: list[dict[str, Any]] | None = None
    """Rules, each a `when` with the settings for the shapes that it matches. Later ones win."""
    tune: dict[str, list[Any] | None] | None = None
    """The only knobs that `kettle tune` varies, with their values. null keeps one out."""
    template: str | None = None
    """Your own Jinja template in place of a backend: a name in templates/, or a path."""
    knobs: dict[str, KnobDeclaration | Scalar] | None = None
    """The knobs of that template."""
    constraints: list[str] | None = None
    """Conditions that its knobs must meet on each listed shape. They replace the parent's."""
