"""What `tfrl recipes` and `tfrl config` do. Both read the recipes and their source, so neither goes out of date."""

import ast
import contextlib
import functools
import inspect
import io
import re
import textwrap
import tokenize
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from tfrl import config as configs
from tfrl.episode import ToolSpec
from tfrl.model.config import TINY
from tfrl.recipes.builtin import harness
from tfrl.recipes.load import BUILT_IN
from tfrl.run.config import RunConfig
from tfrl.testbed import TESTBED, TESTBED_INBOX

_FOR_TOOLS = re.compile(r"#\s*(noqa|type:|fmt:|pyright:).*")


def list_recipes() -> list[dict[str, Any]]:
    """Each built-in recipe's `name`, `summary` and `command`, and what it needs.

    That is a model to `download`, an `accelerator`, several `hosts`, and the fields to `set`.
    """
    return [_recipe(name, recipe) for name, recipe in BUILT_IN.items()]


def describe_config(config: Any) -> list[dict[str, Any]]:
    """The `name`, `value` and `meaning` of every field, with any `choices`. A plug-in's value is its class.

    A `heading` has no value but the fields that follow it. The fields of a part that is None come too,
    with their defaults and with `active` false: setting one turns it on.
    """
    derived = getattr(config, "derived", {})
    return [_row(field, derived.get(field.path)) for field in configs.walk(config)]


def _row(field: configs.Field, follows: str | None) -> dict[str, Any]:
    value = field.stored
    if isinstance(value, dict) and field.part is not None:
        value = value.get("type", value)
    heading = isinstance(value, dict | list) and field.has_fields
    row = {"name": field.path, "value": None if heading else value, "meaning": _meaning(field, follows)}
    return row | {"choices": _choices(field.hint), "heading": heading, "active": field.active}


def _recipe(name: str, recipe: Callable[[], RunConfig]) -> dict[str, Any]:
    config, served = recipe(), recipe is harness
    to_set = {
        # A built-in recipe's task file is only a placeholder.
        "tasks": bool(config.groups) and isinstance(config.tasks, str | None) and not served,
        "traces.path": config.traces is not None and not config.traces.path,
    }
    return {
        "name": name,
        "summary": _summary(recipe),
        "command": "serve" if served else "train",
        "download": None if config.model in (TINY, TESTBED, TESTBED_INBOX) else config.model,
        "accelerator": config.dtype == "bfloat16",  # The recipes for a CPU leave it at float32.
        "hosts": config.hosts is not None,
        "set": [field for field, needed in to_set.items() if needed],
    }


def _meaning(field: configs.Field, follows: str | None) -> str:
    """Its comment. An item of a tuple has none, nor need a part have one, since its class says what it is."""
    name = field.path.rpartition(".")[2]
    comments = (_comments(base).get(name) for base in getattr(field.owner, "__mro__", ()))
    meaning = next(filter(None, comments), "") or ("" if field.part is None else _summary(field.part))
    return f"{meaning} This recipe sets it from `{follows}`.".lstrip() if follows else meaning


def _summary(thing: Any) -> str:
    """The first paragraph of its own docstring, but not the signature that `dataclass` puts in place of one."""
    if isinstance(spec := getattr(thing, "spec", None), ToolSpec):
        return spec.description
    thing = thing if inspect.isroutine(thing) else type(thing)
    text = thing.__doc__ or ""
    return "" if text.startswith(f"{thing.__name__}(") else " ".join(text.strip().split("\n\n")[0].split())


@functools.cache
def _comments(cls: type) -> dict[str, str]:
    """For each field that the class itself declares: the comment lines just above it, and the comment at its end."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):  # A class that was typed at a prompt has no source.
        source = textwrap.dedent(inspect.getsource(cls))
        tokens = [
            each for each in tokenize.generate_tokens(io.StringIO(source).readline) if each.type == tokenize.COMMENT
        ]
        texts = {each.start[0]: _FOR_TOOLS.sub("", each.string).lstrip("#:").strip() for each in tokens}
        alone = {each.start[0] for each in tokens if each.line.lstrip().startswith("#")}
        found = {}
        for node in ast.iter_child_nodes(ast.parse(source).body[0]):
            if isinstance(node, ast.AnnAssign):
                first = node.lineno
                while first - 1 in alone:
                    first -= 1
                lines = range(first, (node.end_lineno or node.lineno) + 1)
                found[ast.unparse(node.target)] = " ".join(filter(None, map(texts.get, lines)))
        return found
    return {}


def _choices(hint: Any) -> list[Any]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [choice for option in get_args(hint) for choice in _choices(option)]
