"""The store through upgrades, damage and kills."""

import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.findings import Finding
from gpuhealth.store import encoding, files, reserve
from gpuhealth.store.book import Book, LastResult, Mark, Record, Silence, merge

FORMATS = Path(__file__).with_name("formats")


def record(uid, id=None, seen=1.0, status="fail", blame="hardware", **more):
    found = Finding(id or uid, status, blame, "rma", "s", "m", "r", first_seen=seen, last_seen=seen)
    return Record(uid, found, "sdc", ("GPU-a",), "boot", False, **more)


def report(damage):
    return Book((record("restored" if damage.restored else "lost"),))


def store(*records, **more):
    return files.update(lambda book: merge(book, Book(records, **more)), report)


def uids(outcome):
    return {each.uid for each in outcome.book.records}


@pytest.fixture(autouse=True)
def _directories(monkeypatch):
    """In memory, since these tests sync thousands of times."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        monkeypatch.setenv("GPUHEALTH_STATE_DIR", f"{name}/odd?name#")
        monkeypatch.setenv("GPUHEALTH_RUN_DIR", f"{name}/run")
        yield


def run_sql(script):
    files.directory().mkdir(exist_ok=True)
    connection = sqlite3.connect(files.database_path())
    connection.executescript(script)
    connection.close()


def test_format_1_opens_whole_and_a_simulated_result_never_replaces_a_real_one():
    run_sql((FORMATS / "1.sql").read_text())
    simulated = LastResult("GPU-a", "sdc", "pass", 6.0, True)
    assert store(results=(simulated,)).problem == ""
    files.copy_path().unlink()
    assert store().book == Book(results=(LastResult("GPU-a", "sdc", "fail", 5.0, False), simulated))


@pytest.mark.parametrize("part", ["database", "copy"])
def test_format_2_opens_whole(part):
    run_sql((FORMATS / "2.sql").read_text() if part == "database" else "")
    if part == "copy":
        shutil.copy(FORMATS / "2.json", files.copy_path())
    book = store().book
    assert [(x.finding.id, x.finding.evidence.get("unit"), x.closed_by) for x in book.records] == [
        ("xid.79", None, "person"),
        ("sdc.unit-mismatch", 17, None),
    ]
    assert [each.pattern for each in book.silences] == ["port.*"]
    assert {(each.test, each.status) for each in book.results} >= {("sdc", "fail"), ("sdc", "pass")}
    assert len(book.marks["simulated seats"].value) == 2
    assert [(each.kind, len(each.faults)) for each in book.deeds] == [("would-drain", 2)]


def test_a_later_format_is_left_alone():
    run_sql("CREATE TABLE future (x); PRAGMA user_version = 99")
    before = files.database_path().read_bytes()
    assert "from a later gpuhealth" in store(record("a")).problem
    assert files.database_path().read_bytes() == before


def test_reading_makes_nothing_and_changes_nothing():
    assert store() == files.Outcome(Book())
    assert not files.directory().exists()
    store(record("a"))
    before = {path: path.stat().st_mtime_ns for path in files.directory().iterdir()}
    assert uids(store()) == uids(files.read_copy()) == {"a"}
    assert {path: path.stat().st_mtime_ns for path in files.directory().iterdir()} == before


def test_other_users_can_read_the_copy_and_can_open_nothing_that_is_locked():
    run_sql((FORMATS / "1.sql").read_text())
    store(record("a"))
    modes = {path.name: path.stat().st_mode & 0o777 for path in files.directory().iterdir()}
    assert modes == {
        "findings.json": 0o600,
        "findings.public.json": 0o644,
        "state.sqlite3": 0o600,
        "state.lock": 0o600,
        "state.reserve": 0o600,
    }


def damaged(data, chance):
    kind, place = chance.randrange(4), chance.randrange(len(data))
    if kind == 0:
        return data[:place]
    if kind == 1:
        place = chance.choice([at for at, byte in enumerate(data) if byte])
        return data[:place] + bytes([data[place] ^ 1 << chance.randrange(8)]) + data[place + 1 :]
    return data[:place] + (chance.randbytes(600) if kind == 2 else bytes(600)) + data[place + 600 :]


@pytest.mark.parametrize("with_copy", [True, False])
def test_no_damage_to_the_database_loses_a_finding_silently(with_copy):
    chance, kept = random.Random(1), [record(f"r{number}") for number in range(20)]
    store(*kept)
    good = {path: path.read_bytes() for path in (files.database_path(), files.copy_path())}
    noticed = 0
    for _ in range(120):
        shutil.rmtree(files.directory().parent / "run", ignore_errors=True)
        files.database_path().write_bytes(damaged(good[files.database_path()], chance))
        files.copy_path().write_bytes(good[files.copy_path()] if with_copy else b"{")
        outcome = store()
        whole = set(map(repr, kept)) <= set(map(repr, outcome.book.records))
        noticed += bool(uids(outcome) & {"restored", "lost"})
        assert whole or (not with_copy and ("lost" in uids(outcome) or outcome.problem))
    assert noticed > 40


@pytest.mark.parametrize("place", [18, 60])
def test_a_damaged_header_is_no_reason_to_wait_for_ever(place):
    store(record("a"))
    data = files.database_path().read_bytes()
    files.database_path().write_bytes(data[:place] + b"\x09" + data[place + 1 :])
    outcome = store(record("b"))
    assert (outcome.problem, uids(outcome)) == ("", {"a", "b", "restored"})


def test_a_store_that_was_emptied_is_missed():
    store(record("a"))
    files.database_path().write_bytes(b"")
    files.copy_path().unlink()
    assert "missing" in files.read_copy().problem
    assert uids(store()) == {"lost"}


def test_a_damaged_copy_is_made_again_and_a_user_is_told_meanwhile():
    store(record("a"))
    files.copy_path().write_bytes(files.copy_path().read_bytes().replace(b'"fail"', b'"pass"'))
    assert "checksum" in files.read_copy().problem
    assert uids(store()) == uids(files.read_copy()) == {"a"}


def test_what_cannot_be_written_waits_in_the_run_directory():
    store(record("a"))
    lock = files.directory() / "state.lock"
    lock.unlink()
    lock.mkdir()
    assert "state.lock" in store(record("b")).problem
    assert uids(store()) == uids(files.read_copy()) == {"a", "b"}
    lock.rmdir()
    assert (store().problem, uids(files.read_copy())) == ("", {"a", "b"})


def test_the_reserve_holds_a_nodes_worth_of_failures_and_either_half_is_enough(tmp_path):
    path, chance = tmp_path / "reserve", random.Random(3)
    book = merge(Book(tuple(record(chance.randbytes(8).hex(), seen=chance.random()) for _ in range(200))))
    assert reserve.write(path, book)
    good = path.read_bytes()
    for _ in range(50):
        place = chance.choice([0, len(good) // 2]) + chance.randrange(4000)
        path.write_bytes(good[:place] + chance.randbytes(512) + good[place + 512 :])
        assert reserve.read(path) == book
    assert not reserve.write(path, Book((record(chance.randbytes(40000).hex()),)))
    assert reserve.read(path) == book


def test_a_kill_at_any_moment_loses_nothing_that_was_committed():
    chance, committed = random.Random(2), set()
    for turn in range(60):
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            try:
                for number in range(1000):
                    assert not store(record(f"{turn}-{number}")).problem
                    os.write(writer, f"{turn}-{number} ".encode())
            finally:
                os._exit(1)
        os.close(writer)
        with open(reader, "rb", buffering=0) as told:
            first = told.read(64) if turn % 2 else b""
            time.sleep(chance.uniform(0, 0.015))
            os.kill(pid, signal.SIGKILL)
            assert os.waitpid(pid, 0)[1] == signal.SIGKILL
            committed |= set((first + told.readall()).decode().split())
        assert committed <= uids(files.read_copy())
        if turn % 3 == 0:  # the database alone has them too
            files.copy_path().unlink(missing_ok=True)
        outcome = store()
        assert (outcome.problem, committed - uids(outcome), uids(outcome) & {"lost", "restored"}) == (
            "",
            set(),
            set(),
        )
    assert len(committed) >= 30


def test_the_store_stays_small_and_keeps_the_hardwares_history():
    jobs = [record(f"j{n}", seen=10.0 + n, status="warn", blame="application") for n in range(2000)]
    flaps = [record(f"f{n}", "flap", seen=10.0 + n).cleared("recovery", 10.5 + n) for n in range(2000)]
    book = store(record("open"), record("past").cleared("reset", 2), *jobs, *flaps).book
    assert {"open", "past", "j1999", "f1999"} <= {each.uid for each in book.records}
    assert len(book.records) == 112


times = st.integers(1, 6).map(float)


def version(uid, seen, closed):
    found = record(uid)
    found = replace(found, finding=replace(found.finding, last_seen=seen))
    return found.cleared("person", closed) if closed else found


records = st.builds(version, st.sampled_from("ab"), times, st.none() | times)
books = st.builds(
    Book,
    st.lists(records, max_size=3).map(tuple),
    st.lists(times.map(lambda until: Silence("s", "*", "", "", until, "", False)), max_size=2).map(tuple),
    marks=st.dictionaries(st.sampled_from("xy"), times.map(lambda at: Mark(at, [at]))),
)


@given(books, books)
def test_books_merge_alike_in_either_order_and_any_number_of_times(one, other):
    def state(book):
        return [(x.uid, x.closed, x.closed or x.last_seen) for x in book.records], book.silences, book.marks

    both = merge(one, other)
    assert state(both) == state(merge(other, one)) == state(merge(both, one, other))
    assert encoding.from_bytes(encoding.to_bytes(both)) == both


@given(
    st.binary(max_size=40) | st.sampled_from([b"[]", b'{"book":1,"checksum":1,"format":1e999}', b"[" * 10**5])
)
def test_junk_is_damage(data):
    with pytest.raises(encoding.Damaged):
        encoding.from_bytes(data)
