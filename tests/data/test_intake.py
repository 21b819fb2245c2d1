import csv
import gzip
import io
import json
import pickle
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.data import limits
from workbench.data.loading import load_data
from workbench.errors import WorkbenchError

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=60)

CSV = 'id,question,answer\n007,"Who, if anyone, is Zoë?",None\nb,When?,1982\nc,Code?,NA\n'
EXPECTED = [
    ("007", "Who, if anyone, is Zoë?", ("None",)),
    ("b", "When?", ("1982",)),
    ("c", "Code?", ("NA",)),
]
RECORDS = [{"id": key, "question": text, "answer": answer} for key, text, (answer,) in EXPECTED]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def separated(separator, **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **options).writerows(csv.reader(io.StringIO(CSV)))
    return out.getvalue()


def parquet(records):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), out)
    return out.getvalue()


def contents(data):
    return [(example.id, example.question, example.answers) for example in data]


SAME_CONTENT = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-unmarked.csv": CSV.encode("utf-16-le"),
    "utf16-big-endian.csv": CSV.encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "windows.csv": CSV.encode("cp1252"),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
    "hard-spaces.csv": CSV.replace(" ", "\xa0"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": separated(";"),
    "excel-hint.csv": "sep=;\n" + separated(";"),
    "tabs.csv": separated("\t"),
    "all-quoted.csv": separated(",", quoting=csv.QUOTE_ALL),
    "headers.csv": CSV.replace("id,question,answer", " ID , Question,Gold Answer"),
    "blank-rows.csv": "\n" + CSV.replace("\nb", "\n\n,,\nb") + "\n\n",
    "title.csv": "My questions, second draft\n\n" + CSV,
    "trailing-commas.csv": CSV.replace("\n", ",\n"),
    "index-column.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CSV.splitlines())),
    "joined.csv": CSV.replace("\nb", "\n\ufeffid,question,answer\nb"),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "list.json": RECORDS,
    "wrapped.json": {"version": 1, "data": RECORDS},
    "lists.json": [{**record, "answer": [record["answer"]]} for record in RECORDS],
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "number.jsonl": LINES.replace('"1982"', "1982"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "table.parquet": parquet(RECORDS),
}


@pytest.mark.parametrize("name", SAME_CONTENT)
def test_every_way_of_saving_gives_the_same_examples(write, name):
    assert contents(load_data(write(name, SAME_CONTENT[name]))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("windows.csv", "Windows-1252. If 'Zoë' on line 2"),
        ("title.csv", "above the header: My questions, second draft"),
        ("joined.csv", "repeats of the header were skipped (1 in all: line 3)"),
    ],
)
def test_guesses_and_skipped_lines_are_noted(write, name, note):
    assert note in " ".join(load_data(write(name, SAME_CONTENT[name])).notes)


HEADER = "question,answer\n"
REFUSED = {
    "empty": ("\n \n", "is empty"),
    "header only": (HEADER, "has no rows"),
    "stray comma": (HEADER + "a,b\nWho, then?,c\n", "line 3: expected 2 cells"),
    "shift into an empty cell": ("question,answer,note\na,b,\nWho, then?,c,\n", "line 3: expected"),
    "short row": ("Title\n" + HEADER + "a,b\n\nc\n", "line 5: expected 2 cells"),
    "open quote": (HEADER + 'a,b\n"c,d\ne,f\n', "line 3: could not split"),
    "no answer": (HEADER + "a,b\nc,\n", "line 3: the answer is empty"),
    "no question": (HEADER + ",b\n", "line 2: 'question' is empty"),
    "repeated column": ("question,Answer,answer\na,b,c\n", "line 1: the header repeats answer"),
    "rival columns": ("question,answer,target\na,b,c\n", "answer, target could each hold"),
    "unknown columns": ("Frage,Antwort\na,b\n", "line 1: no known columns in 'Frage,Antwort'"),
    "repeated id": (CSV + "b,Again?,x\n", "line 5: the id 'b' was already used on line 3"),
    "broken list": (HEADER + "a,\"['x', 'y'\"\n", "line 2: 'answer' looks like a list"),
    "unquoted list": (HEADER + 'a,"[x, y]"\n', "line 2: 'answer' looks like a list"),
    "elided list": (HEADER + "a,['x' ... 'y']\n", "line 2: 'answer' looks like a list"),
    "mixed encodings": (CSV.encode() + "d,Café?,x\n".encode("cp1252"), "line 5: the text is dam"),
    "cut JSON lines": (LINES[:-9], "line 3: the record that starts here is not valid JSON"),
    "cut JSON list": (json.dumps(RECORDS, indent=1)[:-2], "line 16: not valid JSON"),
    "missing key": (json.dumps([*RECORDS, {"question": "a"}], indent=1), "line 17: no column"),
    "repeated key": ('{"question": "a", "answer": "b", "answer": "c"}', "'answer' appears twice"),
    "NaN": ('{"question": "a", "answer": NaN}', "line 1: the answer is empty"),
    "list as question": ('{"question": ["a"], "answer": "b"}', "'question' should hold text"),
    "half a character": ('{"question": "\\ud83d", "answer": "b"}', "half of a Unicode"),
    "nested": ('{"question": ' + "[" * 40 + "]" * 40 + "}", "deeper than the limit of 32"),
    "very nested": ('{"question": ' + "[" * 100_000, "deeper than the limit of 32"),
    "cut gzip": (gzip.compress(CSV.encode())[:-12], "damaged or cut short"),
    "cut Parquet": (parquet(RECORDS)[:-20], "not a whole Parquet file"),
    "garbled Parquet": (parquet(RECORDS).replace(b"Zo\xc3", b"Zo\x80"), "not a whole Parquet file"),
    "pickle": (pickle.dumps(RECORDS), "could run code"),
    "spreadsheet": (b"PK\x03\x04rest", "save it as CSV"),
    "LFS pointer": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(write, case):
    content, cause = REFUSED[case]
    with pytest.raises(WorkbenchError) as caught:
        load_data(write("mine.csv", content))
    assert "mine.csv" in str(caught.value)
    assert cause in str(caught.value)


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
def test_the_size_limit_counts_unpacked_bytes(write, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(WorkbenchError, match="more than 1,000 bytes"):
        load_data(write("big.csv", pack(HEADER + "a,b\n" * 1000)))


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ('["x", "y"]', ("x", "y")),
        ("['x', \"y's\"]", ("x", "y's")),
        ("['x' 'y'\n 'z']", ("x", "y", "z")),
        ("x | y", ("x", "y")),
        ('["x|y"]', ("x|y",)),
        ("x, y", ("x, y",)),
        ("[REC]", ("[REC]",)),
        ("[1.50, 2]", ("1.50", "2")),
    ],
)
def test_answers_written_into_one_cell(write, cell, answers):
    quoted = cell.replace('"', '""')
    assert load_data(write("a.csv", f'{HEADER}q,"{quoted}"\n'))[0].answers == answers


def test_json_values_keep_their_spelling(write):
    path = write("a.jsonl", '{"question": "q", "answer": [1.50, 1e3, true], "weight": 0.5}')
    [example] = load_data(path)
    assert example.answers == ("1.50", "1e3", "true")
    assert example.meta == {"weight": 0.5}


def test_tabs_with_no_quoting_keep_their_quotation_marks(write):
    data = load_data(write("a.tsv", 'question\tanswer\n"Odd Al" sang what?\tx\n"Open\ty\n'))
    assert [example.question for example in data] == ['"Odd Al" sang what?', '"Open']
    assert "quotation marks were read as part of the text" in " ".join(data.notes)


def test_a_row_swallowed_by_stray_quotes_is_noted(write):
    data = load_data(write("a.tsv", 'question\tanswer\n"One\tx\nTwo"\ty\n'))
    assert "check that no quotation mark is stray (1 in all: line 2)" in " ".join(data.notes)


def test_a_cell_may_exceed_the_csv_modules_default_limit(write):
    assert len(load_data(write("a.csv", f"{HEADER}{'q' * 200_000},a\n"))[0].question) == 200_000


TEXT = st.text("ab é'\",;\t\n\\{#0", min_size=1, max_size=12).map(str.strip).filter(bool)


@QUICK
@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("question", "answer"), *rows])
    assert [(example.question, *example.answers) for example in load_data(path)] == rows


@QUICK
@given(st.sampled_from(list(SAME_CONTENT)), st.integers(0, 400), st.binary(max_size=3))
def test_damage_never_ends_in_another_exception(tmp_path_factory, name, position, junk):
    content = SAME_CONTENT[name]
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    position %= len(content)
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content[:position] + junk + content[position + 1 :])
    try:
        assert all(example.question and example.answers for example in load_data(path))
    except WorkbenchError as error:
        assert name in str(error)
