"""Reading logs: the newest lines, what is new, and what must stay out."""

import os

import pytest

from squall.cluster.host import log_files
from squall.cluster.host.files import rotate, worker_log_dir
from squall.cluster.host.log_query import LogQuery
from squall.cluster.protocol.logs import read_reply
from squall.cluster.protocol.messages import LogRequest
from squall.worker import journal


@pytest.fixture
def folder(tmp_path):
    path = worker_log_dir(tmp_path / "logs", "t-1-1", 6700)
    path.mkdir(parents=True)
    return path


def write(path, *lines):
    """Each line is a second of one minute, and a text."""
    with path.open("a") as file:
        file.writelines(f"2030-01-01 00:00:{at:06.3f} INFO {text}\n" for at, text in lines)


def read(folder, positions=None, topology="t-1-1", **query):
    request = LogRequest(0, LogQuery(topology=topology, **query), positions)
    return read_reply(request, folder.parents[2], "host", [6700]).page


def texts(page):
    return [line.text for line in page.lines]


def test_the_newest_lines_of_all_files_come_in_order_of_time(folder):
    write(folder / "a-1.log", (1, "one"), (4, "four"), (4, "five"))
    write(folder / "a-b-2.log", (2, "two"), (3, "three"))
    assert texts(read(folder, most=4)) == ["two", "three", "four", "five"]
    assert texts(read(folder, component="a-b")) == texts(read(folder, task=2)) == ["two", "three"]
    assert texts(read(folder, component="a", search="FI")) == ["five"]
    assert texts(read(folder, port=6701)) == []


def test_following_misses_and_repeats_nothing_across_rotations_and_half_written_lines(folder):
    log, seen, positions = folder / "a-1.log", [], None
    expected = [f"{number} {'x' * (number * 7919 % 20_000 // 3)}" for number in range(120)]
    for number, text in enumerate(expected):
        with log.open("a") as file:
            file.write(f"2030-01-01 00:00:00.{number:03d} INFO {text}")
        if number % 25 == 0:
            page = read(folder, positions)
            seen, positions = seen + texts(page), page.positions
        with log.open("a") as file:
            file.write("\n")
        if number in (30, 40, 80):
            rotate(log)
    assert seen + texts(read(folder, positions)) == expected == texts(read(folder))


def test_a_line_longer_than_any_block_is_cut_and_costs_no_other(folder):
    write(folder / "a-1.log", (1, "before"), (2, "x" * (3 << 20)), (3, "after"))
    assert texts(read(folder)) == ["before", "x" * 10_000, "after"]
    assert [each.cut for each in read(folder).lines] == [0, (3 << 20) - 10_000, 0]


def test_a_long_line_says_what_is_cut_and_can_be_had_whole(folder):
    write(folder / "a-1.log", (1, text := "é" * 50_000))
    assert read(folder).lines[0].cut == 80_000
    assert texts(read(folder, longest=50_000)) == [text]


def test_earlier_lines_are_reached_by_time_across_blocks_and_rotations(folder):
    for start in 0, 1500:
        rotate(folder / "a-1.log")
        write(folder / "a-1.log", *[(n // 3 / 100, f"n={n}") for n in range(start, start + 1500)])
    page = read(folder, most=300)
    seen = texts(page)
    while page.has_earlier:
        page = read(folder, most=300, until=page.lines[0].time - 0.0005)
        seen = texts(page) + seen
    assert seen == [f"n={number}" for number in range(3000)]


def test_a_workers_own_log_can_be_read_without_those_of_its_tasks(folder):
    write(folder / "worker.log", (1, "own"))
    write(folder / "worker-1.log", (2, "of a task"))
    assert texts(read(folder, only_workers=True)) == ["own"]


def test_what_is_left_out_is_told(folder, monkeypatch):
    write(folder / "a-1.log", (1, "needle"), *[(2, "hay")] * 10_000)
    assert "skipped" in read(folder, {}).notes[0] and not read(folder).notes
    assert "skipped" in read(folder, most=10_000).notes[0]
    assert texts(read(folder, search="needle")) == ["needle"]
    monkeypatch.setattr(log_files, "_SEARCHED_BYTES", 10_000)
    page = read(folder, search="needle")
    assert not page.lines and "Searched only" in page.notes[0]


def test_nothing_outside_the_log_folder_is_read(folder, tmp_path):
    (tmp_path / "6700").mkdir()
    write(secret := tmp_path / "6700" / "a-1.log", (1, "secret"))
    (folder / "link-1.log").symlink_to(secret)
    (folder / "own-2.log.1").symlink_to(secret)
    os.mkfifo(folder / "pipe-3.log")
    write(folder / "own-2.log", (2, "own"))
    (folder.parents[1] / "linked").symlink_to(tmp_path)
    assert texts(read(folder)) == ["own"]
    for topology in "../..", str(tmp_path), "linked":
        assert texts(read(folder, topology=topology)) == []


def test_long_lines_fill_an_answer_sooner(folder):
    write(folder / "a-1.log", *[(1, "x" * 9000)] * 999, (2, "last"))
    page = read(folder, most=1000)
    assert texts(page)[-1] == "last" and sum(map(len, texts(page))) <= 4_000_000
    assert f"newest {len(page.lines)} lines" in page.notes[0]


def test_a_line_without_a_stamp_has_the_time_of_the_one_before(folder):
    write(folder / "worker.log", (1, "Failed\nTraceback\nKeyError"), (3, "three"))
    write(folder / "a-1.log", (2, "two"))
    page = read(folder)
    assert texts(page) == ["Failed", "Traceback", "KeyError", "two", "three"]
    assert [each.time for each in read(folder, search="KeyError").lines] == [page.lines[0].time]


def test_a_tasks_log_rotates_and_outlasts_a_time_when_it_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "ROTATE_BYTES", 100)
    folder = tmp_path / "later"
    log = journal.LogFile(folder / "task.log")
    for text in b"dropped", b"old" * 40, b"new":
        log.write("INFO", text)
        log.flush()
        folder.mkdir(exist_ok=True)
    log.close()
    words = [(folder / name).read_bytes().split()[3:] for name in ("task.log.1", "task.log")]
    assert words == [[b"old" * 40], [b"new"]]
