"""Hashes of what a config only names: the user's own code, and the tasks' projects and extra fields."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl import config as configs
from tfrl import storage
from tfrl.autoinstall.task import InstallTask
from tfrl.sandbox import project
from tfrl.tasks.files import digest, extra_digests
from tfrl.tasks.task import Task
from tfrl.user_source import UserSource, source_of

CODE = "code"  # The pin, and the folder that keeps the source.
_INSTALLS = "installs"


class OwnCode:
    """The source of a config's plug-ins, as it is now."""

    def __init__(self, config: Any) -> None:
        data = configs.to_json(config)
        data.pop("trackers", None)  # They may change on a resume.
        names = {name for name in configs.plugins(data) if isinstance(name, str) and ":" in name}
        names |= {name for name in data["reward"]["own"] if isinstance(name, str)}
        self._sources: dict[str, UserSource] = {name: found for name in names if (found := source_of(name))}

    @property
    def pins(self) -> dict[str, Any]:
        return {CODE: {name: source.digest for name, source in sorted(self._sources.items())}} if self._sources else {}

    def keep(self, folder: Path) -> None:
        for source in self._sources.values():
            for path, text in source.files.items():
                storage.write_atomic(folder / CODE / path, text.encode(errors="backslashreplace"))


def project_pins(tasks: Sequence[Task]) -> dict[str, Any]:
    """A project in an image is fixed by the image's name."""
    environments = (task.environment for task in tasks if task.environment)
    places = sorted({(each.folder, each.commit) for each in environments if each.folder and not each.image})
    digests = {"@".join(filter(None, place)): project.digest(*place) for place in places}
    pins: dict[str, Any] = {"extra": extra_digests(tasks)} | ({"projects": digests} if digests else {})
    if any(isinstance(task, InstallTask) for task in tasks):
        given = (Task(task.id, "", files=task.files) if isinstance(task, InstallTask) else task for task in tasks)
        pins[_INSTALLS] = {"the tasks": digest(given)}
    return pins


def binding(pins: Mapping[str, Any]) -> dict[str, Any]:
    """The hash of a task of installing covers what the rules read from its project, which a later tfrl may improve."""
    return {name: pin for name, pin in pins.items() if name != "tasks" or _INSTALLS not in pins}


def changed_pins(stored: Mapping[str, Any], pins: Mapping[str, Any], folder: Path) -> list[str]:
    """Only what both have is compared, so a run from before a pin takes it on when it resumes."""

    def changed(pin: str) -> list[str]:
        return [name for name, now in pins.get(pin, {}).items() if stored.get(pin, {}).get(name, now) != now]

    code = [f"the code of {name} (its earlier source is in {folder / CODE})" for name in changed(CODE)]
    extra: list[str] = []
    if CODE in stored and "extra" in stored and "extra" in pins:  # Only the user's own code reads these.
        extra = sorted({f"the tasks' field {name!r}" for name, _ in stored["extra"].items() ^ pins["extra"].items()})
    return code + extra + changed(_INSTALLS) + [f"the project {name}" for name in changed("projects")]
