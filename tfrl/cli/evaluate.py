"""The command that evaluates a policy."""

from collections.abc import Sequence

from absl import flags

from tfrl.cli.command import Command, Result
from tfrl.errors import InputError


def _eval(given: flags.FlagValues, _: Sequence[str]) -> Result:
    from tfrl.config import override
    from tfrl.recipes.load import is_recipe, load_recipe
    from tfrl.run.evaluate import EvalConfig, evaluate
    from tfrl.run.setup import load_tasks
    from tfrl.tasks.files import read_tasks

    if is_recipe(given.tasks):
        if given.recipe:
            raise InputError("--tasks names a recipe, whose settings apply. Leave out --recipe")
        run = load_recipe(given.tasks, given.set)
        return evaluate(given.policy, load_tasks(run).heldout, given.out, EvalConfig.of_run(run))
    config = EvalConfig.of_run(load_recipe(given.recipe)) if given.recipe else EvalConfig.of_policy(given.policy)
    return evaluate(given.policy, read_tasks(given.tasks), given.out, override(config, given.set))


COMMANDS = {
    "eval": Command(
        "Runs one greedy episode on each task, with no feedback.",
        _eval,
        required={
            "policy": "A Hugging Face name, a folder of weights or a workdir.",
            "tasks": "A task file, or a recipe for its held-out tasks and its settings.",
            "out": "A folder for the episodes and their summary.",
        },
        optional={"recipe": "The recipe whose tools and syntax to use. By default, a workdir's own."},
        overrides=True,
    ),
}
