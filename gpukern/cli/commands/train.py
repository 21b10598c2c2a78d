"""gpukern train."""

from typing import Any

import click

from gpukern.cli.kernel_options import gamma_option, kernel_options
from gpukern.cli.options import (
    INPUT,
    OUTPUT,
    alphabet_option,
    device_options,
    output_option,
    read_inputs,
    reading_options,
    seed_option,
)

_CHROMOSOME = "chromosome"


def _costs(text: str) -> list[float]:
    return list(map(float, text.split(",")))


def _folds(text: str) -> int | str:
    if text != _CHROMOSOME and not (text.isdecimal() and int(text) > 1):
        raise ValueError(f"{text!r} is neither a number from 2 nor {_CHROMOSOME}")
    return int(text) if text.isdecimal() else text


def _examples(options: dict[str, Any]) -> Any:
    """From the files and the options about their labels, which are taken out of `options`."""
    sequences, negatives, labels, alphabet = map(options.pop, ("sequences", "negatives", "labels", "alphabet"))
    regression, epsilon = options.pop("regression"), options.pop("epsilon")
    balanced, positive, weight = map(options.pop, ("balanced", "positive", "positive_weight"))
    if (negatives is None) == (labels is None):
        raise click.UsageError("Give either a file of positives and one of negatives, or one file and --labels.")
    if regression and (labels is None or balanced or positive is not None or weight is not None):
        raise click.UsageError("--regression needs --labels, and has no classes for --balanced or --positive.")
    if epsilon is not None and not regression:
        raise click.UsageError("--epsilon is for --regression.")

    from gpukern.formats import read_labels
    from gpukern.learn import Examples, join_examples

    batches = read_inputs(sequences, *[negatives] if negatives else [], alphabet=alphabet)
    batch, values = join_examples(*batches) if labels is None else (batches[0], read_labels(labels, batches[0]))
    if regression:
        return Examples.of_numbers(batch, values, 1, *[] if epsilon is None else [epsilon])
    examples = Examples.of_classes(batch, values, 1, "balanced" if balanced else None)
    return examples if positive is None and weight is None else examples.with_positive(positive, weight)


@click.command()
@click.argument("sequences", type=INPUT)
@click.argument("negatives", type=INPUT, required=False)
@click.option("--labels", type=INPUT, help="A label for each record of SEQUENCES, in order or by name.")
@click.option("--positive", metavar="LABEL", help="The class with positive scores.  [default: the one that sorts last]")
@kernel_options
@gamma_option
@click.option("--normalize/--no-normalize", default=True, help="Divide by each record's norm.")
@click.option(
    "-C",
    "costs",
    type=_costs,
    default="1",
    metavar="C,...",
    help="The cost of an error; lower it to regularise more. Of several, --folds chooses the best.",
)
@click.option("--balanced", is_flag=True, help="Give each class the same total weight.")
@click.option("--positive-weight", type=float, metavar="W", help="Multiply the positive class's C by this.")
@click.option("--regression", is_flag=True, help="Predict the labels as numbers.")
@click.option("--epsilon", type=float, help="In regression, the error that costs nothing.  [default: 0.1]")
@click.option(
    "--folds",
    type=_folds,
    metavar="N|chromosome",
    help="Cross-validate, and print each fold's ROC and PR AUC, or its correlation.",
)
@click.option(
    "--groups", type=INPUT, metavar="FILE|chromosome", help="Each record's group, which --folds N keeps in one fold."
)
@click.option(
    "--held-out", type=OUTPUT, metavar="FILE", help="Write each record's score from the fit that left it out."
)
@seed_option("The same seed gives the same folds.")
@click.option("--tol", type=float, default=1e-4, help="Stop at this relative error.")
@click.option("--max-iter", type=int, default=100_000, help="Stop, with a warning, after this many iterations.")
@alphabet_option
@reading_options
@output_option("The model: model.npz, or model.txt for LS-GKM's format. With --folds it may be left out.")
@device_options
def command(folds: int | str | None, groups: str | None, seed: int, output: str | None, **options: Any) -> None:
    """Train a support-vector machine, without the kernel's matrix.

    SEQUENCES holds the positives (class 1) if NEGATIVES (class 0) is given, and otherwise all records.
    """
    if output == ("-" if folds else None):
        raise click.UsageError("Give a file for the model with -o.")
    if options["held_out"] == "-":
        raise click.UsageError("--held-out needs a file, since the folds' measures go to standard output.")
    if groups and not isinstance(folds, int):
        raise click.UsageError("--groups needs --folds with a number.")
    examples = _examples(options)

    from gpukern.formats import read_labels
    from gpukern.learn import train_model
    from gpukern.sequences import chromosomes_of

    assigned = None
    if _CHROMOSOME in (folds, groups):
        assigned = chromosomes_of(examples.batch)
    elif groups:
        assigned = read_labels(groups, examples.batch)
    if isinstance(folds, int):
        assigned = examples.folds(folds, seed, groups=assigned)
    if found := train_model(examples, out=output, folds=assigned, **options):
        found.write_measures()
