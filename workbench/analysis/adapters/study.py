"""The whole parametric audit: train the adapters, then run every analysis, in one resumable folder."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench import workers
from workbench.analysis.adapters.answering import NEW_TOKENS, Answerer, with_passages
from workbench.analysis.adapters.arms import Judge, arm_conditions, judged, latency, run_arms
from workbench.analysis.adapters.dynamic import Dynamic, cross_fitted
from workbench.analysis.adapters.findings import findings_table
from workbench.analysis.adapters.pks import pks
from workbench.analysis.adapters.result import ParametricAudit, load_parametric, store_parametric
from workbench.analysis.adapters.similarity import adapter_similarity
from workbench.analysis.adapters.specificity import run_specificity, unrelated_donors
from workbench.analysis.adapters.stress import run_conflict, run_noise, run_transfer
from workbench.analysis.audit_folder import finished_audit
from workbench.analysis.table_result import TableResult
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, as_embedder
from workbench.data.records import Example
from workbench.errors import AuditWarning, WorkbenchError, check_choice, check_counts, warn
from workbench.files import PathLike
from workbench.fingerprint import fingerprint
from workbench.hub import full_name
from workbench.lm.identity import check_adapters, model_details, model_provenance
from workbench.lm.model import LanguageModel
from workbench.parametric.augmentation import checked_pairs
from workbench.parametric.bank import Bank
from workbench.parametric.merging import MERGE_RULES
from workbench.parametric.settings import BankSettings, bank_settings
from workbench.parametric.training import train_bank
from workbench.progress import note
from workbench.store.folders import writing
from workbench.store.manifest import library_versions

STRESS_TESTS = ("noise", "conflict", "transfer")


def audit_parametric(
    lm: LanguageModel,
    data: Iterable[Example],
    *,
    out: PathLike | None = None,
    bank: Bank | None = None,
    top_k: int = 3,
    hypernetwork_steps: int = 12,
    merge: str = "mean",
    stress: Iterable[str] = STRESS_TESTS,
    transfer: Mapping[str, Iterable[Example]] | None = None,
    judge: Judge | None = None,
    max_new_tokens: int = NEW_TOKENS,
    text_encoder: PathLike = DEFAULT_TEXT_ENCODER,
    preset: str = "cpu",
    seed: int = 0,
    **settings: Any,
) -> ParametricAudit:
    """Run the arms, the specificity audit, similarity, PKS and the stress tests that the data allows.

    Every example is used, with its first `top_k` passages. Unless you give a `bank`, adapters are
    trained by `preset`, and other keywords override its settings, such as `rank` and `steps`
    (docs/parametric.md). To choose `together`, pass a bank from `parameterize`.
    `hypernetwork_steps=0` leaves out DyP-RAG. `transfer` has other tasks by name, of which the
    examples about the bank's passages are used. With `out`, the audit resumes, and leaves
    report.html and summary.json there.
    """
    check_counts(top_k=top_k)
    check_counts(minimum=0, hypernetwork_steps=hypernetwork_steps)
    check_choice("merge rule", merge, MERGE_RULES)
    tests = [stress] if isinstance(stress, str) else list(stress)
    for name in tests:
        check_choice("stress test", name, STRESS_TESTS)
    if bank is not None and (settings or preset != "cpu"):
        raise WorkbenchError("Training settings do not apply when you give a bank.")
    with workers.together():
        answerer, examples = Answerer(lm, max_new_tokens), with_passages(top_passages(data, top_k))
        unrelated_donors(examples, np.random.default_rng(seed))  # Fails now, not after training.
        as_embedder(text_encoder)
        if bank is not None:
            check_adapters(lm, bank.of(examples.passages))
        tasks = {name: top_passages(task, top_k) for name, task in (transfer or {}).items()}
        study = _Study(
            examples,
            bank_settings(preset, seed, settings),
            bank,
            tests,
            tasks,
            hypernetwork_steps,
            merge,
            judge,
            full_name(text_encoder),
        )
        options = {**study.options(), "max_new_tokens": max_new_tokens, "top_k": top_k}
        identity = {
            "options": options,
            "model": model_provenance(lm),
            "data": [own._fingerprint for own in (examples, *tasks.values())],
        }
        with writing(out, "parametric", identity) as folder:
            run = partial(study.run, replace(answerer, folder=folder.path), folder.path, options)
            result = (
                run()
                if out is None
                else finished_audit(folder, load=study.reopen, compute=run, store=store_parametric)
            )
    for message in result.warnings:
        warn(message, AuditWarning)
    return result


def top_passages(data: Iterable[Example], top_k: int) -> Dataset:
    return as_dataset(data).map(lambda example: replace(example, passages=example.passages[:top_k]))


@dataclass(frozen=True)
class _Study:
    examples: Dataset
    settings: BankSettings
    given: Bank | None
    tests: list[str]
    tasks: dict[str, Dataset]
    hypernetwork_steps: int
    merge: str
    judge: Judge | None
    text_encoder: str

    def options(self) -> dict[str, Any]:
        judge: Any = self.judge
        return {
            "bank": asdict(self.settings)
            if self.given is None
            else fingerprint([[key, own._key, own.weight] for key, own in self.given.items()]),
            "seed": self.settings.seed,
            "stress": self.tests,
            "transfer": list(self.tasks),
            "hypernetwork_steps": self.hypernetwork_steps,
            "merge": self.merge,
            "judge": model_provenance(judge)
            if isinstance(judge, LanguageModel)
            else judge and getattr(judge, "__qualname__", type(judge).__name__),
            "text_encoder": self.text_encoder,
        }

    def reopen(self, folder: Path) -> ParametricAudit:
        result = load_parametric(folder)
        if callable(self.judge):
            # A function cannot be hashed, so it has to rule as it did before.
            stored = result.arms.predictions
            if stored is None or judged(self.judge, stored, self.examples) != list(
                stored["judged"]
            ):
                raise WorkbenchError(
                    f"{folder} holds another judge's rulings. Nothing was changed: choose another folder."
                )
        return result

    def run(self, answerer: Answerer, folder: Path, options: dict[str, Any]) -> ParametricAudit:
        lm, examples, seed = answerer.lm, self.examples, self.settings.seed
        bank = self._bank(lm, examples.passages, folder)
        dynamic = (
            cross_fitted(lm, bank, self.hypernetwork_steps, self.merge, self.settings, folder)
            if self.hypernetwork_steps
            else None
        )
        note(f"Answering {len(examples)} questions under each arm, and under other adapters.")
        conditions = arm_conditions(examples, bank, dynamic.bank if dynamic else None)
        arms = run_arms(answerer, examples, conditions, bank, self.judge)
        specificity = run_specificity(answerer, examples, bank, seed)
        note("Measuring PKS and similarity, and running the stress tests.")
        scores = workers.on_main(lambda: pks(lm, conditions["p_rag"], groups=examples.groups))
        stress, skipped = self._stress(answerer, bank, folder)
        noise = stress["noise"].predictions if "noise" in stress else None
        return workers.on_main(
            lambda: ParametricAudit(
                arms=arms,
                specificity=specificity,
                similarity=adapter_similarity(bank, text_encoder=self.text_encoder),
                pks=scores,
                stress=stress,
                costs=_costs(bank, dynamic.bytes if dynamic else 0, latency(answerer, conditions)),
                findings=findings_table(arms.predictions, noise, scores, dynamic),
                setup=self._setup(lm, bank, dynamic, skipped, options),
            )
        )

    def _setup(
        self,
        lm: LanguageModel,
        bank: Bank,
        dynamic: Dynamic | None,
        skipped: list[str],
        options: dict[str, Any],
    ) -> dict[str, Any]:
        examples = self.examples
        questions = [example.question for example in examples]
        pairs = [checked_pairs(examples.passages, questions)[1]] if self.given is None else []
        return {
            "model": lm.name,
            "model_details": model_details(lm),
            "augmented": any(own.pairs or own.rewrites for own in bank.passages.values()),
            # `compare` lists data_id among the settings, and warns by examples_id. They are the
            # same here because nothing is held out.
            "data_id": examples._fingerprint,
            "data": examples.name,
            "examples_id": examples._fingerprint,
            "data_notes": [*examples.notes, *pairs, *skipped, *([dynamic.note] if dynamic else [])],
            "examples": len(examples),
            "groups": len(set(examples.groups)),
            "passages": len(bank),
            "options": options,
            "libraries": library_versions(),
        }

    def _bank(self, lm: LanguageModel, passages: Iterable[Any], folder: Path) -> Bank:
        passages = list({passage.id: passage for passage in passages}.values())
        if self.given is not None:
            self.given.of(passages)
            trained_on = [self.given.passages.get(own.id, own) for own in passages]
            return Bank(
                (self.given[own.id] for own in passages),
                trained_on,
                self.given.training,
                merge_rule=self.given.merge_rule,
            )
        questions = [
            example.question for data in (self.examples, *self.tasks.values()) for example in data
        ]
        return train_bank(lm, passages, questions, self.settings, folder / "bank")

    def _stress(
        self, answerer: Answerer, bank: Bank, folder: Path
    ) -> tuple[dict[str, TableResult], list[str]]:
        """The tests that ran, by name, and a note for each that could not."""
        skipped: list[str] = []
        tests = {
            "noise": lambda: run_noise(answerer, self.examples, bank, self.settings.seed),
            "conflict": lambda: self._conflict(answerer, folder, skipped),
            "transfer": lambda: self._transfer(answerer, bank, skipped),
        }
        results = {name: test() for name, test in tests.items() if name in self.tests}
        return {name: result for name, result in results.items() if result is not None}, skipped

    def _conflict(self, answerer: Answerer, folder: Path, skipped: list[str]) -> TableResult | None:
        contradicted = self.examples.filter(lambda example: example.counterfactual is not None)
        edited = [
            passage
            for example in contradicted
            if example.counterfactual
            for passage in example.counterfactual.passages
        ]
        if not edited:
            return None
        if self.given is not None and any(passage.id not in self.given for passage in edited):
            skipped.append(
                "The conflict test was skipped, as the bank lacks the counterfactual passages."
            )
            return None
        return run_conflict(answerer, contradicted, self._bank(answerer.lm, edited, folder))

    def _transfer(self, answerer: Answerer, bank: Bank, skipped: list[str]) -> TableResult | None:
        covered = {}
        for name, task in self.tasks.items():
            usable = task.filter(
                lambda example: (
                    bool(example.passages) and all(own.id in bank for own in example.passages)
                )
            )
            try:
                covered[name] = with_passages(
                    usable.sample(len(self.examples), seed=self.settings.seed)
                )
            except WorkbenchError:
                skipped.append(
                    f"Transfer to {name} was skipped: only {len(usable)} of its examples are about the bank's passages."
                )
        return run_transfer(answerer, covered, bank) if covered else None


def _costs(bank: Bank, network_bytes: int, seconds: Mapping[str, float]) -> pd.DataFrame:
    """DyP-RAG keeps the text, from which it makes adapters, and one network for all passages."""
    text = float(np.mean([len(passage.text.encode()) for passage in bank.passages.values()]))
    adapter = bank.bytes_per_adapter()
    stored = {
        "vanilla": 0,
        "t_rag": text,
        "p_rag": adapter,
        "pt_rag": adapter + text,
        "dyp_rag": text,
        "dypt_rag": text,
    }
    training = np.nan if bank.training is None else bank.training["seconds"].mean()
    return pd.DataFrame(
        {
            "arm": arm,
            "bytes_per_passage": round(stored[arm]),
            "shared_bytes": network_bytes if arm.startswith("dyp") else 0,
            "training_seconds_per_passage": training if arm.startswith("p") else 0.0,
            "seconds_per_question": own,
        }
        for arm, own in seconds.items()
    )
