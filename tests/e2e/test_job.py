"""`gpuhealth job`, beside an agent on a simulated node and after it has stopped."""

import json

import pytest

from tests.support.agent import Agent
from tests.support.command import both_vendors, run, wait_for

CONFIG = "agent: {interval: 0.2}"
WORK = ["training:gpu=0,job=1", "spinning:gpu=1,job=2", "idle:gpu=2,job=3", "training:gpu=3,job=4"]
FAULTS = ["ecc:gpu=2", "thermal:gpu=3"]


@both_vendors
def test_each_job_gets_its_own_figures_and_faults(model, tmp_path):
    with Agent(tmp_path, model, *WORK, *FAULTS, shape="--gpus 4", config=CONFIG) as agent:

        def summary(job):
            return json.loads(agent.get(f"/v1/jobs/{job}", local=True)[1]).get("summary")

        wait_for(lambda: (found := summary(1)) and found["matrix_active_ratio"]["value"])
        own_fault = "xid:gpu=1,code=31" if model == "h100" else "kernel-log:gpu=1,rule=amdgpu.page-fault"
        agent.set(*WORK, *FAULTS, own_fault)
        wait_for(
            lambda: (
                [summary(job)["answer"] for job in (1, 2, 3)] == ["no evidence", "application", "hardware"]
                and summary(4)["throttled_ratio"]["value"] > 0.1
            ),
            30,
        )
        # The mean begins with samples from before the load.
        wait_for(lambda: model == "h100" or summary(1)["peak_ratio"]["value"] > 0.45, 30)
        spinning, idle = summary(2), summary(3)
        live = agent.command("job", "1", "--json", "--model-flops=4e14", "--local")
    training = live.json["summary"]
    assert (live.status, live.json["simulated"], training["state"]) == (0, True, "running")
    shares = [
        [x[f"{n}_ratio"]["value"] for n in ("busy", "matrix_active")] for x in (training, spinning, idle)
    ]
    assert shares == [pytest.approx(each, abs=0.1) for each in ([1, 0.55], [1, 0], [0, 0])]
    assert 500 < training["energy_joules"]["value"] / training["watched_seconds"] < 800
    assert training["peak_memory_bytes"]["value"] == 16 * 2**30
    if model == "h100":
        assert "no count of operations" in training["tflops"]["reason"]
    else:
        assert 0.4 < training["peak_ratio"]["value"] < 0.6
    assert training["mfu"]["value"] == pytest.approx(0.404 if model == "h100" else 0.306, abs=0.002)
    assert spinning["faults"][0]["lines"]
    stored = run("job", env=agent.env | {"SLURM_JOB_ID": "3"})
    assert stored.status == 2
    assert "SIMULATED" in stored.out
    assert "Node or code: the node" in stored.out


def test_an_unknown_job_is_a_clear_message(tmp_path):
    done = run("job", "9", "-j", env={f"GPUHEALTH_{name}_DIR": str(tmp_path) for name in ("STATE", "RUN")})
    assert (done.status, done.json["summary"]) == (3, None)
    assert "Job 9 is not on record" in done.err
