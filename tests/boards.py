"""Small problem folders of our own, and a way to run a file on one."""

import textwrap
from dataclasses import replace

import yaml

from harness.problems import find_problem
from tests.paths import DATA

CLOSE = """
def check_implementation(data, output):
    try:
        torch.testing.assert_close(output, ref_kernel(data), rtol={rtol}, atol={atol})
    except AssertionError as difference:
        return False, str(difference)
    return True, ""
"""
DOUBLING = """
    def generate_input(size, seed):
        generator = torch.Generator(device="cuda").manual_seed(seed)
        return torch.randn(size, size, device="cuda", generator=generator)

    def ref_kernel(data):
        return 2 * data
"""
TEST, BENCHMARK = {"size": 8, "seed": 1}, {"size": 16, "seed": 2}


def make_board(folder, reference=DOUBLING, rules=None, rtol=1e-5, atol=1e-5, **task):
    """The reference may define its own check. `rules` stand for those of a known eval.py."""
    folder.mkdir(exist_ok=True)
    check = CLOSE.format(rtol=rtol, atol=atol)
    (folder / "reference.py").write_text(f"import torch\n{check}{textwrap.dedent(reference)}")
    files = [{"name": path.name, "source": path.name} for path in sorted(folder.glob("*.py"))]
    task = {"files": files, "tests": [TEST], "benchmarks": [BENCHMARK], **task}
    (folder / "task.yml").write_text(yaml.safe_dump(task, sort_keys=False))
    problem = find_problem(str(folder))
    problem.rules = replace(problem.rules, **rules or {})
    return problem


def snapshot(session, body):
    return session.snapshot(f"import torch\n{textwrap.dedent(body)}".encode())


def verify(session, body, case=BENCHMARK):
    return session.verify(snapshot(session, body), case)


def sample(session, name):
    return session.snapshot((DATA / "cases" / f"{name}.py").read_bytes())


def codes(result):
    return [finding.code for finding in result.findings]
