"""A summary is judged by what the policy can do after it. The tasks are those of the recipe, in a real sandbox."""

import asyncio
from dataclasses import replace

import pytest

from tfrl.episode import Action, Sample
from tfrl.errors import InputError
from tfrl.recipes.load import load_recipe
from tfrl.rollout.config import Help
from tfrl.rollout.service import Job, RolloutService
from tfrl.tasks.renames import Rename, Renames

RECIPE = load_recipe("summaries")
TASK = Renames(train=1, heldout=0).load(0).train[0]
RENAMES = sorted((Rename(**each) for each in TASK.extra["renames"]), key=lambda one: TASK.extra["notes"].find(one.note))
HELP = Help(retries=1, hints=load_recipe("quickstart").credit.hints)


def plain(rename):
    return f"Renamed {rename.old} to {rename.new}.\n"


def in_prose(rename):
    return f"{rename.old} is gone.\nUse {rename.new}.\n"


class Mender:
    """It knows of an old name only while its context says so in a form that it `reads`."""

    def __init__(self, writes, reads, rewrites=None):
        self.writes, self.reads, self.rewrites = writes, reads, rewrites

    def count(self, messages):
        """A summary is due after each search."""
        texts = [message.content for message in messages]
        return 30 + sum(100 if "_jobs.py:" in text and '"' in text else 60 if ".py\n" in text else 12 for text in texts)

    async def act(self, messages, key, limits):
        seen, last = "\n".join(message.content for message in messages) + "\n", messages[-1].content
        known = [each for each in RENAMES if any(form(each) in seen for form in (plain, *self.reads))]
        left = [each for each in known if f"replace {each.script}" not in seen]
        if messages[-4 if last.startswith("Say: ") else -1].content == RECIPE.rollout.compaction.request:
            text = "".join(map(self.rewrites if key[-1] else self.writes, left)) or "Nothing."
        elif last.startswith("Say: "):
            text = last.removeprefix("Say: ")
        elif not left:
            text = "submit" if len(messages) > 2 else "install"
        elif f"{left[0].script}:{left[0].line}: " in seen:
            text = f"replace {left[0].script}:{left[0].line} {left[0].old} {left[0].new}"
        else:
            text = f"search {left[0].old}"
        ids = tuple(text.encode())
        return Action(text, tuple(seen.encode()), Sample(ids, (-1.0,) * len(ids), 1.0, 0, True))


def play(sandboxes, policy, help=None, feedback=RECIPE.feedback, **compaction):
    config = replace(RECIPE.rollout, compaction=replace(RECIPE.rollout.compaction, **compaction))
    service = RolloutService(sandboxes, config, feedback=feedback)
    collected = asyncio.run(service.collect(policy, [Job(TASK, (0, 0, 0), help=help)]))
    assert not collected.errors
    (episode,), (pieces,) = collected.groups[0].episodes, collected.groups[0].feedback
    return episode, [piece for piece in pieces if episode.steps[piece.step].summary]


@pytest.mark.parametrize("form", [plain, in_prose])
def test_a_summary_that_serves_is_praised_and_has_no_error_in_whatever_words(sandboxes, form):
    episode, said = play(sandboxes, Mender(form, [form]))
    assert episode.solved and len(episode.compactions) >= 2
    assert [piece.kind for piece in said] == ["progress" for each in episode.compactions if each.kept]
    assert not any(each.lost for each in episode.compactions)


def test_the_same_words_are_blamed_where_the_policy_can_use_only_the_plain_facts(sandboxes):
    episode, said = play(sandboxes, Mender(in_prose, []))
    assert not episode.solved and episode.compactions[0].lost
    assert [(piece.kind, piece.suggestion) for piece in said] == [("compaction", plain(RENAMES[0]))]


def test_a_paraphrase_is_not_blamed_for_a_step_that_fails_with_the_plain_facts_too(sandboxes):
    class Clumsy(Mender):
        async def act(self, messages, key, limits):
            action = await super().act(messages, key, limits)
            return replace(action, text="submit") if action.text.startswith("replace") else action

    episode, said = play(sandboxes, Clumsy(in_prose, [in_prose]))
    assert not episode.solved and episode.compactions and not said


def test_a_summary_that_has_every_fact_and_misleads_is_blamed(sandboxes):
    class Trusting(Mender):
        async def act(self, messages, key, limits):
            action = await super().act(messages, key, limits)
            return replace(action, text="submit") if any("All done" in each.content for each in messages) else action

    _, said = play(sandboxes, Trusting(lambda rename: f"{plain(rename)}All done.\n", []))
    assert [piece.kind for piece in said] == ["compaction"] and "right after the plain facts" in said[0].evidence


def test_a_reminder_shows_all_that_a_summary_lost_and_is_not_trained(sandboxes):
    episode, said = play(sandboxes, Mender(lambda rename: "", [], plain), HELP)
    reminded = [step for step in episode.steps if step.attempt and step.action.startswith("replace")]
    assert episode.solved and episode.helped and reminded and all(step.span is None for step in reminded)
    assert [piece.suggestion for piece in said] == ["".join(map(plain, RENAMES))]


@pytest.mark.parametrize(("reads", "accepted"), [([in_prose], 1), ([], 0)])
def test_a_retry_in_other_words_is_accepted_if_it_serves(sandboxes, reads, accepted):
    episode, _ = play(sandboxes, Mender(lambda rename: "", reads, in_prose), HELP)
    assert [step.action for step in episode.revised] == ["".join(map(in_prose, RENAMES))] * accepted


def test_a_step_is_not_blamed_for_a_name_that_was_dropped(sandboxes):
    episode, _ = play(sandboxes, Mender(plain, []), HELP, method="truncate", budget=250)
    reminded = [step for step in episode.steps if step.attempt and step.action.startswith("replace")]
    assert any(each.lost for each in episode.compactions) and reminded and all(step.span is None for step in reminded)


def test_a_policy_that_only_follows_the_hints_mends_checks_and_submits(sandboxes):
    class Follower(Mender):
        async def act(self, messages, key, limits):
            action = await super().act(messages, key, limits)
            return action if messages[-1].content.startswith("Say: ") else replace(action, text="search nothing")

    episode, _ = play(sandboxes, Follower(plain, []), HELP, budget=0)
    tools = " ".join(step.call.tool for step in episode.steps)
    assert episode.solved and tools == "install search replace test search replace test submit"


def test_with_takeover_a_policy_that_ignores_every_hint_is_led_to_the_end(sandboxes):
    class Deaf(Mender):
        async def act(self, messages, key, limits):
            assert not key[-1]
            return replace(await super().act(messages, key, limits), text="search nothing")

    episode, _ = play(sandboxes, Deaf(plain, []), RECIPE.help, budget=0)
    assert episode.solved and episode.helped and len(episode.rejected) == len(episode.steps) == 8
    assert all(step.span is None for step in episode.steps) and all(step.span is not None for step in episode.rejected)


def test_takeover_is_refused_where_nothing_would_train_what_it_plays():
    with pytest.raises(InputError, match="takeover needs corrections"):
        load_recipe("summaries", ["credit.corrections=0"])


def test_a_summary_is_blamed_for_a_name_that_the_policy_asks_for_again_in_vain(sandboxes):
    class Asking(Mender):
        async def act(self, messages, key, limits):
            action = await super().act(messages, key, limits)
            return replace(action, text="install") if action.text == "submit" else action

    episode, said = play(sandboxes, Asking(lambda rename: plain(rename) * (rename == RENAMES[0]), [], plain), HELP)
    assert episode.compactions[0].lost and plain(RENAMES[1]) in said[0].suggestion
    assert "Already installed." in [step.observation for step in episode.rejected]
