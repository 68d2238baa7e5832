"""Compare hybrid and Moller's scaled conjugate gradients on two generated tasks.

Both methods train small recurrent networks from the same weights, on a nonlinear plant and on the Lorenz
series. It prints their final errors and which one wins, and draws their error curves. The defaults take
about 15 seconds.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=20, metavar="N", help="starts per task (default: 20)")
    parser.add_argument(
        "--epochs", type=int, default=1000, metavar="N", help="epochs per run (default: 1000)"
    )
    parser.add_argument("--all", action="store_true", help="run Example 3 on the GRNN and the FRNN too")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo.png"),
        metavar="PICTURE",
        help="where the error curves go: .png, .svg or .pdf (default: demo.png)",
    )


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from rnngen.demo.comparison import compare
    from rnngen.demo.picture import draw
    from rnngen.demo.table import table
    from rnngen.demo.tasks import chapter_tasks
    from rnngen.optim.options import count
    from rnngen.pictures import picture_format

    seeds, epochs = count("--seeds", arguments.seeds), count("--epochs", arguments.epochs)
    picture_format(arguments.output)  # Refuse a bad name before the work, not after.
    tasks = chapter_tasks(arguments.all)
    comparisons = []
    with tqdm(total=2 * seeds * len(tasks), unit="run", leave=False) as bar:
        for task in tasks:
            bar.set_description(task.title)
            comparisons.append(compare(task, seeds, epochs, bar.update))
    print(table(comparisons))
    draw(comparisons, arguments.output)
    print(f"\nThe error curves are in {arguments.output}")
    return 0
