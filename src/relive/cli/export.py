"""`relive export`."""

import argparse
from typing import Any

from relive.cli.evaluate import add_policy_arguments
from relive.cli.output import Output


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a policy as one ONNX file, for onnxruntime alone")
    add_policy_arguments(parser)
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    parser.set_defaults(command=_export)


def _export(arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.export import export

    done = export(arguments.run, arguments.out, arguments.which)
    output.data = {"out": arguments.out, "step": done.step, "inputs": done.inputs, "outputs": done.outputs}
    output.lines = [f"Wrote the policy from step {done.step:,} to {arguments.out}."]
    for side, ports in (("input ", done.inputs), ("output", done.outputs)):
        for port in ports:
            output.lines.append(f"  {side} {port['name']}: {port['dtype']} [{', '.join(map(str, port['shape']))}]")
    output.data["notes"] = done.notes
    output.lines += done.notes
