"""Reads the tokenizer, the chat template and the stop tokens from a folder in Hugging Face's format."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tfrl.chat.vocabulary import Vocabulary
from tfrl.errors import InputError

# A run must see the same prompts on any day. This is the date that Llama 3's templates use where they have no clock.
_TODAY = datetime(2024, 7, 26)
TOKENIZER = "tokenizer.json"
TEMPLATES = "additional_chat_templates"
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@dataclass(frozen=True)
class ChatFiles:
    folder: Path
    vocabulary: Vocabulary
    template: jinja2.Template
    eos_ids: frozenset[int]
    size: int  # How many ids the model can write.

    def render(self, **variables: Any) -> str:
        try:
            return self.template.render(**variables)
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"The chat template in {self.folder} failed: {error}") from error


def read_chat_files(folder: Path, with_tools: bool) -> ChatFiles:
    path = folder / TOKENIZER
    if not path.is_file():
        raise InputError(f"{folder} has no tokenizer.json. Use a model that ships one.")
    description = read_json(path)
    config = _optional(folder / "special_tokens_map.json") | _optional(folder / "tokenizer_config.json")
    source = _template_source(folder, config, with_tools)
    try:
        vocabulary = Vocabulary(description, source)
    except Exception as error:  # The tokenizers library raises nothing more specific.
        raise InputError(f"{path} is not a tokenizer: {error}") from error

    names = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
    names = {key: value for key, value in names.items() if key.endswith("_token") and isinstance(value, str)}

    eos_ids = {vocabulary.control.get(str(names.get("eos_token")))}
    model = _optional(folder / "config.json")
    text_model = model["text_config"] if isinstance(model.get("text_config"), dict) else model
    for settings in (_optional(folder / "generation_config.json"), model, text_model):
        declared = settings.get("eos_token_id")
        eos_ids.update(declared if isinstance(declared, list) else [declared])
    known = frozenset(token for token in eos_ids if isinstance(token, int) and 0 <= token < vocabulary.size)

    try:
        template = _compile(source, names)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The chat template in {folder} is not valid Jinja: {error}") from error
    # The small Gemmas have no embedding for the token of an image, which no text encodes to.
    size, embedded, control = vocabulary.size, text_model.get("vocab_size"), set(vocabulary.control.values())
    if isinstance(embedded, int) and 0 < embedded < size and control.issuperset(range(embedded, size)):
        size = embedded
    return ChatFiles(folder, vocabulary, template, known, size)


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a folder that transformers loads.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Download or write it again.") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return data


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _template_source(folder: Path, config: dict[str, Any], with_tools: bool) -> str:
    paths = [folder / TEMPLATES / "tool_use.jinja"] * with_tools + [folder / "chat_template.jinja"]
    path = next(filter(Path.is_file, paths), None)
    try:
        source = path.read_text(encoding="utf-8-sig") if path else config.get("chat_template")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid Jinja in UTF-8: {error}") from error
    source = source or _optional(folder / "chat_template.json").get("chat_template")  # A multimodal processor's.
    if isinstance(source, list):
        named = {entry.get("name"): entry.get("template") for entry in source if isinstance(entry, dict)}
        source = named["tool_use"] if with_tools and "tool_use" in named else named.get("default")
    if not isinstance(source, str) or not source.strip():
        raise InputError(f"{folder} has no chat template. Use an instruct model, or add a chat_template.jinja.")
    return source


def _compile(source: str, token_names: dict[str, Any]) -> jinja2.Template:
    """Compiles with the settings, filters and functions that transformers gives a chat template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    # `{% generation %}` marks what transformers should train on, and changes no text.
    source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source)
    return environment.from_string(source, {"raise_exception": _raise, "strftime_now": _TODAY.strftime, **token_names})


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
