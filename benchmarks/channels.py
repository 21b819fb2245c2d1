"""Give pythia-70m the same demo facts as text, as a two-stage soft token and as adapters.

python benchmarks/channels.py [FOLDER]
"""

import sys

import torch

import workbench as wb


def main(folder: str = "runs/channels") -> None:
    lm = wb.load_model("EleutherAI/pythia-70m")
    model = wb.train("two-stage", lm, wb.load_data("demo"), text=False, out=f"{folder}/model")
    questions = model.splits.test.sample_groups(64)
    bank = wb.parameterize(lm, questions, out=f"{folder}/bank")
    print(wb.compare_channels(model, bank, questions))


if __name__ == "__main__":
    torch.set_num_threads(1)  # The thread count changes rounding, and so the trained weights.
    main(*sys.argv[1:])
