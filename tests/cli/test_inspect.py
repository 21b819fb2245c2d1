import json

import pytest

from workbench.cli import main

TRIPLES = "007|year|1982\n007|year|1982\nBo|knows|007\n"
LABELS = "id,color,size,right\n007,NA,1.5,true\nb,red,,false\n"


@pytest.fixture
def inspect(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def inspect(name, content, *arguments):
        (tmp_path / name).write_text(content)
        status = main(["inspect", name, *arguments])
        printed, error = capsys.readouterr()
        assert status == (2 if error else 0)
        return json.loads(printed) if "--json" in arguments and not error else printed + error

    return inspect


@pytest.mark.parametrize(
    ("name", "content", "arguments", "expected"),
    [
        ("a.csv", "id,question,answer,text\n1,q,a,t\n", [], {"kind": "questions", "examples": 1}),
        ("a.csv", "F,A\nq,a\n", ["--column=question=F", "--column=answer=A"], {"examples": 1}),
        ("a.csv", "id,question,answer\n1,q,a\n1,r,b\n", ["--column=id="], {"examples": 2}),
        ("a.txt", TRIPLES, [], {"kind": "triples", "triples": 3, "distinct_triples": 2}),
        ("a.json", '[["a", "r", "b"], ["b", "r", "c"]]', [], {"entities": 3, "relations": 1}),
        ("a.csv", "id,s,p,o\n1,a,r,b\n", [], {"kind": "triples", "triples": 1}),
        ("a.csv", "x,relation,tail\na,r,b\n", ["--column=head=x"], {"triples": 1}),
        ("a.csv", "id,title,text\n1,T,a\n2,T,bc\n", [], {"passages": 2, "titles": 1}),
        ("a.txt", "One.\nTwo.\n", [], {"kind": "passages", "passages": 2}),
        ("a.json", '["One.", "Two."]', [], {"kind": "passages", "passages": 2}),
        ("a.csv", "id,x,y\n1,a,b\n", [], {"kind": "labels", "ids": 1}),
        ("a.csv", "Nr,y\n1,a\n", ["--column=id=Nr"], {"kind": "labels", "ids": 1}),
        ("a.csv", "id,text,y\n1,a,b\n", ["--kind=labels"], {"kind": "labels", "ids": 1}),
    ],
)
def test_each_kind_of_file_is_recognised(inspect, name, content, arguments, expected):
    found = inspect(name, content, "--json", *arguments)
    assert {key: found.get(key) for key in expected} == expected


def test_labels_show_their_types_and_gaps(inspect):
    found = inspect("a.csv", LABELS, "--json")
    assert found["columns"] == {
        "color": {"type": "text", "distinct": 2, "missing": 0},
        "size": {"type": "numbers", "distinct": 1, "missing": 1},
        "right": {"type": "true or false", "distinct": 2, "missing": 0},
    }
    first = {"id": "007", "labels": {"color": "NA", "size": 1.5, "right": True}}
    assert found["first_example"] == first
    assert "size: type numbers, distinct 1, missing 1" in inspect("a.csv", LABELS)


def test_guesses_are_printed(inspect):
    printed = inspect("a.txt", TRIPLES)
    assert "so this was read as triples" in printed
    assert "the first row is a triple" in printed
    assert "relation  'year'" in printed
    assert "repeated passages were kept once" in inspect("a.txt", "One.\nOne.\n")


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        ("id,question,reply\n1,q,a\n", [], "Name the columns question and answer"),
        ("id,question,answer\n1,q,\n", [], "line 2: the answer is empty"),
        ("Frage,Antwort\nq,a\n", [], "Name the columns question and answer"),
        ("id,y\n1,a\n1,b\n", [], "line 3: the id '1' was already used"),
        (LABELS, ["--column=qestion=color"], "Unknown role"),
        (LABELS, ["--kind=labels", "--hops=2"], "hops= applies to questions"),
        (LABELS, ["--kind=label"], "Unknown kind 'label'"),
    ],
)
def test_a_broken_file_is_not_passed_off_as_another_kind(inspect, content, arguments, cause):
    assert cause in inspect("a.csv", content, *arguments)
