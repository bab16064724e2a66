"""The user's package index settings, from pip's and uv's files and variables. A build sees only a relay."""

import configparser
import contextlib
import json
import netrc
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from tfrl.autoinstall.relay import SECONDS, Relay
from tfrl.errors import InputError
from tfrl.sandbox.protocol import Access

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# uv does not start a client without any, even for plain HTTP.
_CERTIFICATES = ("/etc/ssl/certs", "/etc/pki/tls/certs", "/usr/share/ca-certificates")


@dataclass(frozen=True)
class Index:
    main: str = field(default="", repr=False)  # By default, PyPI. A URL may hold a password.
    extra: tuple[str, ...] = field(default=(), repr=False)
    links: tuple[str, ...] = field(default=(), repr=False)  # Folders and pages of archives.
    no_index: bool = False
    best_match: bool = True  # As pip does, take the best version of any index. uv stops at the first that has one.
    certificate: str = ""
    trusted_hosts: tuple[str, ...] = ()

    def relay(self) -> Relay:
        places = (self._main(), *self.extra, *self.links)
        return Relay(
            [place for place in places if place and not local_path(place)], self.certificate, self.trusted_hosts
        )

    def access(self, folder: str, relay: Relay) -> Access:
        """Writes uv's settings into `folder`, which must be private."""

        def seen(*places: str) -> list[str]:
            return [place if local_path(place) else relay.address(place) for place in places if place]

        main, extra, links = "".join(seen(self._main())), seen(*self.extra), seen(*self.links)
        settings = {"index-url": main, "extra-index-url": extra, "no-index": self.no_index, "find-links": links}
        settings["index-strategy"] = "unsafe-best-match" if self.best_match else "first-index"
        file = Path(folder, "uv.toml")
        file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items() if value))
        environ = {
            "UV_CONFIG_FILE": str(file),
            **dict.fromkeys(("UV_HTTP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"), str(SECONDS + 10)),
            "PIP_INDEX_URL": main,
            "PIP_EXTRA_INDEX_URL": " ".join(extra),
            "PIP_FIND_LINKS": " ".join(links),
            "PIP_NO_INDEX": "1" * self.no_index,
        }
        local = [path for place in (self.main, *self.extra, *self.links) if (path := local_path(place))]
        local += [store for path in local for store in _stores(path)]
        return Access(
            port=relay.port,
            environ={name: value for name, value in environ.items() if value},
            readable=tuple(filter(os.path.exists, (str(file), *local, *_CERTIFICATES))),
        )

    def _main(self) -> str:
        if self.main or self.no_index:
            return self.main
        import unearth

        return unearth.PackageFinder().sources[0]["url"]

    def masked(self, text: str) -> str:
        for url in map(urlsplit, (self.main, *self.extra, *self.links, *(os.environ.get(p, "") for p in _PROXIES))):
            if secret := url.password or url.username:
                text = text.replace(secret, "****").replace(unquote(secret), "****")
        return text


def without_credentials(text: str) -> str:
    """The user of an SSH address stays."""
    return re.sub(r"(?<=://)(?!(?<=ssh://)[\w.-]+@)[^/@\s]+@", "", text)


def local_path(place: str) -> str:
    if place.startswith("file:"):
        return os.path.normpath(unquote(urlsplit(place).path))
    return "" if not place or "://" in place else os.path.abspath(os.path.expanduser(place))


def users_index() -> Index:
    """Where both tools have a setting, uv's counts."""
    pip, uv, environ = _pip_settings(), _uv_settings(), os.environ
    listed = [*map(_named, environ.get("UV_INDEX", "").split()), *uv.get("index", [])]
    default = next((entry for entry in listed if entry.get("default")), None)
    variable = environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL")
    main = _url(_named(variable) if variable else default or {"url": uv.get("index-url") or pip.get("index-url", "")})
    own = [_url(entry) for entry in listed if entry is not default]
    own += [*environ.get("UV_EXTRA_INDEX_URL", "").split(), *uv.get("extra-index-url", [])]
    links = [
        *environ.get("UV_FIND_LINKS", "").split(","),
        *uv.get("find-links", []),
        *pip.get("find-links", "").split(),
    ]
    strategy = environ.get("UV_INDEX_STRATEGY") or uv.get("index-strategy") or ("first-index" if own else "")
    hosts = [*environ.get("UV_INSECURE_HOST", "").split(), *uv.get("allow-insecure-host", [])]
    certificates = (environ.get("SSL_CERT_FILE"), pip.get("cert"), environ.get("REQUESTS_CA_BUNDLE"))
    return Index(
        main=main and _complete(main),
        extra=_usable([*own, *pip.get("extra-index-url", "").split()]),
        links=_usable(links),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        best_match=strategy != "first-index",
        certificate=next((os.path.abspath(path) for path in certificates if path and os.path.isfile(path)), ""),
        trusted_hosts=(*hosts, *pip.get("trusted-host", "").split()),
    )


def _stores(index: str) -> list[str]:
    """The folders beside an index on disk that its pages link into, going by one page."""
    page = next(Path(index).glob("*/index.html"), None)
    names = re.findall(r'href="\.\./\.\./(\w[\w.-]*)/', page.read_text(errors="replace")) if page else []
    return [os.path.join(os.path.dirname(index), name) for name in sorted(set(names))]


def _named(text: str) -> dict[str, str]:
    found = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return {"name": found[1], "url": found[2]} if found else {"url": text}


def _url(entry: dict[str, Any]) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", entry.get("name", "")).upper()
    return _signed(entry.get("url", ""), *(os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")))


def _signed(url: str, user: str, password: str) -> str:
    if not (user or password) or urlsplit(url).username:
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _complete(place: str) -> str:
    """A folder as a URL, or a URL with its own host's entry of `.netrc`. The other entries stay on the host."""
    if path := local_path(place):
        return Path(path).as_uri()
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(urlsplit(place).hostname or ""):
            return _signed(place, entry[0], entry[2] or "")
    return place


def _usable(places: list[str]) -> tuple[str, ...]:
    """pip passes over a folder that is missing, where uv would stop."""
    there = (place for place in places if place and (not local_path(place) or os.path.exists(local_path(place))))
    return tuple(dict.fromkeys(map(_complete, there)))


def _folders(tool: str) -> Iterator[Path]:
    """From the weakest to the strongest."""
    yield from (Path(folder, tool) for folder in reversed(os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")))
    yield from (Path("/etc"), Path("/etc", tool), Path.home() / f".{tool}")
    yield Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", tool)


def _pip_settings() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    files = [*(folder / "pip.conf" for folder in _folders("pip")), Path(sys.prefix, "pip.conf"), Path(named or "")]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if named == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        raise InputError(f"pip's settings cannot be read: {without_credentials(str(error))}") from None
    items = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    items += [(name[4:].lower(), value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.replace("_", "-"): value for name, value in items}


def _uv_settings() -> dict[str, Any]:
    named = os.environ.get("UV_CONFIG_FILE")
    found: dict[str, Any] = {}
    files = [] if os.environ.get("UV_NO_CONFIG") else [folder / "uv.toml" for folder in _folders("uv")]
    for file in [Path(named)] if named else filter(Path.is_file, files):
        try:
            settings = tomllib.loads(file.read_text())
        except (OSError, ValueError) as error:
            raise InputError(f"uv's settings in {file} cannot be read: {error}") from None
        found |= settings | settings.get("pip", {})
    return found
