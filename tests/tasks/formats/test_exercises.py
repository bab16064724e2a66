"""unittest exercises in tfrl's own format, in the shapes that Exercism's have."""

import json
from textwrap import dedent, indent

from tfrl.run.tasks import check
from tfrl.tasks.files import read_tasks


def exercise(name, stub, reference, head, tests, **hidden):
    suite = f"import unittest\n{dedent(head)}\nclass ExerciseTest(unittest.TestCase):\n{indent(dedent(tests), '    ')}"
    suite += "\nif __name__ == '__main__':\n    unittest.main()\n"
    return {
        "id": name,
        "prompt": "Follow the instructions.",
        "files": {f"{name}.py": dedent(stub)},
        "hidden_tests": {f"{name}_test.py": suite, **{path: dedent(text) for path, text in hidden.items()}},
        "reference": {f"{name}.py": dedent(reference)},
    }


EXERCISES = [
    exercise(
        "angle",
        "class Angle:\n    def __init__(self, degrees):\n        pass\n\n    def __eq__(self, other):\n        pass\n",
        """
        class Angle:
            def __init__(self, degrees):
                if degrees is None:
                    raise ValueError("no angle")
                self.degrees = degrees % 360

            def __eq__(self, other):
                return self.degrees == other.degrees
        """,
        "from angle import (\n    Angle,\n)",
        """
        def test_equal(self):
            self.assertEqual(Angle(370), Angle(10))
            self.assertNotEqual(Angle(1), Angle(2))
            self.assertEqual([Angle(1), Angle(2)], [Angle(361), Angle(2)])

        def test_error(self):
            with self.assertRaises(ValueError) as err:
                Angle(None)
            self.assertEqual(type(err.exception), ValueError)
            self.assertEqual(err.exception.args[0], "no angle")

        @unittest.skip("extra-credit")
        def test_extra(self):
            self.fail()
        """,
    ),
    exercise(
        "finder",
        "def find(word, path):\n    pass\n",
        "def find(word, path):\n    with open(path) as file:\n        return [line for line in file if word in line]\n",
        """
        import io
        from unittest import mock
        from finder import find

        def open_mock(path, *args, **kwargs):
            return io.StringIO("a b\\nc\\n")
        """,
        """
        @mock.patch("finder.open", name="open", side_effect=open_mock, create=True)
        @mock.patch("io.StringIO", name="StringIO", wraps=io.StringIO)
        def test_mocked(self, mock_file, mock_open):
            self.assertEqual(find("a", "absent.txt"), ["a b\\n"])

        def test_data_file(self):
            self.assertEqual(find("y", "data/poem.txt"), ["y z\\n"])
        """,
        **{"data/poem.txt": "x\ny z\n"},
    ),
    exercise(
        "meter",
        "import io\n\nclass Meter(io.BufferedRandom):\n    def __init__(self):\n        pass\n",
        """
        import io

        class Meter(io.BufferedRandom):
            def __init__(self):
                super().__init__()

            def read(self, size=-1):
                return super().read(size)
        """,
        "from unittest.mock import ANY, NonCallableMagicMock, patch\nfrom test_utils import Super\nfrom meter import *",
        """
        @patch("meter.super", create=True, new_callable=Super)
        def test_read(self, stand_in):
            stand_in.target = NonCallableMagicMock(wraps=io.BytesIO(b"abc"))
            self.assertEqual(b"ab", Meter().read(2))
            stand_in.target.read.assert_called_once_with(ANY)
        """,
        **{
            "test_utils.py": """
            import inspect

            class Super:
                def __call__(self):
                    stack = inspect.getouterframes(inspect.currentframe())
                    return self if any(each[3] == "__init__" and "meter" in each[1] for each in stack) else self.target
            """
        },
    ),
    exercise(
        "account",
        "class Account:\n    pass\n",
        """
        import random
        import threading

        class Account:
            def __init__(self):
                random.seed()
                self.number, self.balance, self.lock = random.getrandbits(64), 0, threading.Lock()

            def add(self):
                with self.lock:
                    self.balance += 1
        """,
        "import random\nimport sys\nimport threading\nfrom account import Account",
        """
        def test_threads(self):
            sys.setswitchinterval(1e-12)
            account = Account()
            threads = [threading.Thread(target=account.add) for _ in range(20)]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
            self.assertEqual(account.balance, 20)

        def test_numbers(self):
            random.seed("same")
            first = Account().number
            random.seed("same")
            self.assertNotEqual(first, Account().number)
        """,
    ),
    exercise(
        "sets",
        "from sets_data import KNOWN\n\ndef unknown(items):\n    pass\n",
        "from sets_data import KNOWN\n\ndef unknown(items):\n    return set(items) - KNOWN\n",
        """
        import pytest
        from sets_test_data import CASES

        try:
            from sets import unknown
        except ImportError as error:
            raise ImportError("Did you name it unknown?") from None
        """,
        """
        @pytest.mark.task(taskno=1)
        def test_unknown(self):
            for items, result in CASES:
                with self.subTest("variation", items=items):
                    self.assertEqual(unknown(items), result, msg="Wrong.")
        """,
        **{"sets_data.py": "KNOWN = {1}\n", "sets_test_data.py": "CASES = [([1, 2], {2}), ([], set())]\n"},
    ),
    exercise(  # It is named like a standard module, and its stub is empty.
        "wave",
        "",
        "UP, DOWN = object(), object()\n\ndef trend(a, b):\n    return UP if a < b else DOWN\n",
        "from wave import DOWN, UP, trend",
        "def test_trend(self):\n    self.assertEqual([trend(1, 2), trend(2, 1)], [UP, DOWN])\n",
    ),
]


def test_each_is_valid(tmp_path):
    (tmp_path / "t").write_text("\n".join(map(json.dumps, EXERCISES)))
    assert check(read_tasks(tmp_path / "t"), repeats=1)["invalid"] == []
