"""What programs expect to find in a container, on a real Slurm, as an unprivileged user."""

import os
import subprocess

import pytest
import yaml

from tests.support.command import wait_for
from tests.support.container_cluster import UID, USER, ContainerCluster
from tests.support.images import Image, base_layer, file, layer
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

SSHD = REPOSITORY / ".tools/openssh"
ENTRYPOINT = '#!/bin/sh\nexport SAW="$NCCL_DEBUG $CHOSEN ${OTHER:-none} $SLURM_NODEID"; exec "$@"\n'


@pytest.fixture(scope="module")
def one_node():
    with ContainerCluster(["mi300x"], hooks=()) as cluster:
        files = {
            "entry": file(ENTRYPOINT, 0o755),
            "state/first": "image's\n",
            "etc/pam.d/sshd": "account required pam_unix.so\nauth required pam_unix.so\n"
            "session required pam_unix.so\n",
            "etc/group": "root:x:0:\ntty:x:5:\n",
        }
        variables = {"NCCL_DEBUG": "WARN", "CUDA_HOME": "/usr/local/cuda"}
        layers = [base_layer(), layer(files)]
        cluster.image = "--container-image=" + cluster.registry.push(
            Image(layers, variables, ["/entry"]), "a"
        )
        cluster.with_volume = cluster.registry.push(Image(layers, volumes=["/state"]), "volume")
        yield cluster


@pytest.fixture
def cluster(one_node):
    yield one_node
    one_node.assert_left_clean()


def test_the_site_chooses_the_defaults_and_a_job_can_overrule_them(cluster):
    cluster.own(cluster.home / "token", "home")
    script = "echo $(id -u) $(touch /new && echo rw) $(cat ~/token)"
    before = cluster.config.read_text()
    chosen = dict.fromkeys(("writable", "mount_home", "remap_root"), True)
    cluster.config.write_text(yaml.safe_dump({"containers": yaml.safe_load(before)["containers"] | chosen}))
    try:
        assert cluster.lines(cluster.image, script=script) == ["0 rw home"]
        flags = "--container-readonly", "--no-container-mount-home"
        assert cluster.lines(cluster.image, *flags, script=script, env={"ENROOT_REMAP_ROOT": "n"}) == [
            str(UID)
        ]
    finally:
        cluster.config.write_text(before)


def test_the_home_directory_exists(cluster):
    script = "cd && echo x > ~/.gitconfig && pwd"
    assert cluster.lines(cluster.image, "--container-writable", script=script) == [str(cluster.home)]
    assert not (cluster.home / ".gitconfig").exists()


def test_sshd_lets_the_user_in_with_a_terminal(cluster):
    key = cluster.work / "key"
    assert cluster.as_user("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key).status == 0
    # The host's libraries stand in for a distribution. The two talk through a pipe, so nothing listens.
    mounts = f"--container-mounts=/usr:/usr:ro,/lib:/lib:ro,/lib64:/lib64:ro,{cluster.work}"
    subprocess.run(
        ["cp", SSHD / "usr/sbin/sshd", *SSHD.glob("usr/lib/*/libwrap.so.0"), cluster.work], check=True
    )
    server = f"env LD_LIBRARY_PATH={cluster.work} {cluster.work}/sshd -ief /dev/null -h {key}"
    server += f" -oUsePAM=yes -oStrictModes=no -oAuthorizedKeysFile={key}.pub"
    client = f"ssh -tt -F none -i {key} -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    script = f"{client} -oBatchMode=yes -oProxyCommand='{server}' inside 'test -t 0 && id -un'"
    assert cluster.lines(cluster.image, mounts, script=script)[-1].strip() == USER
    refused = cluster.srun(cluster.image, script="touch /tmp/file; chgrp 100 /tmp/file")
    assert (refused.status, "Invalid argument" in refused.err) == (1, True)


def test_a_step_joins_an_unnamed_container_unless_it_wants_other_namespaces(cluster):
    script = f"""
        srun {cluster.image} --container-mounts=.:/w --container-unshare=uts sh -c \
            'echo joined > /run/note; touch /w/up; until [ -e /w/down ]; do sleep 0.02; done' &
        until [ -e up ]; do sleep 0.02; done
        join="srun --quiet --overlap --container-name=$SLURM_JOB_ID.0"
        $join --container-unshare=uts cat /run/note
        $join --container-unshare=net true || echo refused
        touch down; wait
        $join true || echo ended
    """
    status, output = cluster.sbatch(script=script)
    assert [line for line in output.splitlines() if ":" not in line] == ["joined", "refused", "ended"]
    assert (status, "not in a separate network namespace" in output) == (0, True)


def test_tmp_is_on_disk_and_lasts_as_long_as_the_job(cluster):
    step = f"srun {cluster.image} sh -c"
    script = f"{step} 'ls /tmp; echo kept > /tmp/checkpoint'; {step} 'cat /tmp/checkpoint; stat -fc %i /tmp'"
    store = cluster.simulated[0].home / "store"
    for _ in range(2):
        status, output = cluster.sbatch(script=script)
        disk = subprocess.check_output(["stat", "-fc", "%i", store], text=True).strip()
        assert (status, output.split()[-2:], "checkpoint" in output) == (0, ["kept", disk], False)
    wait_for(lambda: not any("checkpoint" in names for _, _, names in os.walk(store)), 30)


def test_a_volume_can_be_written_under_a_read_only_root(cluster):
    script = "echo added >> /state/first && ! touch /new && cat /state/first"
    named = f"--container-image={cluster.with_volume}", "--container-name=volume"
    assert cluster.lines(*named, script=script) == ["image's", "added"]
    assert cluster.lines(*named, "--container-save=volume.sqsh", script=script)[1:] == ["added"] * 2
    assert cluster.lines("--container-image=volume.sqsh", script=script)[1:] == ["added"] * 3


def test_the_users_switches_beat_the_images_and_the_entrypoint_gets_only_what_is_chosen(cluster):
    job = {"NCCL_DEBUG": "INFO", "CUDA_HOME": "/opt/host", "CHOSEN": "chosen", "OTHER": "other"}
    flags = "--container-entrypoint", "--container-env=CHOSEN"
    seen = cluster.lines(
        cluster.image, *flags, script="echo $NCCL_DEBUG $CUDA_HOME $OTHER; echo $SAW", env=job
    )
    assert seen == ["INFO /usr/local/cuda other", "INFO chosen none 0"]
