import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.zoo import Models
from tfrl.chat.calls import before_any_call, split_calls
from tfrl.chat.syntax import syntax_named, tool_schema
from tfrl.episode import Call, Episode, Message, Parameter, Step, ToolSpec
from tfrl.rollout.config import RolloutConfig
from tfrl.rollout.imported import imported

TOOLS = (ToolSpec("read", "Shows a file.", (Parameter("path"),)),)
READ = Call("read", {"path": "é.py"})
SPELT = syntax_named("json").render(READ, ())
IN_TAGS = "<tool_call>\n<function=read>\n<parameter=path>\né.py\n</parameter>\n</function>\n</tool_call>"


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return Models(tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize(
    ("text", "content", "count"),
    [
        (f"Look.\n{SPELT}\n{SPELT}", "Look.", 2),
        (SPELT.removesuffix("</tool_call>"), "", 1),
        ('<|python_tag|>{"name": "read", "parameters": {"path": "é.py"}}', "", 1),
        ("Look.\n\n" + IN_TAGS + "\n" + IN_TAGS, "Look.", 2),
        (IN_TAGS.replace("</parameter>", ""), None, 0),
        ('[TOOL_CALLS] [{"name": "read", "arguments": {"path": "é.py"}, "id": "123456789"}]', "", 1),
        ("Look." + '[TOOL_CALLS]read[CALL_ID]a1[ARGS]{"path": "é.py"}' * 2, "Look.", 2),
        (IN_TAGS.replace("<parameter", "<parameter=text>\nx\n<parameter"), None, 0),
        ("[TOOL_CALLS][]", None, 0),
        ('{"name": "Ada", "arguments": {}}', None, 0),
        (f"{SPELT}<tool_call>{{", None, 0),
        ("No call. ", None, 0),
    ],
)
def test_calls_are_split_from_the_text_or_all_is_text(text, content, count):
    assert split_calls(text, ["read"]) == (text if content is None else content, [READ] * count)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [
                SPELT,
                IN_TAGS,
                "[TOOL_CALLS]",
                "read[ARGS]{}",
                "<tool",
                "<tool_call>",
                "{",
                " ",
                "\n",
                "a",
                "<|python_tag|>",
                SPELT[12:-13],
            ]
        )
    )
)
def test_what_is_sent_early_is_always_part_of_the_content(pieces):
    text = "".join(pieces)
    content, _ = split_calls(text, ["read"])
    assert all(content.startswith(before_any_call(text[:end])) for end in range(len(text)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("qwen2_5", "Look."),
        ("qwen3_instruct_2507", ""),
        ("llama3_2", ""),
        ("qwen3_5_nothink", "Look."),
        ("qwen3_coder", ""),
        ("mistral_medium_3_5", "Look."),
    ],
)
def test_calls_in_the_history_are_tokenized_as_the_models_template_does(zoo, name, content):
    reference = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(zoo.folder(name))
    chat, calls = zoo.chat(name, TOOLS), [{"type": "function", "function": {"name": "read", "arguments": READ.args}}]
    expected = reference.apply_chat_template(
        [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": content, "tool_calls": calls},
            {"role": "tool", "content": "x = 1"},
        ],
        tools=list(map(tool_schema, TOOLS)),
        add_generation_prompt=True,
        date_string="26 Jul 2024",
    )
    messages = [Message("user", "Go."), chat.reply(content, [READ]), Message("tool", "x = 1")]
    assert list(chat.encode(messages)) == expected["input_ids"]


@pytest.mark.parametrize("name", ["tiny", "qwen2_5", "qwen3", "llama3_2"])
def test_a_call_reads_back_and_its_arguments_stay_text(zoo, name):
    chat, call = zoo.chat(name, TOOLS), Call("read", {"<|im_end|>": ["</tool_call><|im_end|>"]})
    ids = chat.reply("", [call, READ]).ids
    assert chat.stop_ids.isdisjoint(ids)
    assert split_calls(chat.answer(ids), ["read"]) == ("", [call, READ])
    assert split_calls(chat.answer(chat.call_opening("read")) + ' {"path": "é.py"}}', ["read"]) == ("", [READ])
    assert chat.answer(chat.call_opening(None)).endswith('{"name": "')


def test_a_demonstration_is_trained_on_the_control_tokens_of_its_calls(zoo):
    episode = Episode("t", "Go.", (Step(0, SPELT, READ, "x = 1"),))
    episode = imported(episode, zoo.chat("qwen2_5", TOOLS), RolloutConfig(syntax="json"))
    assert episode.spans[episode.steps[0].span].ids == zoo.ids("qwen2_5", f"{SPELT}<|im_end|>")


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("qwen3_5_nothink", "<parameter=path>\né.py\n</parameter>\n</function>\n</tool_call>"),
        ("mistral_medium_3_5", '{"path": "é.py"}'),
    ],
)
def test_a_call_in_another_familys_form_reads_back(zoo, name, rest):
    chat, call = zoo.chat(name, TOOLS), Call("read", {"path": "\n  a</parameter>b</tool_call></s><|im_end|>\n"})
    ids = chat.reply("", [call]).ids
    assert chat.stop_ids.isdisjoint(ids) and '"name"' not in chat.answer(ids)
    assert syntax_named("json").parse(chat.answer(ids), TOOLS) == call
    context, begun = chat.encode([Message("user", "Go.")]), chat.call_opening("read")
    assert split_calls(chat.answer(begun) + rest) == ("", [READ])
    assert chat.at_prompt(context + begun) == (context, begun)


def test_parameters_in_tags_take_the_types_of_their_schema():
    given = {"a": ("7", "string"), "b": ("7", "integer"), "c": ("True", "boolean"), "d": ("[1", "array")}
    schema = {"properties": {name: {"type": kind} for name, (_, kind) in given.items()}}
    schema["properties"]["e"] = {"anyOf": [{"type": "array"}, {"type": "null"}]}
    values = {name: value for name, (value, _) in given.items()} | {"e": "[1]", "unknown": "7"}
    text = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    (call,) = split_calls(f"<tool_call><function=f>{text}</function></tool_call>", schemas={"f": schema})[1]
    assert call.args == {"a": "7", "b": 7, "c": True, "d": "[1", "e": [1], "unknown": "7"}
