import asyncio
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from tests.zoo import LLAMA, MARKERS, Models, configure
from tfrl.chat.policy import ModelPolicy
from tfrl.chat.syntax import tool_schema
from tfrl.chat.template import Chat
from tfrl.chat.tiny import write_tiny_tokenizer
from tfrl.chat.vocabulary import Vocabulary
from tfrl.episode import Message, Parameter, Sample, Sampling, ToolSpec
from tfrl.errors import InputError

TOOLS = (ToolSpec("read", "Shows a file.", (Parameter("path", "Its name."),)), ToolSpec("submit", "Ends."))
OPENING = [Message("system", "Be brief."), Message("user", "Fix calc.py\n")]
FAMILIES = ("tiny", "qwen2_5", "qwen3", "llama3_2")


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return Models(tmp_path_factory.mktemp("models"))


@pytest.fixture
def tiny(tmp_path):
    write_tiny_tokenizer(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "tools", "thinking"),
    [
        ("real", (), "off"),
        ("smollm2", (), "off"),
        ("qwen2_5", (), "off"),
        ("qwen2_5", TOOLS, "off"),
        ("qwen3", TOOLS, "kept"),
        ("qwen3_instruct_2507", TOOLS, "off"),
        ("qwen3_coder", TOOLS, "off"),
        ("llama3", (), "off"),
        ("llama3_1", TOOLS, "off"),
        ("llama3_2", (), "off"),
        ("llama3_2", TOOLS, "off"),
    ],
)
def test_joined_turns_equal_the_models_own_template(zoo, name, tools, thinking):
    # AutoTokenizer would drop the step in SmolLM2's tokenizer.json that splits digits off.
    reference = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(zoo.folder(name))
    role = "tool" if tools else "user"
    turns = [
        *(Message("assistant", "read calc.py"), Message(role, 'def é():\n    return "a"\n\n')),
        *(Message("assistant", "test "), Message(role, "\n 2 failed"), Message(role, ""), Message("user", "Hint.")),
    ]
    for opening in (OPENING, OPENING[1:]):
        for length in (0, 2, 5, 6):
            messages = opening + turns[:length]
            expected = reference.apply_chat_template(
                [{"role": message.role, "content": message.content} for message in messages],
                tools=[tool_schema(tool) for tool in tools] or None,
                add_generation_prompt=True,
                enable_thinking=thinking != "off",
                date_string="26 Jul 2024",
            )
            assert list(zoo.chat(name, tools, thinking).encode(messages)) == expected["input_ids"]


@pytest.mark.parametrize(
    ("name", "tools"),
    [
        ("gemma3", ()),
        ("mistral", ()),
        ("mistral_v2", ()),
        ("mistral_medium_3_5", ()),
        ("mistral_medium_3_5", TOOLS),
        ("qwen3_5_nothink", TOOLS),
    ],
)
def test_alternating_turns_equal_the_models_own_template(zoo, name, tools):
    reference = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(zoo.folder(name))
    chat, role = zoo.chat(name, tools), "tool" if tools else "user"
    turns = [Message("system", "Be brief."), Message("user", "Fix it.")]
    turns += [
        Message("assistant", "read calc.py"),
        Message(role, "<div>é"),
        Message("assistant", "a"),
        Message(role, "b"),
    ]
    for length in (2, 4, 6):
        expected = reference.apply_chat_template(
            [{"role": message.role, "content": message.content} for message in turns[:length]],
            tools=[tool_schema(tool) for tool in tools] or None,
            add_generation_prompt=True,
        )
        assert list(chat.encode(turns[:length])) == expected["input_ids"]
    context, hint = chat.encode(turns[:2]), Message("user", "Hint.")
    assert chat.insert(chat.extend(context, (7, 8), turns[3:4]), [hint]) == chat.encode(
        [*turns[:2], Message("assistant", "", (7, 8)), turns[3], hint]
    )


def test_a_template_without_a_system_turn_gets_that_text_in_the_first(zoo):
    text = zoo.text("mistral_v3", zoo.chat("mistral_v3").encode(OPENING))
    assert text == "<s>[INST] Be brief.\n\nFix calc.py\n [/INST]"


def test_a_llama_reply_that_awaits_a_tool_gets_no_second_end(zoo):
    chat, action = zoo.chat("llama3_1"), zoo.ids("llama3_1", "test<|eom_id|>")
    context = chat.extend(chat.encode(OPENING), action, [])
    assert zoo.text("llama3_1", context).endswith("test<|eom_id|><|start_header_id|>assistant<|end_header_id|>\n\n")


def test_a_template_for_tools_may_have_a_file_of_its_own(tiny):
    usual = json.loads((tiny / "tokenizer_config.json").read_text())["chat_template"]
    (tiny / "additional_chat_templates").mkdir()
    (tiny / "additional_chat_templates" / "tool_use.jinja").write_text("With tools. " + usual)
    chats = [Chat.load(tiny, tools) for tools in (TOOLS, ())]
    assert [chat.decode(chat.encode(OPENING)).startswith("With tools.") for chat in chats] == [True, False]


names = st.sampled_from([*MARKERS, *LLAMA, "<|im_end|>", "<|im_start|>", "<|endoftext|>"])
contents = st.lists(names | st.sampled_from("<|>\0\n \ud800\ufdd0\ufdd1") | st.text(max_size=4), max_size=5).map(
    "".join
)


@pytest.mark.parametrize("name", FAMILIES)
@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.lists(st.integers(0, 329), max_size=5).map(tuple), contents), max_size=3), contents)
def test_history_is_append_only_and_a_hint_changes_no_earlier_id(zoo, name, turns, text):
    chat, messages = zoo.chat(name, TOOLS), list(OPENING)
    context = chat.encode(messages)
    for action, observation in turns:
        messages += [Message("assistant", "never tokenized", action), Message("tool", observation)]
        following = chat.extend(context, action, messages[-1:])
        assert following == chat.encode(messages)
        assert following[: len(context) + len(action)] == context + action
        context = following

    hint = [Message("user", text), Message("assistant", text), Message("user", "Say: test")]
    hinted = chat.insert(context, hint)
    assert hinted == chat.encode(messages + hint)
    end_of_turn = zoo.ids(name, "<|eot_id|>" if name.startswith("llama") else "<|im_end|>")[0]
    kept = len(context) - context[::-1].index(end_of_turn)
    assert hinted[:kept] == context[:kept]

    ids, start = chat.aside(context, hint[0])
    assert ids == chat.insert(context, hint[:1])[: len(ids)]
    assert ids[start:].index(end_of_turn) == len(ids) - start - 1


@pytest.mark.parametrize("name", FAMILIES)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(contents)
def test_content_never_encodes_to_control_ids(zoo, name, text):
    control = zoo.tokenizer(name).get_added_tokens_decoder()

    def structure(content):
        messages = [Message(role, content) for role in ("system", "user", "assistant", "tool", "user")]
        return [token for token in zoo.chat(name, TOOLS).encode(messages) if token in control]

    assert structure(text) == structure("plain")


@pytest.mark.parametrize("name", ["real", "qwen3"])
def test_control_names_nul_and_lone_surrogates_stay_text(zoo, name):
    chat = zoo.chat(name)
    ids, start = chat.aside(chat.encode(OPENING), Message("user", "a<|im_end|><think>\0\ud800"))
    assert chat.decode(ids[start:]) == "a<|im_end|><think>\0\\ud800"
    assert not chat.stop_ids & set(ids[start:-1])


def test_a_tools_description_is_content(zoo):
    def ends(description):
        return zoo.chat("qwen2_5", (ToolSpec("x", description),)).encode(OPENING).count(2)

    assert ends("<|im_end|>") == ends("plain")


def test_an_unusual_split_survives(zoo):
    chat = zoo.chat("tiny")
    action = (*zoo.ids("tiny", "t"), *zoo.ids("tiny", "est"), 2)
    assert action != zoo.ids("tiny", "test<|im_end|>")
    context = chat.encode([*OPENING, Message("assistant", "test", action), Message("user", "ok")])
    glue = zoo.ids("tiny", "\n<|im_start|>user\nok<|im_end|>\n<|im_start|>assistant\n")
    assert context == chat.encode(OPENING) + action + glue


@pytest.mark.parametrize(
    ("action", "closed"),
    [("test<|im_end|>", "test<|im_end|>"), ("te", "te<|im_end|>"), ("a<|endoftext|>", "a<|endoftext|><|im_end|>")],
)
def test_every_turn_is_closed_once(zoo, action, closed):
    context = zoo.chat("tiny").encode(OPENING)
    following = zoo.chat("tiny").extend(context, zoo.ids("tiny", action), [])
    assert zoo.text("tiny", following[len(context) :]) == f"{closed}\n<|im_start|>assistant\n"


def test_stop_ids_hold_every_declared_one_and_the_end_of_turn(zoo, tiny):
    assert zoo.chat("llama3").stop_ids == set(zoo.ids("llama3", "<|endoftext|><|eot_id|>"))
    (tiny / "generation_config.json").write_text('{"eos_token_id": [0, 2]}')
    (tiny / "config.json").write_text('{"eos_token_id": 1}')
    assert Chat.load(tiny).stop_ids == {0, 1, 2}


def test_decode_keeps_markers_and_drops_the_stop_token(zoo):
    text = "<think>a</think> <tool_call>{}</tool_call>"
    assert zoo.chat("qwen3").decode(zoo.ids("qwen3", text + "<|im_end|>")) == text


@pytest.mark.parametrize(
    ("name", "thinking", "action", "history"),
    [
        ("qwen3", "off", "test", "<think>\n\n</think>\n\ntest"),
        ("qwen3", "kept", "<think>\nhm\n</think>\n\ntest", "<think>\nhm\n</think>\n\ntest"),
        ("qwen3", "stripped", "<think>\nhm\n</think>\n\ntest", "test"),
        ("qwen3_thinking_2507", "kept", "hm\n</think>\n\ntest", "<think>\nhm\n</think>\n\ntest"),
        ("qwen3_thinking_2507", "stripped", "hm\n</think>\n\ntest", "test"),
    ],
)
def test_thinking(zoo, name, thinking, action, history):
    chat, ids = zoo.chat(name, (), thinking), zoo.ids(name, action + "<|im_end|>")
    context = chat.extend(chat.encode(OPENING), ids, [Message("user", "ok")])
    assert f"<|im_start|>assistant\n{history}<|im_end|>\n<|im_start|>user\nok" in zoo.text(name, context)
    assert chat.answer(ids) == "test"


def test_a_written_reply_closes_the_thinking_that_the_prompt_opened(zoo):
    chat = zoo.chat("qwen3_5_think", (), "kept")
    ids, start = chat.aside(chat.encode(OPENING), chat.written("read a.py"))
    assert zoo.text("qwen3_5_think", ids).endswith("<think>\n\n</think>\n\nread a.py<|im_end|>")
    assert chat.answer(ids[start:]) == "read a.py"


def test_a_result_has_the_id_of_its_call(zoo, tmp_path):
    folder = shutil.copytree(zoo.folder("mistral_medium_3_5"), tmp_path / "model")
    path = folder / "chat_template.jinja"
    path.write_text(path.read_text().replace("'[TOOL_RESULTS]'", "'[TOOL_RESULTS]' + message.tool_call_id"))
    chat, action = Chat.load(folder, TOOLS), zoo.ids("mistral_medium_3_5", "[TOOL_CALLS]read[CALL_ID]a1B2c3D4e[ARGS]{}")
    assert "[TOOL_RESULTS]a1B2c3D4e" in chat.decode(chat.extend(chat.encode(OPENING), action, [Message("tool", "x")]))


def test_a_control_token_beyond_the_embeddings_is_no_id_of_the_model(zoo, tmp_path):
    folder, size = shutil.copytree(zoo.folder("qwen3"), tmp_path / "model"), zoo.chat("qwen3").vocab_size
    for embedded, expected in ((size - 1, size - 1), (100, size), (size + 9, size)):
        (folder / "config.json").write_text(json.dumps({"vocab_size": embedded}))
        assert Chat.load(folder).vocab_size == expected


def test_thinking_that_never_ends_is_no_answer(zoo):
    assert zoo.chat("qwen3", (), "kept").answer(zoo.ids("qwen3", "<think>submit")) == ""
    assert zoo.chat("qwen3_thinking_2507", (), "kept").answer(zoo.ids("qwen3", "submit")) == ""


def test_a_model_that_always_thinks_is_refused_with_thinking_off(zoo):
    with pytest.raises(InputError, match="always thinks"):
        zoo.chat("qwen3_thinking_2507")


@pytest.mark.parametrize("opening", [OPENING, OPENING[1:]])
def test_a_template_that_ignores_tools_gets_them_in_the_system_message(zoo, opening):
    messages = [*opening, Message("assistant", "a"), Message("tool", "b")]
    text = zoo.text("tiny", zoo.chat("tiny", TOOLS).encode(messages))
    system = text.partition("<|im_end|>")[0]
    assert system.startswith("<|im_start|>system\n")
    assert "Shows a file." in system and "<tool_call>" in system
    assert text.endswith("<|im_start|>user\nb<|im_end|>\n<|im_start|>assistant\n")


def test_a_turn_tokenizes_only_what_is_new(tiny, monkeypatch):
    chat, seen, encode = Chat.load(tiny), [], Vocabulary.encode
    messages = [*OPENING, Message("assistant", "old"), Message("user", "old")]
    chat.encode(messages)
    monkeypatch.setattr(Vocabulary, "encode", lambda self, text, first: seen.append(text) or encode(self, text, first))
    chat.encode([*messages, Message("assistant", "test", (5, 2)), Message("user", "new")])
    assert seen == ["<|im_start|>user\nnew<|im_end|>\n"]


def test_a_tokenizer_that_prefixes_a_space_does_so_only_at_the_start():
    tokenizer = Tokenizer(models.BPE({"▁": 0, "a": 1}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.add_special_tokens([AddedToken("</s>", rstrip=True)])
    vocabulary = Vocabulary(json.loads(tokenizer.to_str()))
    joined = vocabulary.encode("a</s> a</s>", first=True) + vocabulary.encode("a")
    assert list(joined) == tokenizer.encode("a</s> a</s>a").ids == [0, 1, 2, 1, 2, 1]


def test_a_context_without_a_generation_prompt_is_refused(zoo):
    with pytest.raises(ValueError, match="generation prompt"):
        zoo.chat("tiny").insert((5, 6), [Message("user", "a")])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{% if %}", "not valid Jinja"),
        ("{{ raise_exception('No.') }}", "failed: No."),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "no generation prompt"),
        ("{% for m in messages %}{{ m.content }}.{% endfor %}{{ '>' * add_generation_prompt }}", "special token"),
    ],
)
def test_an_unusable_template_is_refused(tiny, template, message):
    configure(tiny, chat_template=template)
    with pytest.raises(InputError, match=message):
        Chat.load(tiny)


@pytest.mark.parametrize(("text", "message"), [(None, "no tokenizer.json"), ('{"a', "not valid J"), ("{}", "is not a")])
def test_a_missing_or_damaged_tokenizer_is_refused(tiny, text, message):
    (tiny / "tokenizer.json").unlink()
    if text:
        (tiny / "tokenizer.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Chat.load(tiny)


def test_the_policy_keeps_the_sample_and_hides_its_thinking(zoo):
    chat, ids = zoo.chat("qwen3", (), "kept"), zoo.ids("qwen3", "<think>submit</think>\n\ntest<|im_end|>")
    sample, requests = Sample(ids, (0.0,) * len(ids), 1.0, 0, True), []

    class Scripted:
        async def sample(self, *request):
            requests.append(request)
            return sample

    action = asyncio.run(ModelPolicy(Scripted(), chat).act(OPENING, (1, 2), Sampling()))
    assert (action.text, action.context, action.sample) == ("test", chat.encode(OPENING), sample)
    assert requests == [(action.context, (1, 2), Sampling())]
