"""Stands in for gcloud, and records each call. A pod is a folder with a home for each worker, where commands run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

cloud, words = Path(os.environ["CLOUD"]), sys.argv[1:]
with (cloud / "calls.jsonl").open("a") as calls:
    print(json.dumps(words), file=calls)
flags = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
group, verb, *arguments = [word for word in words[2:] if not word.startswith("--")]
pod = cloud / "pod"
preempted = (pod / "preempted").exists()
homes = [pod / worker for worker in ("0", "1") if flags.get("worker", "all") in ("all", worker)]

if verb == "create" and (cloud / "no-quota").exists():
    (cloud / "no-quota").unlink()
    sys.exit("RESOURCE_EXHAUSTED")
elif verb == "create":
    for home in homes:
        home.mkdir(parents=True)
    (pod / "name").write_text(arguments[0])
    if (cloud / "no-capacity").exists():
        (cloud / "no-capacity").rename(pod / "failed")
elif verb == "delete":
    shutil.rmtree(pod)
elif verb == "list":
    state = "READY" if group == "tpu-vm" else {"state": "ACTIVE"}
    if group != "tpu-vm" and preempted:  # The file may say who ended the node.
        state = {"state": "SUSPENDED", "stateInitiator": (pod / "preempted").read_text() or "SERVICE"}
    elif group != "tpu-vm" and (pod / "failed").exists():
        state = {"state": "FAILED", "failedData": {"error": {"message": "There is no more capacity in the zone"}}}
    names = [(pod / "name").read_text()] if pod.exists() else []
    print(json.dumps([{"name": f"projects/p/locations/z/kind/{name}", "state": state} for name in names]))
elif preempted or not pod.exists():
    sys.exit("ssh: connect to host: Connection timed out")
elif verb == "scp":
    for home in homes:
        shutil.copy(arguments[0], home)
else:
    shell = ["bash", "-c", flags["command"]]
    workers = [subprocess.Popen(shell, cwd=home, env=os.environ | {"HOME": str(home)}) for home in homes]
    sys.exit(max([worker.wait() for worker in workers]))
