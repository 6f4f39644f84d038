"""Files as people save and type them, and files that are broken."""

import gzip
import tracemalloc
import unicodedata
import zipfile

import pandas as pd
import pytest

import bayesnorm as bn
from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials import require_both_classes, require_varied_scores
from bayesnorm.trials.table import MAX_COLUMNS, MAX_LINE_BYTES

HEADER = "model,probe_subject,label,score\n"
BODY = "José,José,genuine,2.5\nJosé,007,impostor,-0.5\n007,007,genuine,1.25\nNA,1e5,impostor,0.75\n"
CLEAN = HEADER + BODY
EXPECTED = [
    ["José", "José", "genuine", 2.5],
    ["José", "007", "impostor", -0.5],
    ["007", "007", "genuine", 1.25],
    ["NA", "1e5", "impostor", 0.75],
]


def each_line(change, text=CLEAN):
    return "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))


QUOTED = each_line(lambda n, line: '"' + line.replace(",", '","') + '"')
SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   \t "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "case": "MODEL,Probe Subject,Label,SCORE\n" + BODY.replace("genuine", "Genuine"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quotes": QUOTED,
    "spaces around quotes": QUOTED.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "title": "Model score report, run 5\nDate,2024,,\n\n" + CLEAN,
    "remarks": "sep=,\n# seed 1\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "index": each_line(lambda n, line: f"{n or ''},{line}"),
    "row names": each_line(lambda n, line: f'"{n}" {line}' if n else line).replace(",", " "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "rows end in a separator": HEADER + BODY.replace("\n", ",\n"),
    "decomposed accent": CLEAN.replace("José", unicodedata.normalize("NFD", "José"), 1),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "no labels": CLEAN.replace("label,", "").replace("genuine,", "").replace("impostor,", ""),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_large_file_is_read_as_a_small_one_is(write, monkeypatch, name):
    monkeypatch.setattr("bayesnorm.trials.text._LARGE", 0)
    content = SAVED[name]
    if isinstance(content, str):
        content = unicodedata.normalize("NFC", content).replace("é", "e")
    assert bn.read_scores(write(content))["score"].tolist() == [row[-1] for row in EXPECTED]


@pytest.mark.parametrize("name", SAVED)
def test_gives_the_clean_files_result(write, name):
    trials = bn.read_scores(write(SAVED[name]))
    assert trials[HEADER.strip().split(",")].to_numpy().tolist() == EXPECTED
    assert trials.attrs["set_aside"] == {}


@pytest.mark.parametrize("mark", [",", ", ", ";", "\t"])
@pytest.mark.parametrize("header", ["model,probe_subject,probe,score\n", ""])
def test_spaces_inside_ids_do_not_split_them(write, mark, header):
    text = header + "Ann Lee,Ann Lee,p1,1.5\nAnn Lee,Bo Wu,p2,0.5\n"
    assert bn.read_scores(write(text.replace(",", mark)))["model"].tolist() == ["Ann Lee"] * 2


def test_other_encodings_are_named_not_guessed(write):
    path = write(CLEAN.encode("cp1252"))
    with pytest.raises(ScoreFileError, match=r"row 2.*--encoding"):
        bn.read_scores(path)
    assert bn.read_scores(path, encoding="cp1252").to_numpy().tolist() == EXPECTED
    path = write(CLEAN.encode("utf-16"))
    assert bn.read_scores(path, encoding="utf-16").to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize("number", ["0", "-1"])
def test_label_spellings(write, number):
    genuine = ["genuine", "Client", "TARGET", "mated", "1", "1.0e+00", "True"]
    impostor = ["impostor", "imposter", "nontarget", "Non-Mated", "non target", number, "false"]
    text = "model,label,score\n" + "".join(f"a,{word},1\n" for word in genuine + impostor)
    assert bn.read_scores(write(text))["label"].tolist() == ["genuine"] * 7 + ["impostor"] * 7


def test_missing_scores_are_kept_as_failures_to_acquire(write):
    text = CLEAN + "".join(f"a,b,impostor,{cell}\n" for cell in ("", "NaN", "NA", "-"))
    assert bn.read_scores(write(text))["score"].isna().tolist() == [False] * 4 + [True] * 4


def test_other_columns_lose_nothing(write):
    text = "model,label,score,code,age,quality,^a.*$\na,1,1,007,30,0.5,x\na,0,2,8,41,1,\n"
    others = bn.read_scores(write(text)).iloc[:, 3:6]
    assert others.to_dict("list") == {"code": ["007", "8"], "age": [30, 41], "quality": [0.5, 1]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((" 2.5", " 3"), [2.5, 3]),
        (("2,5", "n/a"), [2.5, None]),
        (("1,234", "5"), ["1,234", "5"]),
        (("NA", "EU"), ["NA", "EU"]),
    ],
)
def test_other_columns_of_numbers_may_be_typed_as_scores_are(write, cells, expected):
    path = write("model;label;score;x\na;1;2;{}\na;0;1;{}\n".format(*cells))
    assert [None if pd.isna(cell) else cell for cell in bn.read_scores(path)["x"]] == expected


def test_a_comma_that_could_group_thousands_needs_the_option(write):
    path = write("model;label;score\na;1;1,234\na;0;987\n")
    with pytest.raises(ScoreFileError, match=r"row 2.*--decimal-comma"):
        bn.read_scores(path)
    assert bn.read_scores(path, decimal_comma=True)["score"].tolist() == [1.234, 987]


FIXED = "a,b,impostor,0.123456\n" * 200
BROKEN = [
    (CLEAN + "\na,b,maybe,1\n", "row 7: unknown label 'maybe'"),
    (CLEAN + "a,b,,1\n", "row 6: the label is missing"),
    (CLEAN + "a,b,impostor,high\n", "row 6: score 'high' is not a plain number"),
    (CLEAN + "a,b,impostor,-inf\n", "row 6: score is infinite"),
    (CLEAN + "a,b,impostor,1e999\n", "row 6: score is infinite"),
    (CLEAN + 'a,b,impostor,"1,5"\n', "row 6: .* one decimal mark"),
    (CLEAN + "a,b,impostor,1,5\n", "row 6: expected 4 cells, found 5"),
    (CLEAN + " ,b,impostor,1\n", "row 6: the model id is missing"),
    (CLEAN + "a,,impostor,1\n", "row 6: probe_subject is missing"),
    (CLEAN + "a,b,genuine,1\n", "row 6: the label is genuine, which contradicts"),
    (CLEAN + "a,a,impostor,1\n", "row 6: the label is impostor, which contradicts"),
    (CLEAN + "a,b,impostor", "row 6: expected 4 cells, found 3"),
    (CLEAN + "a,b,impostor,", "row 6: .* cut off"),
    (HEADER + FIXED + "a,b,impostor,0.12", "row 202: .* cut off"),
    (CLEAN + '"a,b,impostor,1\n' + BODY, "row 6: a quote"),
    (CLEAN + "\0\0\0", "row 6: a zero byte"),
    (CLEAN + CLEAN, "row 6: "),
    ("a a p1 oops\na b p2 0.5\nb b p3 1.5\n", "row 1: score 'oops'"),
    ("a a p1\na b p2 0.5\nb b p3 1.5\n", "row 1: expected 4 cells"),
    ("a a p1 1.5\na b p2 0.5\na b p2 0.7\n", "row 3: .*'p2' repeats .*row 2"),
    ("model,score\na,1.5\n", "row 2: no label"),
    ("x,y,z\na,1,1.5\n", "no model column .*--column"),
    ("model,label,age\na,1,30\n", "no score column"),
    ("model,label,score,score\na,1,1,2\n", "2 columns are called 'score'"),
    ("", "empty"),
    (HEADER, "empty"),
    (gzip.compress(CLEAN.encode())[:-9], "truncated"),
    (b"PAR1 and no more", "truncated"),
    (b"PK\x03\x04 and no more", "truncated"),
]


@pytest.mark.parametrize(("content", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_error_names_file_row_and_cause(write, content, message):
    with pytest.raises(InputError, match=rf"scores\.csv.*{message}"):
        bn.read_scores(write(content))


def test_errors_name_the_right_one_of_several_files(write):
    first = write("a a p1 1.5\na b p2 0.5\n", "first.txt")
    with pytest.raises(ScoreFileError, match=r"second.txt, row 2: .* repeats .*first.txt, row 2"):
        bn.read_scores([first, write("b b p3 1.5\na b p2 0.7\n", "second.txt")])
    with pytest.raises(ScoreFileError, match=r"key, row 2: .*'p9' has no score in .*first.txt"):
        bn.read_scores(first, key=write("a p1 target\na p9 nontarget\n", "key"))
    with pytest.raises(InputError, match="given twice"):
        bn.read_scores([first, first])


def test_one_class_and_constant_scores_are_for_the_caller_to_refuse(write):
    trials = bn.read_scores(write(HEADER + FIXED + "a,a,genuine,\n"))
    with pytest.raises(InputError, match=r"scores\.csv: no genuine"):
        require_both_classes(trials)
    with pytest.raises(InputError, match=r"scores\.csv: .*constant"):
        require_varied_scores(trials)


def test_a_column_can_be_denied_its_usual_meaning(write):
    path = write("model,probe,label,score\na,left,0,1\na,left,0,2\n")
    assert bn.read_scores(path, columns={"probe": ""})["probe_original"].tolist() == ["left"] * 2


def test_a_probe_may_be_scored_again_after_adaptation(write):
    text = "model,probe,label,score,training_frames\na,p,0,1,100\na,p,0,2,200\n"
    assert len(bn.read_scores(write(text))) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: HEADER + "a" * (MAX_LINE_BYTES + 1), "row 2 .* bytes a line"),
        (lambda: HEADER.strip() + ",x" * MAX_COLUMNS + "\n", "20,000 columns"),
        (lambda: HEADER.strip() + ",x" * 5000 + "\n" * 50_000, "empty rows"),
        (lambda: gzip.compress(b"a,b,impostor,0.5\n" * 2**20) * 200, "100 times its size"),
    ],
)
def test_limits_hold_before_memory_is_spent(write, make, message):
    path = write(make())
    tracemalloc.start()
    with pytest.raises(ScoreFileError, match=message):
        bn.read_scores(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_a_workbook_with_a_far_stray_cell_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "far.xlsx", "w") as book:
        book.writestr("xl/worksheets/sheet1.xml", '<dimension ref="A1:XFD1048576"/>')
    with pytest.raises(ScoreFileError, match="cells a sheet"):
        bn.read_scores(tmp_path / "far.xlsx")


def test_too_many_models(monkeypatch):
    monkeypatch.setattr("bayesnorm.trials.cleaning.MAX_MODELS", 2)
    with pytest.raises(InputError, match="2 models"):
        bn.read_scores(pd.DataFrame({"model": list("abc"), "label": 1, "score": 1.0}))
