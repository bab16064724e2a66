"""The command line of a container engine: podman or Docker. Nothing here pulls an image."""

import functools
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from tfrl.errors import InputError
from tfrl.sandbox.protocol import SandboxError

ENGINES = ("podman", "docker")

_CONFINED = (
    *("--pull=never", "--rm", "--interactive", "--network=none", "--read-only", "--cap-drop=ALL"),
    *("--security-opt=no-new-privileges", "--security-opt=label=disable"),  # SELinux would close the workspace.
    *("--hostname=sandbox", "--log-driver=none", "--no-healthcheck", "--init=false", "--stop-timeout=0"),
)
_OWN_FLAGS = {
    "podman": ("--read-only-tmpfs=false", "--http-proxy=false", "--image-volume=ignore", "--detach-keys="),
    "docker": (),
}


@dataclass(frozen=True)
class Image:
    name: str
    id: str  # Containers start from this, so a name that moves during a run changes nothing.
    environ: dict[str, str]
    volumes: tuple[str, ...]  # Folders that stay writable under a read-only root.


@dataclass(frozen=True)
class Engine:
    name: str

    def fault(self) -> str:
        """Why the engine does not answer, or "" if it does."""
        try:
            self._rootless  # noqa: B018
        except SandboxError as error:
            return str(error)
        return ""

    def image(self, name: str) -> Image | None:
        """`None` if the engine does not have it."""
        try:
            (found,) = json.loads(self.ask("image", "inspect", "--", name))
        except SandboxError as error:
            if any(sign in str(error).lower() for sign in ("no such image", "image not known")):
                return None
            if any(sign in str(error).lower() for sign in ("invalid reference", "must be lowercase")):
                raise InputError(f"{name!r} is not the name of an image: {error}") from error
            raise
        config = found.get("Config") or {}
        environ = dict(setting.partition("=")[::2] for setting in config.get("Env") or ())
        volumes = tuple(config.get("Volumes") or ()) if self.name == "docker" else ()
        return Image(name, found["Id"], environ, volumes)

    def run_command(self, name: str, image: Image, mounts: Mapping[str, str], argv: list[str]) -> list[str]:
        """Starts `argv` in a container that is removed when it ends. `mounts` maps `TARGET[:ro]` to a host path."""
        # Files that a command writes must belong to this user, who is root inside a rootless engine.
        user = "0:0" if self._rootless else f"{os.getuid()}:{os.getgid()}"
        flags = [*_CONFINED, *_OWN_FLAGS[self.name], f"--name={name}", f"--user={user}", "--workdir=/"]
        if not self._rootless:
            flags.append("--userns=host")
        if self.name == "podman":  # Its defaults lie above the machine's own limits, which not every root may raise.
            with open("/proc/sys/kernel/pid_max") as file:  # podman lowers its own limit on processes to this.
                ceilings = {
                    "nproc": (resource.RLIMIT_NPROC, int(file.read())),
                    "nofile": (resource.RLIMIT_NOFILE, 4096),
                }
            for label, (limit, ceiling) in ceilings.items():
                hard = resource.getrlimit(limit)[1]
                value = ceiling if hard == resource.RLIM_INFINITY else min(hard, ceiling)
                flags.append(f"--ulimit={label}={value}:{value}")
        flags += [f"--volume={source}:{target}" for target, source in mounts.items()]
        return [*self._program, "run", *flags, f"--entrypoint={argv[0]}", image.id, *argv[1:]]

    def ask(self, *arguments: str, seconds: float = 120) -> bytes:
        try:
            done = subprocess.run(
                [*self._program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SandboxError(f"{self.name} did not answer: {error}") from error
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").split())[-400:]
            raise SandboxError(f"`{self.name} {arguments[0]}` ended with status {done.returncode}: {cause}")
        return done.stdout

    @functools.cached_property
    def _program(self) -> tuple[str, ...]:
        if sys.platform != "linux":
            raise SandboxError("it needs Linux")
        if (program := shutil.which(self.name)) is None:
            raise SandboxError(f"{self.name} is not installed")
        # crun, podman's first choice, refuses some layouts of cgroups that runc accepts.
        runtime = ("--runtime=runc",) if self.name == "podman" and shutil.which("runc") else ()
        return os.path.abspath(program), *runtime

    @functools.cached_property
    def _rootless(self) -> bool:
        if self.name == "podman":
            self.ask("version")
            return os.geteuid() != 0
        return b"rootless" in self.ask("info", "--format", "{{json .SecurityOptions}}")
