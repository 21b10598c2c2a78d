"""gpukern train."""

from typing import Any

import click

from gpukern.cli.kernel_options import kernel_options
from gpukern.cli.options import INPUT, alphabet_option, device_options, output_option, read_inputs, reading_options


@click.command()
@click.argument("sequences", type=INPUT)
@click.argument("negatives", type=INPUT, required=False)
@click.option("--labels", type=INPUT, help="A label for each record of SEQUENCES, in order or by name.")
@click.option("--positive", metavar="LABEL", help="The class with positive scores.  [default: the one that sorts last]")
@kernel_options
@click.option("--normalize/--no-normalize", default=True, help="Divide by each record's norm.")
@click.option("-C", "cost", type=float, default=1.0, help="The cost of an error; lower it to regularise more.")
@click.option("--balanced", is_flag=True, help="Give each class the same total weight.")
@click.option("--regression", is_flag=True, help="Predict the labels as numbers.")
@click.option("--epsilon", type=float, help="In regression, the error that costs nothing.  [default: 0.1]")
@click.option("--folds", type=click.IntRange(min=2), help="Cross-validate, and print each fold's AUC or correlation.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same folds.")
@click.option("--tol", type=float, default=1e-4, help="Stop at this relative error.")
@click.option("--max-iter", type=int, default=100_000, help="Stop, with a warning, after this many iterations.")
@alphabet_option
@reading_options
@output_option("The model file, such as model.npz. With --folds it may be left out.")
@device_options
def command(
    sequences: str, negatives: str | None, labels: str | None, positive: str | None, cost: float, balanced: bool,
    regression: bool, epsilon: float | None, folds: int | None, seed: int, alphabet: str | None, output: str | None,
    **options: Any,
) -> None:  # fmt: skip
    """Train a support-vector machine, without the kernel's matrix.

    SEQUENCES holds the positives (class 1) if NEGATIVES (class 0) is given, and otherwise all records.
    """
    if (negatives is None) == (labels is None):
        raise click.UsageError("Give either a file of positives and one of negatives, or one file and --labels.")
    if regression and (labels is None or balanced or positive is not None):
        raise click.UsageError("--regression needs --labels, and has no classes for --balanced or --positive.")
    if epsilon is not None and not regression:
        raise click.UsageError("--epsilon is for --regression.")
    if output == ("-" if folds else None):
        raise click.UsageError("Give a file for the model with -o.")

    from contextlib import nullcontext

    from gpukern.formats import read_labels, writing
    from gpukern.learn import Examples, Trainer, join_examples, write_folds
    from gpukern.report import logger

    batches = read_inputs(sequences, *[negatives] if negatives else [], alphabet=alphabet)
    batch, values = join_examples(*batches) if labels is None else (batches[0], read_labels(labels, batches[0]))
    if regression:
        examples = Examples.of_numbers(batch, values, cost, *[] if epsilon is None else [epsilon])
    else:
        examples = Examples.of_classes(batch, values, cost, "balanced" if balanced else None)
    if positive is not None:
        examples = examples.with_positive(positive)
    # The folds are made and the file is opened first, so that a mistake shows before the work.
    assigned = None if folds is None else examples.folds(folds, seed)
    with nullcontext() if output is None else writing(output, ".npz") as model_file:
        trainer = Trainer(examples, fits=(folds or 0) + (output is not None), **options)
        if model_file is not None:
            trainer.fit().write(model_file)
    if assigned is not None:
        write_folds(examples.measure, trainer.cross_validate(assigned))
    logger.info(
        "trained on %s, on %r, in %d iterations: %s", batch.summary(), trainer.device, trainer.iterations, examples
    )
