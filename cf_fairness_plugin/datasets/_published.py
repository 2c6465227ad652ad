"""Download or read the published data sets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cf_fairness_adapters.errors import InputError
from cf_fairness_plugin._core.checks import check_choice, check_flag, suggestion
from cf_fairness_plugin._table.labels import cell, positions
from cf_fairness_plugin._table.tables import check_table
from cf_fairness_plugin.datasets._codebook import SOURCES, Source
from cf_fairness_plugin.datasets._dataset import Dataset
from cf_fairness_plugin.datasets._rules import rules_for

FOLDER_VARIABLE = "CFP_DATA"


def load(
    name: str,
    *,
    folder: str | os.PathLike[str] | None = None,
    readable: bool = True,
    base_url: str | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Dataset:
    """A published data set, with its favourable label and sensible rules.

    Parameters
    ----------
    name
        ``adult``, ``athlete``, ``compas``, ``dutch``, ``german`` or ``student``, as the
        CounterFair paper preprocessed them; ``adult_raw``; ``german_raw``; or ``taiwan``, six
        months of 30,000 credit card accounts.
    folder
        A folder that holds the file. The default is the environment variable ``CFP_DATA``.
        Without either, the file is downloaded once and checked.
    readable
        Replace codes with their labels.
    base_url, cache
        A mirror to download from, and a folder for downloads in place of the user's cache.
        Either one overrides ``CFP_DATA``.

    Returns
    -------
    Dataset
        The table, whom to `credit` for it, and what an audit needs to know about it.

    Examples
    --------
    >>> load("compas").favorable_label  # doctest: +SKIP
    'no new offence'
    """
    check_choice("name", name, SOURCES)
    check_flag("readable", readable)
    source = SOURCES[name]
    if folder is not None:
        path = _in_folder("folder", folder, source)
    elif base_url is None and cache is None and os.environ.get(FOLDER_VARIABLE):
        path = _in_folder(FOLDER_VARIABLE, os.environ[FOLDER_VARIABLE], source)
    else:
        path = _downloaded(source, base_url or source.base_url, cache)
    return Dataset(
        table=_read(source, path, readable),
        outcome=source.outcome,
        favorable_label=source.outcomes[source.favorable] if readable else source.favorable,
        continuous_features=list(source.numbers),
        sensitive_features=list(source.sensitive),
        rules=rules_for(name, readable),
        credit=source.credit,
    )


def _downloaded(source: Source, base_url: str, cache: str | os.PathLike[str] | None) -> Path:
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


def _in_folder(argument: str, folder: str | os.PathLike[str], source: Source) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"{argument}={folder!r} cannot be used. Give the path of a folder.")
    for inside in (Path(source.path).name, source.path):
        if (path := Path(folder, inside).expanduser()).is_file():
            return path
    raise InputError(
        f"{argument}={os.fspath(folder)!r} has no {Path(source.path).name}. Put it there from "
        f"{source.base_url}{source.path}, or leave {argument} unset to download it."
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
    names = [*source.categories, *source.numbers, source.outcome]
    published = [source.published_names.get(name, name) for name in names]
    check_table(str(path), raw, published)
    columns = {name: raw[in_file] for name, in_file in zip(names, published, strict=True)}
    table = {}
    for name, codes in source.categories.items():
        text = columns[name].map(lambda value: value.strip() if isinstance(value, str) else value)
        table[name] = text if codes is None else _labelled(path, text, codes, readable)
    for name in source.numbers:
        numbers = pd.to_numeric(columns[name], errors="coerce")
        if (wrong := (numbers % 1 != 0).to_numpy()).any():
            raise InputError(
                f"{path} has {cell(columns[name], wrong)}, not a whole number. {again}"
            )
        table[name] = numbers.astype("int64")
    table[source.outcome] = _labelled(path, columns[source.outcome], source.outcomes, readable)
    return pd.DataFrame(table)


def _labelled(path: Path, column: pd.Series, codes: Mapping[Any, str], readable: bool) -> pd.Series:
    found = positions(column, list(codes))
    if (found < 0).any():
        raise InputError(
            f"{path} has {cell(column, found < 0)}, which is not in the codebook. "
            f"{suggestion(column[found < 0].iloc[0], codes)}"
        )
    return pd.Series(list(codes.values() if readable else codes)).take(found).set_axis(column.index)
