"""These run under tests/support/in-vm, where a cluster takes a minute to start, so they share one."""

import pytest

from tests.support.command import IN_VM
from tests.support.container_cluster import ContainerCluster
from tests.support.images import Image, base_layer


@pytest.fixture(scope="session")
def one_node():
    assert IN_VM, "Run this as `tests/support/in-vm pytest ...`, or by `make test-vm`."
    with ContainerCluster(["mi300x"]) as cluster:
        cluster.image = f"--container-image={cluster.registry.push(Image([base_layer()]), 'plain')}"
        yield cluster


@pytest.fixture
def cluster(one_node):
    yield one_node
    one_node.assert_left_clean()
