import os
import sys

import pytest
from hypothesis import settings

pytest.register_assert_rewrite(*(f"tests.recordings.{x}" for x in ("arithmetic", "readings", "speeds")))
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
# The tests start thousands of interpreters, and each would otherwise compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Tests of half a minute and more, the longest first. Last in line, one would leave the other core idle.
LONGEST = (
    "test_the_packages_from_build_to_purge",
    "test_first_contact_is_rehearsed",
    "test_the_example_training_run",
    "test_by_default_matrix_activity",
    "test_five_faults_among_eight_nodes",
    "test_whole_gpus",
    "test_from_a_pull_through_a_save",
    "test_a_healthy_month",
    "test_the_charts_agent",
    "test_the_prolog_sends_a_job_elsewhere",
    "test_the_agent_observes_drains",
    "test_our_own_failures_drain_nothing",
    "test_a_stuck_job_is_traced",
    "test_sixteen_nodes_that_fail_together",
    "test_a_graver_fault",
    "test_the_page_at_8",
    "test_the_demo_names",
)


def _longest_first(items, workers):
    """xdist gives each worker an equal stretch of the list, so each stretch begins with its share of them."""
    longest = [item for name in LONGEST for item in items if item.name.startswith(name)]
    rest, ordered = [item for item in items if not item.name.startswith(LONGEST)], []
    for worker in range(workers):
        own = longest[worker::workers]
        room = max(0, (len(items) - len(ordered)) // (workers - worker) - len(own))
        ordered, rest = ordered + own + rest[:room], rest[room:]
    return ordered + rest


def pytest_configure(config):
    config.addinivalue_line("markers", "pytorch: runs only on Python 3.11, since each build is gigabytes")


def pytest_itemcollected(item):
    """By what the module holds, so that no new test can be forgotten."""
    if item.path.parent.name == "vm":
        item.add_marker("vm")
        item.add_marker("platforms")
    elif any(_is_cluster(each) for each in vars(item.module).values()):
        item.add_marker("slurm")


def _is_cluster(value):
    return isinstance(value, type) and "tests.support.cluster" in (base.__module__ for base in value.__mro__)


@pytest.hookimpl(trylast=True)  # after -m has had its say
def pytest_collection_modifyitems(config, items):
    if sys.version_info[:2] != (3, 11):
        config.hook.pytest_deselected(items=[each for each in items if each.get_closest_marker("pytorch")])
        items[:] = [each for each in items if not each.get_closest_marker("pytorch")]
    items[:] = _longest_first(items, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))


@pytest.fixture(autouse=True)
def _own_environment(request, monkeypatch):
    """Only the hardware tests may see the caller's GPUs and settings."""
    if request.node.get_closest_marker("hardware"):
        return
    for name in list(os.environ):
        if name.startswith("GPUHEALTH_") or name.endswith(("_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GPUHEALTH_CONFIG", os.devnull)
