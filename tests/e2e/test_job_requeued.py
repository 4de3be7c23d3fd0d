"""`job` on a real Slurm, for jobs that did not run once and to their end."""

import json

import pytest

from tests.support.cluster import ENFORCE, NEW, until
from tests.support.command import wait_for
from tests.support.fleet import Fleet

pytestmark = [pytest.mark.slow, pytest.mark.vendor]


@pytest.mark.platforms
@pytest.mark.parametrize("release", ["22.05", NEW])
def test_every_run_of_a_requeued_job_is_reported(release):
    with Fleet(["mi300x"] * 3, hooks=True, release=release) as fleet:
        fleet.start_agents("node1", "node2")
        first = fleet.node["node1"]

        def report(job):
            return " ".join(fleet.gpuhealth("job", job).out.split())

        # Only the prolog enforces. What the agent starts would otherwise drain before the job comes.
        enforcing, prolog = first.home / "enforcing.yaml", first.hooks / "prolog"
        enforcing.write_text(json.dumps({"slurm": ENFORCE}))
        prolog.write_text(prolog.read_text().replace(str(first.config), str(enforcing)))
        first.set("ecc:gpu=1")
        first.wait_for_verdict("fail")
        job = fleet.submit("sleep 600")
        until((fleet.node["node2"].home / f"{job}.out").exists)
        until(lambda: fleet.gpuhealth("job", job, "--json").json["summary"])
        summary = fleet.gpuhealth("job", job, "--json").json["summary"]
        assert (len(summary["gpus"]), summary["state"], summary["refused"]) == (1, "running", None)
        assert [(x["node"], x["answer"]) for x in summary["earlier_runs"]] == [("node1", "hardware")]
        assert "The node turned the job away" in report(job)
        # Accounting names the nodes. Without it, any node may have had the first run.
        assert list(summary["earlier_missing"]) == ["node3"] * (fleet.release != NEW)

        fleet.slurm("scancel", job)
        until(lambda: ", ended " in report(job).partition("Before it")[0] and "CANCELLED" in report(job))
        assert "exit status" not in report(job).partition("Before it")[0]

        if fleet.release == NEW:
            fleet.set_conf("MinJobAge=2")
            wait_for(lambda: not fleet.slurm("squeue", "--noheader", "--states=all"), pause=1)
            assert "CANCELLED" in report(job) and "The node turned the job away" in report(job)
        first.stop_agent()
        assert "node1" in fleet.gpuhealth("job", job, "--json").json["summary"]["earlier_missing"]
