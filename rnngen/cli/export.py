"""Write a trained model as C: DIR/NAME.c and DIR/NAME.h, with a self-test and a CMake file.

The weights and the scaling are constants, and the caller owns the state. It prints flash, RAM and operations
per step, and for float32 the drift from float64.

example: rnngen export plant.rnn --dtype float32 -o out
"""

import argparse
import re
from pathlib import Path

_LEARNING = {
    "rate": "rtrl: the learning rate (default: a gentle one, from the model's slopes)",
    "p": "ekf: the weights' first variance (default: 0.001)",
    "q": "ekf: process noise, which keeps the filter tracking (default: 0)",
    "r": "ekf: the scaled targets' noise variance (default: 1)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a file that `rnngen fit` saved")
    parser.add_argument("--name", help="names the files and prefixes the symbols (default: MODEL's stem)")
    parser.add_argument("--dtype", choices=("float64", "float32"), help="default: the model's")
    parser.add_argument(
        "--jacobians", action="store_true", help="add the step's derivatives by state and input"
    )
    parser.add_argument("--learn", choices=("rtrl", "ekf"), help="add a learner that goes on from the model")
    for name, about in _LEARNING.items():
        parser.add_argument(f"--{name}", metavar="X", type=float, help=about)
    parser.add_argument("--data", metavar="FILE", help="typical inputs, for the self-test and the drift")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="made if missing")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.fitting import load

    model, name, u = load(arguments.model), arguments.name, None
    if name is None:
        name = re.sub(r"[^A-Za-z0-9]+", "_", arguments.model.stem).strip("_")[:50]
        name = name if name[:1].isalpha() else f"model_{name}".strip("_")
    if arguments.data is not None:
        from rnngen.data import read_records

        records = read_records(arguments.data, model.input_names, model.output_names, outputs_optional=True)
        u = [record.u for record in records]
    options = {option: x for option in _LEARNING if (x := getattr(arguments, option)) is not None}
    report = model.export(
        arguments.output,
        name,
        arguments.dtype,
        jacobians=arguments.jacobians,
        learn=arguments.learn,
        u=u,
        **options,
    )
    print(report)
    return 0
