"""What `fleet diag` proves reaches the node and drains it, and a drained node can be tested again."""

import sys

import pytest
import yaml

from tests.support.cluster import ENFORCE, until
from tests.support.fleet import Fleet, named
from tests.support.users_fleet import UsersFleet

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

WEBHOOK = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 9099), Handler).serve_forever()
"""


def enforce(fleet, node):
    agent = {"interval": 0.5, "listen": f"{fleet.addresses[node.name]}:9400"}
    settings = {"agent": agent, "slurm": ENFORCE, "webhook": {"url": "http://127.0.0.1:9099/"}}
    node.config.write_text(yaml.safe_dump(settings))
    node.start_agent()


def on_record(fleet):
    found = {node.name: node.command("findings", "--json").findings for node in fleet.simulated}
    return {name: sorted(each["id"] for each in own) for name, own in found.items() if own}


def test_a_slow_port_drains_its_node_alone_until_the_drained_node_passes_with_a_partner(tmp_path):
    with Fleet(["mi300x"] * 3, hooks=False) as fleet:
        bad, posts = fleet.node["node3"], tmp_path / "posts"
        fleet.start(sys.executable, "-c", WEBHOOK, log=posts)
        enforce(fleet, bad)
        bad.set("port-degraded:port=0")
        first = fleet.gpuhealth("fleet", "diag", "-r", "network", "--json")
        assert (first.status, named(first)) == (2, {"network.slow": {("node3", 0)}})
        assert on_record(fleet) == {"node3": ["network.slow"]}
        assert until(fleet.drained) == {"node3": bad.reason}
        assert bad.reason.startswith("gpuhealth: network.slow on the link of GPU 0")
        until(lambda: "network.slow" in posts.read_text())

        bad.set()
        assert bad.command("diag", "-r", "2").status == 2
        assert "fleet diag" in fleet.gpuhealth("fleet", "resume", "-w", "node3").out
        retest = fleet.gpuhealth("fleet", "diag", "-r", "network", "-w", "node[2-3]", "--json")
        assert (retest.status, retest.findings, len(retest.json["pairs"])) == (0, [], 1)
        until(lambda: not fleet.drained())

        [old, _] = sorted(fleet.directory.glob("home/gpuhealth/fleet/*"))
        again = fleet.gpuhealth("fleet", "diag", "--continue", f"--dir={old}", "--json")
        assert (named(again), on_record(fleet)) == (named(first), {})


@pytest.mark.platforms
def test_a_drained_node_is_tested_with_its_devices_and_never_beside_a_job():
    with Fleet(["mi300x"], hooks=True) as fleet:
        node, opened = fleet.node["node1"], fleet.directory / "opened"
        probe = f"cat {fleet.directory}/dev/renderD128 2>&1 | tee -a {opened}"
        settings = yaml.safe_load(node.config.read_text())
        job = fleet.submit(f"touch {node.home}/began; sleep 600")
        until((node.home / "began").exists)
        node.config.write_text(
            yaml.safe_dump(settings | {"host": {"scripts": {"open": {"command": ["/bin/sh", "-c", probe]}}}})
        )
        fleet.slurm("scontrol", "update", "nodename=node1", "state=DRAIN", "reason=new fans")
        assert "Name it with -w" in " ".join(fleet.gpuhealth("fleet", "diag").out.split())
        assert fleet.gpuhealth("fleet", "diag", "-w", "node1", "--wait=2").status == 3
        assert (opened.exists(), "JobState=RUNNING" in fleet.job(job)) == (False, True)

        fleet.slurm("scancel", job)
        until(lambda: not fleet.slurm("squeue", "--noheader"))
        opened.write_text("")
        assert "not permitted" in fleet.run("srun", "-Z", "-w", "node1", "sh", "-c", probe).out
        opened.write_text("")
        done = fleet.gpuhealth("fleet", "diag", "-r", "2", "-w", "node1", "--json")
        assert (done.status, done.json["nodes"][0]["tests"]["sdc"]) == (0, "pass"), done.out
        assert {line.rpartition(": ")[2] for line in opened.read_text().splitlines()} == {
            "No such device or address"
        }
        assert fleet.drained() == {"node1": "new fans"}


@pytest.mark.platforms
def test_a_floor_reaches_a_node_that_has_taken_a_job_meanwhile_before_its_next_job(tmp_path):
    with Fleet(["mi300x"] * 3, hooks=True) as fleet:
        bad, contract, log = fleet.node["node3"], tmp_path / "contract.yaml", tmp_path / "log"
        bad.configure(**ENFORCE)
        bad.set("slow:gpu=1,factor=0.85")
        contract.write_text("mi300x: {floors: {bf16_tflops: 14}}")
        first = fleet.submit("sleep 600", "--nodelist=node1")
        until(lambda: "JobState=RUNNING" in fleet.job(first))
        options = "-r", "gemm", f"--criteria={contract}", f"--dir={tmp_path}/run"
        run = fleet.begin("fleet", "diag", *options, log=log)
        until((tmp_path / "run/nodes/node3.json.gz").exists)
        long = fleet.submit("sleep 600", "--nodelist=node3", "--exclusive")
        until(lambda: "JobState=RUNNING" in fleet.job(long))
        following = fleet.submit("true", "--nodelist=node3", "--exclusive")
        fleet.slurm("scancel", first)
        assert run.wait(180) == 2
        assert "To be recorded on node3" in log.read_text()
        assert "JobState=RUNNING" in fleet.job(long)

        fleet.slurm("scancel", long)
        assert until(fleet.drained)["node3"].startswith("gpuhealth: criteria.floor on GPU 1 ")
        assert (on_record(fleet)["node3"], "JobState=PENDING" in fleet.job(following)) == (
            ["criteria.floor", "speed.gemm"],
            True,
        )
        assert fleet.gpuhealth("fleet", "diag", "-r", "gemm", "-w", "node3").status == 2
        bad.set()
        assert fleet.gpuhealth("fleet", "diag", "-r", "gemm", "-w", "node3").status == 0
        assert on_record(fleet) == {}


@pytest.mark.platforms
def test_a_held_node_is_tested_before_it_is_resumed_unless_that_is_forced():
    with Fleet(["mi300x"], hooks=True) as fleet:
        node = fleet.node["node1"]
        enforce(fleet, node)
        fleet.slurm("scontrol", "update", "nodename=node1", "comment=rack 7")

        def hold_and_clear():
            node.set("sdc:gpu=0,unit=5,rate=0.01")
            assert node.command("diag", "-r", "sdc").status == 2
            until(lambda: (node.reason or "").startswith("gpuhealth: held"))
            reason = "reason=gpuhealth: held (3 drains in 7 days): sdc.unit-mismatch on GPU 0, action rma"
            fleet.slurm("scontrol", "update", "nodename=node1", "state=DRAIN", reason)
            assert node.command("findings", "clear", "--all").status == 0
            node.wait_for_verdict("pass")

        def resume(*options):
            [outcome] = fleet.gpuhealth("fleet", "resume", "-w", "node1", "--json", *options).json["nodes"]
            return outcome["outcome"]

        hold_and_clear()
        assert (resume(), "sdc." in node.reason) == ("kept", True)
        hold_and_clear()
        node.set()
        assert (resume(), node.reason) == ("resumed", None)
        assert "it passed its test" in until(lambda: "resumed" in node.log and node.log)

        hold_and_clear()
        assert resume("--force") == "resumed"
        until(lambda: "waived its test" in node.log)
        assert (node.reason, fleet.nodes()["node1"].comment) == (None, "rack 7")


@pytest.mark.platforms
def test_a_users_run_records_nothing_and_cannot_test_a_drained_node():
    with UsersFleet(["mi300x"] * 4, hooks=False) as fleet:
        (fleet.directory / "home").mkdir()
        (fleet.directory / "home").chmod(0o1777)
        fleet.node["node3"].set("port-degraded:port=0")
        fleet.slurm("scontrol", "update", "nodename=node4", "state=DRAIN", "reason=gpuhealth: xid.79")
        done = fleet.users_gpuhealth("adalove", "fleet", "diag", "-r", "network", "--json")
        assert named(done) == {"network.slow": {("node3", 0)}, "fleet.untested": {("node4", None)}}, done.out
        assert "Only root can test it" in done.finding("fleet.untested")["summary"]
        assert ("add nothing to the record of node3" in done.json["notes"][-1], on_record(fleet)) == (
            True,
            {},
        )
