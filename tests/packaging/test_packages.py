"""Builds the packages, and takes them through their life in a bare Debian, never on this machine."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuhealth import __version__
from gpuhealth.core import config
from tests.packaging.tree import Tree
from tests.support.agent import Metrics
from tests.support.command import GPUHEALTH, on_node
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

TOOLS, SOURCES = REPOSITORY / ".tools", REPOSITORY / "packaging/linux"
UNIT = (REPOSITORY / "packaging/systemd/gpuhealth-agent.service").read_text()
CAPABILITIES = {
    "dac_override": 1,
    "sys_ptrace": 19,
    "sys_admin": 21,
    "mknod": 27,
    "syslog": 34,
    "perfmon": 38,
}
INSIDE = "/usr/lib/gpuhealth/bin/python3 -I /mnt/inside.py"
CONFIG, PLUGSTACK = "/etc/gpuhealth/config.yaml", "/etc/gpuhealth/slurm/plugstack.conf"
HOOKS = [f"/etc/gpuhealth/slurm/{name}" for name in ("prolog", "epilog", "healthcheck")]
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
DPKG = "dpkg --force-unsafe-io"
SLURM_CONF = "ClusterName=tree\nSlurmctldHost=localhost\nNodeName=n1\nPartitionName=all Nodes=ALL\n"

# Slurm's part, played without pause while the package manager works.
MEANWHILE = f"""
(
    while [ ! -e /tmp/done ]; do
        for hook in {" ".join(HOOKS)} "srun --help"; do
            SLURM_JOB_ID=1 $hook > /dev/null 2>&1 && echo ok || echo "$hook gave $?"
        done
        sleep 0.1
    done > /tmp/statuses
) &
"""
# Between dpkg's two halves, a prolog must succeed without running any of our code.
HALF_WAY = f"SLURM_JOB_ID=5 {HOOKS[0]}; test ! -e /run/gpuhealth/slurm/jobs/5"


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def debs(revision):
    return (
        f"/mnt/gpuhealth_{__version__}-{revision}_*.deb /mnt/gpuhealth-slurm*_{__version__}-{revision}_*.deb"
    )


def with_slurm_running(tree, script):
    tree.run(f"rm -f /tmp/done\n{MEANWHILE}\n{script}\nsleep 0.5; touch /tmp/done; wait")
    assert set((tree / "/tmp/statuses").read_text().splitlines()) == {"ok"}


def flags_of_srun(tree):
    done = tree.attempt("srun --help")
    assert (done.returncode, done.stderr) == (0, "")
    return set(re.findall(r"--\S*container-image", done.stdout))


def findings(tree, simulated):
    done = tree.attempt("gpuhealth findings --json", simulated)
    return {(each["id"], each["gpu"]) for each in json.loads(done.stdout)["findings"]}


def check_first_install(tree):
    assert tree.attempt("command -v cc gcc c++ g++ clang python3").stdout == ""
    assert tree.run("tail -n +2 /proc/net/route") == ""
    tree.run(f"{DPKG} -i /mnt/gpuhealth_{__version__}-1_*.deb")
    assert tree.run("systemctl is-enabled gpuhealth-agent") == "enabled\n"
    verified = tree.attempt("systemd-analyze verify --man=no gpuhealth-agent.service")
    assert (verified.returncode, verified.stderr) == (0, "")
    assert (tree / "/var/lib/gpuhealth-containers").stat().st_mode & 0o7777 == 0o1777
    imported = tree.attempt(f"{AS_NOBODY} {INSIDE} modules")
    assert imported.stderr == ""  # some libraries only warn of what has been pruned
    loaded = json.loads(imported.stdout)
    assert loaded["count"] > 300
    assert loaded["authorities"] == "/usr/lib/gpuhealth/ssl/certs"


def check_profile_comes_with_a_newer_apparmor(tree):
    link = tree / "/etc/apparmor.d/gpuhealth-container"
    assert not link.is_symlink()
    install_dummy(tree, "apparmor", "4.0", "etc/apparmor.d/abi/4.0")
    assert "userns," in (tree / os.readlink(link)).read_text()


def install_dummy(tree, name, version, file=None):
    source = tree / f"/tmp/{name}"
    (source / "DEBIAN").mkdir(parents=True, exist_ok=True)
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    (source / "DEBIAN/control").write_text(control)
    if file:
        (source / file).parent.mkdir(parents=True)
        (source / file).touch()
    tree.run(f"chmod -R u=rwX,go=rX /tmp/{name}; dpkg-deb -b /tmp/{name}; {DPKG} -i /tmp/{name}.deb")


def check_plugin(tree):
    install = f"{DPKG} -i /mnt/gpuhealth-slurm*_{__version__}-1_*.deb"
    install_dummy(tree, "slurm-smd", "99.05.1")
    assert "dependency problems" in tree.attempt(install).stderr
    install_dummy(tree, "slurm-smd", output("dpkg-query", "-Wf", "${Version}", "libslurm-dev"))
    tree.borrow_srun()
    (tree / "/etc/slurm").mkdir()
    (tree / "/etc/slurm/slurm.conf").write_text(SLURM_CONF)
    (tree / "/etc/slurm/plugstack.conf").write_text(f"include {PLUGSTACK}\n")
    assert flags_of_srun(tree) == set()
    tree.run(install)
    assert flags_of_srun(tree) == {"--container-image"}
    # A site's own choices, which must last. This takes the packaged plugin, there being no compiler.
    tree.run("GPUHEALTH_DEBUG=1 gpuhealth slurm install --prefix /etc/gpuhealth/slurm --flag-prefix gh")
    assert flags_of_srun(tree) == {"--gh-container-image"}


def check_agent(tree):
    names = [name.lower() for name in re.findall("(?m)^CapabilityBoundingSet=CAP_(.*)", UNIT)]
    script = f"""
        install -d -o nobody /var/lib/node-exporter
        {AS_NOBODY} sleep 600 > /dev/null 2>&1 &
        OTHERS_PROCESS=$! setpriv --no-new-privs --bounding-set=-all,+{",+".join(names)} {INSIDE} agent
    """
    answer = json.loads(tree.run(script, [GPUHEALTH, *on_node("mi300x", "ecc:gpu=1 link-down:gpu=2")]))
    ours = int(Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0], 16)
    assert answer["capabilities"] == ours & sum(1 << CAPABILITIES[name] for name in names)
    assert answer["owner"] == "nobody"
    metrics = Metrics(answer["metrics"])
    assert len(metrics.select("gpu_info")) == 4
    assert metrics.value("gpu_power_watts", gpu=0) > 0


def check_diag(tree):
    """numpy is pruned, and only the load tests use it."""
    node = [GPUHEALTH, *on_node("mi300x", "stuck-bit:gpu=0", "--gpus 2 --units 8")]
    script = "GPUHEALTH_STATE_DIR=/tmp/state gpuhealth diag -r memory,gemm,sdc --json"
    tests = json.loads(tree.attempt(script, node).stdout)["tests"]
    statuses = {(each["name"], each["gpu"]): each["status"] for each in tests}
    assert [statuses[name, 1] for name in ("memory", "gemm", "sdc")] == ["pass"] * 3
    assert statuses["memory", 0] == "fail"


def check_hooks_work(tree):
    """They exit with 0 whatever happens, so only their notes show that they ran."""
    tree.run(f"rm -rf /run/gpuhealth; SLURM_JOB_ID=77 {HOOKS[0]}")
    assert (tree / "/run/gpuhealth/slurm/jobs/77").exists()
    assert not (tree / "/run/gpuhealth/slurm/problems/prolog").exists()


def check_launcher(tree):
    launcher = re.search(r"launcher=(\S+)", (tree / PLUGSTACK).read_text())[1]
    assert f" {launcher} " in (SOURCES / "files/apparmor").read_text()
    tree.run(f"{AS_NOBODY} env -i {launcher} trial")
    assert tree.attempt(f"{AS_NOBODY} {launcher} -c pass").returncode == 64
    assert "catalogue" in json.loads(tree.run(f"HOME=/tmp {AS_NOBODY} gpuhealth container list --json"))


def check_manual_and_completion(tree):
    pages = {path.name: path for path in (tree / "/usr/share/man/man1").glob("gpuhealth*")}
    assert r"\-\-flag\-prefix" in gzip.decompress(pages["gpuhealth-slurm-install.1.gz"].read_bytes()).decode()
    assert "gpuhealth.1.gz" in pages
    assert "gpuhealth-slurm-work.1.gz" not in pages
    script = """
        . /usr/share/bash-completion/completions/gpuhealth
        try() { COMP_WORDS=(gpuhealth "$@") COMP_CWORD=$#; _gpuhealth; echo "${COMPREPLY[*]}"; }
        try sl; try slurm d; try slurm w; try slurm install --pre; try simulate h100 -- ls --l
    """
    assert tree.run(script).splitlines() == ["slurm", "doctor", "", "--prefix", ""]


def check_upgrade_and_removal(tree, upgrade, remove, install):
    node = [GPUHEALTH, *on_node("mi300x")]
    with (tree / CONFIG).open("a") as file:
        file.write("# The site's own.\n")
    kept = {path: (tree / path).read_text() for path in (CONFIG, PLUGSTACK, *HOOKS)}
    before = findings(tree, node)
    assert {gpu for _, gpu in before} >= {1}

    with_slurm_running(tree, upgrade)
    assert {path: (tree / path).read_text() for path in kept} == kept
    assert findings(tree, node) == before
    check_hooks_work(tree)

    with_slurm_running(tree, remove)
    assert not (tree / "/usr/lib/gpuhealth").exists()
    tree.run("; ".join(HOOKS))
    assert flags_of_srun(tree) == set()
    assert (tree / CONFIG).read_text() == kept[CONFIG]

    tree.run(install)
    assert {path: (tree / path).read_text() for path in kept} == kept
    assert findings(tree, node) == before
    assert flags_of_srun(tree) == {"--gh-container-image"}


def check_rpm_contents(packages):
    def query(pattern, *options):
        [path] = packages.glob(pattern)
        return output("rpm", f"--dbpath={packages}/db", "-qp", *options, path).splitlines()

    main, plugin = f"gpuhealth-{__version__}-1.*.rpm", f"gpuhealth-slurm*-{__version__}-1.*.rpm"
    layout = "--qf=[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags}\n]"
    files = {name: rest for name, *rest in map(str.split, query(main, layout))}
    assert files[CONFIG] == ["-rw-r--r--", "root", "cn"]
    assert files["/usr/bin/gpuhealth"] == files["/usr/lib/gpuhealth/bin/python3"] == ["-rwxr-xr-x", "root"]
    assert files["/usr/share/licenses/gpuhealth/third-party-licenses"][2] == "l"
    assert {"/usr/lib/systemd/system/gpuhealth-agent.service", "/usr/lib/tmpfiles.d/gpuhealth.conf"} < set(
        files
    )
    assert [
        name for name in files if "gpuhealth" not in name or name.startswith("/etc/gpuhealth/slurm")
    ] == []
    assert "glibc >= 2.28" in query(main, "--requires")
    assert [line for line in query(main, "--provides") if "gpuhealth" not in line] == []
    assert any(line.startswith("(slurm >= ") for line in query(plugin, "--requires"))


def test_the_packages_from_build_to_purge(tmp_path):
    """One test, so that one worker builds."""
    packages = tmp_path / "packages"
    build = [sys.executable, SOURCES / "make_packages.py", "--quick", "--revision=1", "--revision=2"]
    output(*build, TOOLS / "package-runtime", packages)
    packages.chmod(0o755)
    shutil.copyfile(Path(__file__).with_name("inside.py"), packages / "inside.py")
    (packages / "inside.py").chmod(0o644)
    lint = ["lintian", "--allow-root", "--fail-on=error", *packages.glob("*-1_*.deb")]
    with subprocess.Popen(lint, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as lintian:
        check_rpm_contents(packages)
        tree = Tree(tmp_path, TOOLS / "debian-tree")
        check_first_install(tree)
        check_profile_comes_with_a_newer_apparmor(tree)
        check_manual_and_completion(tree)
        check_plugin(tree)
        check_launcher(tree)
        check_agent(tree)
        check_diag(tree)
        names = "$(dpkg-query -Wf '${Package} ' 'gpuhealth-slurm[0-9]*') gpuhealth"
        upgrade = f"{DPKG} --unpack {debs(2)}; {HALF_WAY}; {DPKG} --configure -a"
        check_upgrade_and_removal(tree, upgrade, f"{DPKG} -r {names}", f"{DPKG} -i {debs(2)}")

        stored = findings(tree, [GPUHEALTH, *on_node("mi300x")])
        with_slurm_running(tree, f"{DPKG} --purge {names}")
        tree.run("; ".join(HOOKS))
        assert not (tree / CONFIG).exists()
        assert (tree / "/var/lib/gpuhealth").exists()

        # rpm's own order of scripts and handling of the configuration, in the same tree.
        tree.borrow("/usr/bin/rpm")
        shutil.copytree("/usr/lib/rpm", tree / "/usr/lib/rpm", symlinks=True)
        rpm = "rpm --nodeps --noplugins --define '_flush_io 0'"
        tree.run(f"{rpm} -i /mnt/*-1.*.rpm")
        assert findings(tree, [GPUHEALTH, *on_node("mi300x")]) == stored
        upgrade = f"{rpm} -U /mnt/*-2.*.rpm"
        check_upgrade_and_removal(tree, upgrade, f"{rpm} -e $(rpm -qa 'gpuhealth*')", upgrade)
        said = lintian.communicate()[0]
    assert lintian.returncode == 0, said
    shutil.rmtree(tmp_path)  # half a gigabyte, which pytest would keep


def test_apparmor_4_accepts_the_profile():
    root = (TOOLS / "apparmor").resolve()
    [loader] = root.glob("usr/lib/*-linux-gnu/ld-linux*")
    parser = [loader, "--library-path", loader.parent, root / "usr/sbin/apparmor_parser"]
    options = [
        "--config-file=/dev/null",
        f"--base={root}/etc/apparmor.d",
        "--skip-kernel-load",
        "--skip-cache",
    ]
    features = f"--kernel-features={root}/etc/apparmor.d/abi/4.0"
    said = output(*parser, *options, features, "--verbose", "--Werror", SOURCES / "files/apparmor")
    assert 'succeeded for "gpuhealth-container"' in said


def test_the_configuration_only_observes_and_its_examples_are_valid(tmp_path):
    text = (SOURCES / "files/config.yaml").read_text()
    (tmp_path / "shipped.yaml").write_text(text)
    shipped = config.load(tmp_path / "shipped.yaml")
    assert (shipped.agent.listen, shipped.slurm) == (":9400", config.Config().slurm)
    assert shipped.slurm.mode == "observe"
    (tmp_path / "all.yaml").write_text(re.sub(r"(?m)^( *)#(?=\w)", r"\1", text))
    assert config.load(tmp_path / "all.yaml").expected_gpus == 8
