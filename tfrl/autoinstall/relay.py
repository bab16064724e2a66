"""The one server that a build can reach. It runs on loopback, and holds the index's credentials, proxy and trust.

It serves the pages of the user's indexes, and the files that those pages link to. A build names no other address.
"""

import contextlib
import hmac
import re
import secrets
import socketserver
import ssl
import threading
import weakref
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import httpx

from tfrl.autoinstall import pages
from tfrl.errors import InputError

SECONDS = 120

_PAGE = re.compile(r"/(?:(\d{1,4})|(\d{1,4})/([A-Za-z0-9][\w.-]*))/?", re.ASCII)
_FILE = re.compile(r"/files/(\w+)/([^/]*)")
_ARCHIVE = re.compile(r"\.(whl|zip|t?[gx]z|bz2|tar|zst)$")
_METADATA = ".metadata"
_PASSED_ON = ("Content-Type", "Content-Length", "Content-Range", "Content-Encoding", "Accept-Ranges", "Cache-Control")
_REDIRECTS = 10


class Relay:
    """It listens for as long as this object lasts. `places` are URLs of indexes and of pages of links."""

    def __init__(self, places: Sequence[str], certificate: str = "", trusted_hosts: Sequence[str] = ()) -> None:
        self._server = server = _Server(places, certificate, trusted_hosts)
        self.port = server.server_address[1]
        threading.Thread(target=server.run, name="relay", daemon=True).start()
        weakref.finalize(self, server.stopped.set)

    def address(self, place: str) -> str:
        """What a build uses for one of the places."""
        if _ARCHIVE.search(_file_name(place)):
            return self._server.link(place)
        return f"{self._server.base}/{self._server.places.index(place)}/"

    @property
    def failures(self) -> Sequence[str]:
        """Why each request that got no answer from upstream did not."""
        return self._server.failures

    def masked(self, text: str) -> str:
        """Without what differs from one run to the next."""
        return re.sub(re.escape(self._server.base) + r"(/files/\w+)?", "http://index", text)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size, timeout = True, 512, 0.5

    def __init__(self, places: Sequence[str], certificate: str, trusted_hosts: Sequence[str]) -> None:
        self.places = list(places)
        self.files: dict[str, str] = {}  # The URLs that pages have linked to.
        self.failures: list[str] = []
        self.stopped = threading.Event()
        self._trusted = {host.rpartition("://")[2].rstrip("/").lower() for host in trusted_hosts}
        self._checked = _client(_trust(certificate))
        self._unchecked = _client(False) if trusted_hosts else self._checked
        self._key = secrets.token_bytes(16)
        super().__init__(("127.0.0.1", 0), _Handler)
        self.prefix = "/" + secrets.token_hex(16)  # Other users of the machine can reach the port too.
        self.base = f"http://127.0.0.1:{self.server_address[1]}{self.prefix}"

    def run(self) -> None:
        with self, contextlib.closing(self._checked), contextlib.closing(self._unchecked):
            while not self.stopped.is_set():
                self.handle_request()

    def link(self, target: str, name: str = "") -> str:
        """Only archives are served, since another link may lead anywhere, such as to the user's account."""
        url, fragment = urldefrag(target)
        name = name or _file_name(url)
        key = hmac.digest(self._key, url.encode(errors="replace"), "sha256")[:12].hex()
        if _ARCHIVE.search(name):
            self.files[key] = url
        return f"{self.base}/files/{key}/{quote(name, safe='+!')}" + (f"#{fragment}" if fragment else "")

    @contextlib.contextmanager
    def fetch(self, method: str, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        """Follows redirects. Each server gets only its own credentials."""
        for _ in range(_REDIRECTS):
            target = httpx.URL(url)
            trusted = self._trusted & {"*", target.host, f"{target.host}:{target.port or 443}"}
            client = self._unchecked if trusted else self._checked
            with client.stream(method, target, headers=headers, auth=self._credentials(target)) as response:
                if not response.has_redirect_location:
                    yield response
                    return
                url = urljoin(url, response.headers["Location"])
        raise httpx.TooManyRedirects("it redirects without end")

    def _credentials(self, target: httpx.URL) -> tuple[str, str] | None:
        origin = target.scheme, target.host, target.port
        known = [url for url in (target, *map(httpx.URL, self.places)) if url.userinfo]
        same = [url for url in known if (url.scheme, url.host, url.port) == origin]
        # Two indexes on one host may have a password each.
        best = max(same, key=lambda url: _shared(url.path.split("/"), target.path.split("/")), default=None)
        return (best.username, best.password) if best else None


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", SECONDS, True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The build has ended, or has all that it wants.
            super().handle()

    def do_GET(self) -> None:
        server, self._begun = self.server, False
        prefix, path = self.path[: len(server.prefix)], self.path[len(server.prefix) :]
        allowed = hmac.compare_digest(prefix.encode(), server.prefix.encode())
        file, page = _FILE.fullmatch(path), _PAGE.fullmatch(path)
        try:
            if allowed and file and file[1] in server.files:
                self._send_file(server.files[file[1]], unquote(file[2]))
            elif allowed and page and int(page[1] or page[2]) < len(server.places):
                place = urlsplit(server.places[int(page[1] or page[2])])
                inside = f"{place.path.rstrip('/')}/{page[3]}/" if page[3] else place.path
                self._send_page(place._replace(path=inside).geturl())
            else:
                self._send(404)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            server.failures.append(f"{type(error).__name__}: {error}")
            self.close_connection = True
            if not self._begun:
                self._send(502)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send_page(self, url: str) -> None:
        accept = f"{pages.JSON}, {pages.HTML};q=0.1" if pages.JSON in self.headers.get("Accept", "") else pages.HTML
        with self.server.fetch("GET", url, {"Accept": accept}) as response:
            if not response.is_success:
                return self._send(response.status_code)
            response.read()
        kind = pages.JSON if "json" in response.headers.get("Content-Type", "") else pages.HTML
        self._send(200, pages.rewrite(response.text, kind, str(response.url), self.server.link).encode(), kind)

    def _send_file(self, url: str, name: str) -> None:
        if name.endswith(_METADATA):
            url = urlsplit(url)._replace(path=urlsplit(url).path + _METADATA).geturl()
        headers = {"Accept-Encoding": "identity"}
        if re.fullmatch(r"bytes=[\d-]{2,40}", self.headers.get("Range", "")):
            headers["Range"] = self.headers["Range"]
        with self.server.fetch(self.command, url, headers) as response:
            if not response.is_success:
                return self._send(response.status_code)
            self._begun = True
            self.send_response(response.status_code)
            for header in filter(response.headers.__contains__, _PASSED_ON):
                self.send_header(header, response.headers[header])
            if "Content-Length" not in response.headers:
                self.send_header("Connection", "close")
            self.end_headers()
            for chunk in response.iter_raw():
                self.wfile.write(chunk)

    def _send(self, status: int, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if status == 200:
            self.send_header("Cache-Control", "max-age=600")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _trust(certificate: str) -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context(trust_env=False)
        context.load_default_certs()
        if certificate:
            context.load_verify_locations(certificate)
    except OSError as error:
        raise InputError(f"the certificates in {certificate} cannot be read: {error}") from None
    return context


def _client(verify: ssl.SSLContext | bool) -> httpx.Client:
    """It takes the proxies from this process's variables."""
    try:
        return httpx.Client(verify=verify, timeout=SECONDS, limits=httpx.Limits(max_connections=None))
    except ImportError:
        raise InputError("a SOCKS proxy needs another package: pip install 'httpx[socks]'") from None
    except (ValueError, httpx.InvalidURL):
        raise InputError("HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY holds no valid address") from None
