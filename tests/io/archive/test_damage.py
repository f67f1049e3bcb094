"""Files that are damaged, edited, foreign or in use, in every format."""

import gc
import json
import os
import re
import shutil
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr

import rpx_xr as rx
from rpx_xr.io.archive.header import ForeignFileError
from tests.io.archive.objects import FORMAT_1, FORMAT_2, OBJECTS, assert_same, tree


@pytest.fixture(params=[FORMAT_1, FORMAT_2, None], ids=["1", "2", "latest"])
def path(request, tmp_path):
    if request.param:
        shutil.copyfile(request.param / "tree.nc", tmp_path / "board.nc")
    else:
        rx.save(tree(), tmp_path / "board.nc")
    return tmp_path / "board.nc"


def test_every_flipped_byte_is_noticed(path):
    whole = path.read_bytes()
    heap = whole.index(b"GCOL")
    for position in (*range(1, 64), *range(heap, heap + 80), *range(0, len(whole) - 21, 197), -1):
        flipped = bytearray(whole)
        flipped[position] ^= 0x10
        path.write_bytes(flipped)
        with pytest.raises(rx.RpxError, match=r"board\.nc"):
            rx.load(path)


def test_a_lost_sector_is_noticed_wherever_it_is(path):
    whole = path.read_bytes()
    for start in range(512, len(whole) - 512, 512):
        lost = whole[:start] + b"\xff" * 512 + whole[start + 512 :]
        if lost != whole:
            path.write_bytes(lost)
            with pytest.raises(rx.RpxError, match=r"board\.nc.*damaged"):
                rx.load(path)
    gc.collect()  # The library crashes as it closes a file in which it has met some damage.


@pytest.mark.parametrize("size", [0, 4, 8, 100, 5000, -1000, -30, -1])
def test_a_truncated_file_is_damaged(path, size):
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(rx.RpxError, match=r"board\.nc.*damaged"):
        rx.load(path)


def test_damage_in_the_middle_of_a_large_archive_is_noticed_before_it_is_used(tmp_path):
    rx.save(
        xr.DataArray(np.random.default_rng(0).integers(2**63, size=4_500_000)), tmp_path / "a.nc"
    )
    with (tmp_path / "a.nc").open("rb+") as file:
        file.seek(17 * 2**20)
        file.write(b"damage")
    with pytest.raises(rx.RpxError, match="damaged"):
        rx.load(tmp_path / "a.nc")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["summary/phi"].__setitem__((1, 1), 0.5), "edited"),
        (lambda file: file["summary"].setncattr("seed", "1"), "edited"),
        (lambda file: file["summary"].renameVariable("phi", "psi"), "edited"),
        (lambda file: file.delncattr("rpx_xr_contents"), "edited"),
        (lambda file: file.delncattr("rpx_xr_checksum"), "edited"),
        (lambda file: file.setncattr("rpx_xr_format_version", "one"), "edited"),
        (lambda file: file.setncattr("rpx_xr_format_version", 99), "version 99"),
    ],
)
def test_an_edited_archive_is_refused(path, edit, message):
    with netCDF4.Dataset(path, "a") as file:
        edit(file)
    with pytest.raises(rx.RpxError, match=message):
        rx.load(path)


def nccopy(source, *flags):
    if not shutil.which("nccopy"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("nccopy is not installed")
    subprocess.run(["nccopy", *flags, source, copy := source.with_name("copy.nc")], check=True)
    return copy


@pytest.mark.parametrize("flags", [[], ["-d9"], ["-d0"]])
@pytest.mark.parametrize("path", [FORMAT_2, None], ids=["2", "latest"], indirect=True)
def test_a_lossless_copy_is_recovered_by_the_call_that_its_message_gives(path, flags, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(rx.RpxError, match="nccopy") as caught:
        rx.load(nccopy(path, *flags))
    exec(re.search(r"rpx_xr\.save\(.*\)", str(caught.value))[0], {"rpx_xr": rx})
    assert_same(rx.load("recovered.nc"), tree())


@pytest.mark.parametrize("path", [FORMAT_1], indirect=True)
def test_a_lossless_copy_of_format_1_needs_no_recovery(path):
    assert_same(rx.load(nccopy(path)), tree())


@pytest.mark.parametrize("name", OBJECTS)
def test_the_values_of_any_object_match_their_checksum(tmp_path, name):
    rx.save(OBJECTS[name](), tmp_path / "a.nc")
    assert_same(rx.load(tmp_path / "a.nc", recover=True), OBJECTS[name]())


@pytest.mark.parametrize("path", [FORMAT_1, None], ids=["1", "latest"], indirect=True)
@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file["summary/phi"].__setitem__((1, 1), 0.5),
        lambda file: file["summary/status"].__setitem__((0, 0), b"x"),
        lambda file: file["summary"].setncattr("seed", "1"),
    ],
)
def test_a_copy_that_has_changed_is_not_recovered(path, edit):
    with netCDF4.Dataset(copy := nccopy(path), "a") as file:
        file.set_auto_chartostring(False)
        edit(file)
    with pytest.raises(rx.RpxError, match="damaged"):
        rx.load(copy, recover=True)


def test_an_archive_that_another_process_has_open_is_sound(path):
    code = "import sys, netCDF4\nwith netCDF4.Dataset(sys.argv[1], 'a'): input('\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as other:
        assert other.stdout.readline() == b"\n"
        assert_same(rx.load(path), tree())
        other.communicate(b"\n")
    assert_same(rx.load(path), tree())


@pytest.mark.parametrize(
    "write",
    [
        lambda path: xr.Dataset({"x": 1}).to_netcdf(path),
        lambda path: xr.Dataset({"x": 1}).to_netcdf(path, format="NETCDF3_CLASSIC"),
        lambda path: path.write_text(json.dumps({"phi": 1})),
    ],
)
def test_a_foreign_file_is_called_so(tmp_path, write):
    write(tmp_path / "other.nc")
    with pytest.raises(ForeignFileError, match=r"other\.nc"):
        rx.load(tmp_path / "other.nc")


@pytest.mark.parametrize(("name", "message"), [("none.nc", "No such file"), (".", "directory")])
def test_what_is_not_a_file_is_called_so(tmp_path, name, message):
    with pytest.raises(rx.RpxError, match=message):
        rx.load(tmp_path / name)
