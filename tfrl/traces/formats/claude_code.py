"""Claude Code's session files, and what it prints with `--output-format stream-json`."""

import itertools
from typing import Any

from tfrl.traces.formats.messages import Reader
from tfrl.traces.recording import Recording, object_of, objects_of, text_of

_BOOKKEEPING = (
    *("summary", "system", "result", "progress", "attachment", "stream_event", "queue-operation", "last-prompt"),
    *("file-history-snapshot", "custom-title", "ai-title", "permission-mode"),
)


def recognizes(rows: list[Any]) -> bool:
    return any(map(_is_message, objects_of(rows)))


def read(rows: list[Any]) -> list[Recording]:
    """One for the session, and one for each subagent that shares its file."""
    readers: dict[str, Reader] = {}
    seen, unknown, folder = set[str](), list[str](), ""
    entries = [object_of(row) or {} for row in rows]
    for row, following in itertools.pairwise([*entries, dict[str, Any]()]):
        folder = folder or str(row.get("cwd") or "")
        if not _is_message(row):
            unknown += [] if row.get("type") in _BOOKKEEPING else [str(row.get("type"))[:40]]
        elif not (_is_the_harness(row, following) or str(row.get("uuid")) in seen):
            seen |= {str(row["uuid"])} if row.get("uuid") else set()
            agent = (row.get("isSidechain") and row.get("agentId", True)) or row.get("parent_tool_use_id") or ""
            reader = readers.setdefault(str(agent), Reader(Recording("Claude Code", folder=folder)))
            original = (object_of(row.get("toolUseResult")) or {}).get("originalFile")
            reader.take({"role": row["type"], **row["message"]}, original if isinstance(original, str) else None)
    recordings = [reader.recording for reader in readers.values()]
    for agent, reader in readers.items():
        reader.recording.session = readers[""].recording.asked if agent and "" in readers else ""
    for kind in unknown:
        recordings[0].lose(f"an entry of the unknown type {kind!r}")
    return recordings


def _is_the_harness(row: dict[str, Any], following: dict[str, Any]) -> bool:
    """Its notices, and the commands that it runs itself, such as /model. Other commands are the user's prompt."""
    if row.get("isMeta") or row.get("isCompactSummary") or row.get("isApiErrorMessage"):
        return True
    text, then = (text_of((object_of(each.get("message")) or {}).get("content")) for each in (row, following))
    is_local = text.startswith("<command-") and then.startswith("<local-command-")
    return is_local or text.startswith("<local-command-") or row["message"].get("model") == "<synthetic>"


def _is_message(row: dict[str, Any]) -> bool:
    return row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)
