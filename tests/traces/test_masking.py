import json

import pytest

from tests.traces import writers
from tfrl.run.annotate import annotate
from tfrl.traces.masking import mask

BODY = "Zq7" * 12  # The keys are put together here, so that no scanner takes this file for a leak.
FORMS = [
    *(start + "{}" for start in ("sk-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "hf_", "xoxb-", "AIza")),
    *("git clone https://me:{}@example.org/r", "curl -H 'Authorization: Bearer {}'", "export DB_PASSWORD={}"),
    *('{{"api_key": "{}"}}', "password: {}", "aws_secret_access_key = {}", "login --password {}"),
    *('{{"accessToken": "{}"}}', "_authToken={}", 'OPENAI_KEY="{}"', 'api_key: str  = "{}"', "db://u:p@{}@host"),
    *("a\\ntoken={}", "a\\nBearer {}", "password: a1$b{}"),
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
        'assert "-----BEGIN RSA ' + 'PRIVATE KEY-----" in text\n1 failed',
    ],
)
def test_code_is_left_alone(code):
    assert mask(code) == code
