import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traces import writers
from tfrl.run.annotate import annotate
from tfrl.traces.masking import mask, masked

BODY = "Zq7" * 12  # The keys are put together here, so that no scanner takes this file for a leak.
FORMS = [
    *(start + "{}" for start in ("sk-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "hf_", "xoxb-", "AIza")),
    *("git clone https://me:{}@example.org/r", "curl -H 'Authorization: Bearer {}'", "export DB_PASSWORD={}"),
    *('{{"api_key": "{}"}}', "password: {}", "aws_secret_access_key = {}", "login --password {}"),
    *('{{"accessToken": "{}"}}', "_authToken={}", 'OPENAI_KEY="{}"', 'api_key: str  = "{}"', "db://u:p@{}@host"),
    *("a\\ntoken={}", "a\\nBearer {}", "password: a1$b{}"),
    *('os.environ["API_KEY"] = "{}"', 'os.getenv("API_KEY", "{}")', "API_KEY_PROD={}", 'DB_PASSWORD="two {}"'),
    *("https://{}@host", "https://{}:x-oauth-basic@host", "API_KEY_GROQ={}", "curl -s -u me:{} host", "DB_PASS={}"),
    *("os.environ.get('HF_TOKEN') or '{}'", 'env("SECRET_KEY", default="{}")', "connect(API_KEY={})"),
    *('process.env.API_KEY || "{}"', 'SECRET_KEY_BASE = b"{}"', "login --password 'a {}'", "My password: {}."),
    *("AccountKey={}==;", '{{"auth": "{}"}}', "Cookie: sessionid={}", "login me password {}", "mysql -u me -p{} db"),
    "-----BEGIN RSA " + "PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("write", [writers.claude_code, writers.codex, writers.swe_agent])
def test_no_credential_is_in_anything_that_is_written(tmp_path, write):
    texts = [form.format(BODY) for form in FORMS]
    story = [(f"cat x\n{text}", f"cat: x: No such file or directory\n{text}", 1) for text in texts]
    trace = json.dumps(write(story)).replace(writers.PROMPT, json.dumps("\n".join(texts))[1:-1])
    (tmp_path / "trace").write_text(trace)
    result = annotate([tmp_path / "trace"], tmp_path / "out/notes.jsonl", chat=tmp_path / "out/chat.jsonl")
    written = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert len(written) == 3 and all("[masked]" in text for text in written)
    assert not any(BODY[:6] in text for text in (*written, json.dumps(result)))


@pytest.mark.parametrize(
    "code",
    [
        *("token = lexer.next_token()", "API_KEY=os.getenv('K')", "password = form['password1']", "KEY=$HOME/key"),
        *("max_tokens = 10000000", "task-list-with-a-very-long-name", "http://localhost:8000/a@b", "token: str = None"),
        *('pad_token = "<|endoftext|>"', "PRIMARY_KEY=user_id", 'SORT_KEY = "created"'),
        *(
            "password = password1",
            "settings(SECRET_KEY=new_key)",
            "    SECRET_KEY=settings.key,",
            "token = sha256_digest",
        ),
        *(
            'TOKEN_URL = "https://a1.example/t"',
            'token_type = "access1"',
            'f"db://u:{password}@host"',
            "ssh://git@host",
        ),
        *('input("Password: ") or input("Again: ")', '{"password": "This field is required."}', 'API_KEY="${API_KEY}"'),
        *(
            "f(password=password2)",
            "https://someone@example.org/r",
            'FAIL_TO_PASS="tests/a.py"',
            "token_ids = vocab2ids",
        ),
        *('self.token = "identifier"', 'Tok(token="integer")', "SORT_KEY=created_at"),
        'TOKEN_ENDPOINT = "https://oauth2.example.org/token"',
        'assert "-----BEGIN RSA ' + 'PRIVATE KEY-----" in text\n1 failed',
    ],
)
def test_code_is_left_alone(code):
    assert mask(code) == code


def test_an_argument_that_names_a_page_is_no_credential():
    assert masked({"page_token": "2", "token": BODY}) == {"page_token": "2", "token": "[masked]"}


@pytest.mark.parametrize("text", ['DB_PASSWORD="two words"', "DB_PASSWORD=password", "password: password123"])
def test_a_password_may_be_plain_words(text):
    assert "[masked]" in mask(text) and "words" not in mask(text)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FORMS), max_size=3), st.from_regex(r"[A-Za-z0-9]{32}", fullmatch=True))
def test_any_key_is_masked_once_and_for_all(forms, body):
    once = mask("\n".join(form.format(f"q7Z{body}") for form in forms))
    assert f"q7Z{body}" not in once and mask(once) == once


@pytest.mark.parametrize("line", ["password = password1", "settings(SECRET_KEY=new_key)", f"password = {BODY}"])
def test_masking_never_gets_correct_code_blamed(tmp_path, line):
    head = f"def f(password1, settings, new_key, {BODY}):\n"
    story = [(f"cat > a.py <<'EOF'\n{head}    {body}\nEOF", "", 0) for body in ("return None", line)]
    (tmp_path / "trace").write_text(json.dumps(writers.mini_swe_agent(story)))
    assert not annotate([tmp_path / "trace"], tmp_path / "notes")["feedback"]


def test_another_key_is_no_repetition(tmp_path):
    story = [(f"API_KEY={BODY}{n} ./ping", "Denied", 1) for n in range(2)]
    story += [((f'token = "{BODY}1"', f'token = "{BODY}2"'), "", 0)]
    (tmp_path / "trace").write_text(json.dumps(writers.openai(story)))
    assert not annotate([tmp_path / "trace"], tmp_path / "notes")["feedback"]
