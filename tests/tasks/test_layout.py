from tfrl.tasks import layout
from tfrl.tasks.task import Task

SOURCE = [
    "django/test/testcases.py",
    "django/core/management/commands/test.py",
    "numpy/testing/utils.py",
    "src/app/main.py",
]
TEST_SIDE = [
    "numpy/testing/tests/test_utils.py",
    "numpy/testing/tests/data/table.csv",
    "numpy/conftest.py",
    "testing/test_main.py",
    "testing/python/fixtures.py",
    "tests/runtests.py",
    "src/app/test_main.py",
    "src/app.egg-info/entry_points.txt",
    "server/main_test.go",
]


def test_a_repositorys_test_trees_are_told_from_its_source():
    files = {path: "def test_it(): ..." if "/test_" in path else "" for path in SOURCE + TEST_SIDE}
    task = Task("repository", "", files)
    assert list(layout.solution_files(task, files)) == SOURCE
    assert list(layout.pristine_tests(task)) == TEST_SIDE


def test_a_projects_own_command_gets_no_stand_in_for_a_standard_module():
    files = {"argparse.py": "", "pytest/__init__.py": "", "mine.py": ""}
    assert list(layout.solution_files(Task("a", ""), files)) == ["argparse.py", "mine.py"]
    assert list(layout.solution_files(Task("a", "", test_command="pytest"), files)) == ["mine.py"]
    assert "argparse.py" in layout.solution_files(Task("a", "Write argparse.py.", test_command="pytest"), files)
