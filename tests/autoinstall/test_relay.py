"""The relay between a build and the index. Every server is the tests' own, on loopback."""

import base64
import contextlib
import json
import os
import re
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tfrl.autoinstall.pages import HTML, JSON
from tfrl.autoinstall.relay import Relay


@pytest.fixture
def serve(monkeypatch):
    """Takes answers by path, and returns the server's host with the requests that it gets."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def serve(answers, context=None):
        asked = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                given = self.headers["Authorization"] or self.headers["Proxy-Authorization"] or ""
                asked.append((self.path, base64.b64decode(given[6:]).decode()))
                status, headers, body = answers.get(self.path, (404, {}, "secret"))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *args):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}", asked

    with contextlib.ExitStack() as stack:
        yield serve


def get(url):
    return httpx.get(url, trust_env=False, verify=False)


@pytest.mark.parametrize("kind", [HTML, JSON])
def test_files_come_from_other_hosts_which_get_no_credential(serve, kind):
    store, stored = serve({"/a-1.whl?sig=secret": (200, {}, "one"), "/moved": (200, {}, "two")})
    links = [f"http://{store}/a-1.whl?sig=secret#sha256=00", "../a-2.whl"]
    page = "".join(f'<a href="{link}" data-requires-python="&gt;3">secret</a>' for link in links)
    if kind == JSON:
        files = [{"url": link, "filename": "a.whl", "requires-python": ">3", "provenance": "secret"} for link in links]
        page = json.dumps({"files": files})
    answers = {
        "/secret/a/": (301, {"Location": "/new/a/"}, ""),
        "/new/a/": (200, {"Content-Type": kind, "Set-Cookie": "id=secret"}, page),
        "/new/a-2.whl": (302, {"Location": f"http://{store}/moved"}, ""),
        "/new/a-2.whl.metadata": (200, {}, "about"),
    }
    index, asked = serve(answers)
    relay = Relay([place := f"http://me:secret@{index}/secret"])
    seen = get(relay.address(place) + "a/")
    assert "secret" not in f"{seen.url} {seen.headers} {seen.text}" and "#sha256=00" in seen.text
    assert seen.text.count("requires-python") == 2
    first, second = re.findall(r'http://[^"]+', seen.text)
    assert [get(url).text for url in (first, second, second + ".metadata")] == ["one", "two", "about"]
    assert {who for _, who in asked} == {"me:secret"} and {who for _, who in stored} == {""}


def test_only_pages_of_the_index_and_their_archives_are_served(serve):
    index, asked = serve({"/simple/a/": (200, {}, '<a href="/account">'), "/account": (200, {}, "secret")})
    relay = Relay([place := f"http://{index}/simple"])
    address, root = relay.address(place), f"http://127.0.0.1:{relay.port}"
    (linked,) = re.findall(r'http://[^"]+', get(address + "a/").text)
    for url in (linked, address + "%2e%2e/account", address + "a/?x", f"{root}/0/a/", f"{root}/{'0' * 32}/0/a/"):
        assert get(url).status_code == 404
    assert httpx.post(address + "a/", trust_env=False).status_code == 501
    assert [path for path, _ in asked] == ["/simple/a/"]
    assert get(address + "absent/").text == ""


def test_each_index_of_a_host_gets_its_own_password(serve):
    index, asked = serve({})
    relay = Relay(places := [f"http://me:{name}@{index}/{name}/simple" for name in ("one", "two")])
    for place in places:
        get(relay.address(place) + "a/")
    assert asked == [("/one/simple/a/", "me:one"), ("/two/simple/a/", "me:two")]


def test_the_users_proxy_is_used(serve, monkeypatch):
    (index, direct), (proxy, asked) = serve({}), serve({})
    monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@{proxy}")
    relay = Relay([place := f"http://{index}/simple"])
    get(relay.address(place) + "a/")
    assert (asked, direct) == ([(f"{place}/a/", "me:secret")], [])


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed.")
def test_the_users_trust_is_used(serve, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    command = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    index, _ = serve({"/a/": (200, {}, "")}, context)
    places = [f"https://{index}"]
    relays = Relay(places), Relay(places, str(tmp_path / "cert")), Relay(places, trusted_hosts=[index])
    assert [get(relay.address(places[0]) + "a/").status_code for relay in relays] == [502, 200, 200]
    assert "CERTIFICATE_VERIFY_FAILED" in relays[0].failures[0]
