"""Runs the tests of a task that has no environment, and reports what was watched. It is imported once for all calls."""

import ast
import contextlib
import importlib
import json
import os
import sys

import pytest

_OPTIONS = ("-qq", "--assert=plain", "--tb=no", "--continue-on-collection-errors", "-pno:cacheprovider", "-oaddopts=")


class _GoesOn(ast.NodeTransformer):
    """An assert that fails no longer ends its script."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.parse(f"try:\n    ({ast.unparse(node.test)})\nexcept Exception:\n    pass").body[0]


def main(report: int) -> None:
    """The request has the watcher's `folder`, the `tests` and, if they are scripts, the `module` that they use."""
    request, root = json.load(sys.stdin), os.getcwd()
    folder = os.path.join(root, request["folder"])
    sys.path[:0] = [root, folder]
    importlib.invalidate_caches()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for path in request["tests"] if request["module"] else ():
        with contextlib.suppress(BaseException), open(os.path.join(root, path), "rb") as file:
            script = ast.unparse(_GoesOn().visit(ast.parse(file.read())))
            exec(script, dict(vars(importlib.import_module(request["module"]))))
    if not request["module"]:
        pytest.main([*_OPTIONS, *request["tests"]])
    with (
        contextlib.suppress(FileNotFoundError),
        open(f"{folder}/rows", "rb") as rows,
        open(report, "wb", closefd=False) as out,
    ):
        out.write(rows.read())
