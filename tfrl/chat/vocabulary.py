"""A tokenizer that tells a chat template's control tokens from content that only spells their names."""

import json
import re
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, Tokenizer

from tfrl.episode import Ids

# Unicode reserves these two for a program's internal use.
_GUARD = "\ufdd0"  # Stands inside a control token's name in content, while the template is rendered.
_SLOT = "\ufdd1"  # Stands for a control token while the text around it is tokenized.
_UNENCODABLE = re.compile(f"[{_GUARD}{_SLOT}\ud800-\udfff]")
# Qwen does not flag <think> or <tool_call> as special, but they carry structure all the same.
_MARKER = re.compile(r"<.+>|\[.+\]")
_BARE_TAG = re.compile(r"</?(?!think>)([a-z][a-z0-9]*)>")  # Gemma has tokens for HTML's tags, which are plain text.


class Vocabulary:
    """Wraps the contents of a `tokenizer.json`."""

    def __init__(self, description: dict[str, Any], template: str = "") -> None:
        added = description.get("added_tokens", [])
        control = [token for token in added if token["special"] or _is_marker(token["content"], template)]
        names = {token["content"] for token in control}
        flagged = [{**token, "special": token["content"] in names} for token in added]
        self._tokenizer = Tokenizer.from_str(json.dumps({**description, "added_tokens": flagged}))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # Their names are then text like any other.

        ids = self._tokenizer.get_vocab()
        self.size: int = max(ids.values()) + 1
        self.control: dict[str, int] = {token["content"]: ids[token["content"]] for token in control}
        self._tokenizer.add_tokens([AddedToken(_SLOT, normalized=False)])
        self._slot = self._tokenizer.token_to_id(_SLOT)

        control.sort(key=lambda token: -len(token["content"]))
        self._name_start = re.compile("(?={}).".format("|".join(map(re.escape, self.control)) or "(?!)"), re.DOTALL)
        self._control_token = re.compile("|".join(map(_pattern, control)) or "(?!)")
        self._by_bare_name = {name.strip(): token for name, token in self.control.items()}

    @property
    def tokens(self) -> dict[int, str]:
        """By id."""
        return {id: token for token, id in self._tokenizer.get_vocab().items() if token != _SLOT}

    def guard(self, content: str) -> str:
        """Makes `encode` read `content` as text, wherever a template puts it. Lone surrogates become escapes."""
        content = _UNENCODABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", content)
        return self._name_start.sub(lambda found: found[0] + _GUARD, content)

    def encode(self, text: str, first: bool = False) -> Ids:
        """The ids of a template's output. Some tokenizers put a space before the `first` text of a context."""
        control = (self._by_bare_name[found[0].strip()] for found in self._control_token.finditer(text))
        text = self._control_token.sub(_SLOT, text).replace(_GUARD, "")
        ids = self._tokenizer.encode(text if first else _SLOT + text, add_special_tokens=False).ids
        return tuple(next(control) if token == self._slot else token for token in ids[0 if first else 1 :])

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode([token for token in ids if token < self.size], skip_special_tokens=False)


def _is_marker(name: str, template: str) -> bool:
    tag = _BARE_TAG.fullmatch(name)
    return f"<{tag[1]}>" in template if tag else bool(_MARKER.fullmatch(name))


def _pattern(token: dict[str, Any]) -> str:
    """Matches a control token with the white space that it swallows."""
    return r"\s*" * token["lstrip"] + re.escape(token["content"]) + r"\s*" * token["rstrip"]
