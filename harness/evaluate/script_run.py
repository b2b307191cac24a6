"""The server runs a submission once as a script before each stage, and keeps what that leaves."""

import ast
from contextlib import suppress

from harness.parsing import parse_quietly


def main_blocks(tree: ast.AST) -> list[ast.If]:
    """Return each `if __name__ == "__main__":` of a file."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.If) and _names_main(node.test)]


def differs_as_a_script(source: bytes) -> bool:
    """Whether the file can tell a run as a script from an import."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return b"__main__" in source and _names_main(parse_quietly(source))
    return False


def _names_main(tree: ast.AST) -> bool:
    return any(isinstance(x, ast.Constant) and x.value == "__main__" for x in ast.walk(tree))
