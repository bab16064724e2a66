import json

import pytest

from tfrl.cli.main import run
from tfrl.model.architecture import Architecture
from tfrl.run.bench.flops import forward_flops


def test_flops_worked_by_hand():
    model = Architecture(
        "llama", 10, hidden_size=4, intermediate_size=6, layers=3, heads=2, kv_heads=1, head_dim=2, max_positions=9
    )
    # The tree is 1 - 2 - {3, 5}, since the last target predicts nothing: 4 tokens, which see 1 + 2 + 3 + 3 = 9.
    # A layer has 16 + 8 + 8 + 16 weights in attention and 3 * 24 in the MLP. A visible pair takes 4 products for its
    # scores and 4 for its values. Each of the 4 entries takes 4 * 10 for its logits. The first token predicts
    # nothing, so in the last layer it needs only the 16 weights of its key and value.
    expected = 2 * (3 * (4 * 120 + 9 * 8) - (104 + 8) + 4 * 40)
    assert forward_flops(model, [((1, 2), (3, 4)), ((1, 2), (5, 6))]) == expected == 3408
    assert forward_flops(model, []) == 0


@pytest.mark.usefixtures("own_programs")
def test_a_step_trains_and_distils_every_token_of_every_completion(capsys):
    line = "bench step --feedback --model=tiny-random --steps=1 --set=matmul_size=64 --json"
    assert run(line.split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"seconds_per_step", "peak_bytes", "flops_per_step", "matmul_flops_per_second"} <= set(result)
    assert result["trained_entries"] == result["distilled_entries"] == 2 * 8 * 64
    assert result["logprob_gap"] < 1e-4 and result["padding"] < 0.1 and len(result["seconds_of_each_step"]) == 2
    # Sampling is one forward pass, the student's update is three, and the teacher's is a little over one.
    sampling = result["flops_per_step"] - result["update_flops"]
    assert 4 < result["update_flops"] / sampling < 4.2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bench", "needs step"),
        ("bench stpe", "Did you mean 'step'?"),
        ("bench sandbox --feedback", "takes no --feedback"),
        ("bench episodes --recipe=smoke --steps=0", "steps is 0"),
        ("bench step --precision=half", "mixed"),
        ("bench step --steps=0", "steps is 0"),
        ("bench step --model=tiny-random --set=sampler.context=400", "448 tokens"),
    ],
)
def test_bad_input_gets_status_2(capsys, line, cause):
    assert run(line.split()) == 2 and cause in capsys.readouterr().err
