"""The command that evaluates a policy."""

from collections.abc import Sequence

from absl import flags

from tfrl.cli.command import Command, Result
from tfrl.errors import InputError

_FIELDS = {"samples": "samples", "temperature": "temperature", "seed": "seed", "model": "remote.model"}


def _eval(given: flags.FlagValues, _: Sequence[str]) -> Result:
    from tfrl.config import override
    from tfrl.recipes.load import is_recipe, load_recipe
    from tfrl.run.evaluate import evaluate, heldout_of
    from tfrl.run.evaluation.config import EvalConfig
    from tfrl.tasks.files import read_tasks

    own = given.set
    if is_recipe(given.tasks):
        if given.recipe:
            raise InputError("--tasks names a recipe, whose settings apply. Leave out --recipe")
        own = [text for text in given.set if text.startswith(("remote", "samples", "temperature"))]
        run = load_recipe(given.tasks, [text for text in given.set if text not in own])
        config, tasks = EvalConfig.of_run(run), heldout_of(run, given.policy, given.out)
    else:
        config = EvalConfig.of_run(load_recipe(given.recipe)) if given.recipe else EvalConfig.of_policy(given.policy)
        tasks = read_tasks(given.tasks)
    if given.lessons:
        from tfrl.run.lessons import taught

        tasks = taught(tasks, given.lessons)
    flagged = [f"{field}={given[flag].value}" for flag, field in _FIELDS.items() if given[flag].present]
    return evaluate(given.policy, tasks, given.out, override(config, [*own, *flagged]))


COMMANDS = {
    "eval": Command(
        "Plays each task with no feedback, and gives pass@k and the faults of its steps. The same command resumes.",
        _eval,
        required={
            "policy": "A Hugging Face name, a folder of weights, a workdir, or an OpenAI-compatible server's URL.",
            "tasks": "A task file, or a recipe for its held-out tasks and its settings.",
            "out": "A folder for the episodes, their summary and SWE-bench's predictions.",
        },
        optional={
            "recipe": "The recipe whose tools and syntax to use. By default, a workdir's or an export's own.",
            "samples": "Episodes a task. By default 1.",
            "temperature": "By default 0 for one sample, and for more, rollout.sampling.temperature.",
            "seed": "Of the sampling. By default 0.",
            "lessons": "A file that `tfrl lessons` wrote. Each prompt gets the three that fit it best.",
            "model": "For a URL: by default, the one model that it lists. For its key, set remote.key_variable.",
        },
        overrides=True,
    ),
}
