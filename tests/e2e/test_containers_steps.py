"""A step runs in the container that it asked for, the same on every node, or not at all. On a real Slurm."""

import contextlib
import struct

import pytest

from gpuhealth.slurm import plugin
from tests.support.container_cluster import ContainerCluster
from tests.support.images import Image, base_layer, layer

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

NO_PLUGIN = "its plugin is missing"


def version(text):
    return Image([base_layer(), layer({"version": f"{text}\n"})])


@pytest.fixture(scope="module")
def two_nodes():
    with ContainerCluster(["mi300x", "mi300x"], hooks=()) as cluster:
        cluster.references = {x: cluster.registry.push(version(x), f"app:{x}") for x in ("v1", "v2")}
        cluster.v1, cluster.v2 = (f"--container-image={x}" for x in cluster.references.values())
        yield cluster


@pytest.fixture
def cluster(two_nodes):
    yield two_nodes
    two_nodes.assert_left_clean()


@contextlib.contextmanager
def replaced(path, change):
    """By another file, since slurmd has the plugin mapped."""
    aside = path.rename(f"{path}.aside")
    try:
        path.write_bytes(change(aside.read_bytes()))
        yield
    finally:
        aside.replace(path)


def for_another_slurm(library):
    stamp = plugin.build_of(library).release
    number = next(x for x in (struct.pack("<BBBB", n, *stamp[::-1], 0) for n in range(1, 20)) if x in library)
    return library.replace(number, struct.pack("<BBBB", 1, 8, 21, 0))


@pytest.mark.parametrize(
    ("name", "change"),
    [(plugin.LIBRARY, for_another_slurm), (plugin.CONF, lambda _: b"")],
    ids=["stale", "absent"],
)
def test_a_node_without_the_plugin_runs_only_steps_that_ask_for_no_container(cluster, name, change):
    ran = "echo ran on $(hostname) in $(cat /version)"
    with replaced(cluster.simulated[1].home / "hooks" / name, change):
        both = cluster.srun("-N2", cluster.v1, script=ran)
        assert (both.status != 0, both.out, NO_PLUGIN in both.err) == (True, "ran on node1 in v1\n", True)
        cluster.own(cluster.work / "programs", "0 echo ran\n")
        for command in (
            ("srun", "-wnode2", cluster.v1, "--export=NONE", "--propagate=NONE", "/bin/echo", "ran"),
            ("srun", "-wnode2", cluster.v1, "--multi-prog", "programs"),
            ("salloc", "-wnode2", cluster.v1, "srun", "echo", "ran"),
            ("env", f"PYXIS_CONTAINER_IMAGE={cluster.references['v1']}", "srun", "-wnode2", "echo", "ran"),
        ):
            done = cluster.as_user(*command)
            assert (done.status != 0, done.out, NO_PLUGIN in done.err) == (True, "", True), done.err
        for export in ("ALL", "NONE"):
            _, output = cluster.sbatch("-wnode2", cluster.v1, f"--export={export}", script=ran)
            assert ("ran on" in output, NO_PLUGIN in output) == (False, True), output
        assert cluster.lines("-wnode2", script="echo plain") == ["plain"]
        assert cluster.sbatch("-wnode2", script="echo plain")[0] == 0


def test_a_container_that_the_node_was_not_told_of_does_not_run_on_the_host(cluster):
    variables = {"PYXIS_CONTAINER_IMAGE": cluster.references["v1"]}
    done = cluster.as_user("srun", "--export=NONE", "/bin/echo", "ran", env=variables)
    assert (done.status, done.out, "--export" in done.err) == (1, "", True), done.err


@pytest.mark.parametrize("export", ["--export=NONE", "--export-file=variables"])
def test_a_batch_script_runs_in_its_container_whatever_is_exported(cluster, export):
    cluster.own(cluster.work / "variables", "A=1\0")
    status, output = cluster.sbatch(
        export, cluster.v1, "--container-writable", script="cp /version /a; cat /a"
    )
    assert (status, output.splitlines()[-1]) == (0, "v1"), output


def test_a_container_has_the_limits_and_variables_of_a_plain_step(cluster):
    script = "ulimit -d; ulimit -m; env | grep -c RLIMIT; true"
    limited = "prlimit", f"--data={2**33}:", f"--rss={2**29}:", "srun"
    inside, plain = (cluster.as_user(*limited, *x, "sh", "-c", script) for x in ([cluster.v1], []))
    assert (inside.out, inside.err.count("RLIMIT"), plain.out.split()[0]) == (plain.out, 0, str(2**23))
    _, output = cluster.sbatch(cluster.v1, script=f"cat /version; {script}")
    assert output.split()[-4:] == ["v1", *cluster.sbatch(script=script)[1].split()[-3:]]
