"""Lists, reads and searches log files by byte offsets."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall.cluster.host import log_viewer
from squall.cluster.host.files import rotate, worker_log_dir
from squall.cluster.host.log_query import FileQuery, LogQuery


def read(root, daemon=None, **wanted):
    query = LogQuery(topology="t-1-1", daemon=daemon)
    return log_viewer.read_files(query, FileQuery(**wanted), root, "here", [1, 2])


def write(root, name, data=b"", port=1):
    folder = worker_log_dir(root, "t-1-1", port)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


@given(
    text=st.text("ab", max_size=60),
    needle=st.text("ab", min_size=1, max_size=4),
    block=st.integers(1, 9),
    budget=st.integers(1, 70),
    most=st.integers(1, 5),
)
def test_a_search_that_goes_on_from_each_answer_finds_every_match_once(
    tmp_path_factory, text, needle, block, budget, most
):
    root = tmp_path_factory.getbasetemp() / "searched"
    write(root, "worker.log", text.encode())
    found, start = [], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_viewer, "_BLOCK_BYTES", block)
        patch.setattr(log_viewer, "_SEARCHED_BYTES", budget)
        while start is not None:
            [file] = read(root, needle=needle.encode(), most_matches=most, start=start)
            assert len(file.matches) <= most
            found, start = found + file.matches, file.next_offset
    assert [each.offset for each in found] == [each.start() for each in re.finditer(needle, text)]
    assert all(each.before + needle.encode() + each.after == text.encode() for each in found)


def test_each_worker_has_its_own_allowance_of_matches(tmp_path):
    for port in 1, 2:
        for name in "a-1.log", "b-2.log", "worker.log", "a-1.log.1":
            write(tmp_path, name, b"x x\n", port)
    files = read(tmp_path, needle=b"x", most_matches=3)
    assert [(each.port, each.name, len(each.matches), each.next_offset) for each in files] == [
        (port, *rest) for port in (1, 2) for rest in [("a-1.log", 2, None), ("b-2.log", 1, 1)]
    ]
    assert [each.name for each in read(tmp_path, skip=3)] == ["a-1.log.1"] * 2
    assert not read(tmp_path, skip=3, with_rotated=False)


def test_a_file_is_found_again_after_its_rotation(tmp_path):
    log = write(tmp_path, "worker.log", b"0123456789")
    [listed] = read(tmp_path, name="worker.log")
    rotate(log)
    log.write_bytes(b"a newer file")
    assert [each.data for each in read(tmp_path, inode=listed.inode, start=4, length=3)] == [b"456"]


def test_only_logs_are_served(tmp_path):
    root, private = tmp_path / "logs", tmp_path / "private"
    private.mkdir()
    (private / "key.log").write_text("private")
    folder = write(root, "heap.hprof").parent
    (folder / "link.log").symlink_to(private / "key.log")
    os.mkfifo(folder / "pipe.log")
    folder.with_name("2").symlink_to(private)
    assert read(root) == read(root, name="../../../../private/key.log") == []

    for name in "dev.log", "dev.log.1", "zookeeper.log":
        (root / name).touch()
    assert [each.name for each in read(root, "nimbus")] == ["dev.log", "dev.log.1"]
    assert [each.name for each in read(root, "nimbus", name="nimbus.log.1")] == ["dev.log.1"]
