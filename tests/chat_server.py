"""An OpenAI-compatible server on loopback, whose answers a test scripts."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    body: dict | bytes | Iterable[bytes] | None  # None hangs up without a word.
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content=None, finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "logprobs": None}
    usage = {"prompt_tokens": 20, "completion_tokens": 7, "total_tokens": 27}
    return Answer({"object": "chat.completion", "choices": [choice | {"finish_reason": finish_reason}], "usage": usage})


def tool_call(id, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def error(status, message, **headers):
    return Answer({"error": {"message": message, "type": "error", "param": None, "code": None}}, status, headers)


def in_turn(*answers):
    """Gives each once, and the last from then on."""
    left = list(answers)
    return lambda body: left.pop(0) if len(left) > 1 else left[0]


def turn_of(body):
    return sum(message["role"] == "assistant" for message in body["messages"])


def _violation(messages):
    """The API's rule: each tool call is answered by its id, at once, and nothing else is."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a tool message answers no call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "a tool call has no answer"
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    return "a tool call has no answer" if waiting else None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(Answer({"object": "list", "data": [{"id": name} for name in self.server.models]}), "/v1/models")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        violation = _violation(body["messages"])
        self._send(error(400, violation) if violation else self.server.reply(body), "/v1/chat/completions")

    def _send(self, answer, path):
        answer = answer if self.path.partition("?")[0] == path else error(404, "no such path")
        if answer.body is None:
            return
        data = json.dumps(answer.body).encode() if isinstance(answer.body, dict) else answer.body
        length = {"Content-Length": len(data)} if isinstance(data, bytes) else {}
        with contextlib.suppress(OSError):
            self.send_response(answer.status)
            for name, value in (length | answer.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            for piece in [data] if isinstance(data, bytes) else data:
                self.wfile.write(piece)

    def log_message(self, *args):
        pass


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, reply: Callable[[dict], Answer], models=("org/coder",), port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.reply, self.models, self.bodies, self.headers, self.paths = reply, models, [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
