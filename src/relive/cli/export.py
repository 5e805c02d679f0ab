"""`relive export`: writes a policy as an ONNX file."""

import argparse
from typing import Any

from relive.cli.evaluate import add_policy_arguments
from relive.cli.output import Output


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("export", help="write a policy as one ONNX file, for onnxruntime alone")
    add_policy_arguments(parser)
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    parser.add_argument(
        "--out-of-range", action="store_true", help="add an output that flags inputs outside what training saw"
    )
    parser.set_defaults(command=_export)


def _export(arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.export import export

    result = export(arguments.run, arguments.out, which=arguments.which, out_of_range=arguments.out_of_range)
    output.data = {
        "out": arguments.out,
        "step": result.step,
        "inputs": result.inputs,
        "outputs": result.outputs,
        "notes": result.notes,
        "description": result.description,
    }
    output.lines = [str(result)]
