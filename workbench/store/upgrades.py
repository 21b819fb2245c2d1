"""Edit an older manifest into the current format, in memory."""

from collections.abc import Callable, Iterator
from typing import Any

FORMAT_VERSIONS = {
    "run": 2,
    "audit": 2,
    "cache": 2,
    "bank": 2,
    "hypernetwork": 2,
    "parametric": 2,
    "examination": 1,
    "probing": 1,
    "study": 1,
}
# Stands for an entry of an identity that an older release did not record. It equals any value.
UNRECORDED = "not recorded"


def records_within(value: Any, *keys: str) -> Iterator[dict[str, Any]]:
    """The objects at any depth of a manifest's entry that have all these keys."""
    if isinstance(value, dict):
        if all(key in value for key in keys):
            yield value
        for inner in list(value.values()):
            yield from records_within(inner, *keys)


def _from_version_1(manifest: dict[str, Any]) -> None:
    """The entries that 0.2.0 added, so that the call which made the folder still matches it.

    Where that call now gives other numbers, `outdated.py` says so.
    """
    identity = manifest["identity"]
    for model in records_within(identity, "weights", "template"):
        model["start_token"] = "auto"
        added = ("sample_ids", "changed_buffers", "skips_soft_cap", "outputs")
        model |= dict.fromkeys(added, UNRECORDED)
    for settings in records_within(identity, "method", "max_graph_tokens"):
        settings["max_answer_tokens"] = 64
    for trained in records_within(identity, "method", "pretrain_steps"):
        trained |= {"evidence": "graph", "kl_weight": 2.0, "max_restated_tokens": 64}
        trained |= {"standardise": False, "hops": 2, "teach_attention": False, "copy_slots": 0}
        trained |= {"token_norm": None, "prompt_tokens": 0, "text_dropout": 0.0, "edit_share": 0.0}
        trained |= {"pool_ratio": None, "encoder_relu": False, "retrieved": 4}
        trained |= {"lora_on": "query_value", "lora_alpha": 16.0, "tokens_at": "start"}
        trained["form"] = "0.1.0" if trained["method"] == "age" else "workbench"
    for hypernetwork in records_within(identity, "warmup_steps", "merge"):
        hypernetwork["form"] = "0.1.0"
    for recipe in records_within(identity, "settings", "text_encoder", "data"):
        recipe["outputs"] = UNRECORDED
    for wrapped in records_within(identity, "answer_function"):
        wrapped["outputs"] = UNRECORDED
    manifest["first_version"] = 1


# By kind and version, a function that edits such a manifest into the next version's. It gets
# unfinished manifests too.
UPGRADES: dict[tuple[str, int], Callable[[dict[str, Any]], None]] = {
    (kind, 1): _from_version_1 for kind, version in FORMAT_VERSIONS.items() if version > 1
}
