"""The whole parametric audit: train the adapters, then run every analysis, in one resumable folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench.analysis.activations.pks import pks
from workbench.analysis.audits import reopening
from workbench.analysis.audits.costs import costs_table
from workbench.analysis.audits.dynamic import Dynamic, cross_fitted
from workbench.analysis.audits.published_findings import findings_table
from workbench.analysis.audits.specificity import run_specificity
from workbench.analysis.channels.adapter_channel import Adapters
from workbench.analysis.channels.channel import NEW_TOKENS, Subject
from workbench.analysis.channels.decoding_inputs import decode_subject
from workbench.analysis.channels.examine import common_setup
from workbench.analysis.measures.donors import evidence_donors
from workbench.analysis.questions.adapter_similarity import adapter_similarity, text_cosines
from workbench.analysis.questions.probing import MIN_EFFECT
from workbench.analysis.questions.use import Answerer
from workbench.analysis.results.audit_folder import finished_audit, load_audit, with_warnings_raised
from workbench.analysis.results.base import Setup
from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.analysis.results.table_result import TableResult
from workbench.analysis.stress import stress_tests
from workbench.analysis.stress.answering import answerer_for, with_passages
from workbench.analysis.stress.arms import arm_conditions, latency, run_arms
from workbench.analysis.stress.judging import Judge, check_judge
from workbench.core import workers
from workbench.core.arguments import plain_count, required_count
from workbench.core.errors import WorkbenchError, check_choice
from workbench.core.files import PathLike
from workbench.core.hub import full_name
from workbench.core.identity import identity_of
from workbench.core.progress import note
from workbench.data.dataset import Dataset, as_dataset
from workbench.data.embeddings import DEFAULT_TEXT_ENCODER, Embed, as_embedder
from workbench.data.evidence import PASSAGES
from workbench.data.records import Example
from workbench.lm.model import LanguageModel
from workbench.lm.model_identity import check_adapters
from workbench.parametric.augmentation import augment_logged, checked_pairs
from workbench.parametric.bank import Bank
from workbench.parametric.bank_settings import BankSettings, bank_settings, lists_bank_settings
from workbench.parametric.bank_training import train_bank
from workbench.parametric.merging import MERGE_RULES
from workbench.parametric.writers import Writer, check_writer, writer_identity
from workbench.store.folders import writing

STRESS_TESTS = ("noise", "conflict", "transfer")
_PAIRS, _REPLIES = 3, "augmentation.jsonl"


@lists_bank_settings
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
    text_encoder: PathLike | Embed = DEFAULT_TEXT_ENCODER,
    preset: str = "cpu",
    seed: int = 0,
    augment: Writer | None = None,
    **settings: Any,
) -> ParametricAudit:
    """Train an adapter for each passage, and find out whether it holds anything of that passage.

    This is the whole audit of parametric retrieval-augmented generation. It compares answers from
    adapters with answers from the passages' text, and gives each question another's adapters. It
    also probes the model's states, measures how alike the adapters are and what they change in each
    layer (`wb.pks`), and runs stress tests. `wb.adapters` has the parts one at a time.

    Args:
        lm: The language model, from `wb.load_model`.
        data: Examples with passages. All of them are used, so take a subset with
            `data.sample_groups(32)` for a first try.
        out: A folder in which the audit resumes, and which gets the adapters, `report.html` and
            `summary.json`. `wb.load_audit` reopens it.
        bank: Adapters from `wb.parameterize` or `wb.load_adapters`, to audit in place of training
            new ones. Leave out `preset`, `augment` and `settings` then.
        top_k: How many of each example's passages are used, from the first.
        hypernetwork_steps: The training steps of DyP-RAG's hypernetwork, which makes adapters for
            passages that it has not seen. 0 leaves DyP-RAG out.
        merge: How the hypernetwork's adapters for one question are combined. "mean", "sum" or
            "average_factors", as for `wb.adapters.merge`.
        stress: Which stress tests to run. "noise" puts in irrelevant passages. "conflict" needs
            examples with a `counterfactual`, and "transfer" needs the argument of that name. Either
            is skipped without them.
        transfer: Other tasks by name, such as `{"claims": claims}`. Their examples about the same
            passages are answered with the same adapters.
        judge: A second opinion on whether an output is right. A chat model, or a function from
            (question, answers, output) to True or False.
        max_new_tokens: The longest output.
        text_encoder: What embeds the passages, for the probes' targets and to compare the adapters'
            similarity with. The name or folder of a Sentence Transformers model, or a function from
            texts to vectors.
        preset: How the adapters are trained. "cpu" is short, and "paper" has P-RAG's settings.
        seed: Fixes the training, and every random draw of the audit.
        augment: What writes each passage's rewrite and training questions, in place of those in the
            data. A chat model, or a function from a prompt to its reply. The replies are kept in
            `out`.
        **settings: Any of the keyword arguments below, which override the preset.

    Returns:
        A `ParametricAudit`. Start with its `verdict` and `report(path)`. Its parts are `arms`,
        `specificity`, `decoding`, `similarity`, `pks`, `stress`, `findings` and `costs`. Its
        `warnings` are also raised.

    Example:
        This is a quick first try. The defaults train for longer, and run every part.

        >>> people = wb.load_data("demo").sample_groups(8)
        >>> result = wb.audit_parametric(lm, people, steps=2, hypernetwork_steps=0, stress=[])
        >>> result.verdict
        >>> result.arms.to_frame()
    """
    top_k, seed = plain_count("top_k", top_k), required_count("seed", seed, minimum=0)
    hypernetwork_steps = plain_count("hypernetwork_steps", hypernetwork_steps, minimum=0)
    check_choice("merge rule", merge, MERGE_RULES)
    tests = [stress] if isinstance(stress, str) else list(stress)
    for name in tests:
        check_choice("stress test", name, STRESS_TESTS)
    if not isinstance(bank, Bank | None):
        raise WorkbenchError(
            f"bank= takes a bank from wb.parameterize or wb.load_adapters, not a {type(bank).__name__}."
        )
    if not isinstance(transfer or {}, Mapping):
        raise WorkbenchError("Give the transfer tasks by name, as in {'claims': data}.")
    if bank is not None and (settings or preset != "cpu" or augment is not None):
        raise WorkbenchError("Training settings do not apply when you give a bank.")
    if augment is not None:
        check_writer(augment)
    with workers.together():
        answerer = answerer_for(lm, max_new_tokens)
        examples = with_passages(top_passages(data, top_k))
        tasks = {name: top_passages(task, top_k) for name, task in (transfer or {}).items()}
        training = bank_settings(preset, seed, settings)
        study = _Study(
            lm,
            examples,
            training,
            bank,
            tests,
            tasks,
            hypernetwork_steps,
            merge,
            judge,
            text_encoder,
            augment,
        )
        study.check()
        options = {**study.options(), "max_new_tokens": answerer.max_new_tokens, "top_k": top_k}
        encoder_name = workers.on_main(lambda: reopening.stored_encoder_name(out))
        identity = {
            "options": {**options, "text_encoder": encoder_name or options["text_encoder"]},
            "model": lm,
            "data": [examples, *tasks.values()],
        }
        with writing(out, "parametric", identity) as folder:
            run = partial(study.run, replace(answerer, folder=folder.path), folder.path, options)
            result = run() if out is None else finished_audit(folder, run, study.reopen)
    return with_warnings_raised(result)


def top_passages(data: Iterable[Example], top_k: int) -> Dataset:
    return as_dataset(data).map(lambda example: replace(example, passages=example.passages[:top_k]))


@dataclass(frozen=True)
class _Study:
    lm: LanguageModel
    examples: Dataset
    settings: BankSettings
    given: Bank | None
    tests: list[str]
    tasks: dict[str, Dataset]
    hypernetwork_steps: int
    merge: str
    judge: Judge | None
    text_encoder: PathLike | Embed
    writer: Writer | None

    def check(self) -> None:
        """Raise now whatever would otherwise be raised after the training."""
        examples, known = self.examples, {} if self.given is None else self.given.passages
        passages = [known.get(passage.id, passage) for passage in examples.passages]
        evidence_donors(PASSAGES, examples, self.settings.seed)
        if self.given is not None:
            check_adapters(self.lm, self.given.of(examples.passages))
        if "noise" in self.tests:
            for example in examples:
                stress_tests.unrelated_passages(example, passages)
        embed = as_embedder(self.text_encoder)
        workers.on_main(lambda: text_cosines([passage.text for passage in passages], embed))
        check_judge(self.judge, examples)

    def options(self) -> dict[str, Any]:
        judge, encoder = self.judge, self.text_encoder
        return {
            **identity_of({"bank": self.settings} if self.given is None else self.given),
            "seed": self.settings.seed,
            "stress": self.tests,
            "transfer": list(self.tasks),
            "hypernetwork_steps": self.hypernetwork_steps,
            "merge": self.merge,
            "judge": identity_of(judge)
            if isinstance(judge, LanguageModel)
            else judge and _function_name(judge),
            "text_encoder": _function_name(encoder) if callable(encoder) else full_name(encoder),
            **({} if self.writer is None else {"augment": writer_identity(self.writer)}),
        }

    def reopen(self, folder: Path) -> ParametricAudit:
        result = load_audit(folder)
        if callable(self.judge):
            reopening.check_rulings(result, self.judge, self.examples, folder)
        reopening.check_text_encoder(result, as_embedder(self.text_encoder), folder)
        if self.given is not None:
            reopening.check_passages(result, self.given, folder)
        return result

    def run(self, answerer: Answerer, folder: Path, options: dict[str, Any]) -> ParametricAudit:
        if self.writer is not None:
            augmented = augment_logged(self.examples, self.writer, _PAIRS, folder / _REPLIES)
            return replace(self, examples=augmented, writer=None).run(answerer, folder, options)
        lm, examples, seed = self.lm, self.examples, self.settings.seed
        bank = self._bank(examples.passages, folder)
        steps = self.hypernetwork_steps
        dynamic = (
            cross_fitted(lm, bank, steps, self.merge, self.settings, folder) if steps else None
        )
        note(f"Answering {len(examples)} questions under each arm, and under other adapters.")
        conditions = arm_conditions(examples, bank, dynamic.bank if dynamic else None)
        arms = run_arms(answerer, examples, conditions, bank, self.judge)
        channel = Adapters(lm, bank)
        specificity = run_specificity(answerer, Subject(channel, examples, seed), bank)
        note("Probing, measuring PKS and similarity, and running the stress tests.")
        # Examples that share an adapter share their states, so a probe must keep them together.
        probed = Subject(channel, PASSAGES.grouped(examples), seed)
        embed = as_embedder(self.text_encoder)
        decoding = workers.on_main(lambda: decode_subject(probed, MIN_EFFECT, embed))
        scores = workers.on_main(lambda: pks(lm, conditions["p_rag"], groups=examples.groups))
        stress, skipped = self._stress(answerer, bank, folder)
        noise = stress["noise"].predictions if "noise" in stress else None
        return workers.on_main(
            lambda: ParametricAudit(
                arms=arms,
                specificity=specificity,
                similarity=adapter_similarity(bank, text_encoder=self.text_encoder),
                decoding=decoding,
                pks=scores,
                stress=stress,
                costs=costs_table(
                    bank, dynamic.bytes if dynamic else 0, latency(answerer, conditions)
                ),
                findings=findings_table(arms.predictions, noise, scores, dynamic),
                setup=self._setup(bank, dynamic, skipped, options) | specificity.setup,
            )
        )

    def _setup(
        self, bank: Bank, dynamic: Dynamic | None, skipped: list[str], options: dict[str, Any]
    ) -> Setup:
        examples = self.examples
        questions = [example.question for example in examples]
        pairs = [checked_pairs(examples.passages, questions)[1]] if self.given is None else []
        setup: Setup = {
            **common_setup(self.lm, examples),
            "augmented": any(
                passage.pairs or passage.rewrites for passage in bank.passages.values()
            ),
            "data_notes": [*examples.notes, *pairs, *skipped, *([dynamic.note] if dynamic else [])],
            "passages": len(bank),
            "options": options,
        }
        if self.given is not None:
            setup["bank_passages_id"] = reopening.passages_id(self.given, bank)
        return setup

    def _bank(self, passages: Iterable[Any], folder: Path) -> Bank:
        passages = list({passage.id: passage for passage in passages}.values())
        if (given := self.given) is not None:
            given.of(passages)
            adapters = [given[passage.id] for passage in passages]
            trained_on = [given.passages.get(passage.id, passage) for passage in passages]
            return Bank(adapters, trained_on, given.training, merge_rule=given.merge_rule)
        questions = [
            example.question for data in (self.examples, *self.tasks.values()) for example in data
        ]
        return train_bank(self.lm, passages, questions, self.settings, folder / "bank")

    def _stress(
        self, answerer: Answerer, bank: Bank, folder: Path
    ) -> tuple[dict[str, TableResult], list[str]]:
        """The tests that ran, by name, and a note for each that could not."""
        skipped: list[str] = []
        tests = {
            "noise": lambda: stress_tests.run_noise(
                answerer, self.examples, bank, self.settings.seed
            ),
            "conflict": lambda: self._conflict(answerer, folder, skipped),
            "transfer": lambda: self._transfer(answerer, bank, skipped),
        }
        results = {name: test() for name, test in tests.items() if name in self.tests}
        return {name: result for name, result in results.items() if result is not None}, skipped

    def _conflict(self, answerer: Answerer, folder: Path, skipped: list[str]) -> TableResult | None:
        contradicted = self.examples.filter(lambda example: example.counterfactual is not None)
        edits = filter(None, (example.counterfactual for example in contradicted))
        edited = [passage for edit in edits for passage in edit.passages]
        if not edited:
            return None
        if self.given is not None and any(passage.id not in self.given for passage in edited):
            skipped.append(
                "The conflict test was skipped, as the bank lacks the counterfactual passages."
            )
            return None
        return stress_tests.run_conflict(answerer, contradicted, self._bank(edited, folder))

    def _transfer(self, answerer: Answerer, bank: Bank, skipped: list[str]) -> TableResult | None:
        covered = {}
        for name, task in self.tasks.items():
            usable = task.filter(lambda example: bool(example.passages))
            usable = usable.filter(lambda example: all(one.id in bank for one in example.passages))
            try:
                sample = usable.sample(len(self.examples), seed=self.settings.seed)
                covered[name] = with_passages(sample)
            except WorkbenchError:
                skipped.append(
                    f"Transfer to {name} was skipped: only {len(usable)} of its examples are about the bank's passages."
                )
        return stress_tests.run_transfer(answerer, covered, bank) if covered else None


def _function_name(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)
