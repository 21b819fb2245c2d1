"""Train a model and its constant baseline, then audit it, all in one resumable folder."""

from workbench.analysis.tokens.audit import audit_into
from workbench.analysis.tokens.heldout import held_out
from workbench.analysis.tokens.interventions import Subject
from workbench.analysis.tokens.plan import Options, plan_audit
from workbench.analysis.tokens.result import Audit
from workbench.files import PathLike
from workbench.graph.model import GraphModel
from workbench.graph.runs import fit
from workbench.progress import note
from workbench.store.folders import writing


def train_and_audit(
    model: GraphModel, options: Options, out: PathLike, *, with_constant: bool
) -> Audit:
    examples = held_out(model, None, limit=options.limit, seed=options.seed)
    identity = {"options": {**options.to_dict(), "constant": with_constant}, **model._recipe()}
    with writing(out, "audit", identity) as folder:
        note(f"Training {model.settings.method} on {len(model.splits.train):,} examples.")
        fit(model, folder.path / "model")
        constant = model if model.settings.method == "constant" else None
        if with_constant and constant is None:
            note("Training the constant baseline.")
            constant = GraphModel(
                model.lm,
                model.settings._as_constant(),
                model.splits,
                model._text_encoder,
            )
            fit(constant, folder.path / "constant")
        note(f"Auditing on {len(examples):,} held-out examples.")
        return audit_into(
            folder, plan_audit(Subject(model, examples, options.seed), options, constant)
        )
