"""What a probing study found, in sentences that are worked out from its numbers."""

import re

from probes import Sweep
from workbench.analysis.measures.comparison import ALPHA, p_text
from workbench.viz.figures.labels import readable
from workbench.viz.reports.phrases import counted
from workbench.viz.reports.sections import Code, Part

_METRICS = {
    "accuracy": "accuracy, the share of texts that are labelled rightly",
    "balanced_accuracy": "balanced accuracy, the share labelled rightly, averaged over the labels",
}
_SITES = {
    "hook_resid_post": "output of layer {}",
    "hook_resid_pre": "input of layer {}",
    "hook_resid_mid": "middle of layer {}",
    "hook_mlp_out": "feed-forward output of layer {}",
    "hook_attn_out": "attention output of layer {}",
}


def site_name(site: str) -> str:
    """In words, for the sites that have a common name."""
    parts = re.fullmatch(r"blocks\.(\d+)\.(\w+)", site)
    return _SITES[parts[2]].format(parts[1]) if parts and parts[2] in _SITES else site


class ProbingFindings:
    """The sentences of one sweep. Each has to be true whether or not the label was found."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.setup, self.label = sweep, sweep.setup, sweep.setup["labels"]
        self.found = sweep.p_value < ALPHA
        self.has_words = sweep.baseline_score is not None
        self.metric_meaning = _METRICS.get(sweep.metric, readable(sweep.metric))
        self._sites = len(sweep.to_frame())

    @property
    def headline(self) -> str:
        found = "can be decoded" if self.found else "is not shown to be decodable"
        where = "beyond the words" if self.has_words else "from the model's activations"
        return f"The label “{self.label}” {found} {where}"

    @property
    def _against(self) -> str:
        words = (
            f" and {self.sweep.baseline_score:.3f} from the words alone" if self.has_words else ""
        )
        return f"against {self.sweep.chance:.3f} by chance{words}"

    @property
    def opening(self) -> list[str]:
        sweep, gain = self.sweep, "over the words" if self.has_words else "over chance"
        if self.found:
            meaning = (
                f"That gain {gain} is unlikely to be luck, and is clearest at the site "
                f"“{site_name(sweep.best_site)}”; it does not show that the model uses this information."
            )
        else:
            meaning = (
                f"No gain {gain} is shown, though more texts, or another place in the model, may "
                "yet reveal one."
            )
        return [
            f"A probe was trained to tell the label “{self.label}” of {self.setup['examples']:,} texts "
            "from the model's activations (the numbers that it computes as it reads)"
            f"{', together with their words' * self.has_words}.",
            f"On texts that it had not seen, it scored {sweep.score:.3f} in "
            f"{readable(sweep.metric)}, {self._against}.",
            meaning,
        ]

    @property
    def _tested(self) -> str:
        if "test_examples" in self.setup:
            return f"on the fixed test set of {self.setup['test_examples']:,} texts"
        return f"in {self.setup['folds']}-fold cross-validation"

    @property
    def _result(self) -> str:
        sweep, (low, high) = self.sweep, self.sweep.interval
        return (
            f"The {self.setup['probe']} probe scored {sweep.score:.3f} in {readable(sweep.metric)} "
            f"{self._tested} (95% interval {low:.3f} to {high:.3f}), {self._against} "
            f"({p_text(sweep.p_value)})."
        )

    @property
    def certainty(self) -> list[str]:
        lines = [
            self._result,
            "The site and the probe's settings were chosen without the texts that scored it, and p "
            f"allows for having tried {counted(self._sites, 'site')}.",
            f"The texts form {counted(self.setup['groups'], 'group')}. Texts that are near copies of "
            "each other must share a group, or a probe can score by recognising them.",
        ]
        if self.sweep.interval[0] == self.sweep.interval[1]:
            lines.append(
                "The interval has no width because all groups scored alike. That overstates how "
                "sure the score is."
            )
        unchecked = "The words of a text may give its label away. This run did not check that."
        return lines + [unchecked] * (self.found and not self.has_words)

    @property
    def next_steps(self) -> list[Part]:
        if not self.found:
            return [
                "Add texts, or read the model elsewhere. The command's option --at chooses the token "
                "(-1 is a text's last, and 1: averages over the text), and --sites the places in the "
                "model. Give each try a new --out folder, and report how many you made."
            ]
        if not self.has_words:
            return [
                "See whether the model adds anything to the words of the texts. Repeat the command "
                "with a new --out folder, and with this option:",
                Code("--words"),
            ]
        return [
            "See whether the finding holds on texts of another kind, with probes.transfer, and "
            "whether the model uses what the probe found, with wb.steer. Start from the stored "
            "activations, where DIR is the folder of this report:",
            Code('import workbench as wb\n\ncache = wb.load_cache("DIR/cache")\nwb.explore(cache)'),
        ]

    def paper_text(self, caption: str) -> str:
        """`caption` names the model and the texts."""
        setup, words = self.setup, " Each probe also received a bag of words." * self.has_words
        best = f" The best site was {site_name(self.sweep.best_site)}." * (
            self.found and self._sites > 1
        )
        return (
            f"We ran {caption} We probed {counted(self._sites, 'site')} of the model for the label "
            f"“{self.label}”, choosing the site and the probe's regularisation without the held-out "
            f"texts.{words} Intervals are from a bootstrap over groups, and p is from "
            f"{setup['permutations']:,} permutations, allowing for the search over sites. "
            f"{self._result}{best} {self.headline}."
        )
