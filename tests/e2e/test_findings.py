"""Stored findings, as an administrator meets them."""

import http.server
import json
import os
import shlex
import signal
import sys
import tempfile
import threading

import pytest

from tests.support.agent import Agent
from tests.support.command import GPUHEALTH, Run, diag, on_node, run, wait_for

pytestmark = pytest.mark.slow

TWO = "--gpus 2 --units 24"
BRISK = "agent: {interval: 0.1}\nhost: {interval: 0.3}\n"
UNCORRECTABLE = (
    "echo '3,9000,1,-;EDAC MC0: 1 UE read error on DIMM_A1 (channel:0)' >> $GPUHEALTH_ROOT/dev/kmsg"
)
# Runs each line of its input, and prints their exit statuses and outputs.
IN_TURN = """
import json, subprocess, sys
runs = [subprocess.run(line, shell=True, capture_output=True, text=True) for line in sys.stdin]
print(json.dumps([[each.returncode, each.stdout, each.stderr] for each in runs]))
"""


@pytest.fixture
def state(tmp_path):
    return {"GPUHEALTH_STATE_DIR": str(tmp_path / "state"), "GPUHEALTH_RUN_DIR": str(tmp_path / "run")}


@pytest.fixture
def retestable(tmp_path):
    """Makes Xid 48 a failure that a pass of level 2 would clear."""
    (tmp_path / "retestable.yaml").write_text("kernel_log: {xid.48: {action: inspect, clears: [test]}}")
    return f"-c {tmp_path}/retestable.yaml"


def in_one_boot(model, faults, *commands, env=None, wrapper=()):
    arguments = *on_node(model, faults, TWO), *wrapper, sys.executable, "-c", IN_TURN
    return [Run(*each) for each in run(*arguments, input="\n".join(commands), env=env).json]


def test_status_names_a_record_only_once_there_is_one(state):
    commands = (f"{GPUHEALTH} {each} --json" for each in ("status", "diag", "status"))
    runs = in_one_boot("h100", "link-down:gpu=1", *commands, env=state)
    before, stored, after = (each.finding("link.down") for each in runs)
    assert (before["record"], len(stored["record"]), after["record"]) == ("", 8, stored["record"])
    assert after["summary"] == "GPU 1: 17 of 18 links are up (link 0 is down)."


def test_a_failed_diag_stays_failed_until_it_is_cleared(state):
    first = diag(
        "mi300x", "sdc:gpu=1,unit=17,rate=1 slow:gpu=2,factor=0.5", "-r sdc,memory_bandwidth", env=state
    )
    name = first.finding("sdc.unit-mismatch")["record"]

    later = diag("mi300x", "", "-r 1", env=state)
    assert (later.status, later.statuses("history")) == (2, ["pass", "fail", "fail", "pass"])
    assert later.finding("sdc.unit-mismatch")["clears"] == ["serial", "person"]

    # A pass clears the slow GPU. It proves nothing about a fault that comes and goes.
    retested = diag("mi300x", "", "-r sdc,memory_bandwidth", env=state)
    assert (retested.problems, retested.statuses("sdc")) == ({("sdc.unit-mismatch", "fail", 1)}, ["pass"] * 4)

    listed = run("findings", env=state)
    assert (listed.status, name in listed.out, "Simulated" in listed.out) == (2, True, True)
    assert run("findings", "clear", name, "nonsense", env=state).status == 64
    assert run("findings", "clear", name, "--note", "ticket \x1b[31m7", env=state).status == 0
    assert diag("mi300x", "", "-r 1", env=state).json["verdict"] == "pass"
    history = run("findings", "--all", "--json", env=state)
    assert {(x["id"], x["gpu"], x["cleared_by"], x["drain"]) for x in history.findings} == {
        ("sdc.unit-mismatch", 1, "person", False),
        ("speed.memory", 2, "test", False),
    }
    assert "ticket \\x1b[31m7" in run("findings", "--all", "-i", "1", env=state).out


def test_a_logged_fault_is_reported_silenced_observed_and_not_cleared_by_a_test(tmp_path):
    (tmp_path / "observe.yaml").write_text("rules: {'xid.*': observe}")
    found, _, silenced, _, observed, again, tested = in_one_boot(
        "h100",
        "xid:gpu=1,code=119,count=3 xid:gpu=0,code=13",
        "gpuhealth diag -j",
        "gpuhealth findings silence xid.119 -i 1 --for 1h",
        "gpuhealth diag -j",
        "gpuhealth findings unsilence xid.119",
        f"gpuhealth diag -j -c {tmp_path}/observe.yaml",
        "gpuhealth diag -j",
        "gpuhealth diag -j -r 2",
    )
    assert (found.status, found.statuses("kernel_log")) == (2, ["pass", "fail"])
    assert (found.finding("xid.13")["blame"], found.finding("xid.13")["drain"]) == ("application", False)
    assert (silenced.json["verdict"], [each["id"] for each in silenced.json["silenced"]]) == (
        "pass",
        ["xid.119"],
    )
    assert (observed.json["verdict"], observed.finding("xid.119")["observed"]) == ("warn", "fail")
    assert (again.status, again.finding("xid.119")["count"], again.finding("xid.119")["gpu"]) == (2, 3, 1)
    assert tested.finding("xid.119")["clears"] == ["reset", "reboot", "serial", "person"]


def test_what_needs_a_reset_is_cleared_by_one_of_its_own_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\nexit "${STATUS:-0}"\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    smi = f"gpuhealth agent release -- {tmp_path}/nvidia-smi"
    *_, kept, _, one, _, none = in_one_boot(
        "h100",
        "xid:gpu=all,code=95",
        f"{smi} -pm 1",
        f"STATUS=3 {smi} --gpu-reset",
        "gpuhealth diag -j",
        f"{smi} -r -i 1",
        "gpuhealth findings -j",
        f"{smi} --gpu-reset",
        "gpuhealth diag -j",
    )
    assert kept.problems == {("xid.95", "fail", 0), ("xid.95", "fail", 1)}
    assert (one.problems, none.json["verdict"]) == ({("xid.95", "fail", 0)}, "pass")


def test_a_silence_finds_its_device_as_people_name_it_and_says_what_it_missed():
    *_, first, _, _, _, listed = in_one_boot(
        "h100",
        "port-down:port=0 port-down:port=1 mount:state=full xid:gpu=1,code=79",
        "gpuhealth diag",
        "gpuhealth findings silence port.down --device mlx5_0",
        "gpuhealth findings silence port.down --device ib1",
        "gpuhealth findings silence mount.full --device /scratch/",
        "gpuhealth findings silence xid.79 --device 3B:00.0",
        "gpuhealth findings -j",
    )
    assert first.out.splitlines()[1:] == ["Not silenced: Port mlx5_1:1 (ib1): it is DOWN (Polling)."]
    assert (listed.status, [each["state"] for each in listed.findings]) == (0, ["silenced"] * 4)


def test_a_trial_or_a_silence_makes_no_failure_disappear(tmp_path, retestable):
    (tmp_path / "off.yaml").write_text("rules: {'xid.*': off}")
    (tmp_path / "mild.yaml").write_text("kernel_log: {xid.48: {status: warn}}")
    mild, off, _, silenced = in_one_boot(
        "h100",
        "xid:gpu=1,code=48 sdc:gpu=1,unit=3,rate=1",
        f"gpuhealth diag -j -c {tmp_path}/mild.yaml",
        f"gpuhealth diag -j -c {tmp_path}/off.yaml",
        "gpuhealth findings silence 'sdc.*'",
        f"gpuhealth diag -j -r 2 {retestable}",
    )
    assert (mild.json["verdict"], off.json["verdict"]) == ("warn", "pass")
    assert ("xid.48", "fail", 1) in silenced.problems


def test_hiding_a_finding_loads_no_busy_gpu_and_passes_no_test_that_did_not_run(tmp_path, retestable):
    (tmp_path / "off.yaml").write_text("rules: {gpu.busy: off}")
    _, _, tested = in_one_boot(
        "h100",
        "busy:gpu=0 xid:gpu=1,code=48 no-launch:gpu=1",
        f"gpuhealth diag {retestable}",
        "gpuhealth findings silence 'test.*'",
        f"gpuhealth diag -j -r 2 -c {tmp_path}/off.yaml",
    )
    assert (tested.statuses("context"), tested.statuses("memory")) == (["unknown"] * 2, ["unknown"] * 2)
    assert tested.test("memory", 0)["reason"] == "not run, after gpu.busy"
    assert tested.test("context", 1)["reason"] == "not completed, after test.checker"
    assert tested.problems == {("xid.48", "fail", 1)}


def test_a_trial_stores_a_state_once_and_takes_no_failure_for_a_pass(tmp_path, retestable):
    (tmp_path / "trial.yaml").write_text("rules: {'*': observe}")
    _, _, stored = in_one_boot(
        "h100",
        "link-down:gpu=0 xid:gpu=all,code=48 slow:gpu=1,factor=0.75",
        f"gpuhealth diag {retestable}",
        f"gpuhealth diag -r 2 -c {tmp_path}/trial.yaml",
        "gpuhealth findings -j",
    )
    assert sorted((each["id"], each["gpu"]) for each in stored.findings if each["drain"]) == [
        ("link.down", 0),
        ("speed.memory", 1),
        ("xid.48", 0),
        ("xid.48", 1),
    ]


def test_a_failure_outlasts_a_hung_store(tmp_path, state):
    (tmp_path / "state").mkdir()
    os.mkfifo(tmp_path / "state/findings.json")
    (tmp_path / "config.yaml").write_text("timeouts: {store: 1}")
    hung = diag("mi300x", "stuck-bit:gpu=1", f"-r memory -c {tmp_path}/config.yaml", TWO, state)
    assert hung.problems == {("memory.errors", "fail", 1), ("store.unavailable", "unknown", None)}
    (tmp_path / "state/findings.json").unlink()
    assert run("findings", "-j", env=state).problems == {("memory.errors", "fail", 1)}


def test_a_full_disk_hides_no_failure_and_passes_nothing(tmp_path, state):
    disk = shlex.quote(state["GPUHEALTH_STATE_DIR"])
    _, healthy, _, failed, _, _, stored = in_one_boot(
        "mi300x",
        "",
        f"mkdir {disk} && mount -t tmpfs -o size=256k none {disk} && head -c 1M /dev/zero > {disk}/junk",
        "gpuhealth diag -j",
        UNCORRECTABLE,
        "gpuhealth diag -j",
        f"rm {disk}/junk; gpuhealth findings",
        "rm -r $GPUHEALTH_RUN_DIR",
        "gpuhealth findings -j",
        env=state,
        wrapper=["unshare", "--map-root-user", "--mount"],
    )
    assert (healthy.status, healthy.problems) == (3, {("store.unavailable", "unknown", None)})
    assert (failed.status, stored.status, [each["blame"] for each in stored.findings]) == (2, 2, ["hardware"])


@pytest.mark.parametrize(
    ("before_it_filled", "problem"), [("gpuhealth diag", "fail"), ("true", "unknown")], ids=["used", "new"]
)
def test_a_full_disk_loses_no_failure_at_a_reboot(state, before_it_filled, problem):
    disk = shlex.quote(state["GPUHEALTH_STATE_DIR"])
    *_, failed, _, still_full, _, _, afterwards = in_one_boot(
        "mi300x",
        "",
        f"mkdir {disk} && mount -t tmpfs -o size=256k none {disk}",
        before_it_filled,
        f"head -c 1M /dev/zero > {disk}/junk; {UNCORRECTABLE}",
        "gpuhealth diag -j",
        "rm -r $GPUHEALTH_RUN_DIR",
        "gpuhealth findings -j",
        "rm -r $GPUHEALTH_RUN_DIR",
        f"rm {disk}/junk",
        "gpuhealth findings -j",
        env=state,
        wrapper=["unshare", "--map-root-user", "--mount"],
    )
    assert [each.json["verdict"] for each in (failed, still_full, afterwards)] == ["fail", problem, problem]
    assert [each["id"] == "store.damaged" for each in afterwards.findings] == [problem == "unknown"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("below", ["", "/not-yet-made"])
def test_a_store_that_was_read_only_from_the_start_is_a_finding(state, below):
    disk = shlex.quote(state["GPUHEALTH_STATE_DIR"])
    _, empty, healthy, _, _, failed = in_one_boot(
        "mi300x",
        "",
        f"mkdir {disk} && mount -t tmpfs -o ro none {disk}",
        "gpuhealth findings -j",
        "gpuhealth diag -j",
        UNCORRECTABLE,
        "gpuhealth diag",
        "gpuhealth findings -j",
        env=state | {"GPUHEALTH_STATE_DIR": state["GPUHEALTH_STATE_DIR"] + below},
        wrapper=["unshare", "--mount"],
    )
    assert empty.problems == healthy.problems == {("store.unavailable", "unknown", None)}
    assert failed.status == 2


def failing(metrics):
    return {
        (id, gpu) for id, status, gpu in metrics.labels("finding", "id", "status", "gpu") if status == "fail"
    }


def test_the_agent_remembers_through_a_kill_and_a_damaged_store(tmp_path):
    with Agent(tmp_path, "h100", shape=TWO, config=BRISK, arguments=["--compat=dcgm"]) as agent:
        agent.until_passing()
        agent.set("xid:gpu=1,code=64")
        last = [x.value for x in agent.until(failing).samples if x.name == "DCGM_FI_DEV_XID_ERRORS"]
        assert last == [0, 64]
        wait_for(lambda: agent.command("findings").status == 2)
        os.kill(agent.pid, signal.SIGKILL)
    (tmp_path / "state/state.sqlite3").write_bytes(b"garbage" * 1000)
    with Agent(tmp_path, "h100", shape=TWO, config=BRISK) as agent:
        metrics = agent.until(lambda each: each.value("gpu_verdict", gpu=0, verdict="pass"))
        assert failing(metrics) == {("xid.64", "1")}
        assert metrics.value("finding", id="store.restored") == 1
        assert agent.command("findings", "clear", "--all").status == 0
        agent.until_passing()
        # Both files at once, under a running agent.
        agent.set("xid:gpu=0,code=79")
        wait_for(lambda: agent.command("findings").status == 2)
        os.kill(agent.pid, signal.SIGSTOP)
        for name in ("findings.json", "state.sqlite3"):
            (tmp_path / "state" / name).write_bytes(b"garbage" * 1000)
        os.kill(agent.pid, signal.SIGCONT)
        assert failing(agent.until(lambda each: each.value("finding", id="store.damaged"))) == {
            ("xid.79", "0")
        }
        agent.set("reboot")
        assert not failing(agent.until(lambda each: each.value("node_verdict", verdict="unknown")))


def test_100000_faults_of_jobs_drain_nothing_and_leave_the_store_small(tmp_path):
    floods = [f"xid:gpu=all,code={code},count=12500" for code in (13, 31, 43, 45)]
    with Agent(tmp_path, "h100", *floods, shape=TWO, config="agent: {interval: 0.1, hold: 1h}") as agent:
        metrics = agent.until(lambda each: sum(x.value for x in each.select("finding_events")) == 100_000)
        assert not failing(metrics)
        agent.until_passing()
    assert sum(each["count"] for each in agent.command("findings", "-j").findings) == 100_000
    assert sum(path.stat().st_size for path in (tmp_path / "state").iterdir()) < 128 * 1024


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tries.append((self.headers["Authorization"], body))
        if len(self.server.tries) == 1:
            self.server.may_answer.wait(60)
            return
        self.send_response(503 if len(self.server.tries) < 3 else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_the_webhook_is_retried_in_order_while_sampling_goes_on_and_after_a_reboot(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.tries, server.may_answer = [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
        hook = f"url: 'http://127.0.0.1:{server.server_port}/', token_file: {tmp_path}/token"
        config = f"{BRISK}webhook: {{{hook}, retry: 0.1, timeout: 50}}"
        with Agent(tmp_path, "mi300x", shape=TWO, config=config, env={"no_proxy": "*"}) as agent:
            agent.until_passing()
            agent.set("port-down:port=1")
            wait_for(lambda: server.tries)
            agent.set()
            agent.until_passing()  # while the receiver hangs
        server.may_answer.set()
        with Agent(tmp_path, "mi300x", shape=TWO, config=config, env={"no_proxy": "*"}):
            wait_for(lambda: len(server.tries) == 4)
        server.shutdown()
    changes = [(body["previous"], body["verdict"]) for _, body in server.tries]
    assert changes == [("pass", "fail")] * 3 + [("fail", "pass")]
    assert {token for token, _ in server.tries} == {"Bearer secret"}
    assert len({body["event"] for _, body in server.tries}) == 2
    assert "mlx5_1" in server.tries[0][1]["text"]


class Collector(Receiver):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


def test_each_new_failure_of_a_failing_node_is_posted_once(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        posts = server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = f"{BRISK}webhook: {{url: 'http://127.0.0.1:{server.server_port}/'}}"
        with Agent(tmp_path, "h100", shape=TWO, config=config, env={"no_proxy": "*"}) as agent:
            agent.until_passing()
            agent.set("xid:gpu=0,code=64")
            wait_for(lambda: posts)
            agent.set("xid:gpu=0,code=64", "xid:gpu=1,code=64")
            wait_for(lambda: len(posts) == 2, 30)
        with Agent(tmp_path, "h100", shape=TWO, config=config, env={"no_proxy": "*"}) as agent:
            wait_for(lambda: json.loads(agent.get("/v1/status")[1])["settled"])
            agent.set("port-down:port=1")
            wait_for(lambda: "mlx5_1" in posts[-1]["text"], 30)
        server.shutdown()
    posts = list({each["event"]: each for each in posts}.values())
    assert [(each["previous"], [(x["id"], x["gpu"]) for x in each["new"]]) for each in posts] == [
        ("pass", [("xid.64", 0)]),
        ("fail", [("xid.64", 1)]),
        ("fail", [("port.down", None)]),
    ]
    assert "still fail, with a new finding. GPU 1" in posts[1]["text"]
    assert [each["gpu"] for each in posts[1]["findings"]] == [1, 0]


@pytest.mark.parametrize(
    ("words", "id", "drain"),
    [
        ("Xid 79", "xid.79", True),
        ("xid999", "xid.999", False),
        ("sdc.unit-mismatch", "sdc.unit-mismatch", True),
    ],
)
def test_explain(words, id, drain):
    facts = run("explain", *words.split(), "--json").json
    assert (facts["id"], facts["drain"], "{" in facts["remedy"]) == (id, drain, False)


def test_explain_lists_a_family_and_suggests_an_id():
    assert "sdc.wrong-answer" in run("explain", "sdc").out
    wrong = run("explain", "repair.pendng")
    assert (wrong.status, "Did you mean 'repair.pending'" in wrong.err) == (64, True)


def test_another_user_sees_a_stored_failure_and_cannot_clear_it():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        env = {"GPUHEALTH_STATE_DIR": directory}
        assert diag("mi300x", "ecc:gpu=1", "-r 1", TWO, env).status == 2
        listed, refused = (
            run(
                "--reuid=65534",
                "--regid=65534",
                "--clear-groups",
                GPUHEALTH,
                "findings",
                *words,
                program="setpriv",
                env=env,
            )
            for words in (["-j"], ["clear", "--all"])
        )
        assert ("repair.pending", "fail", 1) in listed.problems
        assert (refused.status, "Run this as root" in refused.err) == (3, True)
