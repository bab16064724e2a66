"""An annotated trace as a row of JSON Lines: tfrl's own, or a chat for other trainers."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tfrl.episode import Feedback
from tfrl.feedback.doubts import doubtful
from tfrl.traces.masking import MASK
from tfrl.traces.trace import Trace

FORMAT_VERSION = 1


def own_row(trace: Trace, feedback: Sequence[Feedback]) -> dict[str, Any]:
    messages, places = _chat(trace, _unfit(trace, feedback))
    unjudged, _ = _chat(trace, set())
    return {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "format": trace.recording.format,
        "prompt": trace.recording.prompt,
        "asked": trace.recording.asked,
        "solved": trace.recording.solved,
        "steps": trace.steps,
        "feedback": feedback,
        "messages": messages,
        "places": places,
        "excluded": [place for place, message in enumerate(unjudged) if message.get("weight") == 0],
    }


def chat_row(trace: Trace, feedback: Sequence[Feedback]) -> dict[str, Any] | None:
    """OpenAI's form for fine-tuning, with the trace's own tools. None where the assistant said nothing."""
    messages, _ = _chat(trace, _unfit(trace, feedback))
    return {"messages": messages} if messages else None


def _unfit(trace: Trace, feedback: Sequence[Feedback]) -> set[int]:
    return {piece.step for piece in feedback if piece.fault} | doubtful(trace.steps, feedback, trace.recording.solved)


def _chat(trace: Trace, unfit: set[int]) -> tuple[list[dict[str, Any]], list[int]]:
    """The messages up to the assistant's last, and each step's place among them.

    An action has the weight 0 if it is `unfit`, if masking has changed it, or if its own file excludes it.
    """
    recording = trace.recording
    talk: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for number, (place, role, text) in enumerate(recording.talk):
        weight = {"weight": int(MASK not in text and number not in recording.excluded)} if role == "assistant" else {}
        talk[place].append({"role": role, "content": text, **weight})
    messages: list[dict[str, Any]] = [{"role": "system", "content": recording.system}] * bool(recording.system)
    messages += talk[0] or [{"role": "user", "content": recording.prompt}] * bool(recording.prompt)
    places = []
    for index, (exchange, step) in enumerate(zip(recording.exchanges, trace.steps, strict=True)):
        trained = index not in unfit and MASK not in step.action and not exchange.excluded
        reply = {"role": "assistant", "content": exchange.said, "weight": int(trained)}
        result = {"role": "user", "content": exchange.result or ""}
        if exchange.native:
            function = {"name": exchange.tool, "arguments": json.dumps(exchange.args or {}, ensure_ascii=False)}
            reply["tool_calls"] = [{"id": f"call_{index}", "type": "function", "function": function}]
            result |= {"role": "tool", "tool_call_id": f"call_{index}"}
        places.append(len(messages))
        messages += [reply, result, *talk[index + 1]]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    return messages, places
