"""Many models' effects as one table, written a batch at a time. They have a float32's seven digits."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from gpukern import formats
from gpukern.checks import check_room
from gpukern.devices import CpuDevice, DeviceLike
from gpukern.errors import InputError
from gpukern.formats import (
    TABLES,
    VCF_TITLES,
    FilePath,
    GenomeLike,
    Texts,
    separator_of,
    write_header,
    write_rows,
    writing,
)
from gpukern.learn.genome.alleles import Alleles, read_alleles
from gpukern.learn.genome.variants import Effects
from gpukern.learn.model import StringModel
from gpukern.report import counted, logger

_MODEL_SUFFIX = re.compile(r"(\.model)?(\.txt|\.tsv|\.npz)?(\.gz|\.bz2|\.xz|\.zst)?$")

ModelLike = StringModel | FilePath


def write_variant_effects(
    models: ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike], vcf: FilePath, out: FilePath, genome: GenomeLike,
    window: int | None = None, *, left_out: FilePath | None = None, device: DeviceLike = "auto",
    threads: int | None = None,
) -> None:  # fmt: skip
    """A row for each ALT that can be scored, with a column for each model. `left_out` gets the others, with reasons.

    A model may be a file, which titles its column; a dict's keys do that too. The VCF is read once for all of them.
    """
    columns, separator, n_scored = _Columns(_titled(models), device, threads), separator_of(out), 0
    with (
        writing(out, *TABLES) as stream,
        writing(left_out, *TABLES) if left_out else contextlib.nullcontext() as others,
    ):
        if others:
            write_header(others, *VCF_TITLES, "reason", separator=separator_of(left_out))
        for number, alleles in enumerate(read_alleles(vcf, genome, window)):
            titles, effects = columns(alleles)
            if not number:
                write_header(stream, *VCF_TITLES, *titles, separator=separator)
            write_rows(stream, *alleles.variants.cells(separator), *effects, separator=separator, threads=threads)
            n_scored += len(alleles.variants)
            if others:
                _write_left_out(others, alleles, separator_of(left_out))
    done = f"scored {counted(n_scored, 'variant')} with {counted(len(columns.models), 'model')}"
    logger.info("%s, on %r", done, columns.device)


def _write_left_out(stream: BinaryIO, alleles: Alleles, separator: str) -> None:
    for reason, some in alleles.left_out.items():
        write_rows(stream, *some.cells(separator), Texts([reason], np.zeros_like(some.pos)), separator=separator)


def _titled(models: Any) -> dict[str, ModelLike]:
    """Files go by their names without suffixes or, if two would be the same, by their paths."""
    if not isinstance(models, Mapping):
        given = [models] if isinstance(models, StringModel | str | os.PathLike) else list(models)
        paths = [f"model_{i}" if isinstance(each, StringModel) else os.fspath(each) for i, each in enumerate(given, 1)]
        stems = [_MODEL_SUFFIX.sub("", os.path.basename(path)) for path in paths]
        is_clear = len(set(stems) - {"", *VCF_TITLES}) == len(stems)
        models = dict(zip(stems if is_clear else paths, given, strict=True))
    if not models:
        raise InputError("there are no models")
    for model in models.values():
        if not isinstance(model, StringModel) and model != "-" and not os.path.exists(model):
            raise InputError(f"{model}: No such file or directory")  # Before the others' work is done.
    return dict(models)


class _Columns:
    """The models' effects. One is opened at a time, and is kept for the next batch while the memory allows."""

    def __init__(self, models: dict[str, ModelLike], device: DeviceLike, threads: int | None) -> None:
        self.models, self.device, self._asked, self._host = models, device, device, CpuDevice(threads)
        self._kept: dict[str, tuple[list[str], Effects]] = {}
        self._reserve: dict[str, int] = {}  # For each device, half of the memory that was free at first.

    def __call__(self, alleles: Alleles) -> tuple[list[str], list[np.ndarray]]:
        n_bytes = 4 * len(alleles.variants) * len(self.models)
        check_room(self._host, n_bytes, "a batch's effects", "give fewer models at a time")
        titles, columns = [], []
        for name in self.models:
            own_titles, effects = self._kept.get(name) or self._open(name, alleles)
            titles += own_titles
            columns.append(effects(alleles).astype(np.float32))
            self.device = effects.device
        return titles, columns

    def _open(self, name: str, alleles: Alleles) -> tuple[list[str], Effects]:
        given, threads = self.models[name], self._host.workers
        with formats.naming_errors(name if isinstance(given, StringModel) else given):
            model = given if isinstance(given, StringModel) else StringModel.load(given, threads=threads)
            opened = model.titles(name), Effects(model, alleles, self._asked, threads)
        free = {each.name: each.free_memory() for each in (self._host, opened[1].device)}
        if not alleles.is_last and all(n > self._reserve.setdefault(place, n // 2) for place, n in free.items()):
            self._kept[name] = opened
        return opened
