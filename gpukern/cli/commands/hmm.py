"""gpukern hmm: score, decode, posterior, fit, sample and profile."""

import os
from typing import Any

import click

from gpukern.cli.options import (
    INPUT,
    MODEL,
    OUTPUT,
    alphabet_option,
    device_options,
    output_option,
    reading_choices,
    reading_option,
    reading_options,
    seed_option,
    state_names,
    states_option,
    together,
)

_model = click.argument("model", type=MODEL)
_records = together(
    click.argument("records", type=INPUT, nargs=-1, required=True),
    reading_options,
    reading_option("tracks", metavar="TITLE,...", help="The columns of numbers, by title or by number from 1."),
    reading_option(
        "bin-size",
        type=click.IntRange(min=1),
        metavar="BP",
        help="Average rows over bins this wide.  [default: as wide as the rows allow; 200 for ChromHMM's files]",
    ),
    reading_option(
        "uncovered",
        type=click.Choice(["missing", "zero", "skip"]),
        help="What lies between rows.  [default: missing between bins, skip between sites]",
    ),
)
_seed_option = seed_option("The same seed gives the same result.")


def _read(records: tuple[str, ...], model: Any = None, **choices: Any) -> Any:
    from gpukern.hmm import read_records

    choices |= reading_choices()
    return read_records(records, model, **choices | {"tracks": choices["tracks"] and choices["tracks"].split(",")})


def _open(source: str, records: tuple[str, ...]) -> tuple[Any, Any]:
    from gpukern.hmm import load_model

    model = load_model(source)
    return model, _read(records, model)


def _summarise(done: str, batch: Any, device: Any, more: str = "") -> None:
    from gpukern.report import logger

    logger.info("%s %s, on %s%s", done, batch.summary(), device, more)


@click.group()
def command() -> None:
    """Score, decode and train hidden Markov models.

    MODEL is a JSON file or a built-in model: casino, cpg, semi-casino, semi-cpg, dna-background or
    protein-background. RECORDS is a file of sequences or, if the model emits numbers, any number of tables,
    bedGraph files or ChromHMM's binary files.
    """


@command.command()
@_model
@_records
@click.option("--against", type=MODEL, metavar="MODEL", help="Add the log-odds against this model.")
@output_option()
@device_options
def score(model: str, records: tuple[str, ...], against: str | None, output: str | None, **where: Any) -> None:
    """Each record's log-likelihood, as TSV."""
    from gpukern.hmm import load_model, write_scores

    null = None if against is None else load_model(against)
    loaded, batch = _open(model, records)
    _summarise("scored", batch, write_scores(output, loaded, batch, null, **where))


@command.command()
@_model
@_records
@click.option(
    "--method",
    type=click.Choice(["viterbi", "posterior"]),
    default="viterbi",
    help="The best path, or the best state at each position.",
)
@click.option("--format", "form", type=click.Choice(["bed", "paths"]), default="bed", help="Segments, or every state.")
@states_option("BED of just the stretches in any of these states.")
@click.option("--join-tied", is_flag=True, help="In BED, count tied states as the first of their group.")
@output_option()
@device_options
def decode(
    model: str, records: tuple[str, ...], method: str, form: str, states: tuple[str, ...], join_tied: bool,
    output: str | None, **where: Any,
) -> None:  # fmt: skip
    """The state of each symbol, as BED or as paths. BED leaves out long runs of unknown letters."""
    from gpukern.formats import output_format
    from gpukern.hmm import LEAST_GAP, PATH_FORMATS, write_segments

    if form == "paths" and (states or join_tied):
        raise click.UsageError("--states and --join-tied shape BED, so they do not go with --format paths")
    output_format(output, *(PATH_FORMATS if form == "paths" else [".bed"]))
    loaded, batch = _open(model, records)
    if form == "paths":
        decoding = (loaded.viterbi if method == "viterbi" else loaded.posterior_decode)(batch, **where)
        decoding.write_paths(output)
        return _summarise("decoded", batch, decoding.device)
    device, gaps = write_segments(output, loaded, batch, state_names(states, loaded), join_tied, method=method, **where)
    unknown = "unknown letters" if loaded.alphabet else "missing positions"
    skipped = f"; left out {gaps.lengths.sum():,} {unknown} in runs of {LEAST_GAP} or more"
    _summarise("decoded", batch, device, skipped if len(gaps.records) else "")


@command.command()
@_model
@_records
@states_option("bedGraph of the probability of any of these states.")
@output_option()
@device_options
def posterior(model: str, records: tuple[str, ...], states: tuple[str, ...], output: str | None, **where: Any) -> None:
    """Each state's probability at each position, as TSV or bedGraph."""
    from gpukern.hmm import write_posteriors

    loaded, batch = _open(model, records)
    device = write_posteriors(output, loaded, batch, state_names(states, loaded), **where)
    _summarise("posteriors of", batch, device)


@command.command()
@click.argument("model")  # Not a MODEL: the output may take its place.
@_records
@click.option("--labels", type=INPUT, help="Count from these known paths: BED, or a path file.")
@click.option("--background", metavar="STATE,...", help="The state, or states, of what no BED row covers.")
@click.option("--partial", is_flag=True, help="Leave unlabelled what no BED row covers.")
@click.option("--frozen", metavar="NAME,...", help="Keep these as they are, such as start,transitions or emissions.")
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
@click.option(
    "--family",
    type=click.Choice(["categorical", "gaussian", "poisson", "gamma-poisson", "bernoulli"]),
    help="If MODEL is a number: what its states emit.  [default: chosen from the input]",
)
@alphabet_option
@output_option()
@device_options
def fit(
    model: str, records: tuple[str, ...], frozen: str | None, order: int | None, family: str | None,
    alphabet: str | None, output: str | None, **options: Any,
) -> None:  # fmt: skip
    """Train MODEL, or a new model if MODEL is a number of states. Writes JSON."""
    from gpukern.formats import writing
    from gpukern.hmm import fit_model, to_json

    is_number = model.isdecimal() and not os.path.isfile(model)
    if not is_number and (order, alphabet, family) != (None, None, None):
        raise click.UsageError("a model has its own --order, --alphabet and --family; they go with a number of states")
    if (options["background"] is not None or options["partial"]) and options["labels"] is None:
        raise click.UsageError("--background and --partial go with --labels")
    start, batch = (
        (int(model), _read(records, family=family, alphabet=alphabet)) if is_number else _open(model, records)
    )
    with writing(output, ".json") as stream:  # A file that cannot be written is refused before the work.
        kept = frozen.split(",") if frozen else ()
        fitted = fit_model(start, batch, family=family, order=order or 0, frozen=kept, **options)
        stream.write(to_json(fitted).encode())
    objective = "".join(f"; objective {value:.6f}" for value in fitted.history[-1:])
    size = f"; {fitted.family.name} emissions, {fitted.n_parameters:,} parameters"
    _summarise("fitted to", batch, fitted.device, f": {fitted.stop_reason}{objective}{size}")


@command.command()
@_model
@click.option("-n", "--number", type=click.IntRange(min=1), default=1, help="How many sequences.")
@click.option("-l", "--length", type=click.IntRange(min=0), help="Their length, unless the model has an end.")
@click.option("--paths", "paths_file", type=OUTPUT, help="Write their paths here.")
@_seed_option
@output_option()
def sample(model: str, number: int, length: int | None, paths_file: str | None, seed: int, output: str | None) -> None:
    """Random sequences as FASTA, or random numbers as a table."""
    from gpukern.hmm import load_model, write_sample
    from gpukern.report import logger

    if paths_file == (output or "-") == "-":
        raise click.UsageError("the sequences and their --paths need different files")
    batch = write_sample(output, load_model(model), number, length, seed, paths_file)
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
