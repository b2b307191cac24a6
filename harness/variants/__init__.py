"""Read a variant's YAML, resolve a policy for each shape, and render it. Never imports torch."""

from harness.variants.loading import load_variant
from harness.variants.policy import Policy
from harness.variants.render import line_origins, render_source
from harness.variants.variant import Variant
from harness.variants.writing import write_variant

__all__ = ["Policy", "Variant", "line_origins", "load_variant", "render_source", "write_variant"]
