"""A bank: adapters by id, read lazily, with the passages that they were made from if known."""

from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

from workbench.core.display import card_html, format_bytes
from workbench.core.errors import UnknownKeyError, WorkbenchError, preview, unknown_name
from workbench.core.identity import fingerprint, identity_of
from workbench.data.records import Passage
from workbench.lm.lora import Adapter
from workbench.parametric.merging import merge


class Bank(Mapping[str, Adapter]):
    """A set of LoRA adapters, as a mapping from each one's id to the adapter.

    It comes from `wb.parameterize`, `wb.load_adapters` or a hypernetwork. An adapter has the id of
    its passage, if that is known, and is read only when it is used.

    Attributes:
        passages: A dict from each adapter's id to the passage that it was made from, where known.
        training: A DataFrame with each adapter's steps, first and last loss, and seconds, and
            whether its passage was cut. None if the adapters were not trained here.
        merge_rule: How `of` combines several adapters, by a rule of `wb.adapters.merge`.

    Example:
        >>> bank = wb.parameterize(lm, [wb.Passage("emma", "Austen wrote Emma.")], steps=2)
        >>> bank.training[["first_loss", "last_loss"]]
        >>> lm.run([wb.Row(question="Who wrote Emma?", answer="Austen", adapters=(bank["emma"],))])
    """

    def __init__(
        self,
        adapters: Iterable[Adapter],
        passages: Iterable[Passage] = (),
        training: pd.DataFrame | None = None,
        *,
        merge_rule: str = "sum",
    ) -> None:
        self._adapters = {adapter.id: adapter for adapter in adapters}
        # In the adapters' order, so that draws from them do not depend on how they were stored.
        by_id = {passage.id: passage for passage in passages}
        self.passages = {key: by_id[key] for key in self._adapters if key in by_id}
        self.training = training
        self.merge_rule = merge_rule

    @property
    def ids(self) -> list[str]:
        """The adapters' ids, in order."""
        return list(self._adapters)

    def __getitem__(self, key: str) -> Adapter:
        if key not in self._adapters:
            raise UnknownKeyError(str(unknown_name("adapter", key, self._adapters)))
        return self._adapters[key]

    def __contains__(self, key: object) -> bool:
        return key in self._adapters

    def __iter__(self) -> Iterator[str]:
        return iter(self._adapters)

    def __len__(self) -> int:
        return len(self._adapters)

    def of(self, passages: Iterable[Passage]) -> tuple[Adapter, ...]:
        """Get the adapters of some passages, to put on a `wb.Row`.

        Args:
            passages: The passages. It is an error if the bank lacks one, or has another text under
                its id.

        Returns:
            A tuple with an adapter for each passage, whose updates a row sums. If `merge_rule` is
            not "sum", it holds the one merged adapter.

        Example:
            >>> example = wb.load_data("demo")[0]
            >>> bank = wb.parameterize(lm, [example], steps=2)
            >>> row = wb.adapters.question_row(example, adapters=bank.of(example.passages))
        """
        passages = list(passages)
        if missing := [passage.id for passage in passages if passage.id not in self]:
            raise UnknownKeyError(
                f"The bank has no adapter for the passages {preview(missing)}. Train them with wb.parameterize, "
                "or tie PEFT folders to passages with wb.load_adapters(folder, passages=data)."
            )
        if changed := [
            passage.id
            for passage in passages
            if self.passages.get(passage.id, passage).text != passage.text
        ]:
            raise WorkbenchError(
                f"The bank's adapters for {preview(changed)} were trained on other texts of the same ids."
            )
        adapters = tuple(self[passage.id] for passage in passages)
        return (
            adapters
            if self.merge_rule == "sum" or not adapters
            else (merge(adapters, rule=self.merge_rule),)
        )

    def bytes_per_adapter(self) -> int:
        """Measure what an adapter takes to store.

        Returns:
            The size of the first adapter's factors, in bytes.
        """
        return sum(
            update.a.nbytes + update.b.nbytes
            for update in next(iter(self.values())).factors().values()
        )

    def _identity(self) -> dict[str, str]:
        content = fingerprint([[key, *identity_of(adapter)] for key, adapter in self.items()])
        # The usual rule is left out, so that folders from before it was recorded still match.
        rule = {} if self.merge_rule == "sum" else {"bank_merge_rule": self.merge_rule}
        return {"bank": content, **rule}

    def _described(self) -> dict[str, object]:
        return {
            "adapters": len(self),
            "id": self._identity()["bank"],
            "merge_rule": self.merge_rule,
        }

    def __repr__(self) -> str:
        return f"Bank of {len(self):,} adapters, {format_bytes(self.bytes_per_adapter())} each"

    def _repr_html_(self) -> str:
        shown = pd.DataFrame({"id": self.ids[:5]})
        if self.passages:
            shown["passage"] = [
                self.passages[key].text[:100] if key in self.passages else "" for key in shown["id"]
            ]
        return card_html(
            repr(self),
            tables=[shown if self.training is None else shown.join(self.training, on="id")],
        )
