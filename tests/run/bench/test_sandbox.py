import json

from tfrl.cli.main import run


def test_every_way_of_grading_gives_the_same_verdicts(capsys):
    assert run(["bench", "sandbox", "--set=seconds=0", "--set=sandbox.workers=1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verdicts"], result["wrong_verdicts"]) == (10, 0)  # A right and a wrong attempt, five ways.
    assert set(result["tool_calls_per_second"]) == {"read", "edit", "shell"}
