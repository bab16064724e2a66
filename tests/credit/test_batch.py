import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.credit.scripted import HINTS, Turn, action_ids, group, note, play, read_back, rich_groups, seen_by
from tfrl.chat.hint import HintFormat
from tfrl.credit.batch import make_batch
from tfrl.credit.config import BatchShape, CreditConfig
from tfrl.episode import Change, Message
from tfrl.errors import InputError

SHAPE = BatchShape(256)
ALL = CreditConfig(1.0, 0.1, 0.3, 0.2, 0.4, 0.5, 0.6, 0.7)
FAULT, PROGRESS = ("fault",), ("progress",)


def trained(chat, groups, credit, term):
    """A term's entries, with the denominator taken out of the weights."""
    batch, stats = make_batch(groups, chat, credit, SHAPE)
    return [(c, t, round(w * stats["action_tokens"], 5)) for c, t, w in read_back(batch, term)]


def tokens_of(*weighted):
    """The entries of each (episode, step, weight)."""
    found = []
    for episode, step, weight in weighted:
        context, ids = episode.context(step.span), episode.spans[step.span].ids
        found += [(context + ids[:n], target, weight) for n, target in enumerate(ids)]
    return sorted(found)


def test_every_sampled_token_carries_the_advantage_across_turns_and_summaries(chat):
    won = play(chat, [Turn("read"), Turn("edit", summary="short"), Turn("submit")], 1)
    lost = play(chat, [Turn("read"), Turn("x", notes=FAULT), Turn("test")], 0)
    expected = [(e, step, advantage) for (e, _), advantage in ((won, 0.5), (lost, -0.5)) for step in e.steps]
    assert trained(chat, [group(won, lost)], CreditConfig(), "policy") == tokens_of(*expected)


def test_the_denominator_is_the_action_tokens_of_the_whole_batch(chat):
    signal = group(play(chat, [Turn("read")], 1), play(chat, [Turn("test")], 0))
    flat = group(play(chat, [Turn("x", notes=FAULT, failed_retry="y", retry="edit")]))
    batch, stats = make_batch([signal, flat], chat, CreditConfig(), SHAPE)
    assert stats["action_tokens"] == 8
    assert sorted(weight for *_, weight in read_back(batch, "policy")) == [-1 / 16, -1 / 16, 1 / 16, 1 / 16]
    assert (stats["entries"], stats["groups_without_signal"]) == (4, 1)


def test_a_retried_episode_fails_at_its_first_retry(chat):
    bad = Turn("x", notes=FAULT, failed_retry="y", retry="edit")
    helped = play(chat, [Turn("read"), bad, Turn("test"), bad], 1)
    won, lost = play(chat, [Turn("submit")], 1), play(chat, [Turn("shell")], 0)
    first, original = helped[0].steps[0], helped[0].rejected[1]
    assert (original.index, original.attempt) == (1, 0)
    assert trained(chat, [group(helped, won, lost, lost)], CreditConfig(), "policy") == tokens_of(
        (helped[0], first, -0.25),
        (helped[0], original, -0.25),
        (won[0], won[0].steps[0], 0.5),
        *[(lost[0], lost[0].steps[0], -0.25)] * 2,
    )


@pytest.mark.parametrize("turn", [Turn("x", notes=FAULT, interleaved=True), Turn("x", notes=FAULT, retry="edit")])
def test_success_with_help_earns_nothing(chat, turn):
    groups = [group(play(chat, [turn, Turn("submit")], 1), play(chat, [Turn("submit")], 0))]
    assert trained(chat, groups, CreditConfig(), "policy") == []


def test_step_credit_works_when_rewards_are_equal(chat):
    turns = [Turn("read", notes=PROGRESS), Turn("test"), Turn("x", notes=("fault", "secret", "progress"))]
    episode, _ = played = play(chat, turns)
    assert trained(chat, [group(played)], CreditConfig(step_penalty=0.3, step_bonus=0.2), "policy") == tokens_of(
        (episode, episode.steps[0], 0.2), (episode, episode.steps[2], -0.3)
    )


def test_cross_entropy_goes_only_to_actions_that_nothing_blames(chat):
    turns = [
        Turn("read", notes=PROGRESS),
        Turn("x", notes=FAULT, failed_retry="y", retry="edit", retry_notes=PROGRESS),
        Turn("z", notes=FAULT, retry="shell", retry_notes=FAULT),
        Turn("test", notes=("progress", "secret")),
        Turn("submit"),
    ]
    episode, _ = played = play(chat, turns)
    credit = CreditConfig(retry=2.0, verified=0.5)
    assert trained(chat, [group(played)], credit, "retry") == tokens_of((episode, episode.steps[1], 2.0))
    assert trained(chat, [group(played)], credit, "verified") == tokens_of((episode, episode.steps[0], 0.5))


def test_retries_get_no_ratio_and_failed_ones_appear_nowhere(chat):
    played = play(chat, [Turn("x", notes=FAULT, failed_retry="%", retry="edit")])
    batch, _ = make_batch([group(played)], chat, ALL, SHAPE)
    failed = action_ids(chat, "%")[0]
    assert failed not in batch.student.ids and failed not in batch.teacher.ids and failed not in batch.entries.target
    retried = batch.entries.weights["retry"] != 0
    assert retried.sum() == 2
    assert not batch.entries.sampled[retried].any()


def test_the_first_faults_are_distilled_with_the_hint_in_the_teachers_row_only(chat):
    episode, _ = played = play(chat, [Turn("read"), *(Turn(action, notes=FAULT) for action in "xyz")])
    credit = CreditConfig(distill=0.5, distill_steps=2)
    assert trained(chat, [group(played)], credit, "distill") == tokens_of(
        *((episode, s, 0.5) for s in episode.steps[1:3])
    )

    batch, stats = make_batch([group(played)], chat, credit, SHAPE)
    seen = {seen_by(batch.teacher, (0, 0), i) for i in batch.entries.teacher_source[batch.entries.real]}
    hinted = [
        chat.insert(episode.context(s.span), HINTS.messages([note(s.index, 0, "fault")])) for s in episode.steps[1:3]
    ]
    assert seen == {c + action_ids(chat, action)[:n] for c, action in zip(hinted, "xy", strict=True) for n in (0, 1)}
    assert stats["row_tokens"] == len(episode.context(episode.steps[2].span)) + 1
    assert "Hint" not in chat.decode(batch.student.ids[0, 0].tolist())


def test_interleaved_feedback_merges_with_the_path_and_privileged_feedback_branches(chat):
    turns = [Turn("x", notes=("fault", "secret"), interleaved=True), Turn("read", notes=PROGRESS)]
    episode, _ = played = play(chat, turns)
    credit = CreditConfig(interleave=1.0, verified=1.0)
    batch, stats = make_batch([group(played)], chat, credit, SHAPE)
    entries = batch.entries
    predicted = chat.decode(entries.target[entries.weights["interleave"] != 0].tolist())
    assert "Feedback: fault 0" in predicted and "Feedback: secret 0" in predicted and "user" not in predicted

    context = episode.context(episode.steps[1].span)
    assert read_back(batch, "verified")[0][0] == context
    assert "secret" not in chat.decode(context)
    path, branch = context + action_ids(chat, "read"), action_ids(chat, " secret 0")
    assert stats["row_tokens"] == len(path[:-1]) + len(branch[:-1])


def test_the_observations_role_reaches_the_feedbacks_context(chat):
    episode, feedback = played = play(chat, [Turn("x", "seen", FAULT)])
    batch, _ = make_batch([group(played)], chat, CreditConfig(interleave=1.0), SHAPE, "tool")
    after = chat.extend(episode.spans[0].ids, episode.spans[1].ids, [Message("tool", "seen")])
    ids, start = chat.aside(after, HINTS.aside(feedback))
    assert read_back(batch, "interleave")[0][0] == ids[:start]


def test_an_unusual_split_of_a_word_survives(chat):
    split = (*action_ids(chat, "te")[:-1], *action_ids(chat, "s")[:-1], *action_ids(chat, "t"))
    assert chat.decode(split) == "test" and split != action_ids(chat, "test")
    played = play(chat, [Turn(split, notes=PROGRESS), Turn("read", notes=PROGRESS)])
    entries = trained(chat, [group(played)], CreditConfig(verified=1.0), "verified")
    assert tuple(target for _, target, _ in entries[: len(split)]) == split
    assert entries[-1][0][len(entries[0][0]) :][: len(split)] == split


@pytest.mark.parametrize("stop", [0, 2])
def test_a_stop_token_is_trained_though_it_is_also_padding(chat, stop):
    # The tokenizer pads with 2, and a batch with 0.
    played = play(chat, [Turn((40, stop), notes=PROGRESS)])
    assert [t for _, t, _ in trained(chat, [group(played)], CreditConfig(verified=1.0), "verified")] == [40, stop]


@pytest.mark.parametrize("damage", [{"ending": "broken"}, {"reward": float("nan")}])
def test_a_broken_episode_changes_nothing(chat, damage):
    won, lost = play(chat, [Turn("read")], 1), play(chat, [Turn("test")], 0)
    broken = play(chat, [Turn("x", notes=FAULT)], **damage)
    batch, stats = make_batch([group(won, broken, lost), group(broken)], chat, ALL, SHAPE)
    np.testing.assert_equal(batch, make_batch([group(won, lost)], chat, ALL, SHAPE)[0])
    assert stats["broken_episodes"] == 2


def test_a_hint_that_overflows_is_skipped_and_its_action_still_trained(chat):
    long = HintFormat(turns=("{text}" + "!" * 999,), interleaved="{text}" + "!" * 999)
    batch, stats = make_batch([group(play(chat, [Turn("x", notes=FAULT)]))], chat, replace(ALL, hints=long), SHAPE)
    assert (stats["skipped_hints"], stats["entries_distill"], stats["entries_interleave"]) == (2, 0, 0)
    assert len(read_back(batch, "policy")) == 2


@pytest.mark.parametrize("seed", range(8))
def test_every_action_is_trained_alike_whatever_the_rows_size(chat, seed):
    rng = np.random.default_rng(seed)
    turns = [Turn("x" * rng.integers(1, 40), "!" * rng.integers(300), PROGRESS) for _ in range(4)]
    groups, credit = [group(play(chat, turns))], CreditConfig(verified=1.0)
    small = BatchShape(int(rng.integers(1, 300)), entries=int(rng.choice([0, 8])))
    (batch, stats), (whole, _) = (make_batch(groups, chat, credit, shape) for shape in (small, BatchShape(4096)))
    assert stats["skipped_too_long"] == 0 and read_back(batch, "verified") == read_back(whole, "verified")


def test_of_a_trace_that_is_cut_the_actions_within_the_row_are_kept(chat):
    played = play(chat, [Turn("read", "!" * 300, PROGRESS), Turn("edit", notes=PROGRESS)])
    played = replace(played[0], imported=True), played[1]
    _, stats = make_batch([group(played)], chat, CreditConfig(verified=1.0), SHAPE)
    assert (stats["skipped_too_long"], stats["entries_verified"], stats["action_tokens"]) == (1, 2, 2)


def test_no_groups_and_no_signal_give_an_empty_batch(chat):
    for groups in ([], [group(play(chat, [Turn("x", notes=FAULT)]))]):
        batch, stats = make_batch(groups, chat, CreditConfig(), SHAPE)
        assert batch.micro_batches == 0 and not batch.entries.real.any()
        assert np.isfinite(list(stats.values())).all()
        assert list(batch.entries.weights) == ["policy"] and batch.teacher.ids.size == 0


def test_groups_share_their_system_prompt(chat):
    played = [play(chat, [Turn("read", notes=PROGRESS)], prompt=prompt) for prompt in "ab"]
    batch, stats = make_batch([group(one, one) for one in played], chat, CreditConfig(verified=1.0), SHAPE)
    assert (batch.student.ids == action_ids(chat, "system")[0]).sum() == 1
    assert stats["entries"] == 8


def test_entries_do_not_depend_on_the_shape(chat):
    wide, _ = make_batch(rich_groups(chat), chat, ALL, BatchShape(1024))
    narrow, stats = make_batch(rich_groups(chat), chat, ALL, BatchShape(96, entries=32, rows=2))
    assert stats["rows"] > 4
    for term in ALL.active:
        assert read_back(wide, term) == read_back(narrow, term) != []


@dataclass(frozen=True)
class Named:
    name: str


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CreditConfig(distill=-1), "distill is -1"),
        (lambda: CreditConfig(outcome=float("nan")), "outcome is nan"),
        (lambda: CreditConfig(distill_steps=0), "distill_steps is 0"),
        (lambda: CreditConfig(mastered=0), "mastered is 0"),
        (lambda: CreditConfig(terms=(Named("retry"),)), "name 'retry'"),
        (lambda: BatchShape(0), "row_tokens is 0"),
        (lambda: BatchShape(entries=-1), "entries is -1"),
    ],
)
def test_bad_settings_are_refused_by_name(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_credit_never_imports_jax():
    subprocess.run([sys.executable, "-c", "import sys, tfrl.credit.batch; assert 'jax' not in sys.modules"], check=True)


@pytest.mark.parametrize(("probability", "skipped"), [(0.89, 0), (0.91, 2)])
def test_mastered_actions_leave_follow_and_verified_and_nothing_else(chat, probability, skipped):
    def logprobs(context, ids, temperature):
        return [np.log(probability) / len(ids)] * len(ids)

    turns = [Turn("read", notes=PROGRESS), Turn("x", notes=FAULT, retry="edit")]
    groups = [group(play(chat, turns, logprobs=logprobs), play(chat, [Turn("submit")], 1))]
    every = CreditConfig(retry=1.0, follow=1.0, verified=1.0)
    fewer = replace(every, mastered=0.9)
    assert make_batch(groups, chat, fewer, SHAPE)[1]["skipped_mastered"] == skipped
    for term in every.active:
        assert (expected := trained(chat, groups, every, term))
        assert trained(chat, groups, fewer, term) == ([] if skipped and term in ("follow", "verified") else expected)


def test_fade_trains_what_followed_feedback_as_if_there_had_been_none(chat):
    turns = [Turn("read"), Turn("x", notes=FAULT), Turn("test"), Turn("y", notes=FAULT), Turn("submit")]
    advised = play(chat, [replace(turn, interleaved=bool(turn.notes)) for turn in turns])
    plain, _ = play(chat, turns)
    expected = tokens_of((plain, plain.steps[2], 0.5), (plain, plain.steps[4], 0.5))
    assert trained(chat, [group(advised)], CreditConfig(fade=0.5), "fade") == expected


def test_unblamed_leaves_out_faults_and_retries(chat):
    episode, _ = played = play(chat, [Turn("read"), Turn("x", notes=FAULT), Turn("y", notes=FAULT, retry="edit")])
    assert trained(chat, [group(played)], CreditConfig(unblamed=1.0), "unblamed") == tokens_of(
        (episode, episode.steps[0], 1.0)
    )


def test_blame_in_hindsight_is_predicted_after_the_step_that_showed_it(chat):
    episode, (piece,) = play(chat, [Turn("x", notes=FAULT), Turn("test", "failed"), Turn("submit")])
    late = (episode, (replace(piece, shown_by=(1, 0)),))
    first_context, *_ = min(trained(chat, [group(late)], CreditConfig(interleave=1.0), "interleave"))
    assert "failed" in chat.decode(first_context) and "submit" not in chat.decode(first_context)


def test_a_rewound_retry_follows_the_hint_that_it_was_sampled_with(chat):
    episode, feedback = play(chat, [Turn("x", notes=FAULT, failed_retry="y", retry="edit")])
    failed, first = episode.rejected
    edited = replace(failed, changes=(Change("a.py", "", "y"),))
    rewound = replace(episode, steps=(first,), rejected=(edited,), revised=episode.steps, helped=False)
    credit = CreditConfig(follow=1.0, hints=HintFormat(turns=("After {action}!",)))
    assert "After y!" in chat.decode(min(trained(chat, [group((rewound, feedback))], credit, "follow"))[0])
