"""A step runs in the container that it asked for, the same on every node, or not at all. On a real Slurm."""

import contextlib
import struct
import subprocess

import pytest

from gpuhealth.slurm import plugin
from tests.support.command import wait_for
from tests.support.container_cluster import ContainerCluster
from tests.support.images import Image, base_layer, layer
from tests.support.saving import assert_saved_when_cancelled, cancel, containers_left, saved_text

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
    [
        pytest.param(plugin.LIBRARY, for_another_slurm, id="stale"),
        pytest.param(plugin.CONF, lambda _: b"", id="absent", marks=pytest.mark.platforms),
    ],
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


def test_the_epilog_removes_a_tmp_that_is_empty_too(cluster):
    cluster.lines(cluster.v1, script="true")
    wait_for(lambda: not cluster.slurm("squeue", "--noheader"))
    home = cluster.simulated[0].home
    assert [*home.glob("store/*/run/.tmp/*"), *home.glob("run/slurm/containers.*")] == []


def test_a_container_has_the_limits_and_variables_of_a_plain_step(cluster):
    script = "ulimit -d; ulimit -m; env | grep -c RLIMIT; true"
    limited = "prlimit", f"--data={2**33}:", f"--rss={2**29}:", "srun"
    inside, plain = (cluster.as_user(*limited, *x, "sh", "-c", script) for x in ([cluster.v1], []))
    assert (inside.out, inside.err.count("RLIMIT"), plain.out.split()[0]) == (plain.out, 0, str(2**23))
    _, output = cluster.sbatch(cluster.v1, script=f"cat /version; {script}")
    assert output.split()[-4:] == ["v1", *cluster.sbatch(script=script)[1].split()[-3:]]


@pytest.mark.parametrize(("ending", "batch"), [("dies", True), ("checkpoints", False), ("is-killed", False)])
def test_a_cancelled_step_is_saved(cluster, ending, batch):
    assert_saved_when_cancelled(cluster, cluster.v1, ending, batch)


def test_a_failed_save_fails_the_step_and_loses_neither_the_changes_nor_the_earlier_save(cluster):
    place = cluster.own(cluster.work / "small")

    def mount(options):
        for slurmd in cluster.processes("slurmd"):
            command = "mount", "-t", "tmpfs", "-o", options, "tmpfs", place
            subprocess.run(["nsenter", f"--target={slurmd}", "--mount", "--pid", *command], check=True)

    def saved():
        return cluster.lines(script=f"ls {place}; unsquashfs -cat {place}/app.sqsh work")

    mount("size=8m")
    flags = cluster.v1, "--container-writable", f"--container-save={place}/app.sqsh"
    assert cluster.srun(*flags, script="echo first > /work; exit 7").status == 7
    too_much = "echo second > /work; head -c 9000000 /dev/urandom > /big"
    done = cluster.srun("-n2", *flags, script=too_much)
    assert (done.status, saved()) == (1, ["app.sqsh", "first"]), done.err
    status, output = cluster.sbatch("-wnode2", *flags, script=too_much)
    assert (status, "was not saved" in output) == (1, True), output

    mount("remount,size=32m")
    [name] = containers_left(cluster)
    remedy = next(line for line in done.err.splitlines() if name in line).partition("To save it: ")[2]
    assert cluster.as_user("sh", "-c", remedy).status == 0
    assert (saved(), containers_left(cluster)) == (["app.sqsh", "second"], [])


def test_a_step_that_saves_gets_its_signals_once_and_reports_its_own_end(cluster):
    script = "trap 'echo got; done=1' USR1; echo up; until [ $done ]; do sleep 0.02; done"
    script += "; sleep 0.2; kill -9 $$"
    flags = "--job-name=signalled", "--container-save=signalled.sqsh"
    step = cluster.in_background("srun", "-wnode1", cluster.v1, *flags, "sh", "-c", script)
    assert "up\n" in step.stdout
    cluster.slurm("scancel", "--name=signalled", "--signal=USR1")
    assert (step.stdout.read().count("got\n"), step.wait()) == (1, 128 + 9)
    assert saved_text(cluster.work / "signalled.sqsh", "version") == "v1\n"


def assert_never_mixed(cluster, *options, saying):
    """The rank that may start would wait for the other for good."""
    done = cluster.srun("-N2", *options, script="cat /version; sleep 20; echo outlasted")
    assert (done.status in (0, 124), "outlasted" in done.out) == (False, False), done
    assert len(set(done.out.split())) < 2
    assert [word for word in ("different images", "node1", "node2", *saying) if word not in done.err] == []


def test_a_name_that_means_another_image_on_one_node_stops_the_step(cluster):
    named = "--container-name=exp"
    cluster.lines(named, cluster.v1, script="true")
    assert_never_mixed(cluster, named, cluster.v2, saying=["app:v1", "app:v2", "container remove exp"])
    assert_never_mixed(cluster, named, saying=["app:v1", "app:v2"])
    # As in Pyxis, an existing name wins over the image. That is said.
    alone = cluster.srun(named, cluster.v2, script="cat /version")
    assert (alone.out, "--container-image is ignored" in alone.err) == ("v1\n", True)
    assert cluster.srun(named, cluster.v1, script="true").err == ""


def test_the_parts_of_a_heterogeneous_step_are_compared_too(cluster):
    def in_two_parts(*options, script):
        command = "sh", "-c", script
        return cluster.as_user("srun", "--quiet", "-N1", *options, *command, ":", "-N1", *command)

    named = "--container-name=parts"
    cluster.lines(named, cluster.v1, script="true")
    mixed = in_two_parts(named, cluster.v2, script="sleep 5; echo outlasted")
    assert (mixed.status != 0, mixed.out, "different images" in mixed.err) == (True, "", True), mixed.err
    same = in_two_parts(cluster.v2, script="cat /version; echo $SLURM_GPUHEALTH_PIN")
    assert (same.status, same.out.count("v2\n"), same.out.count("sha256:")) == (0, 2, 2), same.err


@pytest.mark.platforms
def test_a_name_whose_tag_has_moved_stops_the_step_only_where_the_nodes_differ(cluster):
    image = f"--container-image={cluster.registry.push(version('old'), 'moving')}"
    cluster.lines("-N2", "--container-name=both", image, script="true")
    cluster.lines("--container-name=one", image, script="true")
    cluster.registry.push(version("new"), "moving")
    assert cluster.lines("-N2", "--container-name=both", image, script="cat /version") == ["old"] * 2
    assert_never_mixed(cluster, "--container-name=one", image, saying=["moving"])

    cluster.lines("--container-name=both", "--container-writable", script="touch /patch")
    uneven = cluster.srun("-N2", "--container-name=both", script="true")
    assert (uneven.status, "has changes on node1 and none on node2" in uneven.err) == (0, True), uneven.err


def test_a_file_on_each_nodes_own_disk_must_have_the_same_content(cluster):
    for name in ("v1", "v2"):
        cluster.lines(getattr(cluster, name), f"--container-save={name}.sqsh", script="true")
    image = f"--container-image={cluster.local}/app.sqsh"
    for node in cluster.simulated:
        (node.home / "app.sqsh").write_bytes((cluster.work / "v1.sqsh").read_bytes())
    assert cluster.lines("-N2", image, script="cat /version") == ["v1"] * 2
    (cluster.simulated[1].home / "app.sqsh").write_bytes((cluster.work / "v2.sqsh").read_bytes())
    assert_never_mixed(cluster, image, saying=["app.sqsh"])


@pytest.mark.platforms
def test_a_terminal_works_in_a_step_that_saves(cluster):
    step = f"srun -wnode1 --pty {cluster.v1} --container-save=typed.sqsh sh -c 'test -t 0 && exit 5'"
    assert cluster.as_user("script", "--quiet", "--return", "--command", step, "/dev/null").status == 5
    assert saved_text(cluster.work / "typed.sqsh", "version") == "v1\n"


@contextlib.contextmanager
def own_cluster(nodes, **options):
    with ContainerCluster(["mi300x"] * nodes, hooks=(), **options) as cluster:
        yield cluster, f"--container-image={cluster.registry.push(version('v1'), 'app')}"
        cluster.assert_left_clean()


@pytest.mark.platforms
def test_a_save_that_would_outlast_slurms_patience_drains_nothing_and_keeps_the_changes():
    with own_cluster(1, conf="UnkillableStepTimeout=16") as (cluster, image):
        slow = cluster.own(cluster.shared / "mksquashfs", "#!/bin/sh\nexec sleep 600\n")
        [slurmd] = cluster.processes("slurmd")
        on_node = "nsenter", f"--target={slurmd}", "--mount", "--pid"
        subprocess.run([*on_node, "mount", "--bind", slow, "/usr/bin/mksquashfs"], check=True)
        earlier = cluster.own(cluster.work / "dies.sqsh", "earlier")
        said = cancel(cluster, image, "dies", batch=True)
        [name] = containers_left(cluster)
        assert (name in said, earlier.read_text(), list(cluster.work.glob("*.partial"))) == (
            True,
            "earlier",
            [],
        )
        assert cluster.lines(f"--container-name={name}", script="cat /work") == ["begun"]


@pytest.mark.platforms
def test_a_site_with_no_cgroups_and_a_range_of_ports():
    """Slurm then sends SIGTERM to every process of a step."""
    with own_cluster(2, conf="SrunPortRange=61000-61020", lab={"SLURM_LAB_CGROUP": "0"}) as (cluster, image):
        assert_saved_when_cancelled(cluster, image, "checkpoints")
        ports = cluster.lines("-N2", image, script="echo ${SLURM_GPUHEALTH_AGREEMENT%:*}")
        assert [61000 <= int(port) <= 61020 for port in ports] == [True, True]
