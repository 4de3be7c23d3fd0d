"""What each caller learns from an agent and from its files, on real Slurm and munged, with ordinary users."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import pytest

from gpuhealth.exporters import identity
from gpuhealth.slurm.private_data import munge_socket
from gpuhealth.slurm.site import Site
from tests.support.agent import Metrics
from tests.support.cluster import NEW, until
from tests.support.fleet import OBSERVE
from tests.support.users_fleet import USERS, UsersFleet

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

ADA, BOB, OPERATOR = USERS
SCRIPT_SAYS = "quota-of-carol"
# Two users, a process, a piece of the kernel's line about it, and a site script's output.
SECRETS = ADA, BOB, "python", "NVRM", SCRIPT_SAYS
_GET = """
import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1], 9400)
connection.request("GET", sys.argv[2], headers=json.loads(sys.argv[3]))
reply = connection.getresponse()
print(json.dumps([reply.status, reply.read().decode()]))
"""


def get(lab, path, credential=None):
    headers = json.dumps({identity.CREDENTIAL_HEADER: credential} if credential else {})
    return lab.run(sys.executable, "-c", _GET, lab.addresses["node1"], path, headers).json


def secrets_in(text):
    return {each for each in SECRETS if each in text}


def submit(lab, user, script="sleep 600", gpus=1):
    options = "--parsable", f"--gres=gpu:{gpus}", "-wnode1", "-o/dev/null", f"--wrap={script}"
    job = lab.as_user(user, "sbatch", *options).out.strip()
    until((lab.node["node1"].home / f"state/jobs/{job}.json").exists)
    return job


def set_private_data(lab, value):
    lab.set_conf(f"PrivateData={value}")
    lab.node["node1"].reload()


@pytest.fixture(scope="module")
def site():
    """Each user has a job on node1. Ada's has faulted, and a stray process and a script have findings."""
    with UsersFleet(["h100"], hooks=True, conf="PrivateData=jobs") as lab:
        node, script = lab.node["node1"], lab.directory / "check"
        script.write_text(f"#!/bin/sh\necho {SCRIPT_SAYS}\nexit 1\n")
        script.chmod(0o755)
        agent = {"interval": 0.5, "listen": f"{lab.addresses['node1']}:9400", "compat": ["dcgm", "amd"]}
        agent |= {"textfile": str(node.home / "metrics.prom"), "textfile_interval": 1}
        host = {"scripts": {"quota": {"command": [str(script)], "interval": 1}}, "leftovers": {"grace": 0}}
        host["interval"] = 1
        node.config.write_text(json.dumps({"agent": agent, "slurm": OBSERVE, "host": host}))
        node.start_agent(wait=False)
        until(lambda: node.bulletin().get("settled"))
        jobs = {user: submit(lab, user) for user in (ADA, BOB)}
        work = [f"training:gpu={gpu},job={jobs[x]},uid={USERS[x]}" for gpu, x in enumerate(jobs)]
        node.set(*work, "xid:gpu=0,code=31", "leftover:gpu=1,kind=stray")
        expected = {"xid.31", "leftover.stray", "script.warning"}
        until(lambda: expected <= {each["finding"]["id"] for each in node.stored()["records"]})
        until(lambda: all(f'job_id="{x}"' in (node.home / "metrics.prom").read_text() for x in jobs.values()))
        yield SimpleNamespace(lab=lab, node=node, jobs=jobs)


def test_a_stranger_gets_readings_verdicts_and_job_ids_and_no_names(site):
    pages = {path: get(site.lab, path) for path in ("/metrics", "/v1/status", f"/v1/jobs/{site.jobs[ADA]}")}
    assert {path: secrets_in(text) for path, (_, text) in pages.items()} == {path: set() for path in pages}
    (_, text), (_, status), (refused, why) = pages.values()
    metrics, status = Metrics(text), json.loads(status)
    assert metrics.labels("job_info", "job_id") >= {(each,) for each in site.jobs.values()}
    assert metrics.value("gpu_power_watts", gpu=0) > 0
    assert metrics.value("node_verdict", verdict="warn") == 1
    assert f'hpc_job="{site.jobs[ADA]}"' in text
    assert "no MUNGE credential" in status["withheld"]
    assert {each["id"] for each in status["findings"] if each["evidence"].get("withheld")} == {
        "xid.31",
        "leftover.stray",
        "script.warning",
    }
    assert (refused, "withheld" in why) == (403, True)


def test_root_is_known_by_a_credential_only_once_and_only_where_it_was_meant_for(site):
    def credential(path="/v1/status", address=site.lab.addresses["node1"]):
        munge = munge_socket(Site(str(site.lab.conf), "", ""))
        return identity.make_credential((address, 9400), path, munge)

    def withheld(credential):
        return json.loads(get(site.lab, "/v1/status", credential)[1])["withheld"]

    used = credential()
    assert secrets_in(get(site.lab, "/v1/status", used)[1]) == set(SECRETS)
    assert "replayed" in withheld(used)
    assert "another address" in withheld(credential(address="127.0.0.2"))
    assert "another address or request" in withheld(credential("/metrics"))
    assert "invalid credential" in withheld("MUNGE:nonsense:")
    assert SCRIPT_SAYS in site.lab.gpuhealth("fleet", "status", "--json").out


def test_under_private_data_a_user_sees_their_own_job_and_is_told_of_the_rest(site):
    lab, node, job = site.lab, site.node, site.jobs[ADA]
    for place in (None, node):
        own = lab.users_gpuhealth(ADA, "job", job, "--json", node=place)
        assert (own.status, own.json["summary"]["user"]) == (0, ADA), own.err
        other = lab.users_gpuhealth(BOB, "job", job, node=place)
        assert (other.status, secrets_in(other.out + other.err)) == (3, set())
        assert "withheld, since Slurm's PrivateData" in other.err
    top = lab.users_gpuhealth(BOB, "top", "--json", node=node)
    assert secrets_in(top.out) == {BOB, "python"}
    assert {each["name"] for each in top.json["gpus"][0]["readings"]["processes"]} == {None}
    fleet = lab.users_gpuhealth(BOB, "fleet", "status", "--json")
    assert (fleet.json["verdict"], secrets_in(fleet.out)) == ("warn", set())
    assert "withheld, since Slurm's PrivateData" in " ".join(fleet.json["notes"])


def test_without_private_data_a_known_user_sees_every_job_and_a_stranger_still_none(site):
    set_private_data(site.lab, "usage")
    try:
        other = site.lab.users_gpuhealth(BOB, "job", site.jobs[ADA], "--json")
        assert (other.status, other.json["summary"]["user"]) == (0, ADA), other.err
        assert get(site.lab, f"/v1/jobs/{site.jobs[ADA]}")[0] == 403
    finally:
        set_private_data(site.lab, "jobs")


def readable_secrets(site, user):
    """By file. Root names the files, since a user can guess what they cannot list."""
    home = site.node.home
    files = [home / "metrics.prom", *(x for name in ("state", "run") for x in (home / name).rglob("*"))]
    patterns = (f"-e{each}" for each in SECRETS)
    found = site.lab.as_user(user, "grep", "-aoHs", *patterns, *(x for x in files if x.is_file()))
    return {line.partition(":")[0].removeprefix(f"{home}/") for line in found.out.splitlines()}


def test_the_files_name_nobody_to_other_users_and_their_commands_still_work(site):
    assert readable_secrets(site, OPERATOR) == set()
    assert readable_secrets(site, ADA) == {f"state/jobs/{site.jobs[ADA]}.json"}
    found = site.lab.users_gpuhealth(BOB, "findings", "--all", "--json", node=site.node)
    listed = {each["id"]: each["summary"] for each in found.findings}
    assert listed["script.warning"] == "quota: script.warning, whose details are withheld."
    assert SCRIPT_SAYS in site.node.command("findings").out
    for command in ("status",), ("diag", "-r1"), ("slurm", "status"):
        done = site.lab.users_gpuhealth(BOB, *command, "--json", node=site.node)
        assert "store.unavailable" not in done.out and done.json["verdict"] != "pass"
        assert ("leftover.stray" in done.out) == (command[0] != "slurm")


def open_as_an_earlier_release(node):
    (node.home / "state/findings.public.json").unlink()
    (node.home / "run/slurm/hooks.log").write_text(f"a job of {ADA}\n")
    for path in (node.home / "state/jobs").glob("*.json"):
        os.removexattr(path, "system.posix_acl_access")
    for pattern in ("state/findings.json", "state/jobs", "state/jobs/*", "run/slurm/jobs", "run/slurm/*.log"):
        for path in node.home.glob(pattern):
            path.chmod(0o755 if path.is_dir() else 0o644)


def test_with_no_agent_only_its_owner_reads_a_record_and_a_new_agent_closes_old_files(site):
    lab, node = site.lab, site.node
    node.stop_agent()
    try:
        job = submit(lab, BOB, "true", gpus=0)
        until(lambda: f"job {job} (simulated): 0 GPUs" in node.log)
        assert lab.users_gpuhealth(BOB, "job", job, "-j", node=node).json["summary"]["user"] == BOB
        assert "withheld" in lab.users_gpuhealth(ADA, "job", job, node=node).err
        assert readable_secrets(site, OPERATOR) == set()
        open_as_an_earlier_release(node)
        assert len(readable_secrets(site, OPERATOR)) >= 7
    finally:
        node.start_agent()
        until(lambda: f'job_id="{site.jobs[ADA]}"' in get(lab, "/metrics")[1])
    until(lambda: not readable_secrets(site, OPERATOR))
    assert readable_secrets(site, ADA) == {f"state/jobs/{site.jobs[ADA]}.json"}


@pytest.mark.platforms
def test_slurmdbd_hides_jobs_from_all_but_operators_and_an_owner_does_not_wait_for_it():
    options = {"release": NEW, "lab": {"SLURM_LAB_DBD_CONF": "PrivateData=jobs"}}
    with UsersFleet(["h100"], hooks=True, **options) as lab:
        lab.slurm("sacctmgr", "-i", "add", "account", "staff")
        lab.slurm("sacctmgr", "-i", "add", "user", OPERATOR, "account=staff", "adminlevel=operator")
        lab.slurm("sacctmgr", "-i", "add", "user", BOB, "account=staff")
        lab.slurm("scontrol", "reconfigure")  # the lab's slurmdbd cannot call the controller back
        until(lambda: "AdminLevel=Operator" in lab.slurm("scontrol", "show", "assoc_mgr", "flags=users"))
        lab.start_agents("node1")
        job = submit(lab, ADA)
        [database] = lab.processes("slurmdbd")
        os.kill(database, signal.SIGSTOP)
        try:
            own = lab.users_gpuhealth(ADA, "job", job, "--local", node=lab.node["node1"])
        finally:
            os.kill(database, signal.SIGCONT)
        assert f"Job {job} of {ADA}" in own.out, own.err
        seen = {user: lab.users_gpuhealth(user, "job", job, "--json") for user in USERS}
    assert [seen[user].json["summary"]["user"] for user in (ADA, OPERATOR)] == [ADA, ADA]
    assert "withheld, since Slurm's PrivateData" in seen[BOB].err
