import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tfrl.errors import InputError, RunError
from tfrl.model.config import Lora
from tfrl.model.export import export
from tfrl.model.hub import load, resolve
from tfrl.model.tiny import write_tiny_model


@pytest.fixture
def tiny(tmp_path):
    write_tiny_model(tmp_path / "in")
    source = resolve(str(tmp_path / "in"))
    return *load(source), source


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_loads_back_exactly_and_replaces_an_earlier_one(tiny, tmp_path):
    model, weights, source = tiny
    out = tmp_path / "new" / "out"
    for shard_bytes, scale in ((100_000, 2), (10**9, 3)):
        changed = jax.tree.map(lambda x, scale=scale: scale * np.asarray(x), weights)
        export(model, changed, source, out, shard_bytes=shard_bytes)
        assert (out / "model.safetensors.index.json").exists() == (shard_bytes == 100_000)
        assert jax.tree.all(jax.tree.map(np.array_equal, load(resolve(str(out)))[1], changed))
    assert set(contents(out)) == {*contents(source.folder), "tfrl_export.json"}
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1


def test_a_bfloat16_base_is_exported_as_it_was_trained_on(tiny, tmp_path):
    source = tiny[2]
    (source.folder / "chat_template.jinja").write_text("{{ messages }}")
    model, weights = load(source, dtype="bfloat16", lora=Lora(2))
    export(model, weights, source, tmp_path / "out")
    assert jax.tree.all(
        jax.tree.map(np.array_equal, load(resolve(str(tmp_path / "out")))[1]["params"], weights["params"])
    )
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "float32"
    assert (tmp_path / "out/chat_template.jinja").read_text() == "{{ messages }}"


@pytest.mark.parametrize("earlier", ["nothing", "an export", "another model"])
def test_a_folder_with_other_files_is_left_alone(tiny, tmp_path, earlier):
    out = tmp_path / "out"
    out.mkdir()
    if earlier == "another model":
        write_tiny_model(out, seed=1)
    else:
        if earlier == "an export":
            export(*tiny, out)
        (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match="holds other files"):
        export(*tiny, out)
    assert contents(out) == before


def test_a_file_and_the_source_are_refused(tiny):
    folder = tiny[2].folder
    for out in (folder / "config.json", folder / "config.json" / "below"):
        with pytest.raises(InputError, match="not a writable folder"):
            export(*tiny, out)
    with pytest.raises(InputError, match="training started from"):
        export(*tiny, folder)


def test_a_failure_while_writing_keeps_the_earlier_export(tiny, tmp_path):
    model, weights, source = tiny
    export(*tiny, tmp_path / "out")
    before = contents(tmp_path / "out")
    weights["params"]["layer_1"]["mlp_norm"] = np.ones(3)
    with pytest.raises(InputError, match="layer_1/mlp_norm"):
        export(model, weights, source, tmp_path / "out", shard_bytes=100_000)
    assert contents(tmp_path / "out") == before


def test_an_export_cut_short_at_any_file_does_not_load_and_can_be_repeated(tiny, tmp_path, monkeypatch):
    out, replace = tmp_path / "out", Path.replace
    export(*tiny, out)
    whole = contents(out)
    for moves in range(len(whole)):

        def fail_later(path, target, moves=moves, count=itertools.count()):  # noqa: B008
            if next(count) == moves:
                raise OSError("No space left on device")
            return replace(path, target)

        with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
            patch.setattr(Path, "replace", fail_later)
            export(*tiny, out)
        with pytest.raises(InputError, match=r"config\.json"):
            resolve(str(out))
        export(*tiny, out)
        assert contents(out) == whole


def test_an_export_has_the_sources_type_and_its_other_templates(tmp_path, caplog):
    write_tiny_model(folder := tmp_path / "in")
    stored = folder / "model.safetensors"
    save_file({name: x.astype(jnp.bfloat16) for name, x in load_file(stored).items()}, stored)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("Tools.")
    source, out = resolve(str(folder)), tmp_path / "out"
    model, weights = load(source)
    for dtype, change, warned in ((None, 0.1, False), ("float32", 1e-5, False), (None, 1e-5, True)):
        export(model, jax.tree.map(lambda x, change=change: np.asarray(x) + change, weights), source, out, dtype=dtype)
        types = {str(x.dtype) for x in load_file(out / "model.safetensors").values()}
        assert types == {dtype or "bfloat16"} == {json.loads((out / "config.json").read_text())["dtype"]}
        assert ("--dtype=float32" in caplog.text) == warned
        assert (out / "additional_chat_templates" / "tool_use.jinja").read_text() == "Tools."
