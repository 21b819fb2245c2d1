"""Run named sets of rows together: each distinct row once, and resumably if there is a folder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from workbench.analysis.scores import Score, score_table
from workbench.data.dataset import Dataset
from workbench.fingerprint import fingerprint
from workbench.lm.rows import Row
from workbench.progress import progress_bar
from workbench.store.contents import DamagedFileError, read_table, write_table

ROWS_PER_SHARD = 256


def run_conditions(
    run: Callable[..., pd.DataFrame],
    conditions: Mapping[str, Sequence[Row]],
    *,
    max_new_tokens: int,
    folder: Path | None = None,
) -> pd.DataFrame:
    """One line per condition and row, in the order given, with the columns of `lm.run`."""
    rows = [row for own in conditions.values() for row in own]
    keys = [fingerprint([row.id, row.key(), max_new_tokens]) for row in rows]
    shards = _read_shards(folder) if folder else []
    done = {key for shard in shards for key in shard["key"]}
    distinct = dict(zip(keys, rows, strict=True))
    # Similar lengths share a shard, so that its batches need little padding.
    pending = sorted(
        (key for key in distinct if key not in done),
        key=lambda key: -len(distinct[key].evidence + distinct[key].question),
    )
    with progress_bar(
        len(distinct), "Answering", "row", initial=len(distinct) - len(pending)
    ) as bar:
        for start in range(0, len(pending), ROWS_PER_SHARD):
            part = pending[start : start + ROWS_PER_SHARD]
            shard = run([distinct[key] for key in part], max_new_tokens=max_new_tokens)
            shards.append(shard.drop(columns="id").assign(key=part))
            if folder:
                write_table(folder / "outcomes" / f"{fingerprint(part)}.parquet", shards[-1])
            bar.update(len(part))
    table = (
        pd.concat(shards).drop_duplicates("key").set_index("key").loc[keys].reset_index(drop=True)
    )
    table["output_cut"] = (table["output_tokens"] >= max_new_tokens) & (max_new_tokens > 0)
    table.insert(0, "id", [row.id for row in rows])
    table.insert(0, "condition", [name for name, own in conditions.items() for _ in own])
    return table


def with_scores(
    outcomes: pd.DataFrame, examples: Dataset, scores: Mapping[str, Score]
) -> pd.DataFrame:
    """Add each line's question, gold answer, group and scores."""
    table = outcomes.reset_index(drop=True)
    owners = [examples[key] for key in table["id"]]
    table.insert(2, "question", [example.question for example in owners])
    table.insert(3, "answer", ["|".join(example.answers) for example in owners])
    table["group"] = table["id"].map(dict(zip(examples.ids, examples.groups, strict=True)))
    return table.join(score_table(table["output"], (example.answers for example in owners), scores))


def _read_shards(folder: Path) -> list[pd.DataFrame]:
    shards = []
    for path in sorted(folder.glob("outcomes/*.parquet")):
        with suppress(DamagedFileError):  # Its rows are simply run again.
            shards.append(read_table(path))
    return shards
