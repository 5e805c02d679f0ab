"""`relive play`: shows a policy in a window, or writes a video of it."""

import argparse
from typing import Any

from relive.cli.evaluate import add_playing_arguments, env_and_settings
from relive.cli.output import Output


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("play", help="show a run's policy in a window, or as a video")
    add_playing_arguments(parser, "5 in a window, 1 in a video")
    parser.add_argument("--episode", metavar="N", help="show the episode of this number, as eval counts them")
    parser.add_argument("--video", metavar="FILE", help="write an .mp4 or a .gif, which needs no screen")
    parser.add_argument("--fps", metavar="N", help="steps shown each second (default: the environment's own, or 30)")
    parser.set_defaults(command=_play)


def _play(arguments: argparse.Namespace, output: Output) -> None:
    from relive.evaluation.play import PlaySettings, play_policy

    env, given = env_and_settings(arguments)
    options = PlaySettings(**{name: getattr(arguments, name) for name in PlaySettings.describe()})
    result = play_policy(arguments.run, env, options, which=arguments.which, video=arguments.video, given=given)

    output.data = {
        "returns": [ending.total_reward for ending in result.endings],
        "lengths": [ending.step for ending in result.endings],
        "capped": sum(ending.capped for ending in result.endings),
        "max_steps": result.max_steps,
        "fps": result.fps,
        "video": arguments.video,
    }
    for ending in result.endings:
        cut = " It was cut off there; --max-steps sets this cap." if ending.capped else ""
        output.lines.append(
            f"Episode {ending.episode}: return {ending.total_reward:.6g} in {ending.step:,} steps.{cut}"
        )
    if result.was_closed:
        output.lines.append("The window was closed.")
    if arguments.video:
        output.lines.append(f"Wrote {arguments.video}, at {result.fps:g} steps a second.")
