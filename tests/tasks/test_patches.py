import contextlib
import random
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrl.tasks import layout, patches
from tfrl.tasks.patches import PatchError

LINES = ["a\n", "b\n", "\n", "c\r\n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "\\ x\n", "é\u2028\f\n", "\tt\n", " \n"]
NAMES = ["a.py", "src/b.py", "with space.txt", 'q"uote', "ü/ß.py", "tab\there", "src/deep/c", "b/a"]
NUMBERED = "".join(f"line {n}\n" for n in range(30))
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def random_text(rng):
    text = "".join(rng.choice([*LINES, f"{rng.random()}\n" * 2]) for _ in range(rng.choice([0, 1, 5, 40, 40])))
    return text + rng.choice(["", "", "", "no newline", "\0\udcff"])


def random_pair(rng, folders):
    before, after = {}, {}
    for path in (f"{folder}/{name}" for folder in range(folders) for name in NAMES):
        text, fate = random_text(rng), rng.choice(["edit"] * 4 + ["new", "delete", "rename", "same", "rewrite"])
        lines = text.split("\n")
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = [rng.choice(LINES)[:-1] for _ in range(rng.randrange(3))]
        if fate != "new":
            before[path] = text
        if fate != "delete":
            edited = {"same": text, "rewrite": random_text(rng)}.get(fate, "\n".join(lines))
            after[path + " moved" * (fate == "rename")] = edited
    return before, after


def git(folder, *args, stdin=""):
    command = ["git", "-c", "core.autocrlf=false", *args]
    done = subprocess.run(command, cwd=folder, input=layout.encode(stdin), capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("utf-8", "surrogateescape")


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(layout.encode(text))


def read(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return layout.to_text({str(path.relative_to(folder)): path.read_bytes() for path in paths})


@needs_git
@pytest.mark.parametrize("seed", range(4))
def test_git_takes_our_patches_and_we_take_its(tmp_path, seed):
    before, after = random_pair(random.Random(seed), folders=15)
    write(tmp_path, before)
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", "-A")
    tree = git(tmp_path, "write-tree").strip()
    ours = patches.diff(before, after)
    ours.encode("utf-8")
    assert patches.apply(before, ours) == after
    git(tmp_path, "apply", stdin=ours)
    assert read(tmp_path) == after
    git(tmp_path, "add", "-A")
    for options in (["-M"], ["--no-renames", "-U0"], ["-U1", "-M"], ["-C", "-C"]):
        theirs = git(tmp_path, "diff", "--cached", "--binary", *options, tree)
        assert patches.apply(before, theirs) == after
        if "-C" not in options:
            assert patches.apply(after, patches.reverse(theirs)) == before
    git(tmp_path, "apply", stdin=patches.reverse(ours))
    assert read(tmp_path) == before


def change():
    return patches.diff({"f": NUMBERED}, {"f": NUMBERED.replace("line 15\n", "new\n")})


@pytest.mark.parametrize(
    "text",
    [
        "top\n" * 50 + NUMBERED,
        NUMBERED[70:],
        NUMBERED.replace("line 12", "other").replace("line 16", "other"),
        NUMBERED.replace("\n", "\r\n"),
        NUMBERED[:-1],
    ],
)
def test_a_file_may_have_drifted(text):
    assert patches.apply({"f": text}, change()) == {"f": text.replace("line 15", "new")}


@pytest.mark.parametrize(
    "spoil",
    [
        str.strip,
        lambda patch: patch.replace("\n", "\r\n"),
        lambda patch: f"Here is the fix:\n```diff\n{patch}```\n",
        lambda patch: patch.split("\n", 1)[1].replace("a/f\n", "old/f.orig\t2024-01-01\n"),
        lambda patch: patch.rsplit("\n", 2)[0],
        lambda patch: (
            "diff --git a/x.pyc b/x.pyc\nnew file mode 100644\nBinary files /dev/null and b/x differ\n" + patch
        ),
    ],
)
def test_a_patch_may_be_untidy(spoil):
    assert patches.apply({"f": NUMBERED}, spoil(change())) == {"f": NUMBERED.replace("line 15", "new")}


def test_an_empty_patch_changes_nothing():
    assert patches.apply({"f": "x"}, "\n") == {"f": "x"}
    assert patches.diff({"f": "x"}, {"f": "x"}) == ""


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("I could not fix it.", "no unified diff"),
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-other\n+new\n", "does not match"),
        ("--- a/g\n+++ b/g\n@@ -1 +1 @@\n-x\n+new\n", "does not exist"),
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+new\n", "which exists"),
        ("--- a/f\n+++ b/f\n@@ -1,9 +1 @@\n-x\n+new\n", "other lines than it counts"),
        ("--- a/f\n+++ b/f\n@@ @@\n-x\n+new\n", "line numbers"),
        ("--- a/f\n+++ b/f\n" + "@@ -1 +1 @@\n-x\n+new\n" * 2, "same lines"),
        ("diff --git a/f b/f\ndeleted file mode 100644\n", "other lines than it shows"),
        ("diff --git a/f b/g\nrename from f\nrename to /g\n", "not inside"),
        *(
            (f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+new\n", "not inside")
            for path in ("b/../x", "b//x", "b/.git/config", '"b/\\056\\056/x"', '"b/x\\000"')
        ),
    ],
)
def test_a_bad_patch_is_refused(patch, cause):
    with pytest.raises(PatchError, match=cause):
        patches.apply({"f": "x\n"}, patch)


def test_a_short_patch_cannot_make_much():
    copies = "".join(f"diff --git a/f b/{n}\ncopy from f\ncopy to {n}\n" for n in range(200))
    with pytest.raises(PatchError, match="too large"):
        patches.apply({"f": "x" * 2**20}, copies)
    with pytest.raises(PatchError, match="too large"):
        patches.apply({}, patches.diff({}, {"f": "\0" * 2**22}))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(0, 20), st.lists(st.tuples(st.integers(0), st.integers(0, 40), st.text(max_size=2)), max_size=4))
def test_a_damaged_patch_raises_nothing_else(seed, damage):
    before, after = random_pair(random.Random(seed), folders=1)
    patch = patches.diff(before, after)
    for at, length, text in damage:
        patch = patch[: at % len(patch)] + text + patch[at % len(patch) + length :]
    with contextlib.suppress(PatchError):
        assert all(path and ".." not in path.split("/") for path in patches.apply(before, patch))
