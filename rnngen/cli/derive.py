"""Print a spec's derived recursions: the gradient, Psi_v, H v and the Gauss-Newton product.

They are printed from the program that is compiled. The LaTeX is a whole document.

example: rnngen derive grnn --format latex > grnn.tex
"""

import argparse

from rnngen.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_spec(parser)
    parser.add_argument(
        "--format",
        choices=("text", "latex"),
        default="text",
        help="plain text (the default), or a file for pdflatex",
    )


def run(arguments: argparse.Namespace) -> int:
    spec = options.load_spec(arguments)

    from rnngen.derive.listing.notation import LATEX, TEXT
    from rnngen.derive.listing.page import page

    print(page(spec, LATEX if arguments.format == "latex" else TEXT), end="")
    return 0
