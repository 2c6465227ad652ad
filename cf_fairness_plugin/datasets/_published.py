"""Download or read the data sets that the CounterFair paper's authors publish."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cf_fairness_adapters.data import check_table
from cf_fairness_adapters.errors import InputError, suggestion
from cf_fairness_adapters.labels import cell, positions
from cf_fairness_plugin._core.checks import check_choice
from cf_fairness_plugin._inputs.rules import Rules
from cf_fairness_plugin.datasets._codebook import SOURCES, Source
from cf_fairness_plugin.datasets._dataset import Dataset

BASE_URL = (
    "https://raw.githubusercontent.com/alku7660/CounterFair/"
    "995fdc5ef66d5449499cabe54928370876567428/Datasets/"
)


def load(
    name: str,
    *,
    folder: str | os.PathLike[str] | None = None,
    readable: bool = True,
    base_url: str = BASE_URL,
    cache: str | os.PathLike[str] | None = None,
) -> Dataset:
    """A published data set, with its favourable label and sensible rules.

    Parameters
    ----------
    name
        ``adult``, ``athlete``, ``compas``, ``dutch``, ``german`` or ``student``, as the paper
        preprocessed them, or ``adult_raw`` or ``german_raw``.
    folder
        A folder that holds the file. Without it, the file is downloaded once and checked.
    readable
        Replace codes with their labels.
    base_url, cache
        A mirror to download from, and a folder for downloads in place of the user's cache.

    Examples
    --------
    >>> load("compas").favorable_label  # doctest: +SKIP
    'no new offence'
    """
    check_choice("name", name, SOURCES)
    source = SOURCES[name]
    path = fetch(source, base_url, cache) if folder is None else _in_folder(source, Path(folder))
    table = _read(source, path, readable)
    ordinal = {
        column: list(codes.values() if readable else codes)
        for column in source.ordinal
        if (codes := source.categories[column])
    }
    rules = Rules(
        immutable=[*source.sensitive, *source.immutable],
        increase_only=source.increase_only,
        ordinal=ordinal,
        allowed_values=source.allowed_values,
    )
    favorable = source.outcomes[source.favorable] if readable else source.favorable
    numbers, sensitive = list(source.numbers), list(source.sensitive)
    return Dataset(table, source.outcome, favorable, numbers, sensitive, rules)


def fetch(source: Source, base_url: str, cache: str | os.PathLike[str] | None) -> Path:
    """The cached file, downloaded first if it is missing or damaged."""
    import pooch

    url, name = f"{base_url.rstrip('/')}/{source.path}", Path(source.path).name
    folder = pooch.os_cache("cf-fairness-plugin") if cache is None else cache
    try:
        return Path(pooch.retrieve(url, f"sha256:{source.sha256}", fname=name, path=folder))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not get {url}: {error}\nPut {name} in a folder, and pass that as folder=."
        ) from error


def _in_folder(source: Source, folder: Path) -> Path:
    for path in (folder / Path(source.path).name, folder / source.path):
        if path.is_file():
            return path
    raise InputError(
        f"folder={str(folder)!r} has no {Path(source.path).name}. "
        "Put it there, or leave folder out to download it."
    )


def _read(source: Source, path: Path, readable: bool) -> pd.DataFrame:
    again = "Use the file as it was published, in UTF-8 with commas."
    try:
        raw = pd.read_csv(
            path, names=source.header, skipinitialspace=True, na_values="?", index_col=False
        )
    except ValueError as error:
        raise InputError(f"{path} cannot be read: {error}. {again}") from error
    raw = raw.dropna(how="all").rename(columns=str.strip).reset_index(drop=True)
    if raw.shape[1] == 1:
        raise InputError(f"{path} has no commas in its first line, {raw.columns[0]!r}. {again}")
    check_table(str(path), raw, [*source.categories, *source.numbers, source.outcome])
    table = {}
    for name, codes in source.categories.items():
        text = raw[name].map(lambda value: value.strip() if isinstance(value, str) else value)
        table[name] = text if codes is None else _labelled(path, text, codes, readable)
    for name in source.numbers:
        numbers = pd.to_numeric(raw[name], errors="coerce")
        if (wrong := (numbers % 1 != 0).to_numpy()).any():
            raise InputError(f"{path} has {cell(raw[name], wrong)}, not a whole number. {again}")
        table[name] = numbers.astype("int64")
    table[source.outcome] = _labelled(path, raw[source.outcome], source.outcomes, readable)
    return pd.DataFrame(table)


def _labelled(path: Path, column: pd.Series, codes: Mapping[Any, str], readable: bool) -> pd.Series:
    found = positions(column, list(codes))
    if (found < 0).any():
        raise InputError(
            f"{path} has {cell(column, found < 0)}, which is not in the codebook. "
            f"{suggestion(column[found < 0].iloc[0], codes)}"
        )
    return pd.Series(list(codes.values() if readable else codes)).take(found).set_axis(column.index)
