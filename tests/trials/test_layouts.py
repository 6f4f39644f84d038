"""Every layout gives the same trials. The fixtures hold the same six, which are made up."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesnorm as bn
from bayesnorm.errors import InputError, ScoreFileError
from bayesnorm.trials import is_genuine, read_systems

FIXTURES = Path(__file__).parent / "fixtures"
SCORES = [2.5, -0.5, 0.25, -1.75, 1.5, -0.125]
GENUINE = [True, False, False, False, True, False]
SUBJECTS = ["ann", "bob", "cy"] * 2
PEOPLE = ("ann", "bob")


@pytest.fixture
def _in_fixtures(monkeypatch):
    monkeypatch.chdir(FIXTURES)


@pytest.mark.usefixtures("_in_fixtures")
@pytest.mark.parametrize(
    ("paths", "options", "models", "subjects"),
    [
        ("plain.csv", {}, PEOPLE, SUBJECTS),
        ("bob4.txt", {}, PEOPLE, SUBJECTS),
        ("bob5.txt", {}, ("ann-1", "bob-1"), SUBJECTS),
        ("bob.csv", {}, ("ann-1", "bob-1"), SUBJECTS),
        ("bob.csv", {"model_by_subject": True}, PEOPLE, SUBJECTS),
        ("kaldi.scores", {"key": "kaldi.trials"}, PEOPLE, None),
        (["kaldi.trials", "kaldi.scores"], {"utt2spk": "utt2spk"}, PEOPLE, SUBJECTS),
        (["kaldi.trials", "kaldi.scores"], {"layout": "kaldi"}, PEOPLE, None),
        ("kaldi.scores", {"subject_prefix": "/"}, PEOPLE, SUBJECTS),
        (["voxceleb.list", "voxceleb.scores"], {}, ("ann/e1.wav", "bob/e1.wav"), None),
        (
            "voxceleb.scores",
            {"key": "voxceleb.list", "subject_prefix": "/", "model_by_subject": True},
            PEOPLE,
            SUBJECTS,
        ),
        ("wespeaker.txt", {}, PEOPLE, None),
        ("wespeaker-asnorm.txt", {}, PEOPLE, None),
        ("speechbrain.txt", {"layout": "speechbrain"}, PEOPLE, None),
        ("speechbrain.txt", {"columns": ["model", "probe", "label", "score"]}, PEOPLE, None),
        ("sre-output.tsv", {"key": "sre-key.tsv"}, PEOPLE, None),
        (["asvspoof-scores.tsv", "asvspoof-key.tsv"], {}, PEOPLE, None),
        ("xm2vts.scores", {"score": "score1"}, ("3", "4"), ["3", "4", "9"] * 2),
        ("matrix.csv", {"layout": "matrix", "utt2spk": "utt2spk"}, PEOPLE, SUBJECTS),
        ("matrix.csv", {"layout": "matrix", "key": "kaldi.trials"}, PEOPLE, None),
    ],
)
def test_fixture(paths, options, models, subjects):
    trials = bn.read_scores(paths, **options)
    assert trials["score"].tolist() == SCORES
    assert is_genuine(trials).tolist() == GENUINE
    assert trials["model"].tolist() == np.repeat(models, 3).tolist()
    assert (trials["probe_subject"].tolist() if "probe_subject" in trials else None) == subjects


def test_two_possible_layouts_are_named():
    with pytest.raises(ScoreFileError, match=r"bob4 .* or speechbrain .*--layout"):
        bn.read_scores(FIXTURES / "speechbrain.txt")


def test_three_columns_of_digits_could_have_either_id_first(write):
    with pytest.raises(ScoreFileError, match=r"kaldi .* or xm2vts"):
        bn.read_scores(write("3 3 0.5\n9 3 0.1\n"), labelled=False)


def test_xm2vts_with_the_claimed_id_first_is_not_misread(write):
    path = write("3 3 1.5 1.6\n4 4 1.7 1.8\n3 9 0.1 0.2\n4 9 0.3 0.4\n")
    with pytest.raises(ScoreFileError, match="claimed, true"):
        read_systems(path)
    systems = read_systems(path, columns=["model", "probe_subject", "face", "voice"])
    assert systems["voice"]["model"].tolist() == ["3", "4", "3", "4"]


def test_score_columns_are_systems():
    with pytest.raises(ScoreFileError, match=r"'score1', 'score2'.*--score"):
        bn.read_scores(FIXTURES / "xm2vts.scores")
    systems = read_systems(FIXTURES / "xm2vts.scores")
    assert list(systems) == ["score1", "score2"]
    assert systems["score2"]["score"].tolist() == [2 * score + 0.5 for score in SCORES]


def test_named_systems_are_all_read_as_scores(write):
    path = write("model;label;Face;finger\na;1;0,5;-1\na;0;NA;3\n")
    systems = ["iris", "face", "finger"]
    trials = bn.read_scores(
        bn.read_scores(path, systems=systems, failure_value=-1), systems=systems
    )
    assert sorted(trials) == ["face", "failure_values", "finger", "label", "model", "score"]
    expected = [[0.5, 0.5, np.nan], [np.nan, np.nan, 3]]
    np.testing.assert_array_equal(trials[["score", "face", "finger"]], expected)
    with pytest.raises(InputError, match="no column 'iris'"):
        bn.read_scores(path, systems=["iris"])


def test_normalized_is_numbers_and_leaves_no_choice_open(write):
    trials = bn.read_scores(write("model,label,score,normalized\na,1,2,0.5\na,0,1,\n"))
    np.testing.assert_array_equal(trials[["score", "normalized"]], [[2, 0.5], [1, np.nan]])
    path = write("model,label,score1,score2,normalized\na,1,2,3,0.5\n")
    assert bn.read_scores(path, prefer="normalized")["score"].tolist() == [0.5]


def test_own_column_names(write):
    path = write("Who,Truth value,Match,score\na,yes,0.5,7\na,no,0.1,8\n")
    trials = bn.read_scores(path, columns={"model": "who", "label": "truth value"}, score="Match")
    assert trials["score"].tolist() == [0.5, 0.1]
    assert trials["score_original"].tolist() == [7, 8]
    with pytest.raises(InputError, match="no column 'whom'"):
        bn.read_scores(path, columns={"model": "whom"}, score="Match")


def test_spoofs_are_counted_and_are_not_impostors(write):
    paths = [FIXTURES / "asvspoof-scores.tsv", FIXTURES / "asvspoof-key.tsv"]
    assert bn.read_scores(paths).attrs["set_aside"] == {"spoof": 1}
    for text in (
        "bio_ref_subject_id,probe_subject_id,probe_attack_type,score\na,a,,1\na,a,print,2\n",
        "a a p1 1.0\na attack p2 2.0\n",
    ):
        trials = bn.read_scores(write(text))
        assert (trials["score"].tolist(), trials.attrs["set_aside"]) == ([1], {"spoof": 1})


def test_scores_outside_the_key_are_counted(write):
    trials = bn.read_scores(FIXTURES / "kaldi.scores", key=write("bob cy/p1 nontarget\n"))
    assert trials["score"].tolist() == [-0.125]
    assert trials.attrs["set_aside"] == {"not in the key": 5}


def test_workbook_keeps_digits_and_ids(tmp_path):
    path = tmp_path / "scores.xlsx"
    rows = [["Results"], [], ["Model", "Label", "Score"], ["007", True, 1 / 3], [7, False, 1e-12]]
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 1, row)
        book.add_worksheet("Bad").write_row(0, 0, rows[2])
        book.get_worksheet_by_name("Bad").write_row(3, 0, ["a", "genuine"])
        book.get_worksheet_by_name("Bad").write_formula(3, 2, "=1/0", None, "#DIV/0!")
    trials = bn.read_scores(path)
    assert trials.to_numpy().tolist() == [["007", "genuine", 1 / 3], ["7", "impostor", 1e-12]]
    with pytest.raises(ScoreFileError, match="row 4: Score '#ERROR'"):
        bn.read_scores(path, sheet="Bad")


# For each layout: the header, a row, and the same for its key.
TEMPLATES = {
    None: ("score;label;model\n", "{x};{word};{m}", None, None),
    "bob4": ("", "{m} {s} {p} {x}", None, None),
    "bob5": ("", "{m} {m} {s} {p} {x}", None, None),
    "bob": ("bio_ref_subject_id,probe_subject_id,score\n", "{m},{s},{x}", None, None),
    "kaldi": ("", "{m} {p} {x}", "", "{m} {p} {word}"),
    "voxceleb": ("", "{m} {p} {x}", "", "{bit} {m} {p}"),
    "wespeaker": ("", "{m} {p} {x} {word}", None, None),
    "speechbrain": ("", "{m} {p} {bit} {x}", None, None),
    "xm2vts": ("", "{s} {m} {x}", None, None),
    "sre": (
        "modelid\tsegmentid\tLLR\n",
        "{m}\t{p}\t{x}",
        "modelid\tsegmentid\ttargettype\n",
        "{m}\t{p}\t{word}",
    ),
    "asvspoof": (
        "spk\tfilename\tcm-score\tasv-score\tsasv-score\n",
        "{m}\t{p}\t-\t{x}\t-",
        "spk\tfilename\tcm-label\tasv-label\n",
        "{m}\t{p}\tbonafide\t{word}",
    ),
}
ids = st.sampled_from(["007", "7", "1e5", "NA", "nan", "José", "李"]) | st.from_regex(
    r"[a-z][0-9][a-z0-9_/.-]{0,6}", fullmatch=True
)
scores = st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize("layout", TEMPLATES)
@settings(max_examples=10)
@given(rows=st.lists(st.tuples(ids, ids, st.booleans(), scores), min_size=1), packed=st.booleans())
def test_random_trials_read_back(tmp_path_factory, layout, rows, packed):
    folder = tmp_path_factory.mktemp("layout")
    cells = [
        {"m": m, "s": m if same else s, "p": f"p{n}", "x": x}
        for n, (m, s, same, x) in enumerate(rows)
    ]
    for row in cells:
        same = row["m"] == row["s"]
        row.update(bit=int(same), word="target" if same else "nontarget")

    def save(name, header, template, cells):
        text = (header + "".join(template.format(**row) + "\n" for row in cells)).encode()
        (folder / name).write_bytes(gzip.compress(text) if packed else text)
        return folder / name

    header, template, key_header, key_template = TEMPLATES[layout]
    trials = bn.read_scores(
        save("scores", header, template, cells),
        layout=None if header else layout,
        key=key_template and save("key", key_header, key_template, cells[::-1]),
    )
    assert trials["model"].tolist() == [row["m"] for row in cells]
    assert trials["score"].tolist() == [row["x"] for row in cells]
    assert is_genuine(trials).tolist() == [row["bit"] for row in cells]


@settings(max_examples=10)
@given(models=st.lists(ids, min_size=1, max_size=4), probes=st.lists(ids, min_size=2, max_size=4))
def test_random_matrix_reads_back(tmp_path_factory, models, probes):
    matrix = np.random.default_rng(0).normal(size=(len(models), len(probes)))
    rows = [["", *probes], *([m, *map(str, row)] for m, row in zip(models, matrix, strict=True))]
    path = tmp_path_factory.mktemp("matrix") / "matrix.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8")
    trials = bn.read_scores(path, layout="matrix", labelled=False)
    assert trials["score"].tolist() == matrix.ravel().tolist()
    assert trials[["model", "probe"]].to_numpy().tolist() == [
        [m, p] for m in models for p in probes
    ]


def eer(trials):
    genuine = is_genuine(trials)
    return bn.metrics.eer(genuine=trials["score"][genuine], impostor=trials["score"][~genuine])


def test_real_files_load_as_they_are(corpus):
    folder = corpus / "formats"
    systems = read_systems([folder / "xm2vts-gen.scores", folder / "xm2vts-imp.scores"])
    for trials, expected in zip(systems.values(), (0.0075, 0.055), strict=True):
        assert trials["model"].nunique() == 200
        assert trials["label"].value_counts().to_dict() == {"genuine": 400, "impostor": 40_000}
        assert eer(trials) == pytest.approx(expected, abs=0.001)
    for name, expected in (("dev", 0.067), ("test", 0.044)):
        trials = bn.read_scores(folder / f"bob-{name}-4col.txt")
        assert eer(trials) == pytest.approx(expected, abs=0.001)
    pairs = bn.read_scores(folder / "voxceleb-pairs.csv.gz", subject_prefix="/")
    assert len(pairs) == 20_000
