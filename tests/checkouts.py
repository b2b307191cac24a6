"""A small checkout of our own, laid out as reference-kernels is."""

import shutil
import subprocess

from tests.paths import ROW_NORM


def make_checkout(root, **boards):
    """`boards` maps a folder's name to the rest of its line in the competition file."""
    lines = ["problems:"]
    for folder, facts in (boards or {"norm_py": "name: norm_v2, gpus: [L4, A100]"}).items():
        shutil.copytree(ROW_NORM, root / "problems/practice" / folder)
        lines.append(f"  - {{directory: practice/{folder}, {facts}}}")
    (root / "problems/practice.yaml").write_text("\n".join(lines))
    return root


def as_repository(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add problems"]):
        subprocess.run(["git", "-C", folder, *words], check=True)
    return f"file://{folder}"
