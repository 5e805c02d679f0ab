"""Reads the figures that a run saved: a grid world's values, a VAE's reconstructions and a reward machine."""

import base64
from typing import NamedTuple

from relive.core.errors import ReliveError
from relive.core.files import MALFORMED, load_state
from relive.core.run_dir import RunFolder
from relive.core.types import State
from relive.reporting.figures.reward_machine import machine_drawing
from relive.reporting.figures.value_map import value_map
from relive.reporting.formatting import counted


class ReportFigure(NamedTuple):
    """A figure of a run's page. `template` names the file that draws `drawing`."""

    title: str
    caption: str
    template: str
    drawing: object


def read_figures(folder: RunFolder) -> tuple[list[ReportFigure], list[str]]:
    """Returns the run's figures, and notes on any that cannot be shown."""
    if not folder.figures_file.is_file():
        return [], []
    try:
        saved = load_state(folder.figures_file, "exhibits")
        readers = {"grid": _value_map, "frames": _reconstructions, "logic": _reward_machine}
        return [read(saved[name]) for name, read in readers.items() if name in saved], []
    except (ReliveError, *MALFORMED) as error:
        return [], [f"The pictures in {folder.figures_file.name} are left out. {error}"]


def _value_map(grid: State) -> ReportFigure:
    return ReportFigure(
        title="Values and policy",
        caption="Each cell's greedy action and its value, by the last weights. Bluer is higher.",
        template="value_map.html",
        drawing=value_map(grid),
    )


def _reconstructions(frames: State) -> ReportFigure:
    from relive.reporting.figures.reconstructions import frames_png

    return ReportFigure(
        title="What the VAE keeps",
        caption="Above, frames from the run. Below, the VAE's reconstructions: the agent sees no more than these show.",
        template="reconstructions.html",
        drawing=base64.b64encode(frames_png(frames["real"], frames["decoded"])).decode(),
    )


def _reward_machine(machine: State) -> ReportFigure:
    episodes = counted(int(machine["episodes"]), "training episode")
    edges = "Each edge has its formula and reward" if "edges" in machine else "The edges are the transitions seen"
    return ReportFigure(
        title="Reward machine",
        caption=f"Each state shows the share of {episodes} that reached it. {edges}.",
        template="reward_machine.html",
        drawing=machine_drawing(machine),
    )
