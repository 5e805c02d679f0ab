"""A run's config: the settings from a file, the command line and Python, and how they are stored."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from relive.agents.default_rules import resolve_run
from relive.agents.dqn.presets import PRESETS
from relive.agents.facts import RunFacts
from relive.agents.registry import AGENTS, USUAL, USUAL_FOR_DATA, agent_name, find_agent, preset_name
from relive.agents.settings.base import AgentSettings
from relive.builder.layers import Entries, agent_layers, run_layers
from relive.builder.layers import Given as Given
from relive.builder.project_folder import relocated
from relive.builder.sources_file import read_sources
from relive.core import import_paths
from relive.core.errors import ReliveError, as_option
from relive.core.run_dir import RunFolder, as_path
from relive.core.verdicts import RANDOM
from relive.envs.reward_machine.machine import automaton_of
from relive.envs.spaces import Spaces
from relive.settings.base import Settings, unknown_setting
from relive.settings.convert import Code, File, parse_literal
from relive.settings.resolve import CONFIG_FILE, GIVEN, Layers, Sources, is_from_rule
from relive.settings.toml import read_toml, setting_name, storable, toml_text
from relive.training.settings import RunSettings

FOR_ONE_START = ("max_minutes", "watch")
BY_ACTIONS = "action space"  # the source of an agent that nothing names
_LARGEST_STORED_TABLE = 10_000


class ConfigFile(dict[str, Any]):
    """A config file's settings, not yet checked. `sources` says where each came from, if it is a run's."""

    def __init__(self, values: Given, sources: Sources | None) -> None:
        super().__init__(values)
        self.sources = sources


@dataclass(frozen=True)
class Config:
    """The settings of a run and of its agent, and where each value came from."""

    run: RunSettings
    agent: AgentSettings
    preset: str = ""
    sources: Sources = Sources()
    unsettled: tuple[Given, Given] | None = None  # what it was made from, while the spaces have yet to choose the agent

    def for_actions(self, are_continuous: bool, is_offline: bool = False) -> "Config":
        """Returns the config with the usual agent for that kind of action, if it names none."""
        if self.unsettled is None:
            return self
        base, given = self.unsettled
        agent = (USUAL_FOR_DATA if is_offline else USUAL)[are_continuous]
        check_names(base | given, AGENTS[agent], are_continuous)
        chosen = configure(base, given | {"agent": agent}).with_agent_source(BY_ACTIONS)
        of_run = {name: source for name, source in self.sources.by_name.items() if name in self.run.describe()}
        return dataclasses.replace(chosen, run=self.run, sources=chosen.sources | Sources(of_run))

    def with_agent_source(self, source: str) -> "Config":
        """Returns the config with that source for the choice of agent."""
        return dataclasses.replace(self, sources=self.sources | Sources({"agent": source}))

    def with_run_defaults(self, facts: RunFacts) -> "Config":
        """Returns the config with the run's defaults that these facts decide."""
        run, sources = resolve_run(Layers(self.run, self.sources), facts)
        return dataclasses.replace(self, run=run, sources=sources)

    def with_run(self, **changes: Any) -> "Config":
        """Returns the config with some of the run's settings replaced."""
        return dataclasses.replace(self, run=self.run.replace(**changes))

    @property
    def is_offline(self) -> bool:
        """Whether the agent learns from a dataset alone."""
        return self.run.data is not None and self.agent.learns_offline

    @property
    def is_paper(self) -> bool:
        """Whether the agent is a paper's, to which relive's own defaults for images do not apply."""
        return bool(self.preset) and PRESETS[self.preset].images is not None

    @property
    def agent_title(self) -> str:
        """The agent's name in messages. A class that has no import path goes by its own name."""
        return type(self.agent).__name__ if self.agent_name == import_paths.UNNAMED else self.agent_name

    @property
    def agent_name(self) -> str:
        """The name that config.toml gives the agent."""
        return agent_name(self.preset or type(self.agent))

    def stored(self) -> Given:
        """Returns every setting as config.toml holds it."""
        stored = {"agent": self.agent_name}
        for part in (self.run, self.agent):
            stored |= {name: stored_form(type(part), name, getattr(part, name)) for name in part.describe()}
        return {name: value for name, value in stored.items() if name not in FOR_ONE_START}

    def toml(self, earlier: Given | None = None) -> str:
        """Returns config.toml's text. Code that was passed as an object this time keeps its name in `earlier`."""
        stored = self.stored()
        for name, value in (earlier or {}).items():
            if stored.get(name) == import_paths.UNNAMED and isinstance(value, str) and value != "none":
                stored[name] = value
        run = {name: stored.pop(name) for name in self.run.describe() if name in stored}
        parts = (self.run, self.agent)
        notes = {
            name: f"not in use, as {why}"
            for part in parts
            for name in part.describe()
            if (why := part.why_inapplicable(name))
        }
        return toml_text({"The run": run, "The agent": stored}, notes)


def configure(base: Given, given: Given) -> Config:
    """Returns `given` over `base` over any preset, checked but with no default rule applied yet.

    Either may hold `agent`: a name, a settings class or settings.
    """
    saved = base.sources if isinstance(base, ConfigFile) else None
    base, given = spread_agent(base), spread_agent(given)
    base_agent = base.pop("agent", None)
    given_agent = given.pop("agent", None)
    if not (agent := given_agent or base_agent):
        return _unsettled(base, given)
    kind, preset = find_agent(agent), preset_name(agent)
    check_names(base | given, kind)
    known = None
    if saved:  # what that run was given is now what a file says
        known = {name: CONFIG_FILE if source == GIVEN else source for name, source in saved.by_name.items()}
    of_run = run_layers(RunSettings, base, given, known or {})
    file_preset = preset_name(base_agent) if base_agent else None
    # What a saved run chose for itself gives way to a preset, or to a setting that clashes with it.
    has_adapted = base.get("adapt") is True and "adapt" not in given and is_from_rule((known or {}).get("adapt", ""))
    plain = given | {"adapt": False}
    try:
        of_agent = agent_layers(kind, preset, base, plain if has_adapted and preset else given, file_preset, known)
    except ReliveError:
        if not has_adapted:
            raise
        of_agent = agent_layers(kind, preset, base, plain, file_preset, known)
    sources = Sources({"agent": GIVEN if given_agent else CONFIG_FILE}) | of_run.sources | of_agent.sources
    return Config(of_run.settings, of_agent.settings, preset, sources)


def _unsettled(base: Given, given: Given) -> Config:
    """Checked as the agent that knows more of the names, so that a mistake is told before an environment is made."""
    usual = USUAL if RunSettings.converted("data", (base | given).get("data")) is None else USUAL_FOR_DATA
    agent = max(usual, key=lambda name: len(AGENTS[name].describe().keys() & (base | given)))
    try:
        config = configure(base, given | {"agent": agent})
    except ReliveError as error:  # which the other's defaults may not lead to
        try:
            config = configure(base, given | {"agent": usual[1]})
        except ReliveError:
            raise error from None
    return dataclasses.replace(config, unsettled=(base, given))


def spread_agent(given: Given) -> Given:
    """Returns `given` with an agent that is a settings object replaced by its class and its stated settings."""
    agent = given.get("agent")
    return agent.stated() | given | {"agent": type(agent)} if isinstance(agent, AgentSettings) else dict(given)


def check_names(given: Given, kind: type[AgentSettings], are_continuous: bool | None = None) -> None:
    """Raises ReliveError for an unknown name. `are_continuous` is given where the actions chose the agent."""
    known = [*RunSettings.describe(), *kind.describe(), "agent", "out"]
    for name, value in given.items():
        if name not in known:
            if isinstance(value, dict) and set(map(setting_name, value)) & set(known) and "kwargs" not in name:
                raise ReliveError(f"There is no section [{name}]. Remove that line: settings stand at the top level.")
            if owners := [one for one, other in AGENTS.items() if name in other.describe() and one not in PRESETS]:
                actions = "continuous" if are_continuous else "discrete"
                role = "" if are_continuous is None else f", the agent for {actions} actions"
                able = [one for one in owners if are_continuous is None or _takes(AGENTS[one], are_continuous)]
                remedy = (
                    f"Remove it, or name that agent, as in {as_option('agent', able[0])}." if able else "Remove it."
                )
                raise ReliveError(
                    f"{name} is a setting of {', '.join(owners)}, not of {agent_name(kind)}{role}. {remedy}"
                )
            raise unknown_setting(name, [*known, *(other for one in AGENTS.values() for other in one.describe())])


def _takes(kind: type[AgentSettings], are_continuous: bool) -> bool:
    box = gym.spaces.Box(-1, 1, (1,))
    try:
        kind().check_actions(Spaces(box, box if are_continuous else gym.spaces.Discrete(2)))
    except ReliveError:
        return False
    return True


def parse_assignments(assignments: Iterable[str]) -> Given:
    """Reads `--set KEY=VALUE`. A value stays text until its setting's type is known."""
    given: Given = {}
    for assignment in assignments:
        key, is_assignment, text = assignment.partition("=")
        if not is_assignment or not key.strip():
            raise ReliveError(f"--set takes KEY=VALUE, as in --set gamma=0.9, not {assignment!r}.")
        name, *path = key.split(".")
        *tables, last = [setting_name(name), *(part.strip() for part in path)]
        target = given
        for table in tables:
            target = target.setdefault(table, Entries())
            if not isinstance(target, Entries):
                raise ReliveError(f"{table} is set both whole and by its entries. Keep one way.")
        if last in target:
            raise ReliveError(f"{key.strip()} is set twice. Keep one.")
        target[last] = parse_literal(text.strip()) if tables else text.strip()
        if not tables and last.endswith(import_paths.TABLES) and import_paths.is_reference(target[last]):
            table = import_paths.load(target[last], last)  # for what text cannot hold, such as a data frame
            target[last] = table() if callable(table) else table
    return given


def read_config(path: str | os.PathLike[str]) -> ConfigFile:
    """Returns a file's settings. A file named in it is looked for beside it first, and then in the working folder."""
    path = as_path(path, "config")

    def beside(value: Any, is_file: bool) -> Any:
        if isinstance(value, list):
            return [beside(item, is_file) for item in value]
        if isinstance(value, dict) and "name" in value:
            return value | {"name": beside(value["name"], is_file)}
        if not isinstance(value, str):
            return value
        is_file = is_file and not import_paths.is_reference(value)
        place = value if is_file else import_paths.split(value)[0]
        if not place or not os.path.exists(path.parent / place):
            return value
        return str(path.parent / value) if is_file else import_paths.anchored(value, path.parent)

    given = read_toml(path)
    sources = None
    if path.name == "config.toml":  # a run's, with its records beside it
        sources = read_sources(path, given)
        given = relocated(given, RunFolder(path.parent))
    for name in ("env", "agent"):
        if isinstance(given.get(name), dict):
            raise ReliveError(
                f'{path} has a section [{name}]. Write {name} = "NAME" instead: settings stand at the top level.'
            )
    files = [name for name, kind in (RunSettings.kinds() | AgentSettings.kinds()).items() if kind == File | None]
    files.append("baseline")
    if isinstance(task := given.get("task"), dict) and "detector" in task:
        task["detector"] = beside(task["detector"], False)
    values = {
        name: value if name.endswith(import_paths.TABLES) else beside(value, name in files)
        for name, value in given.items()
    }
    return ConfigFile(values, sources)


def stored_form(kind: type[Settings], name: str, value: Any) -> Any:
    """Returns a value as config.toml holds it: code by its name, and a file by its absolute path."""
    declared = kind.kinds()[name]
    if value is None:
        return None
    if declared == Code | None:
        return import_paths.name_of(value)
    if name == "task":
        return automaton_of(value)._stored()
    if name == "heuristic" and not (isinstance(value, str) and not import_paths.is_reference(value)):
        return _stored_heuristic(value)
    if declared == File | None:
        return str(as_path(value, name).resolve()) if isinstance(value, str) else import_paths.UNNAMED
    if name == "baseline":
        return [_stored_baseline(one) for one in value]
    if name == "wrappers":
        return [_stored_wrapper(wrapper) for wrapper in value]
    return storable(value) if isinstance(value, dict) else value


def _stored_heuristic(value: Any) -> Any:
    """A function by its name, and a small table whole."""
    if isinstance(value, str) or callable(value) or isinstance(value, Mapping):
        return import_paths.name_of(value)
    table = np.asarray(value, float)
    return table.tolist() if table.size <= _LARGEST_STORED_TABLE else import_paths.UNNAMED


def _stored_baseline(baseline: Any) -> Any:
    """A run by its absolute path, code by its name, and a constant action whole."""
    if isinstance(baseline, os.PathLike) or (
        isinstance(baseline, str) and baseline != RANDOM and os.path.exists(baseline)
    ):
        return str(as_path(baseline, "baseline").resolve())
    if isinstance(baseline, dict):
        return {str(key): _stored_baseline(child) for key, child in baseline.items()}
    if isinstance(baseline, list | tuple):
        return [_stored_baseline(child) for child in baseline]
    if isinstance(baseline, int | float | np.generic | np.ndarray):
        return np.asarray(baseline).tolist()
    return import_paths.name_of(baseline)


def _stored_wrapper(wrapper: Any) -> Any:
    if not isinstance(wrapper, dict):
        return import_paths.name_of(wrapper)
    table = storable(wrapper | {"name": import_paths.name_of(wrapper.get("name"))})
    return table if isinstance(table, dict) else import_paths.UNNAMED
