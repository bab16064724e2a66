import asyncio
import email.utils
import itertools
import json
import threading
import time

import pytest

from tests.chat_server import Answer, ChatServer, completion, error, in_turn, tool_call
from tfrl.chat.calls import ParseError
from tfrl.chat.remote import RemotePolicy, listed_model
from tfrl.chat.server import RemoteConfig, Server
from tfrl.chat.syntax import JsonSyntax
from tfrl.episode import Call, ContextOverflow, Message, NoAnswer, Parameter, Sampling, ToolSpec
from tfrl.errors import InputError, RunError

READ = ToolSpec("read", "Shows a file.", (Parameter("path"),))
OPENING = (Message("system", "Work."), Message("user", "Fix it."))
GREEDY = Sampling(9, 0.0)
NEUTRAL = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def ask(url, messages=OPENING, tools=(), limits=GREEDY, keys=((0,),), **settings):
    async def run():
        async with Server(url, RemoteConfig(**{"backoff_seconds": 0.001, "attempts": 3} | settings)) as server:
            policy = RemotePolicy(server, "m", tools)
            return await asyncio.gather(*(policy.act(messages, key, limits) for key in keys))

    return asyncio.run(run())[0]


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_request_as_the_api_has_it(suffix):
    with ChatServer(in_turn(completion("<think>Hm.</think>\n\nsubmit"))) as server:
        action = ask(server.url + suffix, [*OPENING, Message("assistant", "ls"), Message("user", "a\udc80")])
    assert (action.text, action.cut_off, action.tokens) == ("submit", False, 7)
    said = zip(("system", "user", "assistant", "user"), ("Work.", "Fix it.", "ls", "a\\udc80"), strict=True)
    messages = [{"role": role, "content": content} for role, content in said]
    assert server.bodies == [{"model": "m", "messages": messages, "max_tokens": 9, "temperature": 0.0} | NEUTRAL]
    assert "Authorization" not in server.headers[0]


def test_each_key_has_a_seed_of_its_own():
    with ChatServer(in_turn(completion("ls"))) as server:
        ask(server.url, limits=Sampling(9, 0.7, 0.9), keys=[(0, 1), (1, 0), (0, 1)])
    assert len({body["seed"] for body in server.bodies}) == 2 and server.bodies[0]["top_p"] == 0.9


def test_null_content_and_a_reply_at_its_limit():
    with ChatServer(in_turn(completion(None), completion("rm -", "length"))) as server:
        empty, cut = ask(server.url), ask(server.url)
    assert (empty.text, empty.cut_off, cut.text, cut.cut_off) == ("", False, "rm -", True)


@pytest.mark.parametrize(
    ("reply", "parsed", "answered"),
    [
        (completion(tool_calls=[tool_call("c1", "read", {"path": "é"})]), Call("read", {"path": "é"}), ["c1"]),
        (completion("{x} <tool_call>", tool_calls=[tool_call("c1", "read", "")]), Call("read"), ["c1"]),
        (completion("Now.", tool_calls=[tool_call(None, "read", {})]), Call("read"), ["call00200"]),
        (completion(tool_calls=[tool_call("c1", "read", '{"path": ')]), "not valid JSON", ["c1"]),
        (completion(tool_calls=[tool_call(id, "read", {}) for id in "ab"]), "one tool call at a time", ["a", "b"]),
        (completion('<tool_call>{"name": "read"}</tool_call>'), Call("read"), [None]),
        (completion("I am done.", tool_calls=[]), "exactly one tool call", [None]),
    ],
)
def test_native_calls_are_parsed_and_each_is_answered_by_its_id(reply, parsed, answered):
    with ChatServer(in_turn(reply)) as server:
        action = ask(server.url, tools=[READ])
        ask(server.url, [*OPENING, Message("assistant", action.text, wire=action.wire), Message("tool", "Ok.")], [READ])
    if isinstance(parsed, Call):
        assert JsonSyntax().parse(action.text, [READ]) == parsed
    else:
        with pytest.raises(ParseError, match=parsed):
            JsonSyntax().parse(action.text, [READ])
    _, _, sent_back, *answers = server.bodies[1]["messages"]
    assert [message.get("tool_call_id") for message in answers] == answered
    assert all(type(json.loads(call["function"]["arguments"])) is dict for call in sent_back.get("tool_calls", ()))
    assert server.bodies[0]["tools"][0]["function"]["parameters"]["required"] == ["path"]


@pytest.mark.parametrize(
    "fault",
    [
        error(429, "slow down"),
        error(500, "oops"),
        Answer(b"<html>Bad gateway</html>", 502),
        Answer(None),
        Answer(b'{"choices": [', headers={"Content-Length": 999}),
        Answer(b"\xff not JSON"),
        Answer(b"[" * 100_000),
        Answer(b"not gzip", headers={"Content-Encoding": "gzip"}),
        Answer({"choices": []}),
        Answer({"choices": [{"message": {"content": 3}}]}),
        error(200, "overloaded"),
    ],
)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_no_answer(fault):
    with ChatServer(in_turn(fault, fault, completion("ls"), fault)) as server:
        assert ask(server.url).text == "ls"
        with pytest.raises(NoAnswer, match=r"attempt 3, the last that remote\.attempts allows"):
            ask(server.url)
    assert len(server.bodies) == 6


def test_pauses_double_and_follow_retry_after(monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(pauses.append(seconds) or 0))
    date = email.utils.formatdate(time.time() + 500, usegmt=True)
    told = [error(429, "", **{"Retry-After": value}) for value in ("nonsense", "-1", "0", "70", date)]
    with ChatServer(in_turn(*told, completion("ls"))) as server:
        ask(server.url, attempts=6, backoff_seconds=1)
    first, second, third, seconds, dated = pauses
    assert 0.5 <= first <= 1 <= second <= 2 <= third <= 4 and seconds == 70 and 400 < dated <= 500


def test_a_pause_past_the_deadline_is_not_waited_for():
    with ChatServer(in_turn(error(429, "", **{"Retry-After": 86400}))) as server, pytest.raises(NoAnswer) as raised:
        ask(server.url)
    assert "remote.total_seconds" in str(raised.value) and len(server.bodies) == 1


@pytest.mark.parametrize("deadline", ["request_seconds", "total_seconds"])
def test_a_body_that_trickles_meets_the_deadline(deadline):
    def trickle(body):
        return Answer(time.sleep(0.02) or b" " for _ in range(1500))

    with ChatServer(trickle) as server, pytest.raises(NoAnswer, match="no whole answer came"):
        ask(server.url, attempts=2, **{deadline: 0.2})


def test_a_flood_is_cut_off():
    flood = Answer(itertools.repeat(b" " * 2**20, 40))
    with ChatServer(in_turn(flood)) as server, pytest.raises(NoAnswer, match="over 32 MB"):
        ask(server.url, attempts=1)


def test_requests_at_once_are_bounded_and_reached():
    together, inside, most = threading.Barrier(3, timeout=30), [], []

    def reply(body):
        inside.append(1)
        together.wait()
        most.append(len(inside))
        time.sleep(0.02)
        inside.pop()
        return completion("ls")

    with ChatServer(reply) as server:
        ask(server.url, keys=[(n,) for n in range(9)], requests_at_once=3)
    assert max(most) == 3 and len(server.bodies) == 9


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (error(400, "This model's maximum context length is 8192 tokens."), ContextOverflow, "8192"),
        (Answer({"error": {"code": "context_length_exceeded"}}, 400), ContextOverflow, "400"),
        (error(400, "the request exceeds the available context size"), ContextOverflow, "400"),
        (error(401, "who are you?"), InputError, r"Put its key in .*remote.key_variable"),
        (error(400, "Input length (9 tokens) exceeds the maximum allowed length (8)"), ContextOverflow, "400"),
        (error(404, "The model m does not exist"), InputError, "does not exist.*Check the URL and --model"),
        (Answer(b"", 307, {"Location": "/elsewhere"}), InputError, "status 307"),
        (Answer({"error": {"code": "insufficient_quota"}}, 429), RunError, "no credit"),
        (error(400, "against the policy"), NoAnswer, "against the policy"),
    ],
)
def test_what_no_retry_would_mend_is_raised_at_once(answer, kind, words):
    with ChatServer(in_turn(answer)) as server, pytest.raises(kind, match=words):
        ask(server.url)
    assert len(server.bodies) == 1


def test_a_server_that_refuses_max_tokens_gets_its_newer_name():
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    with ChatServer(lambda body: refusal if "max_tokens" in body else completion("ls")) as server:
        assert ask(server.url).text == "ls"
    assert server.bodies[1]["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("Unrecognized request argument supplied: {}", {"top_p", "presence_penalty", "frequency_penalty"}),
        ("{} must be above 0", {"top_p", "presence_penalty", "frequency_penalty"}),
        ("Extra inputs are forbidden", set()),
    ],
)
def test_a_server_that_refuses_a_neutral_field_is_asked_without_it(words, kept):
    def reply(body):
        foreign = sorted({"top_k", "min_p", "repetition_penalty"} & body.keys())
        return error(400, words.format(foreign[0])) if foreign else completion("ls")

    with ChatServer(reply) as server:
        assert ask(server.url, keys=[(0,), (1,)]).text == "ls"
    assert server.bodies[-1].keys() & NEUTRAL.keys() == kept


def test_openais_key_goes_to_no_other_server_unless_it_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("OTHER_KEY", "sk-other")
    with ChatServer(in_turn(completion("ls"))) as base, ChatServer(in_turn(completion("ls"))) as other:
        ask(other.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{base.url}/v1/")
        ask(other.url)
        ask(other.url, key_variable="OTHER_KEY")
        ask(base.url)
        ask(base.url, key_variable="OTHER_KEY")
    assert [each.get("Authorization") for each in other.headers] == [None, None, "Bearer sk-other"]
    assert [each.get("Authorization") for each in base.headers] == ["Bearer sk-openai", "Bearer sk-other"]


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com", True),
        ("https://EU.api.openai.com:443/v1/", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.openai.com@host.example/v1", False),
        ("https://host.example/api.openai.com/v1", False),
    ],
)
def test_openai_is_known_by_its_host(url, is_openai):
    assert Server(url, RemoteConfig()).key_variable == ("OPENAI_API_KEY" if is_openai else "")  # Nothing is sent.


def test_secrets_are_sent_and_never_shown(monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-s3cret\n")
    with ChatServer(lambda body: error(503, f"{server.paths[-1]} {server.headers[-1]['Authorization']}")) as server:
        for url in (f"{server.url}?key=s3cret-query", server.url.replace("//", "//me:s3cret-word@")):
            with pytest.raises(NoAnswer, match=r"\*\*\*") as raised:
                ask(url, attempts=2, key_variable="OPENAI_API_KEY")
            assert "s3cret" not in str(raised.value) + caplog.text and "bWU6" not in str(raised.value)
    assert server.paths[0] == "/v1/chat/completions?key=s3cret-query"
    assert [server.headers[n]["Authorization"] for n in (0, 2)] == ["Bearer sk-s3cret", "Basic bWU6czNjcmV0LXdvcmQ="]


@pytest.mark.parametrize("url", ["ftp://me:s3cret@127.0.0.1", "http://", "http://me:s3cret@127.0.0.1:port"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="no valid") as raised:
        Server(url, RemoteConfig())
    assert "s3cret" not in str(raised.value)


def test_loopback_goes_past_a_proxy(monkeypatch):
    with ChatServer(in_turn(error(502, ""))) as proxy, ChatServer(in_turn(completion("ls"))) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask(server.url).text == "ls" and not proxy.bodies


def test_the_model_is_the_one_that_is_listed():
    async def listed(url):
        async with Server(url, RemoteConfig()) as server:
            return await listed_model(server)

    with ChatServer(None) as server:
        assert asyncio.run(listed(server.url)) == "org/coder"
        server.models = ["b", "a"]
        with pytest.raises(InputError, match=r"lists 2 models \(a, b\). Name one with --model"):
            asyncio.run(listed(server.url))


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Draft:\n```bash\nrm a\n```\n</think>\n\n```bash\nls\n```", "```bash\nls\n```"),
        ('<tool_call>{"name": "a"}</tool_call> No.</think>submit', "submit"),
        ("```bash\necho </think> > a\n```", None),
        ("I need <tool_call> tags, or a ```bash block.\n</think>\nsubmit", "submit"),
        ("shell grep '</think>' a.py", None),
    ],
)
def test_thinking_whose_tag_the_template_opened_is_no_part_of_the_action(reply, text):
    with ChatServer(in_turn(completion(reply))) as server:
        assert ask(server.url).text == (text or reply)


def test_a_server_that_refuses_a_temperature_is_asked_without_one(caplog):
    said = "Unsupported value: 'temperature' does not support 0 with this model."
    with ChatServer(lambda body: error(400, said) if "temperature" in body else completion("ls")) as server:
        assert ask(server.url, keys=[(0,), (1,)]).text == "ls"
    assert caplog.text.count("refuses a temperature of 0") == 1


@pytest.mark.parametrize("calls", [[], [tool_call("c1", "read", {}) | {"extra_content": {"google": {"a": "b"}}}]])
def test_a_servers_own_fields_go_back_unless_it_refuses_them(calls):
    reply = completion("Now.", reasoning_content="Hm.", tool_calls=calls, refusal=None, annotations=[])
    with ChatServer(in_turn(reply, error(400, "property 'reasoning_content' is unsupported"), reply)) as server:
        action = ask(server.url, tools=[READ])
        ask(server.url, [*OPENING, Message("assistant", action.text, wire=action.wire), Message("tool", "Ok.")], [READ])
    plain = {"role": "assistant", "content": "Now."} | ({"tool_calls": calls} if calls else {})
    assert [body["messages"][2] for body in server.bodies[1:]] == [plain | {"reasoning_content": "Hm."}, plain]
