"""Documents become questions, augmentation outlasts an interruption, and a poor judge is named."""

import re
from functools import partial
from unittest.mock import patch

import pandas as pd
import pytest

import workbench as wb
from tests.tiny import tiny_lm
from workbench.analysis.audits import new_knowledge, parametric_audit
from workbench.analysis.stress.judging import judge_cautions
from workbench.cli import main, options
from workbench.data.documents import in_passages
from workbench.parametric.writers import replies, writer_identity

pytestmark = pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
PEOPLE = {"Ada": "Quito", "Bo": "Lagos", "Cy": "Perth", "Di": "Turin", "Émile": "Łódź"}


def text_of(name):
    return f"{name} lives in {PEOPLE[name]}. {name} plays the oboe."


@pytest.fixture
def documents(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for name in PEOPLE:
        (folder / f"{name}.txt").write_text(text_of(name))
    return folder


def writer(prompt):
    text = prompt.split("Passage: ")[1]
    if prompt.startswith("Rewrite"):
        return f"In short: {text}"
    name, city = re.match(r"(\w+) lives in (\w+)", text).groups()
    pairs = [
        (f"Where does {name} live?", city),
        (f"What does {name} play?", "oboe"),
        (f"In which city is {name}'s home?", city),
        (f"Who is {name}'s friend?", "Zed"),
    ]
    return "\n".join(f"Question: {question}\nAnswer: {answer}" for question, answer in pairs)


def test_questions_are_those_that_the_model_cannot_answer(
    chat_lm, documents, tmp_path, monkeypatch
):
    def knowing_ada(rows, **_):
        assert not any(row.evidence or row.adapters for row in rows)
        outputs = ["It is Quito." if "Ada" in row.question else "no idea" for row in rows]
        return pd.DataFrame({"id": "", "output": outputs})

    monkeypatch.setattr(chat_lm, "run", knowing_ada)
    data = wb.write_questions(chat_lm, documents, writer=writer, out=tmp_path / "q.jsonl")
    found = {
        one.question: (one.answers, [pair.answer for pair in one.passages[0].pairs]) for one in data
    }
    assert found == {
        "What does Ada play?": (("oboe",), ["Quito", "Quito"]),
        **{f"Where does {name} live?": ((PEOPLE[name],), ["oboe"]) for name in list(PEOPLE)[1:]},
    }
    assert "Kept 5 questions about 5 of 5 passages" in data.notes[-1]
    assert "5 whose answer is not in the passage; 2 that" in data.notes[-1]
    reread = wb.load_data(tmp_path / "q.jsonl")
    assert list(reread) == list(data)
    assert "near 0 by design" in data.notes[0]
    assert data.notes[0] in reread.notes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "q.jsonl"]
    with pytest.raises(wb.WorkbenchError, match="already exists"):
        wb.write_questions(chat_lm, documents, writer=pytest.fail, out=tmp_path / "q.jsonl")


@pytest.mark.parametrize(
    ("question", "answer", "fault"),
    [
        ("Where does Ada live?", "quito", None),
        ("Where does Ada live?", "Lima", "not in the passage"),
        ("Does Ada live in Quito or elsewhere?", "Quito", "give their answer away"),
        ("Which city does the passage name?", "Quito", "speak of the passage"),
        ("Where did Ada live in 1999?", "Quito", "name or number"),
        ("Where does Ada Lovelace live?", "Quito", "name or number"),
        ("What is known?", "Ada lives in Quito. Ada plays the oboe", "too long"),
    ],
)
def test_an_unfair_question_is_dropped(question, answer, fault):
    found = new_knowledge.fault_of(
        wb.QuestionAnswer(question, answer), wb.Passage("p", text_of("Ada"))
    )
    assert found is None if fault is None else fault in found


def test_no_question_left_is_an_error_that_counts_why(chat_lm, documents):
    with pytest.raises(wb.WorkbenchError, match=r"5 that were asked more than once.*larger writer"):
        wb.write_questions(
            chat_lm, documents, writer=lambda _: "Question: What is played?\nAnswer: oboe"
        )


def test_an_interrupted_writer_is_not_asked_again(chat_lm, documents, tmp_path):
    asked, out = [], tmp_path / "q.jsonl"

    def tiring(prompt):
        asked.append(prompt)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return writer(prompt)

    with pytest.raises(KeyboardInterrupt):
        wb.write_questions(chat_lm, documents, writer=tiring, out=out)
    with out.with_name(".q.jsonl.replies").open("a") as log:
        log.write('\n["cut sh')
    assert len(wb.write_questions(chat_lm, documents, writer=tiring, out=out)) == 5
    assert len(asked) == 2 * len(PEOPLE) + 1


def test_the_command_writes_what_parametric_reads(
    chat_lm, documents, text_encoder, tmp_path, capsys
):
    out = tmp_path / "my questions.jsonl"
    with (
        patch.object(options.ModelOptions, "load", lambda *_: chat_lm),
        patch.object(options.ModelOptions, "load_other", lambda *_: writer),
    ):
        assert main(["questions", str(documents), "--writer", "large", "--out", str(out)]) == 0
        assert f"workbench parametric '{out}'" in capsys.readouterr().out
        quick = ["--hypernetwork-steps=0", "--stress=none", "--max-new-tokens=1", "--set=steps=1"]
        encoder = f"--set=text_encoder={text_encoder}"
        assert main(["parametric", str(out), *quick, encoder, "--out", str(tmp_path / "run")]) == 0
    assert wb.load_audit(tmp_path / "run").setup["augmented"]
    assert "near 0 by design" in (tmp_path / "run/report.html").read_text()


def test_an_audit_resumes_with_the_augmentation_that_it_began_with(
    chat_lm, demo, text_encoder, tmp_path
):
    calls = []

    def fickle(prompt):
        calls.append(prompt)
        return f"Question: What is word {len(calls)}?\nAnswer: {prompt.split()[-1]}"

    def audit():
        quick = {"steps": 1, "hypernetwork_steps": 0, "stress": [], "max_new_tokens": 1}
        return wb.audit_parametric(
            chat_lm, demo[:5], augment=fickle, text_encoder=text_encoder, out=tmp_path, **quick
        )

    with (
        patch.object(parametric_audit, "run_arms", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        audit()
    asked, bank = len(calls), wb.load_adapters(tmp_path / "bank")
    assert all(
        passage.pairs[0].question.startswith("What is word") for passage in bank.passages.values()
    )
    assert any("fickle wrote the augmentation" in note for note in audit().setup["data_notes"])
    assert len(calls) == asked


def test_a_cut_reply_loses_its_last_line_and_a_copy_is_no_rewrite(demo, monkeypatch, tmp_path):
    lm = tiny_lm(chat=True)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    reply = {
        "id": "",
        "output": "Who?\nAnswer: Ada\nQuestion: Where?\nAnswer: New",
        "output_tokens": 256,
    }
    monkeypatch.setattr(lm, "run", lambda rows, **_: pd.DataFrame([reply] * len(rows)))
    assert replies(lm, ["Write."], "Question:") == ["Question: Who?\nAnswer: Ada\nQuestion: Where?"]
    copied = wb.adapters.augment(demo[:1], lambda prompt: prompt.split("Passage: ")[1].upper())
    assert not any(passage.rewrites for passage in copied.passages)


@pytest.mark.parametrize("discerning", [True, False])
def test_a_judge_that_fails_plain_cases_is_named(discerning, demo, monkeypatch):
    def run(rows, **_):
        def says_yes(prompt):
            gold, response = re.search(r"answer: (.*)\nResponse: (.*)", prompt).groups()
            return gold == response or not discerning

        return pd.DataFrame(
            {"nll": [float(says_yes(row.question) != (row.answer == "Yes")) for row in rows]}
        )

    judge = tiny_lm(chat=True)
    monkeypatch.setattr(judge, "run", run)
    cautions = judge_cautions(judge, demo)
    assert ["rejected 0 of 9 gold answers, and accepted 9 of 9" in one for one in cautions] == [
        True
    ] * (not discerning)


def test_a_folder_as_people_keep_it_gives_the_clean_ones_passages(documents, tmp_path):
    (messy := tmp_path / "messy").mkdir()
    for name, encoding in zip(
        PEOPLE, ("utf-8-sig", "cp1252", "utf-8", "utf-16", "utf-16"), strict=True
    ):
        wrapped = "\r\n" + text_of(name).replace(" in ", "\r\n  in\t").replace(". ", ".\r\n\r\n")
        (messy / f"{name}.txt").write_bytes(wrapped.encode(encoding))
    (messy / ".git").mkdir()
    for name, content in {
        ".git/a.txt": b"x",
        "._Ada.txt": b"\0\5",
        "scan.pdf": b"%PDF",
        "empty.md": b"\xef\xbb\xbf\n",
    }.items():
        (messy / name).write_bytes(content)
    with pytest.warns(wb.WorkbenchWarning, match="left out: .*empty.md.*scan.pdf"):
        assert wb.load_passages(messy) == wb.load_passages(documents)
    for text_file in messy.glob("[!.]*.txt"):
        text_file.unlink()
    with pytest.raises(wb.WorkbenchError, match="Save your documents as plain text"):
        wb.load_passages(messy)


@pytest.mark.parametrize(
    "sentence",
    [
        "It cost 3.5 million, said Bo. ",
        "北京是一座城市。",
        'He said "Go!" ',
        "- an item\n",
        "word ",
        "字",
    ],
)
def test_a_long_text_is_cut_between_sentences_and_nothing_is_lost(sentence):
    passages = list(in_passages(f"Title\n\n{sentence * 300}"))
    assert all(400 < len(passage.encode()) <= 600 for passage in passages[:-1])
    assert all(passage.endswith(sentence.strip()) for passage in passages)
    assert "".join(passages).replace(" ", "") == "".join(f"Title{sentence * 300}".split())


def test_writers_of_one_name_are_told_apart():
    def ask(prompt, model):
        return model + prompt

    def asking(model):
        return lambda prompt: ask(prompt, model)

    def writers():
        return [
            partial(ask, model="a"),
            partial(ask, model="b"),
            asking("a"),
            asking("b"),
            lambda _: "a",
            lambda _: "b",
        ]

    identities = [str(writer_identity(one)) for one in writers()]
    assert len(set(identities)) == 6
    assert identities == [str(writer_identity(one)) for one in writers()]


@pytest.mark.parametrize(
    ("kept", "teaches"),
    [("Lena Hartig", True), ("hartig", True), ("the bridge", True), ("1932", False)],
)
def test_a_pair_with_any_form_of_a_kept_answer_is_not_trained_on(kept, teaches):
    assert (
        new_knowledge._teaches(wb.QuestionAnswer("Who built the bridge?", "Hartig"), kept)
        == teaches
    )


def test_one_document_is_refused_before_anything_is_written(chat_lm, tmp_path):
    (tmp_path / "handbook.md").write_text("Ada lives in Quito. " * 100)
    for source in (tmp_path, tmp_path / "handbook.md"):
        with pytest.raises(wb.WorkbenchError, match="a file of its own"):
            wb.write_questions(chat_lm, source, writer=pytest.fail)
