"""The import that an undefined name may lack, as an editor would offer it."""

import ast
import importlib
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping

from tfrl.tasks import layout, places

_COMMON = ("collections", "collections.abc", "functools", "itertools", "operator", "contextlib", "math", "typing")


def import_for(name: str, path: str, files: Mapping[str, str]) -> str | None:
    """As another file of the project imports it; or else from the module that has it."""
    word = re.compile(rf"\b{re.escape(name)}\b")
    others = [each for each, text in files.items() if each.endswith(".py") and each != path and word.search(text)]
    near = sorted(others, key=lambda each: (layout.is_test_file(each), -len(posixpath.commonprefix([each, path]))))
    modules = {each: places.module_of(files[each]) for each in near[:20]}

    def offers() -> Iterator[str]:
        for each, module in modules.items():
            package, importer = _module_name(posixpath.dirname(each), files), _module_name(path, files)
            yield from _imports(name, module, package, importer, files)
        if name in sys.stdlib_module_names and re.search(rf"(?<![\w.]){name}\.\w", files[path]):
            yield f"import {name}"
        for each, module in modules.items():
            if any(_defines(statement, name) for statement in module.body) and not layout.is_test_file(each):
                yield f"from {_module_name(each, files)} import {name}"
        for common in _COMMON:
            if name in getattr(found := importlib.import_module(common), "__all__", dir(found)):
                yield f"from {common} import {name}"

    return next(offers(), None)


def _imports(name: str, module: ast.Module, package: str, importer: str, files: Mapping[str, str]) -> Iterator[str]:
    for statement in module.body:
        for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name.partition(".")[0]) != name:
                continue
            if not isinstance(statement, ast.ImportFrom):
                yield ast.unparse(ast.Import([alias]))
                continue
            above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            source = ".".join(filter(None, (above, statement.module)))
            # A package that passes the name on may well import the file that needs it.
            passed_on = source == importer.partition(".")[0] and not statement.level
            submodule = any(places.meant(f"{source}/{alias.name}{end}", files) for end in (".py", "/__init__.py"))
            if source and (submodule or not passed_on) and source != importer:
                yield ast.unparse(ast.ImportFrom(source, [alias], 0))


def _defines(statement: ast.stmt, name: str) -> bool:
    targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    return name in (getattr(statement, "name", None), *(getattr(target, "id", None) for target in targets))


def _module_name(path: str, files: Mapping[str, str]) -> str:
    """Of a file or a package's folder."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    top = len(parts) - 1
    while top and "/".join([*parts[:top], "__init__.py"]) in files:
        top -= 1
    return ".".join(parts[top:])
