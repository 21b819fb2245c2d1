"""Give pythia-70m the same demo facts as text, as a two-stage soft token and as adapters.

python benchmarks/channels.py [FOLDER]
"""

import sys

import workbench as wb


def main(folder: str = "runs/channels") -> None:
    lm = wb.load_model("EleutherAI/pythia-70m")
    model = wb.train("two-stage", lm, wb.load_data("demo"), text=False, out=f"{folder}/model")
    questions = model.splits.test.sample_groups(64)
    bank = wb.parameterize(lm, questions, out=f"{folder}/bank")
    print(wb.compare_channels(model, bank, questions))


if __name__ == "__main__":
    main(*sys.argv[1:])
