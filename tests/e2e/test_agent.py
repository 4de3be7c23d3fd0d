"""The agent, as Prometheus, systemd and an administrator meet it."""

import base64
import http.client
import json
import os
import pwd
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import bcrypt
import pytest

from tests.support.agent import Agent, Metrics
from tests.support.command import GPUHEALTH, both_vendors, diag, on_node, run, wait_for

pytestmark = pytest.mark.slow

PAIR = "--gpus 2"
FAST = "agent: {interval: 0.2}\n"
ROOT = pwd.getpwuid(0).pw_name


def findings(metrics):
    return metrics.labels("finding", "id", "gpu")


@both_vendors
def test_real_utilisation_tells_training_from_spinning(model, tmp_path):
    workloads = ["training:gpu=0", "spinning:gpu=1", "memory-bound:gpu=2", "idle:gpu=3"]
    with Agent(tmp_path, model, *workloads, shape="--gpus 4") as agent:
        metrics = agent.until(
            lambda m: (
                len(m.select("gpu_matrix_active_ratio")) == 4 and m.value("node_verdict", verdict="pass")
            )
        )

    def each(name):
        return [metrics.value(f"gpu_{name}", gpu=gpu) for gpu in range(4)]

    assert each("busy_ratio") == [1, 1, 1, 0]
    assert each("matrix_active_ratio") == pytest.approx([0.55, 0, 0, 0], abs=0.05)
    assert each("cu_active_ratio") == pytest.approx([0.9, 0.008, 0.95, 0], abs=0.06)
    assert each("occupancy_ratio") == pytest.approx([0.25, 0, 0.8, 0], abs=0.05)
    assert each("power_watts")[1] < 0.4 * each("power_watts")[0]
    for name in (
        "info",
        "memory_used_bytes",
        "temperature_celsius",
        "ecc_errors_total",
        "link_up",
        "energy_joules_total",
    ):
        assert {(x.labels["gpu"], len(x.labels["pci"])) for x in metrics.select(f"gpu_{name}")} == {
            (str(n), 12) for n in range(4)
        }
    assert metrics.value("info", simulated="true") == 1
    assert (agent.process.returncode, agent.left_behind) == (0, {})


@pytest.mark.parametrize("model", ["a100", "mi300x"])
def test_what_is_unavailable_is_absent_and_a_series_says_why(model, tmp_path):
    config = FAST + "amd: {profiler: false}"
    with Agent(tmp_path, model, "training", shape="--gpus 1", config=config) as agent:
        metrics, status = agent.until_passing(), json.loads(agent.get("/v1/status")[1])
    assert metrics.select("gpu_matrix_active_ratio") == []
    assert metrics.value("gpu_unavailable", metric="matrix_active_ratio", reason="unsupported") == 1
    assert ("profiler" in status["gpus"][0]["unavailable"]["matrix_ratio"]["reason"]) == (model == "mi300x")


@both_vendors
def test_jobs_on_shared_gpus_and_partitions_come_and_go(model, tmp_path):
    jobs = [
        "training:gpu=0,partition=0,job=7",
        "idle:gpu=0,partition=0,job=8,uid=54321,cgroup=v1",
        "spinning:gpu=1,partition=1,job=none",
    ]
    with Agent(tmp_path, model, *jobs, shape=f"{PAIR} --partitions 2") as agent:
        metrics = agent.until(
            lambda m: len(m.select("job_info")) == 3 and len(m.select("partition_matrix_active_ratio")) == 4
        )
        assert agent.metrics(local=True).labels("job_info", "gpu", "partition", "job_id", "user") == {
            ("0", "0", "7", ROOT),
            ("0", "0", "8", "54321"),
            ("1", "1", None, ROOT),
        }
        matrix = [metrics.value("partition_matrix_active_ratio", gpu=0, partition=n) for n in (0, 1)]
        assert matrix == pytest.approx([0.55, 0], abs=0.05)
        status, text = agent.get("/v1/jobs/7", local=True)
        assert (status, [gpu["index"] for gpu in json.loads(text)["gpus"]]) == (200, [0])
        assert agent.get("/v1/jobs/9")[0] == 404
        agent.set("training:gpu=1,partition=0,job=9")
        assert 'job_id="7"' not in agent.until(lambda m: m.labels("job_info", "job_id") == {("9",)}).text


@both_vendors
def test_one_hung_gpu_costs_only_its_own_readings_and_recovers(model, tmp_path):
    with Agent(tmp_path, model, "training", config=FAST + "timeouts: {read: 3}") as agent:
        agent.until_passing()
        before = len(agent.children())
        agent.set("training", "hang:gpu=2")
        metrics = agent.until(findings)
        assert findings(metrics) == {("gpu.unresponsive", "2")}
        assert {x.labels["gpu"] for x in metrics.select("gpu_power_watts")} == set("0134567")
        assert metrics.value("source_problem", gpu=2, reason="unresponsive") == 1
        ages = [metrics.value("source_age_seconds", gpu=gpu) for gpu in range(8)]
        assert ages.pop(2) > 2 * max(ages)
        assert (metrics.value("gpu_verdict", gpu=2, verdict="fail"), agent.get("/healthz")[0]) == (1, 200)
        assert len(agent.children()) <= before + 1  # a look-up of jobs may be out
        agent.set("training")
        assert agent.until_passing().value("gpu_power_watts", gpu=2) > 0
        assert [event["id"] for event in agent.events("finding") + agent.events("finding cleared")] == [
            "gpu.unresponsive"
        ] * 2


@both_vendors
def test_a_stalled_driver_is_one_finding_and_children_do_not_pile_up(model, tmp_path):
    with Agent(tmp_path, model, config=FAST + "timeouts: {read: 1.5, stall: 4}") as agent:
        agent.until_passing()
        first = agent.children()
        agent.set("driver:state=hung")
        assert findings(agent.until(findings)) == {("driver.stalled", None)}
        agent.until(lambda metrics: findings(metrics) == {("driver.unresponsive", None)})
        later = wait_for(lambda: len(set(now := agent.children()) - set(first)) >= 8 and now, pause=0.5)
        assert len(later) <= len(first) + 1
        assert [event["id"] for event in agent.events("finding")] == ["driver.stalled", "driver.unresponsive"]
        agent.set()
        agent.until_passing()


def test_killed_children_are_replaced_and_counted(tmp_path):
    with Agent(tmp_path, "h100", shape=PAIR, config=FAST) as agent:
        agent.until_passing()
        for pid in agent.children():
            os.kill(pid, signal.SIGKILL)
        metrics = agent.until(
            lambda m: m.value("source_failures_total", gpu=1) and m.value("node_verdict", verdict="pass")
        )
        assert metrics.value("gpu_power_watts", gpu=1) > 0
        assert {event["status"] for event in agent.events("finding")} == {"unknown"}


@both_vendors
def test_faults_show_and_clear(model, tmp_path):
    faults = ["thermal:gpu=0", "link-down:gpu=1", "ecc:gpu=2", "lost:gpu=3"]
    expected = {("thermal.limit", "0"), ("link.down", "1"), ("repair.pending", "2"), ("gpu.lost", "3")}
    config = "{expected_gpus: 5, agent: {interval: 0.2, hold: 2}}"
    with Agent(tmp_path, model, shape="--gpus 5", config=config) as agent:
        agent.until_passing()
        agent.set(*faults)
        metrics = agent.until(lambda m: findings(m) >= expected)
        assert metrics.labels("gpu_verdict", "gpu", "verdict") == {
            (str(n), "fail" if n < 4 else "pass") for n in range(5)
        }
        agent.set()
        assert findings(agent.until_passing()) == set()


@both_vendors
def test_a_driver_that_comes_and_goes_is_followed(model, tmp_path):
    with Agent(tmp_path, model, "driver:state=not-loaded", shape=PAIR, config=FAST) as agent:
        assert findings(agent.until(findings)) == {("driver.not-loaded", None)}
        agent.set()
        assert len(agent.until_passing().select("gpu_power_watts")) == 2
        agent.set("driver:state=not-loaded")
        agent.until(lambda m: findings(m) == {("driver.not-loaded", None)})


@both_vendors
def test_release_lets_go_raises_nothing_and_outlasts_a_restart(model, tmp_path):
    with Agent(tmp_path, model, shape=PAIR, config=FAST + "amd: {profiler: true}") as agent:
        agent.until_passing()
        assert agent.command("agent", "release").status == 0
        assert agent.children() == []
        assert (agent.metrics().value("released"), agent.metrics().select("gpu_power_watts")) == (1, [])
    with Agent(tmp_path, model, "lost:gpu=1", shape=PAIR, config=FAST) as agent:
        assert findings(agent.until(lambda m: m.value("released"))) == set()
        assert (agent.children(), agent.events("finding")) == ([], [])
        assert agent.command("agent", "resume").status == 0
        assert findings(agent.until(findings)) == {("gpu.lost", "1")}
        assert "no readings, released" in agent.command("agent", "release", "--", GPUHEALTH, "top").out
        assert agent.command("findings", "silence", "gpu.lost", "--for", "1h").status == 0
        wait_for(lambda: agent.events("finding silenced"), 30)
        assert (len(agent.events("finding")), agent.events("finding cleared")) == (1, [])


def test_a_release_ends_with_its_command_or_its_time(tmp_path):
    with Agent(tmp_path, "h100", shape=PAIR, config=FAST) as agent:
        agent.until_passing()
        during = agent.command("agent", "release", "--", "sh", "-c", f"{GPUHEALTH} top --json; exit 7")
        assert (during.status, during.json["released"]) == (7, True)
        agent.until_passing()
        with subprocess.Popen(
            [GPUHEALTH, "agent", "release", "--", "cat"], env=os.environ | agent.env, stdin=subprocess.PIPE
        ) as first:
            agent.until(lambda m: m.value("released"))
            assert agent.command("agent", "release", "--", "true").status == 0
            assert agent.command("top", "--json").json["released"]
            first.kill()
        agent.until_passing()
        assert "for 1 s" in agent.command("agent", "release", "--for", "1").out
        agent.until_passing()


def test_the_profiler_can_be_paused_and_its_crash_costs_only_its_readings(tmp_path):
    with Agent(tmp_path, "mi300x", "training", shape=PAIR, config=FAST + "amd: {profiler: true}") as agent:
        agent.until(lambda m: m.select("gpu_matrix_flops"))
        assert agent.command("agent", "pause-profiler").status == 0
        paused = agent.until(lambda m: m.value("source_problem", source="rocprofiler", reason="paused"))
        assert paused.select("gpu_matrix_active_ratio") == []
        assert paused.value("gpu_occupancy_ratio", gpu=0) > 0
        agent.command("agent", "resume")
        agent.until(lambda m: m.select("gpu_matrix_active_ratio"))
        agent.set("training", "profiler:gpu=0,state=crash")
        crashed = agent.until(lambda m: m.value("source_failures_total", source="rocprofiler"))
        assert crashed.value("node_verdict", verdict="pass") == 1


def test_sighup_reloads_and_a_bad_file_keeps_the_old_settings(tmp_path):
    with Agent(tmp_path, "h100", shape=PAIR, config=FAST) as agent:
        agent.until_passing()
        agent.config.write_text("expected_gpus: 3\nagent: {interval: 0.2, compat: dcgm}\n")
        os.kill(agent.pid, signal.SIGHUP)
        agent.until(lambda m: findings(m) == {("node.gpu-count", None)} and "DCGM_FI_DEV_GPU_TEMP{" in m.text)
        agent.config.write_text("expected_gpu: 2\n")
        os.kill(agent.pid, signal.SIGHUP)
        [event] = wait_for(lambda: agent.events("reload failed, so the old settings stay"))
        assert "line 1" in event["error"]
        assert findings(agent.metrics()) == {("node.gpu-count", None)}


def test_systemd_hears_ready_status_watchdog_and_stopping_even_while_the_driver_hangs(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0gpuhealth-test-{os.getpid()}")
        systemd.settimeout(30)
        env = {"NOTIFY_SOCKET": f"@gpuhealth-test-{os.getpid()}", "WATCHDOG_USEC": "900000"}

        def hear(start):
            while not (message := systemd.recv(4096).decode()).startswith(start):
                pass
            return message

        with Agent(tmp_path, "h100", "driver:state=hung", shape=PAIR, config=FAST, env=env) as agent:
            assert systemd.recv(4096) == b"READY=1"
            assert [hear("WATCHDOG") for _ in range(3)] == ["WATCHDOG=1"] * 3
            assert agent.metrics().value("node_verdict", verdict="unknown") == 1
            agent.set()
            assert hear("STATUS=pass") == "STATUS=pass; GPUs: 2, findings: 0"
            os.kill(agent.pid, signal.SIGHUP)
            assert "MONOTONIC_USEC=" in hear("RELOADING=1")
            hear("READY=1")
            os.kill(agent.pid, signal.SIGTERM)
            hear("STOPPING=1")


def test_the_last_diag_and_rdma_ports_are_exported_to_a_textfile_that_goes_with_the_agent(tmp_path):
    path = tmp_path / "gpuhealth.prom"
    with Agent(
        tmp_path,
        "h100",
        "port-down:port=1",
        shape=PAIR,
        config=FAST,
        arguments=["--listen=off", f"--textfile={tmp_path}"],
    ) as agent:
        for faults in (
            "stuck-bit:gpu=1",
            "busy:gpu=1",
        ):  # a run that leaves it alone does not clear its failure
            diag("h100", faults, "-r memory", f"{PAIR} --units 8", agent.env)
        metrics = wait_for(
            lambda: (
                path.exists()
                and (m := Metrics(path.read_text())).select("gpu_diag_result")
                and m.select("rdma_port_up")
                and m
            )
        )
        assert metrics.labels("gpu_diag_result", "gpu", "test", "status") >= {
            ("0", "memory", "pass"),
            ("1", "memory", "fail"),
        }
        assert metrics.value("rdma_port_speed_bytes_per_second", device="mlx5_0") == 50e9
        assert metrics.labels("rdma_port_up", "device") == {("mlx5_0",), ("mlx5_3",)}
        assert path.stat().st_mode & 0o044 == 0o044
    assert not path.exists()


def test_a_corrupt_store_stops_neither_the_agent_nor_diag_and_is_no_pass(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/state.sqlite3").write_text("not a database" * 100)
    with Agent(tmp_path, "h100", shape=PAIR, config=FAST) as agent:
        metrics = agent.until(lambda m: m.value("gpu_verdict", gpu=0, verdict="pass"))
        assert (
            metrics.value("finding", id="store.damaged")
            == metrics.value("node_verdict", verdict="unknown")
            == 1
        )
        result = diag("h100", "", "-r context", PAIR, agent.env)
        assert (result.status, result.statuses("context")) == (3, ["pass", "pass"])


def test_two_hundred_stalled_clients_do_not_stall_sampling_or_an_honest_scrape(tmp_path):
    with Agent(tmp_path, "h100", "training", shape=PAIR, config=FAST) as agent:
        first = agent.until_passing().value("gpu_energy_joules_total", gpu=0)
        host, port = agent.address.split(":")
        clients = [socket.create_connection((host, int(port))) for _ in range(200)]
        for number, client in enumerate(clients):
            client.sendall([b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 50][number % 3])
        agent.until(lambda m: m.value("gpu_energy_joules_total", gpu=0) > first + 1000)
        for client in clients:
            client.close()


def test_bad_conditions(tmp_path):
    env = {"GPUHEALTH_RUN_DIR": str(tmp_path / "other")}
    assert "No agent of this user" in run("agent", "release", env=env).err
    for arguments, said in (
        ("--listen=nowhere", "nowhere"),
        ("--listen=off", "--textfile"),
        ("--textfile=/no/such/x.prom", "Cannot write"),
    ):
        result = run("agent", arguments, env=env)
        assert (result.status, said in result.err) == (64, True)
    with Agent(tmp_path, "h100", shape=PAIR) as agent:
        second = run(*on_node("h100"), GPUHEALTH, "agent", "--listen=127.0.0.1:0", env=agent.env)
        assert (second.status, "Another agent" in second.err) == (3, True)
        taken = run(*on_node("h100"), GPUHEALTH, "agent", f"--listen={agent.address}", env=env)
        assert (taken.status, agent.address.split(":")[1] in taken.err) == (3, True)
        assert agent.command("top", "--agent", agent.address).status in (0, 3)


def test_tls_and_basic_auth_through_the_web_config_file(tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert"
    request += " -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    secret = bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()
    web = f"tls_server_config: {{cert_file: cert, key_file: key}}\nbasic_auth_users: {{prom: '{secret}'}}\n"
    (tmp_path / "web.yaml").write_text(web)
    with Agent(tmp_path, "h100", shape=PAIR, arguments=[f"--web-config-file={tmp_path}/web.yaml"]) as agent:
        statuses = []
        for password in (b"prom:wrong", b"prom:secret"):
            connection = http.client.HTTPSConnection(
                agent.address, context=ssl.create_default_context(cafile=tmp_path / "cert")
            )
            connection.request(
                "GET", "/metrics", headers={"Authorization": b"Basic " + base64.b64encode(password)}
            )
            statuses.append(connection.getresponse().status)
            connection.close()
    assert statuses == [401, 200]


def test_a_job_gets_the_counters_of_its_own_gpus_until_it_ends(tmp_path):
    def counted(metrics):
        return {each.labels["gpu"] for each in metrics.select("gpu_matrix_active_ratio")}

    with Agent(tmp_path, "mi300x", "training", shape=PAIR, config=FAST + "amd: {profiler: true}") as agent:
        second = agent.until(lambda m: counted(m) == {"0", "1"}).select("gpu_info", gpu=1)[0].labels["pci"]
        assert "did not see this job" in agent.command("slurm", "pause-profiler", "7").err
        job = tmp_path / "run/slurm/jobs/7"
        job.parent.mkdir(parents=True, exist_ok=True)
        job.write_text(f"started 1\ngpus {second}\n")
        before = set(agent.children())
        assert (
            run("slurm", "pause-profiler", "7", env=agent.env | {"GPUHEALTH_ROOT": root_of(agent)}).status
            == 0
        )
        assert before - set(agent.children())  # the process that held the counters has gone
        agent.until(lambda m: counted(m) == {"0"})
        job.write_text(job.read_text() + "ended 2\n")
        agent.until(lambda m: counted(m) == {"0", "1"})


def root_of(agent):
    variables = Path(f"/proc/{agent.pid}/environ").read_text().split("\0")
    return dict(each.split("=", 1) for each in variables if "=" in each)["GPUHEALTH_ROOT"]
