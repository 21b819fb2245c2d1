"""The parts of a parametric audit, one at a time. Analyses have `to_frame()` and `plot()`."""

from workbench.analysis.audits.specificity import specificity
from workbench.analysis.stress.arms import arms
from workbench.analysis.stress.stress_tests import conflict, noise, transfer
from workbench.parametric.augmentation import augment
from workbench.parametric.hyper_files import load_hypernetwork
from workbench.parametric.hyper_import import import_dyprag
from workbench.parametric.hyper_training import train_hypernetwork
from workbench.parametric.merging import merge
from workbench.parametric.peft_folders import write_peft
from workbench.parametric.samples import question_row

__all__ = [
    "arms",
    "augment",
    "conflict",
    "import_dyprag",
    "load_hypernetwork",
    "merge",
    "noise",
    "question_row",
    "specificity",
    "train_hypernetwork",
    "transfer",
    "write_peft",
]
