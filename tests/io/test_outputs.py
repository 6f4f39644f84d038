"""Nothing that we write loses a file, leaves a part of one, or shows people to other users."""

import os
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayesnorm as bn
from bayesnorm.cli import main
from bayesnorm.errors import InputError
from bayesnorm.plots import style
from bayesnorm.trials import write_table

pytestmark = pytest.mark.skipif(os.name != "posix", reason="file modes and signals")


@pytest.fixture(scope="module")
def plain(dev):
    return bn.fit(dev, "z")


@pytest.fixture(autouse=True)
def folder(dev, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    dev.to_csv("dev.csv", index=False)
    bn.fit(dev, "z").save("norm.nc")
    for name in "ab":
        newcomer(dev, name).to_csv(f"{name}.csv", index=False)
    np.savez("voices.npz", **{f"{n // 3}/{n}": np.sin(np.arange(8.0) * n + 1) for n in range(12)})
    yield
    os.umask(umask)


def newcomer(dev, name):
    return dev[dev["model"] == "user00"].assign(model=name)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_enrolments_into_one_file_take_turns(monkeypatch):
    both_loaded, enroll = threading.Barrier(2), bn.Normalizer.enroll

    def meeting(*arguments, **options):
        with suppress(threading.BrokenBarrierError):
            both_loaded.wait(1)
        return enroll(*arguments, **options)

    monkeypatch.setattr(bn.Normalizer, "enroll", meeting)
    with ThreadPoolExecutor() as pool:
        lines = [f"enroll norm.nc {name}.csv -o norm.nc".split() for name in "ab"]
        assert list(pool.map(main, lines)) == [0, 0]
    assert {"a", "b"} < set(bn.load("norm.nc").models)


def test_a_fit_never_replaces_what_was_enrolled_since_it_was_loaded():
    first, second = bn.load("norm.nc"), bn.load("norm.nc")
    updated = first.enroll("a.csv")
    updated.save("norm.nc")
    for stale in (second.enroll("b.csv"), first.enroll("b.csv"), first):
        with pytest.raises(InputError, match="Load it again"):
            stale.save("norm.nc")
    updated.enroll("b.csv").save("norm.nc")
    assert {"a", "b"} < set(bn.load("norm.nc").models)


def test_a_new_fit_replaces_a_fit_but_not_its_later_enrolments(capsys):
    assert main(["fit", "dev.csv", "--method", "f"]) == 0
    assert main(["enroll", "norm.nc", "a.csv", "-o", "norm.nc"]) == 0
    for options in ([], ["-o", "norm.nc"]):
        assert main(["fit", "dev.csv", "--method", "z", *options]) == 1
        assert "later enrolments" in capsys.readouterr().err
    assert "a" in bn.load("norm.nc").models
    bn.fit("dev.csv", "z").enroll("a.csv").save("norm.nc")


def test_every_writer_replaces_its_own_kind_of_file_and_no_other(dev, plain):
    threshold = plain.threshold(fmr=0.05)
    report = bn.report(plain, threshold=threshold, path=None)
    figure = bn.plots.det(genuine=[2, 3, 1], impostor=[0, 1.5, -1]).figure
    writers = {
        "fit.nc": plain.save,
        "threshold.nc": threshold.save,
        "cuts.csv": threshold.to_csv,
        "log.csv": partial(write_table, dev.assign(accepted=True)),
        "scores.csv": partial(write_table, dev),
        "decide.onnx": threshold.to_onnx,
        "report.html": report.save,
        "figure.png": partial(style.save, figure),
    }
    for name, write in writers.items():
        write(name)
    files = {name: Path(name).read_bytes() for name in writers} | {"notes": b"to do"}
    for name, write in writers.items():
        for other, content in files.items():
            Path(name).write_bytes(content)
            if other == name:
                write(name)
                continue
            with pytest.raises(InputError, match="would be lost"):
                write(name)
            assert Path(name).read_bytes() == content


def test_scores_replace_no_decisions_and_a_comparison_no_notes(dev):
    dev.assign(accepted=True).to_csv("log.csv", index=False)
    Path("notes.csv").write_text("paper,eer\nfirst,0.1\n")
    assert main(["threshold", "norm.nc", "--fmr", "5%", "-o", "t.nc"]) == 0
    score, decide = "score norm.nc dev.csv -o ", "score norm.nc dev.csv --threshold t.nc -o "
    assert [main(f"{line}out.csv".split()) for line in (score, decide, score)] == [0, 0, 1]
    for line in (f"{score}log.csv", f"{decide}log.csv", "compare dev.csv a.csv -o notes.csv"):
        before = contents()
        assert main(line.split()) == 1
        assert contents() == before


def test_a_fit_for_scoring_does_not_replace_a_full_one():
    with pytest.raises(InputError, match="full fit"):
        bn.load("norm.nc").save("norm.nc", scoring_only=True)
    bn.load("norm.nc").save("small.nc", scoring_only=True)
    bn.load("small.nc").enroll("a.csv").save("small.nc")
    with pytest.raises(InputError, match="full fit"):
        bn.load("small.nc").save("norm.nc")


@pytest.mark.parametrize(
    "line",
    [
        "fit parts --method z -o parts/0.pq",
        "fit parts --method z -o parts/1",
        "score norm.nc parts -o parts/scored.pq",
        "fit --method z -o a.csv dev.csv",
        "enroll norm.nc -o a.csv b.csv",
        "score norm.nc -o a.csv dev.csv",
        "score norm.nc dev.csv -o parts/0.pq",
        "score norm.nc dev.csv -o b.csv.gz",
        "score norm.nc dev.csv -o fit.bin",
        "threshold norm.nc --fmr 5% --csv a.csv",
        "threshold norm.nc --fmr 5% -o fit.bin",
        "compare dev.csv dev.csv -o a.csv",
        "fcdt dev.csv -o a.csv",
        "pairs voices.npz -o a.csv",
    ],
)
def test_an_output_replaces_no_scores_and_no_fit(dev, plain, line, capsys):
    Path("parts").mkdir()
    dev[:4000].to_parquet("parts/0.pq")
    dev[4000:].to_parquet("parts/1")
    newcomer(dev, "b").to_csv("b.csv.gz", index=False)
    plain.save("fit.bin")
    before = contents()
    assert main(line.split()) == 1
    assert "Choose another path" in capsys.readouterr().err
    assert contents() == before


def test_the_library_saves_over_neither(plain):
    rule = plain.threshold(fmr=0.05)
    for write, path in ((plain.save, "dev.csv"), (rule.save, "norm.nc"), (rule.to_csv, "dev.csv")):
        with pytest.raises(InputError, match="would be lost"):
            write(path)


@pytest.mark.parametrize(
    "line",
    [
        "fit dev.csv --method z",
        "threshold norm.nc --fmr 5% -o t.nc --csv t.csv",
        "score norm.nc dev.csv -o scored.csv",
        "score norm.nc dev.csv -o scored.csv.gz",
        "score norm.nc dev.csv -o scored.parquet",
        "pairs voices.npz -o pairs.csv",
        "pairs voices.npz -o pairs.parquet",
    ],
)
def test_a_command_can_be_run_again(line):
    assert [main(line.split()) for _ in range(2)] == [0, 0]


def test_files_that_hold_people_are_their_owners_alone(dev, plain):
    def batches():
        yield dev
        assert [mode(path) for path in Path().glob(".*partial*")] == [0o600]

    Path("norm.nc").chmod(0o664)
    plain.save("norm.nc")
    write_table(batches(), "a.csv")
    main(["score", "norm.nc", "dev.csv", "-o", "scored.parquet"])
    assert {mode(path) for path in ("norm.nc", "a.csv", "scored.parquet")} == {0o600}
    plain.save("scoring.nc", scoring_only=True)
    main(["threshold", "norm.nc", "--fmr", "5%", "-o", "t.nc", "--csv", "t.csv"])
    assert {mode(path) for path in ("scoring.nc", "t.nc", "t.csv")} == {0o644}


def test_a_write_that_the_disk_refuses_is_a_one_line_error():
    program = (
        "import resource, sys; from bayesnorm.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000)); "
        "sys.exit(main('enroll norm.nc a.csv -o norm.nc'.split()))"
    )
    before, path = contents(), str(Path(bn.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert b"norm.nc" in done.stderr
    assert contents() == before


def test_sigterm_leaves_no_partial_file(dev):
    def batches():
        yield dev
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "this would end the tests"
        signal.raise_signal(signal.SIGTERM)

    before = contents()
    with pytest.raises(SystemExit, match="143"):
        write_table(batches(), "a.csv")
    assert contents() == before
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
