"""Saved fits and thresholds: one netCDF file each, with a kind and a format version.

A file ends in a seal, the SHA-256 digest of every byte before it. Other netCDF readers ignore that.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bayesnorm import __version__
from bayesnorm.arguments import FilePath
from bayesnorm.errors import InputError, SavedFileError
from bayesnorm.io.files import locked, replacing, require_kind, would_be_lost, writable

FORMAT_VERSION = 3
_SEAL = b"\nbayesnorm sha256 "
_SEAL_LENGTH = len(_SEAL) + 64
_CHUNK = 2**20

# The seals that files had when a fit was loaded from them, or saved to them.
Revisions = dict[Path, bytes]


class Saved(NamedTuple):
    kind: str
    settings: dict[str, Any]
    tree: xr.DataTree
    seen: Revisions


def versions(*libraries: str) -> dict[str, str]:
    """The versions to record with a result: ours, NumPy's, SciPy's and those of `libraries`."""
    return {"bayesnorm": __version__} | {
        name: metadata.version(name) for name in ("numpy", "scipy", *libraries)
    }


def save(
    path: FilePath,
    kind: str,
    settings: dict[str, Any],
    groups: dict[str, Any],
    *,
    private: bool = True,
    seen: Revisions | None = None,
    lost: Callable[[h5py.File, bool], str | None] | None = None,
) -> None:
    """Write `settings` as JSON and each of `groups` (Datasets or DataTrees) as a netCDF group.

    A `private` file is readable by its owner alone. A file in `seen` is replaced only if it is
    still as it was then, and `seen` learns of the new one. `lost` says what replacing a file of
    the same kind would lose, given that file and whether the new one descends from it.
    """
    header = {
        "bayesnorm_format": FORMAT_VERSION,
        "bayesnorm_version": __version__,
        "kind": kind,
        "settings": json.dumps(settings),
    }
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=header), **groups})
    content = io.BytesIO()  # HDF5 itself crashes the process if the disk refuses a write
    with h5netcdf.File(content, "w") as netcdf:
        for node in tree.subtree:  # to_netcdf would import Dask, which takes longer than a fit
            group = netcdf if node.is_root else netcdf.create_group(node.path)
            store = xr.backends.H5NetCDFStore(group, lock=False)
            node.to_dataset(inherit=False).dump_to_store(store)
    seal = _seal(content, content.seek(0, os.SEEK_END))

    target, seen = writable(path), {} if seen is None else seen
    with locked(target) if target in seen else nullcontext():
        require_replaceable(path, kind)
        if target.exists() and target.stat().st_size and lost:
            with target.open("rb") as stream, h5py.File(stream) as old:
                if target in seen and _ending(stream) != seen[target]:
                    raise InputError(
                        f"{path} has been saved again since this fit came from it, and what was "
                        "added then would be lost. Load it again and repeat your change, or choose "
                        "another path."
                    )
                if what := lost(old, target in seen):
                    raise would_be_lost(path, what)
        with replacing(path, _kind_of, private=private) as scratch, scratch.open("wb") as file:
            file.writelines([content.getbuffer(), seal])
    seen[target] = seal


def require_replaceable(path: FilePath, kind: str) -> None:
    """Refuse a path that holds another kind of file. Call it early to spare a long fit."""
    require_kind(path, _kind_of, _family(kind))


def read(path: FilePath) -> Saved:
    """What `save` wrote."""
    source = Path(path).expanduser()
    damaged = f"{path} is not a whole bayesnorm file: it is truncated, damaged or foreign."
    with source.open("rb") as file:
        ending = _ending(file)
        sealed = ending.startswith(_SEAL)
        if sealed and ending != _seal(file, file.tell() - len(ending)):
            raise SavedFileError(damaged)
        try:
            file.seek(0)
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
                _require_readable(tree.attrs, path)
                # Only format 1 has no seal, and one flipped bit cannot change both marks.
                if not sealed and tree.attrs["bayesnorm_format"] != 1:
                    raise SavedFileError(damaged)
                # DataTree.load of some releases skips a variable that is named like a group.
                for variable in (x for node in tree.subtree for x in node.variables.values()):
                    variable.load()
            settings = json.loads(tree.attrs["settings"])
            return Saved(tree.attrs["kind"], settings, tree, {source.resolve(): ending})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise SavedFileError(damaged) from error


def as_group(columns: pd.DataFrame | Mapping[str, Any]) -> xr.Dataset:
    """A table as a netCDF group; `as_frame` is the inverse."""
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return xr.Dataset({name: ("row", values) for name, values in arrays.items()})


def as_frame(group: xr.DataTree | xr.DataArray) -> pd.DataFrame:
    """The table that `as_group` saved."""
    return pd.DataFrame({k: v.values for k, v in group.data_vars.items() if v.dims == ("row",)})


def _require_readable(header: dict[Any, Any], path: FilePath) -> None:
    if "bayesnorm_format" not in header:
        raise SavedFileError(f"{path} is a netCDF file, but bayesnorm did not write it.")
    if int(header["bayesnorm_format"]) > FORMAT_VERSION:
        raise SavedFileError(
            f"{path} was saved by a newer bayesnorm ({header.get('bayesnorm_version')}, format "
            f"{header['bayesnorm_format']}); this one reads up to format {FORMAT_VERSION}. Upgrade."
        )


def _seal(file: IO[bytes], length: int) -> bytes:
    """What follows the first `length` bytes in a whole file."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _CHUNK):
        digest.update(file.read(min(_CHUNK, length - start)))
    return _SEAL + digest.hexdigest().encode()


def _ending(file: IO[bytes]) -> bytes:
    """The bytes where the seal belongs."""
    file.seek(max(file.seek(0, os.SEEK_END) - _SEAL_LENGTH, 0))
    return file.read()


def _kind_of(path: Path) -> str:
    with path.open("rb") as stream, h5py.File(stream) as file:
        return _family(file.attrs["kind"])


def _family(kind: str) -> str:
    """Normalisers of all methods are one kind of output."""
    return kind.split("-")[-1]
