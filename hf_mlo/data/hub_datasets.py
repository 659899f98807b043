"""The splits of a dataset on the Hub, or in a directory with the same layout."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import datasets

from hf_mlo.data.corpus import Corpus, CorpusShard, make_file_shard
from hf_mlo.data.readers.base import Pair, ReaderOptions
from hf_mlo.data.readers.records import read_records
from hf_mlo.data.readers.verses import join_ranges
from hf_mlo.errors import UsageError

_SPLIT_ALIASES = {"train": ("train",), "validation": ("validation", "valid", "dev", "val"), "test": ("test", "devtest")}


def open_dataset(
    name: str, config: str | None, options: ReaderOptions, cache_dir: str | None, token: str | bool | None
) -> dict[str, Corpus]:
    """Return a corpus for each of "train", "validation" and "test" that the dataset has."""
    try:
        shards = _load_shards_by_split(name, config, cache_dir, token)
    except UsageError:
        raise
    except Exception as error:  # `datasets` propagates any exception of the Hub client, fsspec or Arrow.
        raise UsageError(
            f"Cannot load --dataset_name {name}: {error.__cause__ or error}\n"
            "Check the name and --dataset_config_name; a private dataset needs --token or `hf auth login`."
        ) from error
    corpora = {}
    for split, aliases in _SPLIT_ALIASES.items():
        if split_name := next((alias for alias in aliases if alias in shards), None):
            corpora[split] = Corpus(f"{name} [{split_name}]", shards[split_name], options)
    return corpora


def _load_shards_by_split(
    name: str, config: str | None, cache_dir: str | None, token: str | bool | None
) -> Mapping[str, list[CorpusShard]]:
    directory = Path(name).expanduser()
    if any((directory / marker).is_file() for marker in ("dataset_dict.json", "state.json")):
        saved_dataset = datasets.load_from_disk(str(directory))
        return _make_row_shards(name, saved_dataset if isinstance(saved_dataset, dict) else {"train": saved_dataset})
    builder = datasets.load_dataset_builder(
        str(directory.absolute()) if directory.is_dir() else name, config, cache_dir=cache_dir, token=token
    )
    files = builder.config.data_files
    # `datasets` reads tables with pandas, which loses rows at an unbalanced quote and treats "null" as missing.
    if files and (builder.name == "csv" or (directory.is_dir() and builder.name in ("json", "parquet"))):
        download_manager = datasets.DownloadManager(
            download_config=datasets.DownloadConfig(cache_dir=cache_dir, token=token)
        )
        return {
            str(split): [
                make_file_shard((Path(path),))
                for path in (urls if directory.is_dir() else download_manager.download(list(urls)))
            ]
            for split, urls in files.items()
        }
    builder.download_and_prepare()
    return _make_row_shards(name, builder.as_dataset())


def _make_row_shards(name: str, splits: Mapping[str, datasets.Dataset]) -> dict[str, list[CorpusShard]]:
    return {
        str(split): [
            CorpusShard(f"{name} [{split}]", partial(_read_rows, name, rows), fingerprint=_get_fingerprint(rows))
        ]
        for split, rows in splits.items()
    }


def _get_fingerprint(rows: datasets.Dataset) -> str:
    return f"{rows._fingerprint} {len(rows)}"


def _read_rows(name: str, rows: datasets.Dataset, options: ReaderOptions) -> Iterator[Pair]:
    records = (record for batch in rows.with_format("arrow").iter(batch_size=1000) for record in batch.to_pylist())
    return join_ranges(read_records(name, enumerate(records, start=1), options))
