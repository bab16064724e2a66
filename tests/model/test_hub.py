import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlparse

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from tfrl.errors import InputError, RunError
from tfrl.model.export import export
from tfrl.model.hub import describe, file_of, load, resolve
from tfrl.model.tiny import write_tiny_model

COMMIT = "0123456789" * 4
NORM = "model.layers.1.input_layernorm.weight"


@pytest.fixture
def folder(tmp_path):
    write_tiny_model(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A Hub on loopback that has one model, "org/tiny", made of `hub.files`."""
    state = SimpleNamespace(files={}, downloaded=[], broken=set())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlparse(self.path).path.split("/")[1:]
            if parts[:5] == ["api", "models", "org", "tiny", "tree"]:
                tree = [{"type": "file", "path": n, "size": len(b), "oid": etag(b)} for n, b in state.files.items()]
                self.reply(200, json.dumps(tree).encode())
            elif parts[:4] == ["api", "models", "org", "tiny"]:
                siblings = [{"rfilename": name} for name in state.files]
                self.reply(200, json.dumps({"id": "org/tiny", "sha": COMMIT, "siblings": siblings}).encode())
            elif parts[:3] != ["org", "tiny", "resolve"]:
                self.reply(404, error="GatedRepo" if "gated" in parts else "RepoNotFound")
            elif parts[3] not in ("main", COMMIT):
                self.reply(404, error="RevisionNotFound")
            elif parts[4] not in state.files:
                self.reply(404, error="EntryNotFound")
            elif self.command == "GET" and parts[4] in state.broken:
                self.reply(403)
            else:
                state.downloaded += [parts[4]] * (self.command == "GET")
                self.reply(200, state.files[parts[4]])

        do_HEAD = do_GET

        def reply(self, status, body=b"", error=""):
            self.send_response(status)
            headers = {"Content-Length": len(body), "ETag": etag(body), "X-Repo-Commit": COMMIT, "X-Error-Code": error}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *args):
            pass

    def stop():
        server.shutdown()
        server.server_close()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    state.stop = stop
    yield state
    stop()


def etag(body):
    return hashlib.sha1(body).hexdigest()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder, changes):
    tensors = {name: x.copy() for name, x in load_file(folder / "model.safetensors").items()} | changes
    save_file({name: x for name, x in tensors.items() if x is not None}, folder / "model.safetensors")


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def shard(folder):
    source, out = resolve(str(folder)), folder.with_name("sharded")
    export(*load(source), source, out, shard_bytes=300_000)
    (out / "tfrl_export.json").unlink()
    return out


@pytest.mark.parametrize("sharded", [False, True])
def test_a_name_downloads_only_what_is_needed_and_then_works_offline(folder, hub, sharded, monkeypatch, capsys):
    needed = contents(shard(folder) if sharded else folder)
    hub.files = needed | {"pytorch_model.bin": b"large", "consolidated.safetensors": b"larger"}
    source = resolve("org/tiny")
    assert source.revision == COMMIT
    assert contents(source.folder) == needed
    assert sorted(hub.downloaded) == sorted(needed)
    assert describe(source) == load(source)[0]
    assert "Fetching" not in capsys.readouterr().err

    hub.stop()
    assert resolve("org/tiny") == resolve("org/tiny", COMMIT) == source
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve("org/tiny") == source
    with pytest.raises(InputError, match=r"org/other.*cannot be reached"):
        resolve("org/other")


def test_another_architecture_is_refused_before_its_weights_are_fetched(folder, hub):
    edit_config(folder, model_type="gemma2", architectures=["Gemma2ForCausalLM"])
    hub.files = contents(folder)
    with pytest.raises(InputError, match="Gemma2ForCausalLM"):
        resolve("org/tiny")
    assert hub.downloaded == ["config.json"]


def test_a_failed_download_is_a_failure_of_the_run_and_can_be_repeated(folder, hub):
    hub.files, hub.broken = contents(folder), {"model.safetensors"}
    with pytest.raises(RunError, match="Cannot download org/tiny"):
        resolve("org/tiny")
    hub.broken = set()
    assert contents(resolve("org/tiny").folder) == hub.files


@pytest.mark.parametrize(
    ("name", "revision", "cause"),
    [
        ("org/misspelt", None, "org/misspelt.*spelling"),
        ("org/gated", None, "gated.*HF_TOKEN"),
        ("org/tiny", "v9", "no revision 'v9'"),
        ("org/tiny", None, "no config.json"),
        ("not a name", None, "neither a folder nor"),
        ("", None, "not a folder"),
        ("./missing", None, "not a folder"),
        (__file__, None, "not a folder"),
    ],
)
def test_a_missing_model_is_refused(name, revision, cause):
    with pytest.raises(InputError, match=cause):
        resolve(name, revision)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "config.json").unlink(), "Cannot read .*config.json"),
        (lambda f: cut(f / "config.json", 40), "config.json is not valid JSON.*line"),
        (lambda f: (f / "config.json").write_text("[]"), "JSON object"),
        (lambda f: edit_config(f, hidden_act="relu"), "config.json: hidden_act"),
        (lambda f: (f / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda f: cut(f / "model.safetensors", -1), "cut off"),
        (lambda f: cut(f / "model.safetensors", 100), "cut off"),
        (lambda f: cut(f / "model.safetensors", 0), "cut off"),
        (lambda f: edit_tensors(f, {NORM: None}), f"lack {NORM}"),
        (lambda f: edit_tensors(f, {NORM: np.ones(63, "f4")}), rf"{NORM} has the shape \(63,\)"),
        (lambda f: edit_tensors(f, {NORM: np.ones(64, "i1")}), "type I8"),
        (lambda f: edit_config(f, num_hidden_layers=1), "model.layers.1.*no place"),
    ],
)
def test_a_damaged_folder_is_refused_before_loading(folder, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause):
        resolve(str(folder))


def test_a_missing_shard_and_a_bad_index_are_refused(folder):
    out = shard(folder)
    next(out.glob("model-00002-*")).unlink()
    with pytest.raises(InputError, match=r"model-00002.*is missing"):
        resolve(str(out))
    (out / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {NORM: "../model/model.safetensors"}}))
    with pytest.raises(InputError, match="weight_map"):
        resolve(str(out))


def test_a_tied_model_may_store_its_head_only_as_a_copy(folder):
    edit_config(folder, tie_word_embeddings=True)
    with pytest.raises(InputError, match="tie_word_embeddings"):
        load(resolve(str(folder)))
    edit_tensors(
        folder, {"lm_head.weight": load_file(folder / "model.safetensors")["model.embed_tokens.weight"].copy()}
    )
    assert "head" not in load(resolve(str(folder)))[1]["params"]


def test_a_revision_pins_the_contents_of_a_folder(folder):
    source = resolve(str(folder))
    (folder / "README.md").write_text("Not read.")
    assert resolve(str(folder), source.revision) == source
    edit_tensors(folder, {NORM: np.zeros(64, "f4")})
    with pytest.raises(InputError, match="has changed"):
        resolve(str(folder), source.revision)


def test_tiny_random_needs_no_hub_and_survives_races_and_damage(tmp_path, monkeypatch, hub):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        [source] = set(pool.map(resolve, ["tiny-random"] * 8))
    cut(source.folder / "model.safetensors", 100)
    assert resolve("tiny-random") == source
    assert list((tmp_path / "tfrl").iterdir()) == [source.folder]
    assert hub.downloaded == []


def test_what_an_export_was_trained_with_is_fetched_without_its_weights(hub, folder):
    hub.files = contents(folder) | {"tfrl_policy.json": b"{}"}
    assert file_of("org/tiny", "tfrl_policy.json").read_bytes() == b"{}"
    assert sorted(hub.downloaded) == ["config.json", "tfrl_policy.json"]
    hub.stop()
    assert file_of("org/tiny", "tfrl_policy.json").exists()


def test_a_model_that_is_no_export_is_found_to_be_none_even_offline(hub, folder):
    hub.files = contents(folder)
    resolve("org/tiny")
    assert not file_of("org/tiny", "tfrl_policy.json").exists()
    hub.stop()
    assert not file_of("org/tiny", "tfrl_policy.json").exists()
