import os
import subprocess
import sys

import h5netcdf
import numpy as np
import pytest
import xarray as xr

import bayesnorm as bn
from bayesnorm.errors import InputError, SavedFileError
from bayesnorm.normalizers.classical import OPTIONS


@pytest.fixture
def saved(norm, tmp_path):
    norm.save(tmp_path / "norm.nc")
    return tmp_path / "norm.nc"


def test_a_loaded_fit_does_all_that_the_saved_one_did(norm, saved, evaluation, threshold):
    loaded, trials = bn.load(saved), (evaluation["score"], evaluation["model"])
    np.testing.assert_array_equal(loaded.normalize(*trials), norm.normalize(*trials))
    xr.testing.assert_equal(loaded.threshold(fmr=0.01).raw, threshold.raw)
    for group in ("posterior", "sample_stats"):
        xr.testing.assert_equal(loaded.idata[group], norm.idata[group])
    xr.testing.assert_equal(loaded.model_parameters(), norm.model_parameters())
    assert loaded.provenance == norm.provenance
    enrolled = [fit.enroll(evaluation).normalize(*trials) for fit in (loaded, norm)]
    np.testing.assert_array_equal(*enrolled)


@pytest.mark.parametrize("method", OPTIONS)
def test_classical_fits_and_odd_ids_survive(dev, method, tmp_path):
    names = {"user00": "007", "user01": "7", "user02": "NA", "user03": "Zoë/<b>", "user04": "nan"}
    trials = dev.drop(columns="probe_subject").assign(
        model=dev["model"].cat.rename_categories(names)
    )
    norm = bn.fit(
        trials.assign(score=-trials.score), method, distance=True, bounds=(-99, 99), calibrate=True
    )
    norm.save(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        loaded.normalize(-1, norm.models), norm.normalize(-1, norm.models)
    )
    assert loaded.provenance == norm.provenance


def test_a_loaded_threshold_decides_and_checks_alike(threshold, evaluation, tmp_path):
    threshold.save(tmp_path / "t.nc")
    loaded = bn.load(tmp_path / "t.nc")
    xr.testing.assert_identical(loaded.raw, threshold.raw)
    assert loaded.to_dict() == threshold.to_dict()
    assert loaded.check(evaluation) == threshold.check(evaluation)


def test_a_fit_for_scoring_holds_nothing_about_impostors(norm, tmp_path):
    norm.save(tmp_path / "small.nc", scoring_only=True)
    assert b"impostor0-" not in (tmp_path / "small.nc").read_bytes()
    with xr.open_datatree(tmp_path / "small.nc", engine="h5netcdf") as tree:
        assert set(tree.children) == {"models", "sketch", "system0"}
        assert set(tree["system0"].children) == {"curves", "idata", "mixture", "moments"}
    small = bn.load(tmp_path / "small.nc")
    assert small.normalize(2.0, "user00") == norm.normalize(2.0, "user00")
    with pytest.raises(InputError, match="scoring alone"):
        small.threshold(fmr=0.01)


def test_loading_and_scoring_import_neither_pymc_nor_matplotlib(saved):
    program = (
        f"import sys, bayesnorm as bn; norm = bn.load({str(saved)!r}); "
        "norm.normalize([1.0], ['user00']); norm.threshold(fmr=0.05).accepts(1.0, 'user00'); "
        "print({'pymc', 'pytensor', 'arviz', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_named(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(SavedFileError, match=r"norm\.nc.*truncated"):
        bn.load(saved)


def test_foreign_and_newer_files_are_named(saved, tmp_path):
    xr.Dataset({"x": ("n", [1])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(SavedFileError, match="did not write"):
        bn.load(tmp_path / "other.nc")
    with h5netcdf.File(saved, "a") as file:
        file.attrs["bayesnorm_format"] = 99
    with pytest.raises(SavedFileError, match="newer"):
        bn.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(norm, saved, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        norm.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_any_flipped_bit_is_refused(threshold, tmp_path):
    path = tmp_path / "t.nc"
    threshold.save(path)
    whole = path.read_bytes()
    anywhere = np.random.default_rng(0).integers(len(whole), size=200)
    format_mark, seal = whole.index(b"bayesnorm_format"), len(whole) - 82
    for place in [*anywhere, *range(format_mark, format_mark + 64), *range(seal, seal + 82, 4)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(SavedFileError, match="damaged"):
            bn.load(path)
    path.write_bytes(whole[:seal])
    with pytest.raises(SavedFileError, match="truncated"):
        bn.load(path)
