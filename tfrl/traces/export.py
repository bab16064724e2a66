"""An annotated trace as a row of JSON Lines: tfrl's own, or a chat for other trainers."""

import json
from collections.abc import Sequence
from typing import Any

from tfrl.episode import Feedback
from tfrl.traces.trace import Trace

FORMAT_VERSION = 1


def own_row(trace: Trace, feedback: Sequence[Feedback]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "trace": trace.name,
        "format": trace.recording.format,
        "prompt": trace.recording.prompt,
        "solved": trace.recording.solved,
        "steps": trace.steps,
        "feedback": feedback,
        **chat_row(trace, feedback),
    }


def chat_row(trace: Trace, feedback: Sequence[Feedback]) -> dict[str, Any]:
    """OpenAI's form for fine-tuning, with the trace's own tools. A faulty action has the weight 0."""
    recording, faulty = trace.recording, {piece.step for piece in feedback if piece.fault}
    opening = {"system": recording.system, "user": recording.prompt}
    messages: list[dict[str, Any]] = [{"role": role, "content": text} for role, text in opening.items() if text]
    for index, exchange in enumerate(recording.exchanges):
        reply = {"role": "assistant", "content": exchange.said, "weight": int(index not in faulty)}
        result = {"role": "user", "content": exchange.result or ""}
        if exchange.native:
            function = {"name": exchange.tool, "arguments": json.dumps(exchange.args or {}, ensure_ascii=False)}
            reply["tool_calls"] = [{"id": f"call_{index}", "type": "function", "function": function}]
            result |= {"role": "tool", "tool_call_id": f"call_{index}"}
        messages += [reply, result]
        if exchange.interjection:
            messages.append({"role": "user", "content": exchange.interjection})
    return {"messages": messages}
