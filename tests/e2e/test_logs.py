import gzip
import socket

from tests.devices.host.saved_log import packing
from tests.support.command import run

LOST = "NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus."
JOBS_FAULT = "NVRM: Xid (PCI:0000:9d:00): 43, pid=219873, name=finetune, Ch 00000008"


def test_saved_logs_are_judged_apart_from_this_machine(tmp_path):
    (tmp_path / ".simulated").touch()
    (tmp_path / "job.log").write_text(f"n1: [    5.000000] {JOBS_FAULT}\n")
    (tmp_path / "kern.log.gz").write_bytes(gzip.compress(f"Apr 12 23:12:45 n2 kernel: {LOST}\n".encode()))
    env = {"GPUHEALTH_ROOT": str(tmp_path), "GPUHEALTH_STATE_DIR": str(tmp_path / "state")}
    done = run("logs", "--json", "job.log", "kern.log.gz", env=env, cwd=tmp_path)
    assert done.status == 2
    assert [done.json[key] for key in ("schema", "host", "simulated", "gpus")] == [1, None, False, []]
    assert [
        [each[key] for key in ("host", "file", "gpu", "pci", "blame", "drain")] for each in done.findings
    ] == [
        ["n2", "kern.log.gz", None, "0000:3b:00.0", "hardware", True],
        ["n1", "job.log", None, "0000:9d:00.0", "application", False],
    ]
    assert {each["host"]: each["verdict"] for each in done.json["hosts"]} == {"n1": "warn", "n2": "fail"}
    assert not (tmp_path / "state").exists()


def test_standard_input_gives_an_answer_and_quotes_the_line():
    done = run("logs", "--strict", "-", input=f"[    5.000000] {JOBS_FAULT}")
    assert done.status == 1
    assert f"line 1: [5.000000] {JOBS_FAULT}" in done.out
    assert done.out.splitlines()[-1].startswith("WARN Application")


def test_the_sites_policy_applies_but_cannot_pass_an_empty_log(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("rules:\n  xid.79: observe\n  log.no-kernel-lines: off\n")
    done = run("logs", "-j", "-c", config, "-", "/dev/null", input=LOST)
    assert (done.status, done.problems) == (3, {("xid.79", "warn", None)})


def test_each_report_in_a_ticket_is_one_host_with_each_event_once(tmp_path):
    fault = f"Mar 04 03:10:44 {{}} kernel: {packing.LOST}\n"
    logged = f"Mar  4 03:10:44 {{}} kernel: [ 5000.000000] {packing.LOST}\n"
    loaded = f"Mar 04 04:00:21 n2 kernel: {packing.LOADED}\n"
    now = {"/var/log/kern.log": logged.format("n1"), "journalctl -b -0": fault.format("n1.example.org")}
    before = {
        "/var/log/kern.log": logged.format("n2"),
        "journalctl -b -0": loaded,
        "journalctl -b -1": fault.format("n2"),
    }
    sos = {
        "sos_commands/kernel/dmesg": packing.FAILING,
        "sos_commands/logs/journalctl_--no-pager": fault.format("gpu7").encode(),
        "sos_commands/logs/journalctl_--no-pager_--boot": fault.format("gpu7").encode(),
        "var/log/kern.log.2.gz": gzip.compress(logged.format("localhost").encode()),
    }
    ticket = {
        "notes.txt": b"Dear support,\nour job died.\n",
        "n1/nvidia-bug-report.log.gz": packing.bug_report(now, packing.FAILING, "n1"),
        "n2/nvidia-bug-report.log.gz": packing.bug_report(before, packing.HEALTHY, "n2"),
        "n3/nvidia-bug-report.log.gz": packing.bug_report({}, packing.HEALTHY, "n3"),
        "n4/nvidia-bug-report.log.gz": packing.bug_report({}, packing.HEALTHY, "n4")[:-20],
        "sos.tar.xz": packing.COMPRESSORS["xz"](packing.tar(packing.sosreport(sos))),
    }
    (tmp_path / "ticket.zip").write_bytes(packing.zipped(ticket))
    done = run("logs", "--json", "ticket.zip", cwd=tmp_path)
    assert sorted((each["host"], each["id"], each["status"], each["count"]) for each in done.findings) == [
        ("gpu7", "xid.79", "fail", 1),
        ("n1", "xid.79", "fail", 1),
        ("n2", "xid.79", "warn", 1),
        ("n4", "log.damaged", "unknown", 1),
    ]
    verdicts = {each["host"]: each["verdict"] for each in done.json["hosts"]}
    assert verdicts == {"gpu7": "fail", "n1": "fail", "n2": "warn", "n3": "pass", "n4": "unknown"}


def test_a_directory_is_unknown_where_part_of_it_was_not_read(tmp_path):
    healthy, failing = packing.HEALTHY, packing.FAILING
    files = {
        "logs/dmesg.zst": packing.COMPRESSORS["zstd"](healthy),
        "logs/dpkg.log": b"2026-03-04 03:10:44 status installed\n",
        "logs/gzip-after": healthy + gzip.compress(failing),
        "logs/text-after": packing.COMPRESSORS["xz"](healthy) + failing,
        "other/notes.txt": b"Nothing from the kernel.\n",
    }
    done = run("logs", "--json", "logs", "other", cwd=packing.write(tmp_path, files))
    assert done.status == 3
    assert sorted((each["file"], each["id"]) for each in done.findings) == [
        ("logs/gzip-after", "log.damaged"),
        ("logs/text-after", "log.damaged"),
        ("other", "log.no-kernel-lines"),
    ]


def test_a_missing_file_is_bad_usage(tmp_path):
    done = run("logs", tmp_path / "none")
    assert (done.status, done.out) == (64, "")
    assert f"{tmp_path}/none: No such file" in done.err


def test_no_file_means_the_live_log(tmp_path):
    env = {"GPUHEALTH_ROOT": str(tmp_path)}
    unreadable = run("logs", "--json", env=env)
    assert (unreadable.status, unreadable.problems) == (3, {("log.unreadable", "unknown", None)})
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/kmsg").write_text(f"4,1,5000000,-;{JOBS_FAULT}\n12,2,6000000,-;{LOST}\n")
    (tmp_path / ".simulated").touch()
    done = run("logs", "--json", env=env)
    assert (done.status, done.problems) == (0, {("xid.43", "warn", None)})
    assert (done.json["host"], done.json["simulated"]) == (socket.gethostname(), True)


def test_other_commands_do_not_need_the_libraries_that_open_archives(tmp_path):
    for name in ("xopen", "puremagic", "charset_normalizer"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    env = {"PYTHONPATH": str(tmp_path), "GPUHEALTH_ROOT": str(tmp_path)}
    assert run("--help", env=env).status == 0
    assert run("diag", "--json", env=env).json["schema"] == 1


def test_one_hosts_reset_excuses_no_other_where_only_some_lines_name_their_host():
    """As `pssh -P` prints them."""
    amdgpu = "amdgpu 0000:3b:00.0:"
    lines = [
        "gpu1: [  100.000000] usb 1-1: new device",
        f"[  500.000000] {amdgpu} 1 new uncorrectable hardware errors detected in umc block",
        "gpu2: [  600.000000] usb 1-1: new device",
        f"[  900.000000] {amdgpu} amdgpu: GPU reset begin!",
        f"[  905.000000] {amdgpu} amdgpu: GPU reset(1) succeeded!",
    ]
    assert run("logs", "-", input="\n".join(lines)).status == 2
    assert run("logs", "-", input="\n".join(lines[:2] + lines[3:])).status == 0
