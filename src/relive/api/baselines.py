"""What a policy is compared with: random play, or a rule of the user's."""

import inspect
from typing import Any

from relive import references
from relive.actors.playing import Player, random_player
from relive.envs.spaces import Spaces, Writer
from relive.errors import ReliveError
from relive.experience import nest

_FORMS = '"random", or a function from an observation to an action (file.py:function on the command line)'


def baseline_player(baseline: Any, spaces: Spaces, is_masked: bool) -> Player:
    is_name = isinstance(baseline, str)
    if is_name and baseline.lower() == "random":
        return random_player(spaces.actions, is_masked)
    rule = references.load(baseline, "baseline") if is_name and ":" in baseline else baseline
    if not callable(rule):
        raise ReliveError(f"baseline must be {_FORMS}, not {baseline!r}.")
    _check_takes_an_observation(rule)
    fields = spaces.actions.fields
    writer = Writer(fields, "action")

    def checked_rule(observation: Any, legal: Any) -> Any:
        chosen, rows = rule(observation), {field.name: field.zeros(1) for field in fields}
        try:
            writer.write(chosen, rows, 0)
            if spaces.action_space.contains(action := nest(fields, {name: row[0] for name, row in rows.items()})):
                return action
        except ReliveError:
            pass
        example = spaces.actions.decode(0)
        raise ReliveError(
            f"The baseline chose {chosen!r}, which is not in the action space, {spaces.action_space}. "
            f"Return an action as the environment takes it, such as {example if fields[0].path else example.tolist()}."
        )

    return Player(lambda seed: checked_rule)


def _check_takes_an_observation(rule: Any) -> None:
    if not references.takes(rule, 1):
        raise ReliveError(
            f"The baseline takes {inspect.signature(rule)}, but is called with one argument. "
            "Write it as `def rule(observation)`."
        )
