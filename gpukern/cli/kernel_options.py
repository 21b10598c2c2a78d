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
    "estimated-full": ("EstimatedLmer", {"length", "k", "max_mismatches"}),
    "distance": ("DistanceKernel", {"k", "weights"}),
}
_FLAGS = {"k": "-k", "m": "-m", "length": "-l", "max_mismatches": "-d", "weights": "--weights"}
_KEYWORDS = "both_strands", "center_weights"  # Every string kernel takes these.
_PRESETS = {"lsgkm": {"kernel": "estimated", "length": 11, "k": 7, "max_mismatches": 3, "both_strands": True}}


def _numbers(text: str) -> list[float]:
    return [int(word) if word.strip().lstrip("+-").isdecimal() else float(word) for word in text.split(",")]


def _make_kernel(preset: str | None, options: dict[str, Any]) -> Any:
    """A preset fills in the options that are left out, as far as the string kernel takes them."""
    options = {option: value for option, value in options.items() if value is not None}
    filled: dict[str, Any] = _PRESETS.get(str(preset), {"kernel": "mismatch"}) | options
    name = filled["kernel"]
    class_name, takes = _KERNELS[name]
    given = {option: filled[option] for option in _FLAGS if option in options or option in takes & filled.keys()}
    if name == "mismatch":
        given.setdefault("m", 0)
    for option in given.keys() - takes:
        *most, last = (other for other, (_, options) in _KERNELS.items() if option in options)
        others = f"{', '.join(most)} or {last}" if most else last
        raise click.UsageError(f"{_FLAGS[option]} is for --kernel {others}, not {name}.")
    for option in takes - given.keys() - {"max_mismatches"}:
        hint = "" if "kernel" in options else " Choose a string kernel, such as -k 5 -m 1 or --preset lsgkm."
        raise click.UsageError(f"--kernel {name} needs {_FLAGS[option]}.{hint}")
    if name == "estimated-full":
        given["truncated"] = False
    return getattr(gk, class_name)(**given, **{option: filled[option] for option in _KEYWORDS if option in filled})


method_option = click.option(
    "--method", default="auto", help="auto, table, dense, trie or planes; all give the same values."
)
gamma_option = click.option("--gamma", type=float, help="Take the RBF: exp(gamma (normalised K - 1)).")


def kernel_options(command: Callable[..., Any], optional: bool = False) -> Callable[..., Any]:
    """Adds the options to a command, which receives the string kernel as `kernel`: None if optional and left out."""

    @functools.wraps(command)
    def with_kernel(preset: str | None, **others: Any) -> Any:
        options = {option: others.pop(option) for option in ("kernel", *_FLAGS, *_KEYWORDS)}
        absent = optional and preset is None and all(value is None for value in options.values())
        return command(kernel=None if absent else _make_kernel(preset, options), **others)

    return together(
        click.option("--kernel", type=click.Choice(list(_KERNELS)), help="The string kernel.  [default: mismatch]"),
        click.option(
            "--preset",
            type=click.Choice(list(_PRESETS)),
            help="lsgkm is --kernel estimated -l 11 -k 7 -d 3 --both-strands. Other options override it.",
        ),
        click.option("-k", type=int, help="Letters in a k-mer; those read, in a gapped one."),
        click.option("-m", type=int, help="Mismatches allowed (mismatch).  [default: 0]"),
        click.option("-l", "--length", type=int, help="Letters in a window (gapped, estimated)."),
        click.option(
            "-d", "--max-mismatches", type=int, help="Leave out windows that differ more (gapped, estimated)."
        ),
        click.option("--weights", type=_numbers, metavar="W,...", help="For Hamming distance 0, 1, ... (distance)."),
        click.option("--both-strands/--one-strand", default=None, help="Also match the reverse complement (DNA)."),
        click.option(
            "--center-weights",
            type=_numbers,
            metavar="M,H",
            help="A record's middle window counts M times, and half as often every H letters away.",
        ),
    )(with_kernel)
