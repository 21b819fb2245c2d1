"""Find out whether labels can be decoded from arrays, such as a model's activations.

A probe is a small classifier or regressor. `sweep` trains one for each array, and tests the result
against chance. The probes themselves are scikit-learn estimators. Nothing here needs torch or a
model.

Names load on first use, since importing pandas and scikit-learn takes seconds.

Example:
    >>> import numpy as np
    >>> import probes
    >>> labels = np.arange(100) % 2
    >>> noise = np.random.default_rng(0).normal(size=(100, 4))
    >>> probes.sweep({"early": noise, "late": noise + 3 * labels[:, None]}, labels).best_site
    'late'
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
