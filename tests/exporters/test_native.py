import sys
import time

from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.agent.users import MOST_USES, uses_of
from gpuhealth.devices.host.jobs import Owner
from gpuhealth.devices.model import Gpu, Process
from gpuhealth.exporters.exposition import Family, Renderer
from gpuhealth.exporters.identity import UNRESTRICTED
from gpuhealth.exporters.pages import Pages
from gpuhealth.exporters.state import NodeState
from tests.support.agent import Metrics
from tests.support.command import run

GPU = Gpu("0000:05:00.0", "amd", index=0, power_watts=321.5)


@given(
    st.text(), st.lists(st.integers(-(2**53), 2**53) | st.floats(allow_nan=False) | st.booleans(), min_size=2)
)
def test_any_label_stays_text_and_each_page_has_its_own_values(text, values):
    renderer = Renderer()
    for value in values:
        page = renderer.render([Family("gpuhealth_x", "gauge", "Help.", [((("user", text),), value)])])
        [sample] = Metrics(page.decode()).samples
        assert (sample.labels, sample.value) == ({"user": text}, value)


def test_a_thousand_jobs_on_one_gpu_make_a_bounded_number_of_series():
    gpu = Gpu(GPU.pci, "amd", index=0, processes=tuple(Process(pid, memory_bytes=2) for pid in range(1000)))
    uses = uses_of(gpu, {pid: Owner(str(pid), "someone", "slurm") for pid in range(1000)})
    assert (len(uses), sum(use.processes for use in uses), sum(use.memory_bytes for use in uses)) == (
        MOST_USES + 1,
        1000,
        2000,
    )


def test_a_page_is_made_once_a_sample_and_old_readings_vanish_if_sampling_stalls():
    pages = Pages(NodeState("node", gpus=(GPU,), verdict="pass", monotonic=time.monotonic()))
    pages.configure((), stale_seconds=3600)
    assert pages.metrics(UNRESTRICTED) is pages.metrics(UNRESTRICTED)
    assert Metrics(pages.metrics(UNRESTRICTED).body.decode()).value("gpu_power_watts") == 321.5
    pages.publish(NodeState("node", gpus=(GPU,), verdict="pass", monotonic=time.monotonic() - 4000))
    stalled = Metrics(pages.metrics(UNRESTRICTED).body.decode())
    assert (stalled.value("gpu_power_watts"), stalled.labels("node_verdict", "verdict")) == (
        None,
        {("unknown",)},
    )
    assert pages.answer("/healthz", UNRESTRICTED).status == 503


def test_lean_imports_leave_out_the_heavy_parts_and_spoil_no_later_import():
    script = """
import sys
from gpuhealth.agent.imports import load_lean
load_lean()
print(sorted({"prometheus_client", "structlog", "ssl", "_ssl", "rich", "asyncio"} & sys.modules.keys()))
import ssl, http.client
print(bool(ssl.create_default_context()), http.client.OK.value)
"""
    assert run("-c", script, program=sys.executable).out == "['prometheus_client', 'structlog']\nTrue 200\n"
