import logging
import shutil

import jax
import numpy as np
import pytest

from tests.learn.small import flat, on_host
from tfrl.errors import InputError, RunError
from tfrl.learn import manifest, shelf
from tfrl.learn.checkpoint import Checkpoints, restore_params, state_bytes


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def largest(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.fixture(scope="module")
def history(setting, tmp_path_factory):
    """The checkpoints of steps 1 and 2, and the states after steps 0 to 4."""
    folder, batch = tmp_path_factory.mktemp("checkpoints"), setting.batch(setting.fresh_groups)
    state = setting.state()
    states = [on_host(state)]
    for step in range(1, 5):
        state, _ = setting.train_step(state, batch)
        states.append(on_host(state))
        if step <= 2:
            Checkpoints(folder, 2).save(step, state)
    return folder, states


@pytest.fixture
def folder(history, tmp_path):
    return shutil.copytree(history[0], tmp_path / "checkpoints")


def test_four_steps_equal_two_a_restart_and_two_more(setting, history, folder):
    template, batch = setting.state(), setting.batch(setting.fresh_groups)
    state = Checkpoints(folder, 2).restore(template)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves((template.params, template.opt_state, template.teacher)))
    state, _ = setting.train_step(state, batch)
    with jax.no_tracing():
        state, _ = setting.train_step(state, batch)
    np.testing.assert_array_equal(flat(state), flat(history[1][4]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(largest(path / "params")),
        lambda path: flip(largest(path / "opt_state")),
        lambda path: flip(path / "manifest.json"),
        lambda path: largest(path / "teacher").write_bytes(b"short"),
        lambda path: shutil.rmtree(path / "counters"),
        lambda path: (path / "manifest.json").unlink(),
        lambda path: (path / "manifest.json").write_bytes(b'{"version\xff'),
    ],
    ids=["weights' bit", "optimizer's bit", "manifest's bit", "cut short", "no item", "no manifest", "cut manifest"],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(setting, history, folder, damage, caplog):
    damage(folder / "00000002")
    checkpoints = Checkpoints(folder, 2)
    np.testing.assert_array_equal(flat(checkpoints.restore(setting.state())), flat(history[1][1]))
    [record] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "00000002 is damaged" in record.getMessage()
    assert names(folder) == ["00000001", "00000002.damaged"] and checkpoints.latest_step() == 1


def test_with_nothing_whole_the_template_is_left_alone(setting, history, folder, tmp_path):
    for path in folder.iterdir():
        flip(largest(path))
    for checkpoints in (Checkpoints(folder, 2), Checkpoints(tmp_path / "none", 2)):
        template = setting.state()
        assert checkpoints.restore(template) is None and checkpoints.latest_step() is None
        np.testing.assert_array_equal(flat(template), flat(history[1][0]))


def test_saving_is_quiet_and_keeps_the_newest_and_cleans_up_after_a_kill(setting, folder, capfd, caplog):
    shutil.copytree(folder / "00000002", folder / "00000003.partial")
    (folder / "00000000.old").mkdir()
    (folder / "mine.old").mkdir()
    checkpoints, state = Checkpoints(folder, 2), setting.state()
    assert checkpoints.latest_step() == 2
    with caplog.at_level(logging.INFO):
        checkpoints.save(3, state)
        checkpoints.save(3, state._replace(nonfinite_steps=state.step + 7))
        assert checkpoints.restore(setting.state()).nonfinite_steps == 7
    assert not caplog.records and capfd.readouterr() == ("", "")
    assert names(folder) == ["00000002", "00000003", "mine.old"]
    assert names(folder / "00000003") == ["counters", "manifest.json", "opt_state", "params", "teacher"]
    on_disk = sum(path.stat().st_size for path in (folder / "00000003").rglob("*") if path.is_file())
    assert on_disk == pytest.approx(state_bytes(state), rel=0.15)


def test_a_failed_save_leaves_the_earlier_checkpoints(setting, folder, monkeypatch):
    def full(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shelf, "_sync", full)
    with pytest.raises(RunError, match="No space left"):
        Checkpoints(folder, 1).save(3, setting.state())
    assert names(folder) == ["00000001", "00000002"]


def test_restoring_params_changes_nothing(setting, history, folder):
    params = setting.state().params
    step, found = restore_params(folder, params)
    assert step == 2
    np.testing.assert_array_equal(flat(found), flat(history[1][2].params))
    np.testing.assert_array_equal(flat(params), flat(history[1][0].params))

    flip(largest(folder / "00000002" / "params"))
    (folder / "00000003.partial").mkdir()
    step, found = restore_params(folder, jax.eval_shape(lambda: params))
    assert step == 1 and names(folder) == ["00000001", "00000002", "00000003.partial"]
    np.testing.assert_array_equal(flat(found), flat(history[1][1].params))
    with pytest.raises(InputError, match="no whole checkpoint"):
        restore_params(folder / "missing", params)


def test_another_state_or_format_is_refused_and_not_set_aside(setting, folder, monkeypatch):
    with pytest.raises(InputError, match=r"as teacher\.params\.embedding, where this run has nothing"):
        Checkpoints(folder, 2).restore(setting.state()._replace(teacher=None))
    monkeypatch.setattr(manifest, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="has format 3"):
        Checkpoints(folder, 2).restore(setting.state())
    assert names(folder) == ["00000001", "00000002"]


def test_a_restored_state_needs_the_same_program_as_a_new_one(setting, folder):
    def program(state):
        return jax.jit(lambda state: state).lower(state).as_text()

    for template in (setting.state(), jax.eval_shape(setting.state)):
        assert program(Checkpoints(folder, 2).restore(template)) == program(setting.state())
