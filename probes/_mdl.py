"""Online code length: the bits needed to send the labels to someone who has the features."""

from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from probes._class_tasks import Accuracy
from probes._models import Model, class_probabilities

_BLOCK_ENDS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_PENALTIES = (0.1, 10.0, 1e3)


def code_length(
    features: np.ndarray | None, task: Accuracy, model: Model, arrival: np.ndarray
) -> float:
    """Bits for all labels, sent in doubling blocks by probes trained on the earlier blocks.

    `arrival` is the place of each row's group in the order of sending. A block's code is an even
    mixture over the penalties and the class frequencies, so nothing is tuned on unsent labels.
    """
    classes, groups = len(task.classes), arrival.max() + 1
    ends = np.unique(np.ceil(groups * np.array((0, *_BLOCK_ENDS))))
    nats = 0.0
    for start, end in pairwise(ends):
        sent, block = arrival < start, (arrival >= start) & (arrival < end)
        known = task.codes[sent]
        counts = np.bincount(known, minlength=classes)
        frequencies = (counts + 0.5) / (len(known) + classes / 2)
        experts = [np.broadcast_to(frequencies, (block.sum(), classes))]
        if features is not None and np.count_nonzero(counts) > 1:
            for penalty in _PENALTIES:
                predicted = np.zeros((block.sum(), classes))
                predicted[:, counts > 0] = class_probabilities(
                    model, penalty, features[sent], known, features[block]
                )
                # A class that has not been sent yet must still have a code.
                experts.append((len(known) * predicted + 0.5) / (len(known) + classes / 2))
        likelihoods = np.stack(experts)[:, np.arange(block.sum()), task.codes[block]]
        nats -= logsumexp(np.log(likelihoods).sum(axis=1)) - np.log(len(experts))
    return float(nats / np.log(2))
