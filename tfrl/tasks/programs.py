"""Packs modules of `tfrl.tasks.inside` for a sandbox, which has no tfrl of its own."""

import functools
from importlib import resources

from tfrl.sandbox.protocol import Program

_PACKAGE = "tfrl.tasks.inside"


@functools.cache
def program(*names: str, sealed: bool = False) -> Program:
    """The modules `names`, under their real dotted names. Each follows those it imports, and the last has `main`."""
    parts = _PACKAGE.split(".")
    sources = {".".join(parts[:depth]): "__path__ = []\n" for depth in range(1, len(parts) + 1)}
    for name in names:
        sources[f"{_PACKAGE}.{name}"] = resources.files(_PACKAGE).joinpath(f"{name}.py").read_text(encoding="utf-8")
    return Program(tuple((name, source + _binding(name)) for name, source in sources.items()), sealed)


def _binding(name: str) -> str:
    """A last line that makes a module an attribute of its parent, as `import` would."""
    parent, _, child = name.rpartition(".")
    modules = "__import__('sys').modules"
    return f"\n{modules}[{parent!r}].{child} = {modules}[{name!r}]\n" if parent else ""
