"""The options that describe a string kernel."""

import functools
from collections.abc import Callable
from typing import Any

import click

import gpukern as gk
from gpukern.cli.options import together

# Each kernel's class, and the options that it takes, by their names in Python and on the command line.
_KERNELS = {
    "mismatch": ("Mismatch", {"k", "m"}),
    "spectrum": ("Spectrum", {"k"}),
    "gapped": ("Gapped", {"length", "k", "max_mismatches"}),
    "estimated": ("EstimatedLmer", {"length", "k", "max_mismatches"}),
    "distance": ("DistanceKernel", {"k", "weights"}),
}
_FLAGS = {"k": "-k", "m": "-m", "length": "-l", "max_mismatches": "-d", "weights": "--weights"}


def _numbers(text: str) -> list[float]:
    return [int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in text.split(",")]


def _make_kernel(name: str, both_strands: bool, given: dict[str, Any]) -> Any:
    class_name, takes = _KERNELS[name]
    given = {option: value for option, value in given.items() if value is not None}
    if name == "mismatch":
        given.setdefault("m", 0)
    for option in given.keys() - takes:
        others = " or ".join(other for other, (_, options) in _KERNELS.items() if option in options)
        raise click.UsageError(f"{_FLAGS[option]} is for --kernel {others}, not {name}.")
    for option in takes - given.keys() - {"max_mismatches"}:
        raise click.UsageError(f"--kernel {name} needs {_FLAGS[option]}.")
    return getattr(gk, class_name)(**given, both_strands=both_strands)


method_option = click.option(
    "--method", default="auto", help="auto, table, dense, trie or planes; all give the same values."
)


def kernel_options(command: Callable[..., Any], optional: bool = False) -> Callable[..., Any]:
    """Adds the options to a command, which receives the string kernel as `kernel`: None if optional and left out."""

    @functools.wraps(command)
    def with_kernel(kernel: str, both_strands: bool, **others: Any) -> Any:
        given = {option: others.pop(option) for option in _FLAGS}
        absent = optional and kernel == "mismatch" and not both_strands and not any(given.values())
        return command(kernel=None if absent else _make_kernel(kernel, both_strands, given), **others)

    return together(
        click.option("--kernel", type=click.Choice(list(_KERNELS)), default="mismatch", help="The string kernel."),
        click.option("-k", type=int, help="Letters in a k-mer; those read, in a gapped one."),
        click.option("-m", type=int, help="Mismatches allowed (mismatch).  [default: 0]"),
        click.option("-l", "--length", type=int, help="Letters in a window (gapped, estimated)."),
        click.option(
            "-d", "--max-mismatches", type=int, help="Leave out windows that differ more (gapped, estimated)."
        ),
        click.option("--weights", type=_numbers, metavar="W,...", help="For Hamming distance 0, 1, ... (distance)."),
        click.option("--both-strands", is_flag=True, help="Also match the reverse complement (DNA)."),
    )(with_kernel)
