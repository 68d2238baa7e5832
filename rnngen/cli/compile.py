"""Write a spec's kernels as C: DIR/NAME.c and DIR/NAME.h.

The two files build alone, as C99, and take the weights as an argument, so that a C program can train. The
header describes each function. For a model that is already trained, use `rnngen export`.

  rnngen compile lstm -D nh=20 --dtype float32 -o out
  cc -O2 -march=native -c out/lstm.c
"""

import argparse
from pathlib import Path

from rnngen import files
from rnngen.cli import options
from rnngen.codegen.variant import KERNELS, Variant
from rnngen.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser)
    options.add_dtype(parser)
    parser.add_argument(
        "--batch",
        action="store_true",
        help="run sequences side by side in a vector's lanes: faster for many of one length; has no jacobian",
    )
    parser.add_argument(
        "--kernels",
        nargs="+",
        choices=KERNELS,
        metavar="KERNEL",
        help=f"some of {', '.join(KERNELS)} (default: all). hvp is the Hessian times a vector, and gnvp the "
        "Gauss-Newton matrix times one",
    )
    parser.add_argument("--name", help="names the files and prefixes the symbols (default: the spec's name)")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="made if missing")


def run(arguments: argparse.Namespace) -> int:
    from rnngen.codegen.kernels.source import MARK, generate
    from rnngen.export.names import check_name

    spec = options.load_spec(arguments)
    name = check_name(spec.name if arguments.name is None else arguments.name)
    variant = Variant(arguments.dtype, _kernels(arguments.kernels, arguments.batch), arguments.batch)
    code, header = (arguments.output / f"{name}.{end}" for end in "ch")
    for path in (code, header):
        files.require_generated(path, MARK, "from rnngen compile")
    source = generate(spec, variant, name)
    texts = {code: source.code, header: source.header}
    files.write_together(texts)
    print(*texts, sep="\n")
    return 0


def _kernels(asked: list[str] | None, batch: bool) -> tuple[str, ...]:
    possible = [kernel for kernel in KERNELS if not (batch and kernel == "jacobian")]
    if not set(asked or ()) <= set(possible):
        raise OptionError(
            "the --batch layout has no jacobian: compile it without --batch, under another --name"
        )
    return tuple(kernel for kernel in possible if not asked or kernel in asked)
