import pytest

from tfrl.chat.hint import HintFormat
from tfrl.episode import Feedback, Message
from tfrl.errors import InputError

LOOK = Feedback(0, "path", "Look first.", "evidence")
RUN = Feedback(0, "unfinished", "Run the tests.", "evidence", suggestion="test")


def test_a_suggestion_chooses_the_spelt_out_turns():
    assert HintFormat().messages([LOOK]) == (Message("user", "Hint: Look first."),)
    assert HintFormat().messages([LOOK, RUN]) == (
        Message("user", "Hint: Look first. Run the tests. A good next action is:\ntest"),
    )


def test_without_spelt_out_turns_no_suggestion_shows():
    assert HintFormat(spelt_out=()).messages([RUN]) == (Message("user", "Hint: Run the tests."),)


def test_a_worked_exchange_alternates_roles():
    messages = HintFormat(spelt_out=("Say: ls", "ls", "Say: {suggestion}")).messages([RUN])
    assert messages == (Message("user", "Say: ls"), Message("assistant", "ls"), Message("user", "Say: test"))


def test_an_aside_holds_only_the_texts():
    assert HintFormat().aside([LOOK, RUN]) == Message("user", "Feedback: Look first. Run the tests.")


def test_braces_in_feedback_and_templates_stay_text():
    piece = Feedback(0, "kind", r"{suggestion} \1", "evidence", suggestion="{text}")
    [message] = HintFormat(spelt_out=('{"a": {}} {text} {suggestion}',)).messages([piece])
    assert message.content == r'{"a": {}} {suggestion} \1 {text}'


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"turns": ("{text}", "ok")}, "odd number"),
        ({"spelt_out": ("{text}", "ok")}, "odd number"),
        ({"turns": "Hint: {text}"}, "tuple of strings"),
        ({"turns": ("{txt}",)}, "unknown placeholder {txt}"),
        ({"turns": ("{suggestion}",)}, "unknown placeholder"),
        ({"interleaved": "Feedback"}, "interleaved would say nothing"),
    ],
)
def test_a_bad_format_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        HintFormat(**fields)
