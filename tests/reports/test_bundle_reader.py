"""A bundle is someone else's file: it is replayed, or refused with a reason."""

import copy
import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.core.errors import UsageError
from gpuhealth.core.scrubbing import scrubbed
from gpuhealth.reports.bundle import log_excerpt, unpacking
from gpuhealth.reports.bundle.reading import parse, read_bundle
from gpuhealth.simulator.replay.history import book_of
from gpuhealth.simulator.replay.node import backend_of
from gpuhealth.store import encoding
from gpuhealth.validators.kernel_log.judge import Judge
from gpuhealth.validators.kernel_log.ruleset import Rules
from gpuhealth.validators.kernel_log.shareable import shareable

FORMAT_1 = Path(__file__).with_name("formats") / "bundle-1.tar.gz"
PACKED = FORMAT_1.read_bytes()
MEMBERS = unpacking.read_members(FORMAT_1)
DOCUMENTS = {name: json.loads(data) for name, data in MEMBERS.items() if name.endswith(".json")}


def tarred(members, *headers):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
        for header in headers:
            archive.addfile(header)
    return packed.getvalue()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def link():
    header = tarfile.TarInfo("notes")
    header.type, header.linkname = tarfile.SYMTYPE, "elsewhere"
    return header


def edited(name, *path, value, documents=DOCUMENTS):
    document = holder = copy.deepcopy(documents[name])
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    return MEMBERS | {name: json.dumps(document).encode()}


PASSED_ON = {
    "renamed": lambda: PACKED,
    "gunzipped": lambda: gzip.decompress(PACKED),
    "gzipped again": lambda: gzip.compress(PACKED),
    "by a Mac": lambda: tarred(
        {f"./a/{dot}{x}": b"\0" if dot else y for x, y in MEMBERS.items() for dot in ("._", "")}
    ),
    "zipped": lambda: zipped(MEMBERS),
    "in a zip": lambda: zipped({"b.tar.gz": PACKED, "__MACOSX/._b.tar.gz": b"\0"}),
    "by Notepad": lambda: zipped(
        {x: y.decode().replace("\n", "\r\n").encode("utf-16") for x, y in MEMBERS.items()}
    ),
}
REFUSED = {
    "cut short": lambda: PACKED[:-200],
    "limit of 32 MiB": lambda: gzip.compress(bytes(2**20)) * 1000,
    "limit of 100 members": lambda: tarred(MEMBERS | dict.fromkeys(map(str, range(100)), b"")),
    "is a link": lambda: tarred(MEMBERS, link()),
    "'../x' leads outside": lambda: tarred(MEMBERS | {"../x": b""}),
    "'/x' leads outside": lambda: zipped(MEMBERS | {"/x": b""}),
    "more than one bundle": lambda: tarred(MEMBERS | {"other/manifest.json": b"{}"}),
    "has no status.json": lambda: tarred({"manifest.json": MEMBERS["manifest.json"]}),
    "not valid JSON": lambda: tarred(MEMBERS | {"host.json": b"[" * 10**5}),
    "line 1 of kernel.log": lambda: tarred(MEMBERS | {"kernel.log": b"[1.0] NVRM: Xid"}),
    "format 2": lambda: tarred(edited("manifest.json", "format", value=2)),
    "not a PCI address": lambda: tarred(edited("status.json", "gpus", 0, "pci", value="../../x")),
    "power_watts is out of range": lambda: tarred(
        edited("status.json", "gpus", 0, "readings", "power_watts", value=float("nan"))
    ),
    "serial must be text": lambda: tarred(edited("status.json", "gpus", 0, "serial", value=7)),
}


@pytest.mark.parametrize("form", PASSED_ON)
def test_it_is_read_as_people_pass_it_on(form, tmp_path):
    (path := tmp_path / "attachment").write_bytes(PASSED_ON[form]())
    assert unpacking.is_bundle(path)
    assert read_bundle(path) == parse(MEMBERS)


def test_it_is_read_from_its_directory_or_the_one_above(tmp_path):
    (tmp_path / "b").mkdir()
    for name, data in MEMBERS.items():
        (tmp_path / "b" / name).write_bytes(data)
    assert read_bundle(tmp_path) == read_bundle(tmp_path / "b") == parse(MEMBERS)


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_gives_its_reason(reason, tmp_path):
    (path := tmp_path / "b").write_bytes(REFUSED[reason]())
    with pytest.raises(UsageError, match=reason):
        read_bundle(path)


@given(st.sampled_from([PACKED, gzip.decompress(PACKED)[:4096], zipped(MEMBERS)]), st.data())
def test_a_damaged_archive_gives_only_known_members_or_a_reason(tmp_path_factory, whole, data):
    at, junk = data.draw(st.integers(0, len(whole))), data.draw(st.binary(max_size=8))
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(
        whole[:at] + junk + whole[at + len(junk) :]
    )
    try:
        assert unpacking.read_members(path).keys() <= MEMBERS.keys()
    except ValueError as reason:
        assert str(reason)


def places(value, path=()):
    """Of a list, only its first item."""
    inner = (
        value.items() if isinstance(value, dict) else enumerate(value[:1] if isinstance(value, list) else ())
    )
    return [found for key, each in inner for found in ((*path, key), *places(each, (*path, key)))]


PLACES = [
    (name, path) for name in ("status.json", "findings.json", "host.json") for path in places(DOCUMENTS[name])
]
ODD_VALUES = (
    None,
    True,
    0,
    -1,
    2**70,
    10**400,
    1.5,
    float("inf"),
    "",
    "../x",
    "a\n\x1b[2J\ud800",
    [],
    [[]],
    {},
)


@settings(max_examples=40)
@given(st.sampled_from(PLACES), st.sampled_from(ODD_VALUES))
def test_any_changed_value_is_refused_or_replayed(place, value):
    try:
        bundle = parse(edited(place[0], *place[1], value=value))
        backend = backend_of(bundle, None)
    except ValueError as reason:
        assert str(reason)
        return
    assert [gpu.pci for gpu in backend.gpus] == [gpu.pci for gpu in bundle.gpus] or not bundle.gpus
    records = encoding.from_bytes(encoding.to_bytes(book_of(bundle, "boot", 0))).records
    assert all(each.simulated and each.finding.summary.isprintable() for each in records)


def test_an_excerpt_keeps_what_each_rule_finds_and_no_process_name():
    rules = Rules()
    for id in rules.entries:
        whole, shared = Judge(rules), Judge(rules)
        for line in rules.samples(id):
            whole.feed(line)
            shared.feed(kept := shareable(line) or "")
            assert "python" not in kept
        assert [(x.id, x.pci) for x in shared.findings()] == [(x.id, x.pci) for x in whole.findings()]


def test_a_flood_does_not_push_a_rare_fault_out_of_the_excerpt(tmp_path, monkeypatch):
    lines = [
        f"NVRM: Xid (PCI:0000:19:00): {79 if n == 50 else 13}, pid={n}, name=x, Fault" for n in range(5000)
    ]
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/kmsg").write_text("".join(f"3,{n},{n},-;{line}\n" for n, line in enumerate(lines)))
    monkeypatch.setenv("GPUHEALTH_ROOT", str(tmp_path))
    excerpt = log_excerpt.read_excerpt(30)
    assert b"): 79, " in excerpt.text
    assert 0 < 5000 - excerpt.left_out == excerpt.text.count(b"\n") <= log_excerpt.MOST_RECORDS


@pytest.mark.parametrize("text", ["0000:3b:00.0", "96.00.99.00.01", "at 12:30:45", "/dev/nvidia0", "64 GB/s"])
def test_scrubbing_spares_what_only_looks_like_an_address(text):
    assert scrubbed(text) == text
