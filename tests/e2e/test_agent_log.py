"""The agent beside a log reader that has stopped reading."""

import contextlib
import json
import os
import subprocess

import pytest

from tests.support.command import GPUHEALTH, on_node, wait_for

pytestmark = pytest.mark.slow


def test_a_full_pipe_stops_no_sampling_and_loses_no_line_that_fits(tmp_path):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    live, metrics, config = tmp_path / "live", tmp_path / "gpuhealth.prom", tmp_path / "config.yaml"
    live.write_text("")
    config.write_text("agent: {interval: 0.1}")
    command = [GPUHEALTH, "agent", "--listen=127.0.0.1:0", "--log-format=json", "-c", config]
    agent = subprocess.Popen(
        [GPUHEALTH, *on_node("h100", "", f"--gpus 2 --live {live}"), *command, "--textfile", metrics],
        stderr=writer,
    )
    os.close(writer)
    with open(reader) as log:
        try:
            wait_for(metrics.exists, 60)
            live.write_text("xid:gpu=1,code=79")
            wait_for(lambda: 'id="xid.79"' in metrics.read_text(), 60)
        finally:
            agent.terminate()
            events = [json.loads(line) for line in log if line.startswith("{")]
            agent.wait(30)
    assert (events[0]["event"], events[-1]["event"]) == ("started", "stopped")
    assert "xid.79" in [each.get("id") for each in events]
