import gzip
import warnings

import numpy as np
import pandas as pd
import pytest

import probes
import workbench as wb

CSV = "id,country,size,count,right\n007,NA,1.5,1200,true\nNA,007,-0.25,3,false\n7,Zoë,2,0,true\n"
EXPECTED = pd.DataFrame(
    {
        "country": ["NA", "007", "Zoë"],
        "size": [1.5, -0.25, 2],
        "count": [1200, 3, 0],
        "right": [True, False, True],
    },
    index=pd.Index(["007", "NA", "7"], name="id"),
)
SAME_CONTENT = {
    "clean.csv": CSV,
    "excel.csv": CSV.replace("true", "TRUE").replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.tsv": CSV.replace(",", "\t").encode("utf-16"),
    "headers.csv": CSV.replace("id,country", " Example ID ,Country"),
    "signs.csv": CSV.replace("-0.25", "\u22122.5E-1").replace("1200", "+1200"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "numbered.csv": EXPECTED.reset_index().to_csv(),
    "list.json": EXPECTED.reset_index().to_json(orient="records"),
    "columns.json": EXPECTED.reset_index().to_json(),
    "lines.jsonl": EXPECTED.reset_index().to_json(orient="records", lines=True),
    "indexed.parquet": EXPECTED.to_parquet(),
}


def load(path, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = wb.load_labels(path, **options)
    return labels, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("name", SAME_CONTENT)
def test_every_way_of_saving_gives_the_same_labels(write, name):
    labels, said = load(write(name, SAME_CONTENT[name]))
    pd.testing.assert_frame_equal(labels, EXPECTED)
    assert not said


@pytest.mark.parametrize(
    ("separator", "cells", "values", "note"),
    [
        (",", ["007", "12"], ["007", "12"], ""),
        (",", ["12345678901234567", "1"], ["12345678901234567", "1"], ""),
        (",", ["1982", "Drama", "Rome"], ["1982", "Drama", "Rome"], ""),
        (",", ["None", "NA", ""], ["None", "NA", None], ""),
        (",", ["1", "", "2"], [1, None, 2], ""),
        (",", ["true", "", "False"], [True, None, False], ""),
        (",", ["1.200", "3"], [1.2, 3], ""),
        (",", ["1.5", "NA"], [1.5, None], "'NA' in 'y' was read as a missing value"),
        (",", ["1", "2", "#DIV/0!"], ["1", "2", "#DIV/0!"], "line 4: 'y' was read as text"),
        (",", ["3", '"1,200"'], ["3", "1,200"], "line 3: 'y' was read as text"),
        (",", ["5%", "7%"], ["5%", "7%"], "because of '5%'"),
        (",", ["red", "Red"], ["red", "Red"], "only in letter case"),
        (";", ["1,5", "2,125", "3"], [1.5, 2.125, 3], "read as decimal marks"),
        (";", ["1.5", "2.125"], [1.5, 2.125], ""),
        (";", ["3", "1.200"], ["3", "1.200"], "because of '1.200'"),
        (";", ["3", "1,200"], ["3", "1,200"], "because of '1,200'"),
        (";", ["1,5", "1.200"], ["1,5", "1.200"], "because of '1,5'"),
        ("\t", ["1,2", "3"], ["1,2", "3"], "because of '1,2'"),
    ],
)
def test_a_column_is_numbers_only_beyond_doubt(write, separator, cells, values, note):
    rows = "".join(f"{number}{separator}{cell}\n" for number, cell in enumerate(cells))
    labels, said = load(write("a.csv", f"id{separator}y\n{rows}"))
    assert [None if pd.isna(value) else value for value in labels["y"]] == values
    assert note in said
    assert bool(said) == bool(note)


def test_a_decimal_comma_in_one_column_casts_doubt_on_points_in_another(write):
    labels, said = load(write("a.tsv", "id\tsize\tcount\na\t1,5\t1.200\n"))
    assert labels.loc["a", "count"] == "1.200"
    assert "'count' was read as text" in said


def test_fields_that_only_some_records_have(write):
    records = [{"id": 1, "x": "a"}, {"id": 2, "y": 2, "tags": ["b"]}]
    labels, said = load(write("a.json", records))
    assert labels.isna().to_dict("list") == {"x": [False, True], "y": [True, False]}
    assert "lists or objects: tags" in said


def test_a_row_of_totals_is_pointed_out(write):
    assert "row of totals (1 in all: line 3)" in load(write("a.csv", "id,y\na,1\nTotal,1\n"))[1]


def test_columns_name_the_id(write):
    labels, _ = load(write("a.csv", "Nr,id\n01,x\n"), columns={"id": "Nr"})
    assert labels.to_dict() == {"id": {"01": "x"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,y\na,1\nb,2\na,1\n", "line 4: the id 'a' was already used on line 2"),
        ("id,y\na,1\n,2\n", "line 3: 'id' is empty"),
        ("name,y\na,1\n", r"columns=\{'id': ...\}"),
        ("id,qid,y\na,b,1\n", "id, qid could each hold the id"),
        ('{"id": "a", "y": [1]}', "no column of labels"),
        ('{"id": "a", "y": 1}\n{"y": 2}', "line 2: 'id' is missing"),
    ],
)
def test_unclear_labels_are_refused(write, content, cause):
    with pytest.raises(wb.WorkbenchError, match=f"mine.csv.*{cause}"):
        wb.load_labels(write("mine.csv", content))


def test_a_sweep_joins_them_by_id(write):
    class Sites(dict):
        ids = tuple(f"{number:03}" for number in range(40))

    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=40)
    rows = "".join(
        f"{Sites.ids[row]},{('NA', 'EU')[classes[row]]}\n" for row in rng.permutation(40)
    )
    labels = wb.load_labels(write("a.csv", f"id,region\n{rows}"))
    sites = Sites(site=classes[:, None] + 0.01 * rng.normal(size=(40, 3)))
    assert probes.sweep(sites, labels["region"], permutations=0).score == 1
