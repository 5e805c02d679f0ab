"""Resolves a run's settings without starting it, and says why each has its value."""

import contextlib
from dataclasses import dataclass
from typing import Any

from relive.agents.default_rules import RULES_BY_SOURCE
from relive.builder.config import FOR_ONE_START, Config
from relive.builder.environments import Environments
from relive.builder.open_run import Request, find_origin, requested_config
from relive.builder.resolve_config import resolve_config
from relive.builder.warm_start import with_source_agent
from relive.core.seeds import derive_seed
from relive.envs.global_generators import PrivateGenerators, seed_globals
from relive.envs.provenance.working_dir import env_home
from relive.settings.resolve import Dropped, Mode


@dataclass(frozen=True)
class Choice:
    """A setting whose value is not its class's plain default."""

    name: str
    value: Any
    default: Any
    source: str
    reason: str | None  # a rule's

    @property
    def is_left_off(self) -> bool:
        """Whether a rule only found no use for an automatic feature, rather than chose against one."""
        rule = RULES_BY_SOURCE.get(self.source)
        is_off = self.default is None and (self.value is False or self.value == ())
        return bool(is_off and rule and (rule.mode is not Mode.DEFAULT or rule.values.get(self.name) is not False))


@dataclass(frozen=True)
class DryRun:
    """What a run would use."""

    config: Config
    choices: list[Choice]
    dropped: list[Dropped]
    notices: list[str]


def dry_run(request: Request, resume: bool) -> DryRun:
    """Returns the resolved settings. It makes the environment, but no folder and no network."""
    origin = find_origin(request, resume)
    with contextlib.ExitStack() as closing, PrivateGenerators(), env_home(origin.home):
        config, saved = requested_config(request, origin)
        seed_globals(derive_seed(config.run.seed, "global generators"))
        resolution = resolve_config(Environments(with_source_agent(config), closing, saved), is_new=saved is None)
    config = resolution.config
    notices = [notice for notice in dict.fromkeys(resolution.notices) if notice]
    return DryRun(config, _choices(config), list(config.sources.dropped), notices)


def _choices(config: Config) -> list[Choice]:
    stored = config.stored() | {name: getattr(config.run, name) for name in FOR_ONE_START}
    choices = []
    for part in (config.run, config.agent):
        for name in part.changed():
            source = config.sources.of(name)
            rule = RULES_BY_SOURCE.get(source)
            default = part.describe()[name].default
            choices.append(Choice(name, stored[name], default, source, reason=rule.reason if rule else None))
    return choices
