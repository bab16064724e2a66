"""From a recipe's name, and overrides, to a config."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from tfrl import config as configs
from tfrl.errors import InputError, did_you_mean
from tfrl.recipes import builtin
from tfrl.run.config import RunConfig

_BUILT_IN: dict[str, Callable[[], RunConfig]] = {
    recipe.__name__: recipe
    for recipe in (builtin.quickstart, builtin.quickstart_outcome_only, builtin.quickstart_interleaved, builtin.smoke)
}


def is_recipe(name: str) -> bool:
    return name in _BUILT_IN or name.rpartition(":")[0].endswith(".py")


def load_recipe(name: str, overrides: Sequence[str] = ()) -> RunConfig:
    """`name` is a built-in's or `FILE.py:function`, and an override is `a.b=value`."""
    if not is_recipe(name):
        raise InputError(
            f"there is no recipe {name!r}.{did_you_mean(name, list(_BUILT_IN))} "
            f"Give FILE.py:function, or one of {', '.join(_BUILT_IN)}"
        )
    config = _BUILT_IN[name]() if name in _BUILT_IN else _from_file(name)
    configs.validate(config)
    return configs.override(config, overrides)


def _from_file(name: str) -> RunConfig:
    """Imports the file under its own name, with its folder on the path, so that it can import plug-ins beside it."""
    file, _, function = name.rpartition(":")
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or not spec or not spec.loader:
        raise InputError(f"the recipe file {file} does not exist")
    taken = path.stem in sys.modules and getattr(sys.modules[path.stem], "__file__", None) != str(path)
    if taken or path.stem in sys.stdlib_module_names:
        raise InputError(f"the recipe file {file} has the name of another module, {path.stem!r}. Rename it")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not callable(getattr(module, function, None)):
            raise InputError(f"{file} has no function {function!r}.{did_you_mean(function, dir(module))}")
        config = getattr(module, function)()
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(config, RunConfig):
        raise InputError(f"{name} returned {type(config).__name__}, not a tfrl.run.config.RunConfig")
    return config
