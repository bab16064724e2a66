"""Runs `tfrl bench step` and the same step in TRL, and writes both to results/peer.json.

    .venv/bin/python -m experiments.speed.peer --venv=runs/peer-venv

TRL gets a virtual environment of its own, which this script makes. It runs at each micro-batch, then at the best with
the options of malloc that tfrl's command gives itself, and then at the best of those in mixed precision. A shared
machine's speed drifts, so all take turns for several rounds, and a ratio is the median of the rounds' own. tfrl in
mixed precision is held against the faster of TRL's two precisions. With --commit, an earlier tfrl takes turns too.
Everything is measured anew, unless --resume keeps what is stored.
"""

# The peer's environment runs this file too, so it needs only the standard library until it knows its role.
import argparse
import itertools
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from experiments.results_file import Results, results_of

_TORCH, _TRL = "torch==2.13.0", "trl==1.20.*"
_PROMPTS, _PROMPT_TOKENS, _GROUP_SIZE, _COMPLETION_TOKENS, _HINT_TOKENS = 2, 384, 8, 64, 32
_COMPLETIONS = _PROMPTS * _GROUP_SIZE
_Setting = tuple[str, bool, str]  # The peer's micro-batch, whether malloc is tuned, and its precision.


def compare(args: argparse.Namespace, earlier: str) -> None:
    """`earlier` is the folder of --commit."""
    from tfrl.cli.process import HUGE_PAGES, KEEP_MEMORY

    python, results = make_environment(Path(args.venv)), Results(args.out)
    if not args.resume or results.values.get("model") != args.model:
        results.values = {"model": args.model}

    def measure(name: str, command: list[str], cwd: str = ".", **variables: str) -> dict[str, Any]:
        if name not in results.values:
            output = subprocess.check_output(command, cwd=cwd, env=os.environ | variables, text=True)
            results.put(name, json.loads(output.splitlines()[-1]))
        return results.values[name]

    def ours(name: str, switches: list[str], cwd: str = ".") -> dict[str, Any]:
        flags = [f"--model={args.model}", f"--steps={args.tfrl_steps}", *switches, "--json"]
        return measure(name, [sys.executable, "-m", "tfrl", "bench", "step", *flags], cwd)

    def theirs(trainer: str, setting: _Setting, number: int = 1) -> dict[str, Any]:
        micro_batch, tuned, precision = setting
        command = [python, "-m", __spec__.name, *sys.argv[1:], "--as_peer", trainer, micro_batch, precision]
        name = f"{trainer}_{micro_batch}{'_malloc' * tuned}_{precision}_round_{number}"
        return measure(name, command, **{"GLIBC_TUNABLES": f"{KEEP_MEMORY}{HUGE_PAGES}=1"} if tuned else {})

    def fastest(trainer: str, settings: list[_Setting]) -> _Setting:
        return min(settings, key=lambda setting: theirs(trainer, setting)["seconds_per_step"])

    for trainer, suffix, switches in (("grpo", "", []), ("sdpo", "_feedback", ["--feedback"])):
        plain = fastest(trainer, [(each, False, "float32") for each in args.micro_batches.split(",")])
        plain = fastest(trainer, [plain, (plain[0], True, "float32")])
        best = fastest(trainer, [plain, (*plain[:2], "mixed")])
        rounds = []
        for number in range(1, args.rounds + 1):
            name = f"{suffix}_round_{number}"
            row = {"peer": theirs(trainer, plain, number), "peer_best": theirs(trainer, best, number)}
            row["float32"] = ours(f"float32{name}", switches)
            if args.commit:
                row["commit"] = ours(f"{args.commit}{name}", switches, earlier)
            rounds.append(row | {"mixed": ours(f"mixed{name}", [*switches, "--precision=mixed"])})
        results.put(f"against_{trainer}", {"peer": plain, "peer_best": best, **summarize(rounds)})


def summarize(rounds: list[dict[str, dict[str, Any]]]) -> dict[str, dict[str, float]]:
    pairs = [("float32", "peer"), ("mixed", "peer_best"), ("float32", "commit"), ("mixed", "commit")]
    return {
        field: {name: median(row[name][field] for row in rounds) for name in rounds[0]}
        for field in ("seconds_per_step", "peak_bytes")
    } | {
        "speedup": {
            f"{a}_over_{b}": median(row[b]["seconds_per_step"] / row[a]["seconds_per_step"] for row in rounds)
            for a, b in pairs
            if b in rounds[0]
        }
    }


def make_environment(folder: Path) -> str:
    python, installed = str(folder / "bin" / "python"), folder / ".installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", _TORCH, _TRL], check=True)
        installed.touch()
    return python


def peer(kind: str, micro_batch: int, mixed: bool, args: argparse.Namespace) -> dict[str, Any]:
    """Trains in TRL, and checks from what its models were given that it did the whole workload and no more."""
    import torch
    import transformers
    import trl

    if torch.version.cuda:
        sys.exit(f"torch {torch.__version__} is not the CPU build. Install that in {args.venv}.")
    ends: list[float] = []

    class Stopwatch(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

        on_step_end = on_train_begin

    def passes_of(model: Any, with_gradient: bool) -> list[tuple[int, int]]:
        shapes = []

        def note(module: Any, inputs: Any) -> None:
            if torch.is_grad_enabled() == with_gradient:
                shapes.append(tuple(inputs[0].shape))

        model.get_input_embeddings().register_forward_pre_hook(note)
        return shapes

    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(kind, micro_batch, mixed, args, folder)
        trainer.add_callback(Stopwatch())
        student = passes_of(trainer.model, with_gradient=True)
        teacher = passes_of(trainer.teacher_model, with_gradient=False) if kind == "sdpo" else []
        trainer.train()

    length, count = _PROMPT_TOKENS + _COMPLETION_TOKENS, args.peer_steps * _COMPLETIONS // micro_batch
    logs = [row for row in trainer.state.log_history if "grad_norm" in row]
    assert student == [(micro_batch, length)] * count, student
    assert teacher == [(micro_batch, length + _HINT_TOKENS)] * count * (kind == "sdpo"), teacher
    assert all(row["completions/min_length"] == _COMPLETION_TOKENS and row["grad_norm"] > 0 for row in logs), logs
    assert all(weight.dtype == torch.float32 and weight.requires_grad for weight in trainer.model.parameters())
    assert kind == "grpo" or all(row["self_distillation/reprompt_sample_fraction"] == 1 for row in logs), logs
    assert len(logs) == args.peer_steps and getattr(trainer, "ref_model", None) is None
    return {
        "seconds_per_step": median(end - start for start, end in itertools.pairwise(ends)),
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "threads": torch.get_num_threads(),
        "versions": {package.__name__: package.__version__ for package in (torch, transformers, trl)},
    }


def make_trainer(kind: str, micro_batch: int, mixed: bool, args: argparse.Namespace, folder: str) -> Any:
    import datasets
    import torch
    import transformers
    import trl
    from trl.experimental import sdpo

    tokenizer, rng = transformers.AutoTokenizer.from_pretrained(args.model), random.Random(0)
    texts = (tokenizer.decode([token]) for token in range(min(len(tokenizer), 4000)))
    words = [text for text in texts if re.fullmatch(" [a-z]+", text) and len(tokenizer.encode(text)) == 1]

    def texts_of(tokens: int) -> list[str]:
        return ["".join(rng.choices(words, k=tokens)) for _ in range(_PROMPTS * args.peer_steps)]

    def unequal(completions: list[str], **_: Any) -> list[float]:
        return [index % _GROUP_SIZE / (_GROUP_SIZE - 1) for index in range(len(completions))]

    settings = {
        "output_dir": folder,
        "use_cpu": True,
        "bf16": mixed,
        "model_init_kwargs": {"dtype": torch.float32},
        "gradient_checkpointing": args.checkpointing,
        "optim": "adamw_torch_fused",
        "learning_rate": 1e-5,
        "beta": 0.0,
        "max_steps": args.peer_steps,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": _COMPLETIONS // micro_batch,
        "num_generations": _GROUP_SIZE,
        "max_completion_length": _COMPLETION_TOKENS,
        "generation_kwargs": {"min_new_tokens": _COMPLETION_TOKENS},
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    columns = {"prompt": texts_of(_PROMPT_TOKENS)}
    if kind == "grpo":
        make, config = trl.GRPOTrainer, trl.GRPOConfig(**settings)
    else:
        columns["privileged_context"] = texts_of(_HINT_TOKENS)
        # As in tfrl: a frozen teacher, the forward KL over the whole vocabulary, and the policy gradient beside it.
        make, config = (
            sdpo.SDPOTrainer,
            sdpo.SDPOConfig(
                **settings,
                teacher_model_kind="base",
                distillation_mode="full_logits",
                distillation_alpha=0.0,
                distillation_weight=0.5,
                use_successful_as_teacher=False,
                include_environment_feedback=True,
                reprompt_template="{prompt}{solution}{feedback}",
                feedback_template="{feedback_raw}",
            ),
        )
    dataset = datasets.Dataset.from_dict(columns)
    return make(args.model, reward_funcs=unequal, args=config, train_dataset=dataset, processing_class=tokenizer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venv", default="runs/peer-venv", help="The peer's virtual environment.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A name or a folder.")
    parser.add_argument("--micro_batches", default="1,2,4", help="The peer's, each a divisor of 16.")
    parser.add_argument("--peer_steps", type=int, default=1, help="In each run. The peer compiles nothing.")
    parser.add_argument("--tfrl_steps", type=int, default=2, help="After compilation.")
    parser.add_argument("--rounds", type=int, default=3, help="In which both are measured.")
    parser.add_argument("--commit", help="Of an earlier tfrl, which runs in this one's environment.")
    parser.add_argument("--resume", action="store_true", help="Goes on with a call that was interrupted.")
    parser.add_argument("--checkpointing", action="store_true", help="Tries the peer with gradient checkpointing.")
    parser.add_argument("--out", default=results_of(__file__))
    parser.add_argument("--as_peer", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        kind, micro_batch, precision = args.as_peer
        print(json.dumps(peer(kind, int(micro_batch), precision == "mixed", args)))
        return
    with tempfile.TemporaryDirectory() as earlier:
        if args.commit:
            archive = subprocess.check_output(["git", "archive", args.commit, "tfrl"])
            subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        compare(args, earlier)


if __name__ == "__main__":
    main()
