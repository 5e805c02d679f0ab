"""`relive play`."""

import argparse
from typing import Any

from relive.cli.evaluate import add_playing_arguments, env_and_settings
from relive.cli.output import Output


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("play", help="show a run's policy in a window, or as a video")
    add_playing_arguments(parser, "5 in a window, 1 in a video")
    parser.add_argument("--video", metavar="FILE", help="write an .mp4 or a .gif, which needs no screen")
    parser.add_argument("--fps", metavar="N", help="steps shown each second (default: the environment's own, or 30)")
    parser.set_defaults(command=_play)


def _play(arguments: argparse.Namespace, output: Output) -> None:
    from relive.evaluation.play import ShowSettings, show

    env, given = env_and_settings(arguments)
    asked = ShowSettings(**{name: getattr(arguments, name) for name in ShowSettings.describe()})
    shown = show(arguments.run, env, arguments.which, asked, arguments.video, given)

    output.data = {
        "returns": [ending.total_reward for ending in shown.endings],
        "lengths": [ending.step for ending in shown.endings],
        "capped": sum(ending.capped for ending in shown.endings),
        "max_steps": shown.max_steps,
        "fps": shown.fps,
        "video": arguments.video,
    }
    for ending in shown.endings:
        cut = " It was cut off there; --max-steps sets this cap." if ending.capped else ""
        output.lines.append(
            f"Episode {ending.episode}: return {ending.total_reward:.6g} in {ending.step:,} steps.{cut}"
        )
    if shown.was_closed:
        output.lines.append("The window was closed.")
    if arguments.video:
        output.lines.append(f"Wrote {arguments.video}, at {shown.fps:g} steps a second.")
