"""The recorder's source in a form that any project's Python can run, from 3.5 on."""

import ast
import functools

from tfrl.grading.programs import GUARDS, PACKAGE, source_of

_MODULES = (*GUARDS, "command.inside.leaving", "command.inside.recording", "command.inside.runners")


@functools.cache
def modules() -> list[tuple[str, str]]:
    """Under names that are not tfrl's, which may be the project under test."""
    return [(_renamed(name), portable(name)) for name in _MODULES]


def _renamed(module: str) -> str:
    return "_tfrl_" + module.rpartition(".")[2]


@functools.cache
def portable(name: str) -> str:
    return ast.unparse(ast.fix_missing_locations(_Portable().visit(ast.parse(source_of(name)))))


class _Portable(ast.NodeTransformer):
    """Strips the annotations, which an old Python could not evaluate, and renames the modules."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value) if node.value else ast.Pass()

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """Python 3.5 has no f-strings."""
        form, values = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                assert not part.format_spec
                form += "%r" if part.conversion == ord("r") else "%s"
                values.append(self.visit(part.value))
            else:
                form += ast.literal_eval(part).replace("%", "%%")
        return ast.BinOp(ast.Constant(form), ast.Mod(), ast.Tuple(values))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module in ("typing", "collections.abc"):  # Only annotations use them.
            return ast.Pass()
        if node.module == f"{PACKAGE}.guards":
            return ast.Import([ast.alias(_renamed(each.name), each.name) for each in node.names])
        if node.module and node.module.startswith(f"{PACKAGE}."):
            node.module = _renamed(node.module)
        return node
