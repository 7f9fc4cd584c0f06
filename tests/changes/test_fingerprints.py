"""Stamps and versions, which tell whether a file has changed."""

import hashlib
import os

from lurus_server.changes import stamps
from lurus_server.core import fingerprints
from lurus_server.core.fingerprints import MISSING, program_version, reliable, stamp_at
from support.platforms import ODD_NAME

SECOND = 10**9


def test_a_stamp_is_relied_on_only_once_the_clock_has_ticked():
    fine, coarse = (7, 3, 5 * SECOND + 1), (7, 3, 5 * SECOND)
    assert reliable(fine, 5 * SECOND + 1000) is None
    assert reliable(fine, 6 * SECOND) == fine
    assert reliable(coarse, 6 * SECOND) is None
    assert reliable(coarse, 8 * SECOND) == coarse
    assert reliable(MISSING) == MISSING


def test_a_stamp_sees_a_change_that_keeps_the_size_and_the_time(tmp_path):
    path = tmp_path / "file"
    assert stamp_at(path) == MISSING
    path.write_text("one")
    status = path.stat()
    while not (before := reliable(stamp_at(path))):
        pass
    path.write_text("two")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert stamp_at(path) != before


def test_a_small_files_version_is_the_digest_that_earlier_releases_stored(tmp_path):
    (path := tmp_path / "file").write_bytes(b"one")
    stored = hashlib.sha256(b"one").hexdigest()
    assert fingerprints.version(path.stat(), b"one") == fingerprints.digest_at(path) == stored


def test_a_large_files_version_needs_only_its_start(tmp_path):
    data = bytes(2 * fingerprints.SMALL_FILE_BYTES)
    start = data[: fingerprints.SMALL_FILE_BYTES + 1]
    (path := tmp_path / "file").write_bytes(data)
    before = fingerprints.version(path.stat(), data)
    assert fingerprints.version(path.stat(), start) == before
    path.write_bytes(data + b"more")
    assert fingerprints.version(path.stat(), start) != before


def test_a_programs_version_follows_content_and_permissions_but_not_times(tmp_path):
    path = tmp_path / "hook.sh"
    os.mkfifo(tmp_path / "pipe")
    assert [program_version(each) for each in (path, tmp_path, tmp_path / "pipe")] == ["", "", ""]
    path.write_text("exit 2")
    first = program_version(path)
    os.utime(path, (1, 1))
    assert program_version(path) == first
    path.chmod(0o700)
    second = program_version(path)
    path.write_text("exit 0")
    assert len({first, second, program_version(path)}) == 3


def test_changed_names_are_found_in_order_by_several_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_NAMES_FOR_A_PROCESS", 2)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    names = [f"{ODD_NAME} é {number}" for number in range(11)]
    for name in names:
        (tmp_path / name).write_text("old")
    known = [stamp_at(tmp_path / name) for name in names]
    for name in names[::3]:
        (tmp_path / name).write_text("longer")
    (tmp_path / names[10]).unlink()
    assert stamps.find_changed(str(tmp_path), names, known) == [*names[::3], names[10]]
