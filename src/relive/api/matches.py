"""Sets a policy up to play in an environment: what `eval` and `play` share."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from relive.actors.playing import DEFAULT_CAP_STEPS
from relive.api.config import Given
from relive.api.environments import playing_settings, playing_source
from relive.api.loading import find_policy, rebuild_policy
from relive.envs.lanes import Lanes, open_lanes, time_limit
from relive.envs.pictures import with_pictures
from relive.envs.spaces import check_playable
from relive.envs.tally import InfoKeys
from relive.errors import ReliveError
from relive.run.policy import Policy, policy_from_graph
from relive.seeds import derive_seed

_NETWORK_SETTINGS = ("encoder", "network", "model_network")


@dataclass(frozen=True)
class Match:
    policy: Policy
    lanes: Lanes
    keys: InfoKeys
    cap: int  # the most steps that an episode may take


def episodes_seed(seed: int) -> int:
    """So that `play` shows the episodes that `eval` scores, and training sees none of them."""
    return derive_seed(seed, "evaluation")


@contextlib.contextmanager
def open_match(
    run: str | os.PathLike[str] | Policy,
    env: Any,
    which: str | int,
    max_steps: int | None,
    given: Given,
    rendered: bool = False,
    reports_info: bool = True,
) -> Iterator[Match]:
    """Rebuilds the run's environment unless `env` is given, and so imports the code that its config.toml names."""
    code = {name: value for name, value in given.items() if name in _NETWORK_SETTINGS}
    given = {name: value for name, value in given.items() if name not in code}
    if not isinstance(run, str | os.PathLike | Policy):
        raise ReliveError(
            f"run must be a run's folder or a policy, not a {type(run).__name__}. Of a Result, pass .run or .policy."
        )
    if isinstance(run, Policy) and which != "best":
        raise ReliveError("which cannot apply to a policy that is already loaded. Give the run's folder.")
    file, folder = (None, None) if isinstance(run, Policy) else find_policy(run, which)
    if folder is None and env is None and "env" not in given:
        raise ReliveError("A policy alone does not say where to play. Give an environment too, as env.")
    if code and (file is None or file.graph):
        raise ReliveError(f"{min(code)} cannot apply: this policy has all it needs to act. Leave it out.")
    settings = playing_settings(folder, env, given, ("info_sum", "info_last") * (reports_info and not rendered))
    if settings.env is None:
        raise ReliveError("This run had no environment, so it does not say where to play. Name one after the run.")
    source = playing_source(settings)

    with contextlib.ExitStack() as closing:
        lanes = closing.enter_context(contextlib.closing(open_lanes(source)))
        if isinstance(run, Policy):
            policy = run
            policy._check_fits(lanes.spaces)
        else:
            assert file is not None
            check_playable(lanes.spaces, file.view.given, file.actions)
            policy = policy_from_graph(file) if file.graph else rebuild_policy(file, folder, lanes.spaces, code, True)
        if rendered:
            lanes = with_pictures(source, lanes, closing)
        cap = max_steps or time_limit(lanes) or DEFAULT_CAP_STEPS
        yield Match(policy, lanes, InfoKeys(settings.info_sum, settings.info_last, success=True), cap)
