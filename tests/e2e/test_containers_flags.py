"""Pyxis's flags and variables, and users' mistakes, on a real Slurm, as an unprivileged user."""

import json
import os
import signal

import pytest

from tests.support.command import wait_for
from tests.support.container_cluster import UID, ContainerCluster
from tests.support.images import Image, base_layer, digest_of, file, layer, symlink

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

ENTRYPOINT = '#!/bin/sh\necho entering; export ENTERED=yes; exec "$@"\n'
# Each word shows the effect of one flag.
STATE = (
    "echo $(pwd) $(id -u) $PYTHONPATH ${ENTERED:-no} $(touch /opt/new 2> /dev/null && echo rw || echo ro)"
    " $(cat ~/token /a/x /b/x 2> /dev/null) $(readlink /proc/self/ns/net | grep -cF $HOST_NET)"
)
PLAIN, CHANGED = f"/opt {UID} red no ro 1", "/mnt 0 blue yes rw home x x 0"


@pytest.fixture(scope="module")
def one_node():
    with ContainerCluster(["mi300x"]) as cluster:
        files = layer({"entry.sh": file(ENTRYPOINT, 0o755), "out": symlink(str(cluster.data))})
        image = Image([base_layer(), files], {"PYTHONPATH": "red"}, ["/entry.sh"], "/opt")
        cluster.reference = cluster.registry.push(image, "plain")
        cluster.image = f"--container-image={cluster.reference}"
        cluster.own(cluster.home / "token", "home\n")
        cluster.own(cluster.work / "x", "x\n")
        network = os.readlink(f"/proc/{cluster.holder.pid}/ns/net")
        cluster.job_variables = {"PYTHONPATH": "blue", "HOST_NET": network}
        yield cluster


@pytest.fixture
def cluster(one_node):
    yield one_node
    one_node.assert_left_clean()


def every_flag(cluster):
    switches = ("mount-home", "remap-root", "writable", "entrypoint", "entrypoint-log")
    values = ("workdir=/mnt", "mounts=./:/a", f"mounts={cluster.work}:/b:ro", "env=PYTHONPATH", "env=TERM")
    return [cluster.image, *(f"--container-{x}" for x in (*switches, *values, "unshare=net", "unshare=uts"))]


def every_variable(cluster, prefix=""):
    values = {"IMAGE": cluster.reference, "WORKDIR": "/mnt", "MOUNTS": "./:/a,./:/b", "ENV": "PYTHONPATH"}
    values |= {"MOUNT_HOME": "1", "REMAP_ROOT": "yes", "WRITABLE": "true", "ENTRYPOINT": "y"}
    values |= {"ENTRYPOINT_LOG": "1", "UNSHARE": "net"}
    return cluster.job_variables | {f"{prefix}PYXIS_CONTAINER_{name}": x for name, x in values.items()}


def test_each_flag_has_its_effect_and_none_is_the_default(cluster):
    assert cluster.lines(cluster.image, script=STATE, env=cluster.job_variables) == [PLAIN]
    done = cluster.srun("-n2", *every_flag(cluster), script=STATE, env=cluster.job_variables)
    assert (done.out.splitlines(), done.err.count("entering")) == ([CHANGED] * 2, 1), done.err
    # Changing a file's owner seems to work, as apt needs.
    options = cluster.image, "--container-remap-root", "--export=NONE"
    mounts = "--container-mounts=./:/a", "--container-mounts=./:/b"
    assert cluster.lines(*options, *mounts, script="chown 5:5 /a/x && cat /b/x") == ["x"]


def test_variables_stand_in_for_flags_and_a_flag_wins(cluster):
    variables = every_variable(cluster)
    done = cluster.srun(script=STATE, env=variables)
    assert (done.out.splitlines(), "entering" in done.err) == ([CHANGED], True), done.err
    against = [f"--no-container-{each}" for each in ("mount-home", "remap-root", "entrypoint")]
    against += [f"--container-{each}" for each in ("readonly", "workdir=/opt", "env=TERM", "unshare=ipc")]
    assert cluster.lines(*against, "--container-mounts=./:/c", script=STATE, env=variables) == [PLAIN]
    variables = {"PYXIS_CONTAINER_NAME": "by-variable", "PYXIS_CONTAINER_READONLY": "no"}
    cluster.lines(cluster.image, script="echo kept > /file", env=variables)
    assert cluster.lines("--container-name=by-variable", script="cat /file") == ["kept"]


def test_sbatch_runs_its_script_inside_and_salloc_passes_the_flags_to_its_steps(cluster):
    exports = f"--export=ALL,PYTHONPATH=blue,HOST_NET={cluster.job_variables['HOST_NET']}"
    status, output = cluster.sbatch(exports, *every_flag(cluster), script=f"{STATE}; exit 7")
    assert (status, output.splitlines()[-1]) == (7, CHANGED), output
    step = "srun", "--container-mounts=./:/c", "sh", "-c", f"{STATE}; cat /c/x"
    done = cluster.as_user("salloc", *every_flag(cluster), *step, env=cluster.job_variables)
    assert (done.status, done.out.splitlines()) == (0, [CHANGED, "x"]), done.err


def test_a_saved_file_is_an_image(cluster):
    change = "--container-writable", "--container-save=first.sqsh"
    cluster.lines("-n2", cluster.image, *change, script="sleep 0.$((2 * RANK)); echo $RANK > /rank$RANK")
    again = {"PYXIS_CONTAINER_SAVE": cluster.work / "second.sqsh"}
    seen = cluster.lines("--container-image=./first.sqsh", script="cat /rank?; echo $PYTHONPATH", env=again)
    assert seen == ["0", "1", "red"]
    assert again["PYXIS_CONTAINER_SAVE"].stat().st_uid == UID


def test_the_modes_of_a_name(cluster):
    steps = f"""
        step() {{ mode=$1; shift; srun --overlap --container-name=kept$mode "$@"; }}
        step :exec true || echo not running
        step :create {cluster.image} --container-writable sh -c 'echo file > /file'
        step :create {cluster.image} true || echo exists
        step '' --container-mounts=./:/a sh -c \\
            'echo live > /run/live; touch /a/up; until [ -e /a/down ]; do sleep 0.02; done' &
        until [ -e up ] || ! kill -0 $!; do sleep 0.02; done
        step :exec cat /run/live
        step :auto cat /run/live
        step :no_exec cat /file /run/live || echo own namespaces
        touch down; wait"""
    done = cluster.as_user("salloc", "sh", "-c", steps)
    expected = ["not running", "exists", "live", "live", "file", "own namespaces"]
    assert done.out.splitlines() == expected, done.err


def assert_refused(cluster, *options, saying):
    done = cluster.srun("-n2", *options, script="echo ran")
    assert (done.status not in (0, 124), done.out, done.err.count(saying)) == (True, "", 1), done.err


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ("--container-image=./other.sqsh", "was given twice"),
        ("--container-writable --container-readonly", "contradict"),
        ("--container-remap-root --no-container-remap-root", "contradict"),
        ("--container-workdir=", "needs a value"),
        ("--gpu-check=9", "from 1 to 4"),
        ("--container-workdir=/nowhere", "/nowhere"),
        ("--container-mounts=/nowhere:/a", "Cannot mount /nowhere"),
        ("--container-mounts=data:/a", "data"),
        ("--container-name=a:b", "not a mode"),
        ("--container-name=../a", "cannot be a container's name"),
        ("--container-unshare=pid", "takes net, ipc and uts"),
        ("--container-save=/proc/a.sqsh", "cannot write"),
    ],
)
def test_a_mistake_fails_the_step_with_one_message(cluster, options, saying):
    assert_refused(cluster, cluster.image, *options.split(), saying=saying)


def test_a_mistake_fails_a_batch_job_and_flags_alone_are_ignored(cluster):
    status, output = cluster.sbatch("--container-name=nothing", script="echo ran")
    assert (status, "does not exist" in output, "ran\n" in output) == (1, True, False), output
    alone = cluster.srun("--container-writable", script="pwd")
    assert (alone.out, "ignoring --container-writable" in alone.err) == (f"{cluster.work}\n", True)


def test_bad_images_are_refused_and_nothing_lands_outside(cluster):
    def pushed(image, name):
        return f"--container-image={cluster.registry.push(image, name)}"

    assert_refused(cluster, f"--container-image={cluster.registry.address}/absent", saying="absent")
    damaged = Image([base_layer(), layer({"a": "right"})], compression=None)
    flag = pushed(damaged, "damaged")
    cluster.registry.blob_path(damaged.layer_digests[1]).write_bytes(layer({"a": "wrong"}))
    assert_refused(cluster, flag, saying="digest")
    escaping = Image([base_layer(), layer({f"{'../' * 12}{cluster.data}/escaped": "x"})])
    assert_refused(cluster, pushed(escaping, "escaping"), saying="escaped")
    huge = Image([base_layer()])
    huge.manifest = json.dumps(json.loads(huge.manifest) | {"annotations": {"a": "a" * 2**23}}).encode()
    huge.digest = digest_of(huge.manifest)
    huge.blobs[huge.digest] = huge.manifest
    # As a file, since the registry itself refuses to serve it.
    assert_refused(
        cluster, f"--container-image={huge.oci_archive(cluster.work / 'huge.tar')}", saying="8 MiB"
    )
    assert_refused(cluster, pushed(Image([layer({})] * 257), "deep"), saying="limit")

    assert_refused(cluster, cluster.image, f"--container-mounts=./x:/..{cluster.data}/x", saying="beneath")
    # The image's /out is a link to a directory of the host's, which the user may write to.
    mounts = "--container-mounts=./x:/out/linked"
    assert cluster.lines(cluster.image, mounts, script=f"cat {cluster.data}/linked") == ["x"]
    assert list(cluster.data.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_cancelled_during_its_pull_leaves_nothing_in_the_way(cluster, number):
    image = Image([base_layer(), layer({"whole": f"{number}\n"})])
    flag = f"--container-image={cluster.registry.push(image, f'slow{number}')}"
    [registry] = cluster.processes("docker-registry")
    os.kill(registry, signal.SIGSTOP)
    try:
        step = cluster.in_background("srun", "-n2", "--job-name=pulling", flag, "echo", "ran")
        wait_for(lambda: "python" in cluster.users_processes(), 30)
        cluster.slurm("scancel", "--name=pulling", *["--signal=KILL"] * (number == signal.SIGKILL))
        assert ("ran\n" in step.communicate()[0], step.returncode in (0, 124)) == (False, False)
        cluster.assert_left_clean()
    finally:
        os.kill(registry, signal.SIGCONT)
    assert cluster.lines(flag, script="cat /whole") == [f"{number}"]


def test_a_flag_prefix_and_the_sites_options(cluster):
    options = ("container_scope=job", "execute_entrypoint=true", "sbatch_support=false")
    with cluster.installed_with("--flag-prefix=gh", *(f"--plugin-option={each}" for each in options)):
        assert "unrecognized option" in cluster.srun(cluster.image, script="true").err
        assert cluster.lines(script="pwd", env=every_variable(cluster)) == [str(cluster.work)]
        assert cluster.lines(script=STATE, env=every_variable(cluster, "GH_")) == [CHANGED]

        image, name = f"--gh-container-image={cluster.reference}", "--gh-container-name=brief"
        assert "unrecognized option" in cluster.as_user("salloc", image, "true").err
        steps = (
            f"srun {image} {name} --gh-container-writable sh -c 'echo $ENTERED > /f'; srun {name} cat /f;"
            f"find {cluster.simulated[0].home}/store -path '*brief*' -name f | wc -l"
        )
        assert cluster.as_user("salloc", "sh", "-c", steps).out == "yes\n1\n"
        wait_for(lambda: not cluster.slurm("squeue", "--noheader"), 30)
        assert list(cluster.simulated[0].home.glob("store/**/*brief*")) == []
        assert_refused(cluster, name, saying="does not exist")


def test_a_broken_installation_fails_only_the_steps_that_need_it(cluster):
    conf = cluster.simulated[0].home / "hooks/plugstack.conf"
    sound = conf.read_text()
    try:
        conf.write_text(sound.replace("python=/", "python=/nowhere/"))
        assert_refused(cluster, cluster.image, saying="cannot be run")
        conf.write_text(sound.replace("python=", "use_squashfuse=1 python="))
        status, output = cluster.sbatch(cluster.image, script="echo ran")
        assert (status, "unknown option 'use_squashfuse=1'" in output) == (1, True), output
        assert cluster.lines(script="echo ran") == ["ran"]
    finally:
        conf.write_text(sound)
