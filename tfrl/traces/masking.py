"""Masks the credentials that have a known form, or that stand beside a telling name."""

import re
from typing import Any

MASK = "[masked]"

_NAME = (
    r"(?:api[_-]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key)?"
    r"|(?:(?<![a-z])|(?<=\\[nt]))token|(?-i:Token)|passw(?:or)?d)"
)
_QUOTED_NAME = rf"(?:{_NAME}|(?-i:[A-Z]_KEY)(?=\W+[\w-]*\d))"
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
# In each, the first group stays. An unquoted value must not look like code, as `token=make_token()` does.
_BESIDE_A_NAME = tuple(
    map(
        re.compile,
        (
            r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
            r"(?i)((?:bearer|authorization\W{1,6}(?:basic|token)) +)(?=[\w.~+/=-]*[\d=]|[\w.~+/-]{20})[\w.~+/=-]{8,}",
            rf"(?i)({_QUOTED_NAME}\\?[\"']?(?:: \w+)? *[:=] *\\?[\"'])(?![<\[])[^\s\"'\\]{{6,}}(?=\\?[\"'])",
            r"((?:PASSWORD: |--password=))(?![$\"'{<])[^\s\"'\\(]{6,}(?![^\s\"'\\])",
            r"((?:(?<!PRIMARY_)KEY|SECRET|TOKEN|PASSWORD|PASSWD)=)(?![$\"'{<])[^\s\"'\\(]{6,}(?![^\s\"'\\])",
            rf"(?i)({_NAME}(?: *= *|: | (?<=-password )| (?<=-token )))"
            r"(?=[\w+/=-]*\d)[\w+/=@!#$%^*-]{8,}(?![\w(.\[])",
        ),
    )
)
_SECRET_KEY = re.compile(rf"(?i){_NAME}$")


def mask(text: str) -> str:
    text = _TOKENS.sub(MASK, text)
    for pattern in _BESIDE_A_NAME:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def masked(value: Any, name: str = "") -> Any:
    """Any value of JSON."""
    if isinstance(value, dict):
        return {mask(key): masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, name) for item in value]
    if isinstance(value, str):
        return MASK if _SECRET_KEY.search(name) else mask(value)
    return value
