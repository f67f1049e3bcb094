import errno
import os
import stat
from pathlib import Path

import pytest

from rpx_xr import RpxError
from rpx_xr.files import check_writable, replacing


def write(path, text="new"):
    with replacing(path) as temporary:
        temporary.write_text(text)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_target_changes_only_at_the_end(tmp_path):
    target = tmp_path / "report.md"
    target.write_text("old")
    with replacing(target) as temporary:
        temporary.write_text("new")
        assert temporary.parent == tmp_path
        assert target.read_text() == "old"
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_missing_folders_are_made(tmp_path):
    write(str(tmp_path / "résultats" / "模型" / "report.md"))
    assert (tmp_path / "résultats" / "模型" / "report.md").read_text() == "new"


def test_a_name_of_the_greatest_length_works(tmp_path):
    target = tmp_path / ("模" * 84 + ".md")
    write(target)
    assert target.read_text() == "new"


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("~/report.md")
    assert (tmp_path / "report.md").read_text() == "new"


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError, SystemExit])
@pytest.mark.parametrize("name", ["old.md", "new/deep/report.md"])
def test_a_failure_leaves_everything_as_it_was(tmp_path, error, name):
    old = tmp_path / "old.md"
    old.write_text("old")
    with pytest.raises(error), replacing(tmp_path / name) as temporary:
        temporary.write_text("half")
        raise error
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "old"


def test_a_system_error_names_the_target(tmp_path):
    with pytest.raises(RpxError, match=r"a\.md: No space left"), replacing(tmp_path / "a.md"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert not list(tmp_path.iterdir())


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    write(tmp_path / "ours")
    assert mode(tmp_path / "ours") == mode(tmp_path / "plain")


@pytest.mark.parametrize("permissions", [0o600, 0o664])
def test_permissions_are_kept_and_never_wider_on_the_way(tmp_path, permissions):
    target = tmp_path / "report.md"
    target.write_text("old")
    target.chmod(permissions)
    with replacing(target) as temporary:
        assert not mode(temporary) & ~permissions
    assert mode(target) == permissions


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed(tmp_path, exists):
    real, link = tmp_path / "store" / "real.md", tmp_path / "link.md"
    if exists:
        write(real, "old")
    link.symlink_to(real)
    write(link)
    assert link.is_symlink()
    assert real.read_text() == "new"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a folder"),
        ("absent/", "is a folder"),
        ("file/report.md", "is not a folder"),
        ("pipe", "not a regular file"),
        ("loop", "not a regular file"),
        ("x" * 300, "too long"),
    ],
)
def test_a_path_that_cannot_be_a_file_is_refused(tmp_path, name, message):
    (tmp_path / "file").write_text("")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for attempt in (check_writable, write):
        with pytest.raises(RpxError, match=message):
            attempt(f"{tmp_path}/{name}")
    assert len(list(tmp_path.iterdir())) == 3


def test_a_path_on_a_missing_drive_is_refused(tmp_path, monkeypatch):
    # On Windows, none of the parents of Z:\out\report.md need exist.
    monkeypatch.setattr(Path, "exists", lambda path: False)
    for attempt in (check_writable, write):
        with pytest.raises(RpxError, match=r"report\.md.*drive"):
            attempt(tmp_path / "report.md")


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    target = tmp_path / "report.md"
    target.write_text("old")
    target.chmod(0o444)
    # The superuser may write anything, so answer as the system does for the file's owner.
    monkeypatch.setattr(os, "access", lambda path, _: bool(mode(path) & stat.S_IWUSR))
    with pytest.raises(RpxError, match="read-only"):
        write(target)
    assert target.read_text() == "old"


@pytest.mark.parametrize("path", [None, 3, "", "a\0b", b"report.md"])
def test_what_is_not_a_path_is_refused(path):
    with pytest.raises(RpxError, match=r"^path"):
        write(path)
