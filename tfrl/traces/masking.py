"""Masks the credentials that have a known form, or that stand beside a telling name."""

import ast
import functools
import re
from collections.abc import Callable
from typing import Any

from tfrl.feedback import static

MASK = "[masked]"

_WORD = (
    r"(?:api[_-]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key)?|(?:(?<![a-z])|(?<=\\[nt]))token|(?-i:Token)"
    r"|passw(?:or)?d|passphrase|(?-i:(?<=[A-Z]_)(?<!TO_)(?:PASS|PWD)))"
)
_STAGE = r"(?:[_-]?(?:prod(?:uction)?|dev(?:elopment)?|stag(?:e|ing)|test|live|local|old|new|value|base|b64|\d{1,4}))"
_NAME = rf"{_WORD}{_STAGE}{{0,2}}"
_LONGER_NAME = rf"{_WORD}(?P<rest>(?:[_-][a-z0-9]{{1,20}}){{1,3}})"  # As in API_KEY_GROQ, but also TOKEN_URL.
_QUOTED_NAME = rf"(?:{_NAME}|{_LONGER_NAME}|(?-i:[A-Z]_KEY)(?=\W{{1,12}}[\w-]{{0,200}}\d))"
_QUOTED = r"[br]?(?P<quote>\\?[\"'`])(?P<value>(?:(?!(?P=quote))[^\n\\]){6,}+)(?P=quote)"
_TOKENS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?=(?s:.{0,200}?)[A-Za-z0-9+/]{32})"
    r"(?s:.*?)(?:-----END [A-Z ]*-----|\Z)"
    r"|(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:"
    r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"  # OpenAI, Anthropic and Stripe.
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w-]{20,}"  # AWS and Google.
    r"|xox[abeprs]-[\w-]{10,}|hf_[A-Za-z0-9]{30,}|npm_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"  # A JSON web token.
)
_ABOUT_ONE = re.compile(r"(?i)_(?:ur[li]|file|path|dir|name|ids?|type|field|header|env|var|prefix|pattern|re|regex)$")
_PLACEHOLDER = re.compile(
    r"[<\[].*|\$[{(].*|\$[A-Z_]+|\$[a-z_]+|\{.*\}|%(?:\([a-z_]+\))?s|%[A-Z_]+%|(?i:your)[_ -].*|[x*.]+"
)
_PART = r"(?:[a-z]+(?:[A-Z][a-z]{2,})*|[A-Z][a-z]{2,}(?:[A-Z][a-z]{2,})*|[A-Z]+)\d{0,3}"
_VARIABLE = re.compile(rf"_*{_PART}(?:[._]_?(?:{_PART}|\d{{1,3}}))*")
_NAMES_ONE = re.compile(r"(?i)(?:.*[._])?(?:pass(?:word|wd)?|token|key|secret)_?\d?")
_SECRET_KEY = re.compile(rf"(?i){_NAME}$")
_HAS_OTHER_USES = re.compile(r"(?i)(?:token|(?<!api_)(?<!access_)(?<!secret_)(?<!private_)(?<=_)key)\W*$")
_LINE = 200  # How far a value's surroundings are read.


def _is_random(value: str) -> bool:
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])(?!\w+://)\S{8,}", value)) and not _VARIABLE.fullmatch(value)


def _is_a_word(name: str, value: str) -> bool:
    """A lexer has tokens too, and a table keys. A password may be a plain word, but these credentials are none."""
    return bool(_HAS_OTHER_USES.search(name) and re.fullmatch(r"[A-Za-z]{1,15}(?:_[A-Za-z]{1,15}){0,3}|\d{1,7}", value))


def _suits_its_name(found: re.Match[str]) -> bool:
    rest = found.groupdict().get("rest")
    return not rest or (not _ABOUT_ONE.search(rest.replace("-", "_")) and _is_random(found["value"]))


def _in_url(found: re.Match[str]) -> bool:
    return not _PLACEHOLDER.fullmatch(found["value"])


def _in_place_of_a_user(found: re.Match[str]) -> bool:
    value = found["value"]
    return _in_url(found) and value != "x-access-token" and (len(value) >= 16 or _is_random(value))


def _in_quotes(found: re.Match[str]) -> bool:
    value = found["value"]
    if _PLACEHOLDER.fullmatch(value) or not _suits_its_name(found):
        return False
    # The quote may have closed a prompt, as in `input("Password: ")`. Other words may be a label or a message.
    if re.match(r"\s|[),\]}]+(?:\s|\.\w+\(|[(\[]?$)", value):
        return False
    if " " not in value:
        return not _is_a_word(found.string[found.start() : found.start("value")], value)
    is_phrase = re.search(r"(?i)pass|pwd|secret", found.string[found.start() : found.start("value")])
    return bool(is_phrase) and not re.search(r"(?i:password|[.?:] *$)|^[A-Z][a-z]+(?: [a-z]+){3}", value)


def _unquoted(found: re.Match[str]) -> bool:
    """It must not be code, as in `password = password1` or `Settings(SECRET_KEY=new_key)`."""
    value, text = found["value"], found.string
    if not _suits_its_name(found) or _PLACEHOLDER.fullmatch(value):
        return False
    if not _VARIABLE.fullmatch(value):
        return True
    before = text[max(0, found.start() - _LINE) : found.start("value")].rpartition("\n")[2]
    if _is_a_word(before, value):
        return False
    is_argument = re.match(r"[,)]", text[found.end() : found.end() + 1]) or re.search(r"(?:\w\(|, )\w+ ?= ?$", before)
    is_assigned = before.endswith(" = ") and ("_" in value or _NAMES_ONE.fullmatch(value))
    return not (is_argument or is_assigned or ("." in value and _NAMES_ONE.fullmatch(value)))


# In each, the group `value` is masked if the function agrees.
_BESIDE_A_NAME: tuple[tuple[re.Pattern[str], Callable[[re.Match[str]], bool]], ...] = tuple(
    (re.compile(pattern), agrees)
    for pattern, agrees in (
        (r"://[^\s/:@]{0,200}:(?P<value>[^\s/]{1,500})(?=@)", _in_url),
        (r"https?://(?P<value>[\w.~%+=-]{8,500})(?::[^\s/@]{0,500})?@", _in_place_of_a_user),
        (r"(?:curl\b[^\n]{0,200}? -u|--user)[ =][\"']?[\w.@-]{1,200}:(?P<value>[^\s\"'\\]{6,500})", _in_url),
        (
            r"(?i)(?:bearer|authorization\W{1,6}(?:basic|token)) +"
            r"(?=[\w.~+/=-]*[\d=]|[\w.~+/-]{20})(?P<value>[\w.~+/=-]{8,})",
            _in_url,
        ),
        (
            rf"(?i){_QUOTED_NAME}\\?[\"']?(?:\]|: \w+)? *+(?:[:=]|:=|=>|\)? *+(?:or|\|\||\?\?)) *{_QUOTED}",
            _in_quotes,
        ),
        (
            r"(?i)(?:env(?:\.str)?|\.get|setdefault|config|property|header)\(\s*\\?[\"'][\w.-]{0,60}?"
            rf"{_QUOTED_NAME}\\?[\"'],\s*(?:default ?= ?)?{_QUOTED}",
            _in_quotes,
        ),
        (rf"(?i)--{_NAME} {_QUOTED}", _in_quotes),
        (r"(?:AccountKey=|\"auth\\?\": ?\\?\"|(?i:sessionid=|secret: ))(?P<value>[A-Za-z0-9+/]{20,}+=*)", _in_url),
        (
            r"(?:login \S{1,200}\s{1,20}password |mysql\w{0,5} (?:[^\n]{0,200}? )?-p)(?P<value>[^\s\"'\\]{6,500})",
            _in_url,
        ),
        (
            rf"(?:PASSWORD: |--password=|(?:(?<!PRIMARY_)KEY|SECRET|TOKEN|PASSW(?:OR)?D|(?<!TO)_PASS)"
            rf"(?i:{_STAGE}{{0,2}})=)"
            r"(?![$\"'{<\[])(?P<value>[^\s\"'\\(\[]{300,}+"
            r"|[^\s\"'\\(\[]{5,300}[^\s\"'\\(\[,;)\]}](?=[,;)\]}]{0,9}(?![^\s\"'\\])))",
            _unquoted,
        ),
        (
            rf"(?i)(?:{_NAME}|{_LONGER_NAME})(?: *= *|: | (?<=-password )| (?<=-token ))"
            r"(?=[\w+/=-]{0,500}\d)(?P<value>[\w+/=@!#$%^*-]{8,}+)(?![(\[]|\.\w)",
            _unquoted,
        ),
    )
)


def mask(text: str) -> str:
    text = _TOKENS.sub(MASK, text)
    for pattern, agrees in _BESIDE_A_NAME:
        text = pattern.sub(functools.partial(_replaced, agrees), text)
    return text


def _replaced(agrees: Callable[[re.Match[str]], bool], found: re.Match[str]) -> str:
    if not agrees(found):
        return found[0]
    return found.string[found.start() : found.start("value")] + MASK + found.string[found.end("value") : found.end()]


def masked(value: Any, name: str = "") -> Any:
    """Any value of JSON."""
    if isinstance(value, dict):
        return {mask(key): masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, name) for item in value]
    if isinstance(value, str):
        return MASK if value and _SECRET_KEY.search(name) and not _is_a_word(name, value) else mask(value)
    return value


def spoils(source: str) -> bool:
    """Whether masking may have changed what some Python does, so that it cannot be judged."""
    if MASK not in source:
        return False
    tree = static.parse(source)
    return tree is None or any(isinstance(node, ast.Name) and node.id == MASK.strip("[]") for node in ast.walk(tree))
