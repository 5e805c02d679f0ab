"""`relive.explain`: writes one page on what a policy does, and returns its figures. It needs no torch."""

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.builder.baselines import by_short_names, named_baselines
from relive.builder.config import Given, read_config, stored_form
from relive.builder.layers import Entries, is_unnamed
from relive.builder.load_policy import find_policy
from relive.core import import_paths
from relive.core.errors import Placeholder, ReliveError, as_command, as_option, as_setting, using_command_line
from relive.core.output_paths import atomic_output, output_path, reporting_write_errors
from relive.core.run_dir import as_path
from relive.core.verdicts import Comparison
from relive.evaluation.evaluate import EvaluationSettings, playing_arguments
from relive.evaluation.result import Evaluation
from relive.evaluation.session import EvalSession, open_session
from relive.explaining.figures import Figures, Tree, Verdict, as_json
from relive.explaining.page import PAGE_NAME, Page, alert_words, main_inputs
from relive.explaining.scenarios import read_scenarios, with_arguments
from relive.explaining.study import Study, usual_episodes
from relive.policy.policy import Policy
from relive.reporting.notebook import Summary
from relive.settings.convert import flattened
from relive.settings.toml import storable
from relive.training.settings import RunSettings


@dataclass(frozen=True, repr=False)
class Explanation:
    """What a policy does. Print it for the verdict; `page` has everything, and `to_dict` the same figures."""

    page: Path
    _contents: Page

    @property
    def figures(self) -> Figures:
        """All the figures: `verdict`, `quantities`, `inputs`, `effects`, `tree`, `episodes`, `scenarios`, `notes`."""
        return self._contents.figures

    @property
    def evaluation(self) -> Evaluation:
        """The returns of the policy and its baselines, as `relive.evaluate` gives them."""
        return self._contents.evaluation

    @property
    def baselines(self) -> list[Comparison]:
        """For each baseline: its `name`, the policy's `gain` with its `interval`, and the share of episodes `won`."""
        return self.figures.verdict.baselines

    @property
    def importance(self) -> dict[str, float]:
        """Each input's share of the effect on the action, the largest first, named as in eval's CSV file."""
        return self.figures.inputs.shares

    @property
    def tree(self) -> Tree | None:
        """The decision tree that imitates the policy: its `text`, `root`, `mean_return` and `gain_share`."""
        return self.figures.tree

    @property
    def scenarios(self) -> dict[str, Verdict]:
        """By name, each scenario's `mean_return`, `baselines`, `limits`, `figures` and `novelty`."""
        return {one.name: one for one in self.figures.scenarios}

    @property
    def warnings(self) -> list[str]:
        """What looks wrong."""
        return list(map(alert_words, self._contents.alerts()))

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures as JSON values."""
        top = {"page": os.fspath(self.page), "importance": self.importance, "warnings": self.warnings}
        figures: dict[str, Any] = as_json(self.figures)
        return top | figures

    def __repr__(self) -> str:
        lines = [*self._contents.sentences(), main_inputs(self.importance)]
        lines += [*(f"Warning: {warning}" for warning in self.warnings), *self.figures.notes]
        return "\n".join([*lines, f"The page is {self.page}"])

    def _repr_html_(self) -> str:
        contents = self._contents
        notes = [
            *contents.sentences(),
            main_inputs(self.importance),
            *self.figures.notes,
            f"The whole page is {self.page}.",
        ]
        return Summary(
            "What the policy does", headline=contents.headline(), alerts=contents.alerts(), notes=notes
        ).html()


def explain(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    data: Any = None,
    baseline: Any = None,
    scenarios: Any = None,
    out: str | os.PathLike[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    which: str | int = "best",
    max_steps: int | None = None,
    **settings: Any,
) -> Any:
    """Plays a policy beside its baselines, writes one page on what it does, and returns an Explanation.

    run, env, seed, which, max_steps, settings: as for `relive.evaluate`, whose episodes these are.
    data: a log to explain it by, which gives a LogExplanation. A run that had no environment uses its own.
    baseline: likewise. By default it is the run's own, or random play.
    scenarios: other arguments for the environment, by name, as in {"cold year": {"year": 2024}}.
    out: the page; by default explain.html in the run's folder.
    episodes: by default 100, or as few as 10 if they are long.
    """
    options = EvaluationSettings(seed=seed, max_steps=max_steps, **{} if episodes is None else {"episodes": episodes})
    if data is not None or (env is None and "env" not in settings and _has_only_a_log(run, which)):
        from relive.api.explain_log import explain_by_log  # loads Numba

        unusable = playing_arguments(env, options, baseline=baseline, scenarios=scenarios)
        return explain_by_log(run, data, which, out, settings | unusable)
    others = {name: (own, with_arguments(settings, own)) for name, own in read_scenarios(scenarios).items()}
    opened = functools.partial(open_session, run, env, which, options.max_steps)
    for _, given in others.values():
        with opened(given):  # so that a mistake shows before anything is played
            pass

    with opened(settings) as session:
        default = session.folder.given_path / PAGE_NAME if session.folder else Path(PAGE_NAME)
        path = output_path(default if out is None else out, as_option("out"), ".html", ".htm")
        if (table := session.policy._table) and (table.recodes_inputs or table.recodes_actions):
            raise ReliveError(f"This policy has a table's labels, so explain it by a log, with {as_option('data')}.")
        notes: list[str] = []
        baseline, has_lost_baseline = _own_baselines(session) if baseline is None else (baseline, False)
        baseline = by_short_names(named_baselines(baseline, session.env_batch.spaces))
        options = options.replace(episodes=usual_episodes(session)) if episodes is None else options
        study = Study(session, baseline, options)
        command = functools.partial(_command, run, env, which, options.seed, list(baseline.values()))
        figures = study.figures(functools.partial(command, settings))
    verdicts = []
    for name, (arguments, given) in others.items():
        with opened(given) as other:
            scenario = Study(other, baseline, options)
            titles = {1 + int(np.argmin(scenario.evaluation.returns)): f"The worst in the scenario {name}"}
            (worst,) = scenario.episodes(titles, study.traced, functools.partial(command, given))
        verdicts.append(dataclasses.replace(scenario.verdict(name, arguments), worst=worst))
        notes += [f"In the scenario {name}: {notice}" for notice in scenario.notices if notice not in figures.notes]

    figures = dataclasses.replace(figures, scenarios=verdicts, notes=[*figures.notes, *notes])
    page = Page(figures, study.evaluation, study.columns, study.states, has_lost_baseline)
    title = session.folder.path.resolve().name if session.folder else "A policy"
    html = page.html(title, f"What the policy from step {figures.step:,} does, on {page.count} of {session.env_words}")
    with atomic_output(path) as partial, reporting_write_errors(path):
        partial.write_bytes(html.encode())
    return Explanation(default if out is None else as_path(out, "out"), page)


def _has_only_a_log(run: Any, which: str | int) -> bool:
    folder = find_policy(run, which)[1] if isinstance(run, str | os.PathLike) else None
    stored = read_config(folder.config) if folder else {}
    return bool(stored.get("data", "none") != "none" and stored.get("env", "none") == "none")


def _own_baselines(session: EvalSession) -> tuple[list[Any], bool]:
    """Returns those that the run was trained with and that have names, and whether any has none."""
    stored = read_config(session.folder.config).get("baseline", []) if session.folder else []
    named = named_baselines(RunSettings.converted("baseline", stored), session.env_batch.spaces)
    return [by_short_names({name: one for name, one in named.items() if not is_unnamed(one)})], is_unnamed(named)


def _command(
    run: Any, env: Any, which: str | int, seed: int, baselines: list[Any], given: Given, episode: int, cap: int | None
) -> str:
    """Returns the shell's command that plays an episode again, or a Python call if an argument has no name."""
    source = env if env is None or isinstance(env, str) else import_paths.name_of(env)
    changes: Given = {}
    for name, value in given.items():
        changes |= flattened(value, f"{name}.") if isinstance(value, Entries) else {name: value}
    options: Given = {"episode": episode, "csv": f"episode_{episode}.csv"}
    options |= {
        name: one for name, one in dict(seed=seed, which=which, max_steps=cap).items() if one not in (0, "best", None)
    }
    if isinstance(run, Policy) or is_unnamed([source, *map(storable, changes.values())]):
        arguments = [Placeholder("policy") if isinstance(run, Policy) else run]
        arguments += [] if env is None else [env if isinstance(env, str) else Placeholder("env")]
        return as_command("eval", *arguments, **options, **dict.fromkeys(given, Placeholder("...")))
    with using_command_line():
        words = [as_command("eval", run, *filter(None, [source]), **options)]
        stored = stored_form(RunSettings, "baseline", baselines)
        words += [as_option("baseline", one) for one in stored if not is_unnamed(one)]
        return " ".join([*words, *(as_setting(name, value) for name, value in changes.items())])
