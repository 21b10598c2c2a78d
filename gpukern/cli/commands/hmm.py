"""gpukern hmm: score, decode, posterior, fit, sample and profile."""

import os
from contextlib import ExitStack
from typing import Any

import click

from gpukern.cli.options import (
    INPUT,
    MODEL,
    OUTPUT,
    alphabet_option,
    device_options,
    output_option,
    read_input,
    reading_options,
    state_names,
    together,
)

_model = click.argument("model", type=MODEL)
_sequences = together(click.argument("sequences", type=INPUT), reading_options)
_seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same result."
)


def _states_option(help: str) -> Any:
    return click.option("--states", multiple=True, metavar="NAME,...", help=help)


def _open(source: str, sequences: str) -> tuple[Any, Any]:
    from gpukern.hmm import load_model

    model = load_model(source)
    return model, read_input(sequences, model.alphabet)


def _summarise(done: str, batch: Any, device: Any, more: str = "") -> None:
    from gpukern.report import logger

    logger.info("%s %s, on %s%s", done, batch.summary(), device, more)


@click.group()
def command() -> None:
    """Score, decode and train hidden Markov models.

    MODEL is a JSON file or a built-in model: casino, cpg, semi-casino, semi-cpg, dna-background or
    protein-background.
    """


@command.command()
@_model
@_sequences
@click.option("--against", type=MODEL, metavar="MODEL", help="Add the log-odds against this model.")
@output_option()
@device_options
def score(model: str, sequences: str, against: str | None, output: str | None, **where: Any) -> None:
    """Each record's log-likelihood, as TSV."""
    from gpukern.hmm import load_model, outputs

    null = None if against is None else load_model(against)
    loaded, batch = _open(model, sequences)
    _summarise("scored", batch, outputs.write_scores(output, batch, loaded, null, **where))


@command.command()
@_model
@_sequences
@click.option(
    "--method",
    type=click.Choice(["viterbi", "posterior"]),
    default="viterbi",
    help="The best path, or the best state at each position.",
)
@click.option("--format", "form", type=click.Choice(["bed", "paths"]), default="bed", help="Segments, or every state.")
@_states_option("BED of just the stretches in any of these states.")
@click.option("--join-tied", is_flag=True, help="In BED, count tied states as the first of their group.")
@output_option()
@device_options
def decode(
    model: str, sequences: str, method: str, form: str, states: tuple[str, ...], join_tied: bool,
    output: str | None, **where: Any,
) -> None:  # fmt: skip
    """The state of each symbol, as BED or as paths. BED leaves out long runs of unknown letters."""
    from gpukern.formats import output_format
    from gpukern.hmm import LEAST_GAP, PATH_FORMATS, state_indices

    if form == "paths" and (states or join_tied):
        raise click.UsageError("--states and --join-tied shape BED, so they do not go with --format paths")
    output_format(output, *(PATH_FORMATS if form == "paths" else [".bed"]))
    loaded, batch = _open(model, sequences)
    state_indices("states", chosen := state_names(states, loaded), loaded.states)  # Before the work.
    decoding = (loaded.viterbi if method == "viterbi" else loaded.posterior_decode)(batch, **where)
    if form == "paths":
        decoding.write_paths(output)
    else:
        decoding.write_bed(output, chosen or None, join_tied)
    in_gaps = decoding.gaps.lengths.sum() * (form == "bed")
    skipped = f"; left out {in_gaps:,} unknown letters in runs of {LEAST_GAP} or more"
    _summarise("decoded", batch, decoding.device, skipped if in_gaps else "")


@command.command()
@_model
@_sequences
@_states_option("bedGraph of the probability of any of these states.")
@output_option()
@device_options
def posterior(model: str, sequences: str, states: tuple[str, ...], output: str | None, **where: Any) -> None:
    """Each state's probability at each position, as TSV or bedGraph."""
    from gpukern.hmm import outputs

    loaded, batch = _open(model, sequences)
    if states:
        device = outputs.write_bedgraph(output, batch, loaded, state_names(states, loaded), **where)
    else:
        device = outputs.write_posteriors(output, batch, loaded, **where)
    _summarise("posteriors of", batch, device)


@command.command()
@click.argument("model")  # Not a MODEL: the output may take its place.
@_sequences
@click.option("--labels", type=INPUT, help="Count from these known paths: BED, or a path file.")
@click.option("--background", metavar="STATE", help="The state of positions that no BED row covers.")
@click.option("--method", type=click.Choice(["baum-welch", "viterbi"]), default="baum-welch")
@click.option(
    "--pseudocount",
    type=float,
    help="Added to the count of each probability that is not zero.  [default: one count a row, shared as in MODEL]",
)
@click.option("--max-iter", type=click.IntRange(min=1), default=100, help="The most iterations of a run.")
@click.option("--tol", default=1e-6, help="Stop when an iteration gains less than this for each symbol.")
@click.option(
    "--restarts",
    type=click.IntRange(min=0),
    help="More runs, from random probabilities.  [default: 4 if MODEL is a number, else 0]",
)
@_seed_option
@click.option("--order", type=click.IntRange(min=0), help="If MODEL is a number: the order of the emissions.")
@alphabet_option
@output_option()
@device_options
def fit(
    model: str, sequences: str, labels: str | None, background: str | None, restarts: int | None,
    order: int | None, alphabet: str | None, output: str | None, **options: Any,
) -> None:  # fmt: skip
    """Train MODEL, or a random model if MODEL is a number of states. Writes JSON."""
    from gpukern.formats import writing
    from gpukern.hmm import HMM, load_model, read_labels, storage

    is_number = model.isdecimal() and not os.path.isfile(model)
    if not is_number and (order is not None or alphabet is not None):
        raise click.UsageError("a model has its own --order and --alphabet; they go with a number of states")
    if background is not None and labels is None:
        raise click.UsageError("--background goes with --labels")
    start: Any = None if is_number else load_model(model)
    batch = read_input(sequences, alphabet if is_number else start.alphabet)
    start = start or HMM.random(int(model), batch.alphabet, order or 0, options["seed"])
    paths = None if labels is None else read_labels(labels, batch, start.states, background)
    restarts = 4 * is_number if restarts is None else restarts
    with writing(output, ".json") as stream:
        fitted = start.fit(batch, paths, restarts=restarts, **options)
        stream.write(storage.to_json(fitted).encode())
    objective = "".join(f"; objective {value:.6f}" for value in fitted.history[-1:])
    _summarise("fitted to", batch, fitted.device, f": {fitted.stop_reason}{objective}")


@command.command()
@_model
@click.option("-n", "--number", type=click.IntRange(min=1), default=1, help="How many sequences.")
@click.option("-l", "--length", type=click.IntRange(min=0), help="Their length, unless the model has an end.")
@click.option("--paths", "paths_file", type=OUTPUT, help="Write their paths here.")
@_seed_option
@output_option()
def sample(model: str, number: int, length: int | None, paths_file: str | None, seed: int, output: str | None) -> None:
    """Random sequences, as FASTA."""
    from gpukern.formats import writing
    from gpukern.hmm import load_model, outputs
    from gpukern.report import logger

    if paths_file == (output or "-") == "-":
        raise click.UsageError("the sequences and their --paths need different files")
    loaded = load_model(model)
    batch, paths = loaded.sample(number, length, seed)
    with ExitStack() as files:
        if paths_file is not None:
            outputs.write_paths(
                files.enter_context(writing(paths_file, *outputs.PATH_FORMATS)), batch, paths, loaded.states
            )
        outputs.write_fasta(files.enter_context(writing(output, ".fa")), batch)
    logger.info("sampled %s", batch.summary())


@command.command()
@click.argument("alignment", type=INPUT)
@alphabet_option
@output_option()
def profile(alignment: str, alphabet: str | None, output: str | None) -> None:
    """A profile HMM from an alignment: Stockholm, aligned FASTA, A2M, A3M, Clustal or PHYLIP. Writes JSON.

    Score it --against protein-background or dna-background.
    """
    from gpukern.hmm import HMM
    from gpukern.report import counted, logger

    model = HMM.from_alignment(alignment, alphabet)
    model.save(output or "-")
    logger.info("a profile of %s, alphabet %s", counted(len(model.silent), "match column"), model.alphabet)
