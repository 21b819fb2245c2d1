"""Find out whether soft tokens and document adapters carry anything into a language model.

A soft token is a vector that a network makes from a graph or a passage, and that the model reads as
if it were a word. An adapter is a small update to the model's weights (LoRA) that was trained on
one passage. Each is a channel: a way for evidence to reach the model.

The examples in the help of each function take the names below for granted, and also `probes`, `np`
and `pd`. They train for a few steps only, so that you can try them quickly.

Names load on first use, so importing the package does not import torch.

Example:
    >>> import workbench as wb
    >>> lm = wb.load_model("EleutherAI/pythia-70m")
    >>> data = wb.load_data("demo")[:60]
    >>> model = wb.train("g-retriever", lm, data, max_steps=5)
    >>> audit = wb.audit(model)
    >>> audit.verdict
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
