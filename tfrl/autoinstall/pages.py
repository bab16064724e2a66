"""Rewrites a package index's page. Only what an installer needs comes through, since the rest may hold a token."""

import html
import json
from collections.abc import Callable
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

HTML, JSON = "text/html", "application/vnd.pypi.simple.v1+json"

_FACTS = ("requires-python", "yanked", "core-metadata", "dist-info-metadata", "upload-time", "size")
_OF_FILE = ("filename", "hashes", "data-dist-info-metadata", *_FACTS)
_OF_ANCHOR = tuple(f"data-{name}" for name in _FACTS)


def rewrite(text: str, kind: str, url: str, link: Callable[[str, str], str]) -> str:
    """`link` takes a whole URL, and its file's name if known, and gives its stand-in. Raises `ValueError`."""
    if kind == JSON:
        try:
            page = json.loads(text)
            files = [
                {name: file[name] for name in _OF_FILE if name in file}
                | {"url": link(urljoin(url, file["url"]), file["filename"])}
                for file in page["files"]
            ]
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError("it lists no files") from error
        return json.dumps(
            {name: page[name] for name in ("meta", "name", "versions") if name in page} | {"files": files}
        )
    anchors, lines = _Anchors(url), ["<!DOCTYPE html>"]
    anchors.feed(text)
    for target, facts in anchors.found:
        address = link(target, "")
        shown = "".join(f' {name}="{html.escape(value)}"' for name, value in {"href": address, **facts}.items())
        lines.append(f"<a{shown}>{html.escape(urlsplit(address).path.rpartition('/')[2])}</a>")
    return "\n".join(lines)


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        self.found: list[tuple[str, dict[str, str]]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "base" and given.get("href"):
            self._base = urljoin(self._base, given["href"])
        elif tag == "a" and given.get("href"):
            facts = {name: given[name] for name in _OF_ANCHOR if name in given}
            self.found.append((urljoin(self._base, given["href"]), facts))
