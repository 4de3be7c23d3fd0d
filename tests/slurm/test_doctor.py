import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.core import config
from gpuhealth.devices.host import slurm_conf
from gpuhealth.reports import checkup
from gpuhealth.simulator.tree import write
from gpuhealth.slurm import bulletin, doctor, quick, scripts
from gpuhealth.slurm.doctor import facts, hook_files, places
from gpuhealth.slurm.site import Site
from tests.slurm import gpu_tree
from tests.slurm.gpu_tree import A, B, program

NODE = "NodeName={} Arch=x86_64 CoresPerSocket=1 \n   Gres={}\n   State={} ThreadsPerCore=1 TmpDisk=0\n{}\n"
UNREACHABLE = (
    "echo 'slurm_load_ctl_conf error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
)


class Node:
    """A node that is set up as it should be. Its scontrol prints what 22.05's does."""

    def __init__(self, home, monkeypatch):
        self.home, self.root, self.patch = home, home / "root", monkeypatch
        self.site = Site(str(home / "etc/slurm.conf"), "gpu07", str(home / "bin/scontrol"))
        self.slurm = {
            "Prolog": home / "hooks/prolog",
            "Epilog": home / "hooks/epilog",
            "HealthCheckProgram": home / "hooks/healthcheck",
            "HealthCheckInterval": "300",
            "HealthCheckNodeState": "CYCLE,ANY",
            "PrologEpilogTimeout": "65534",
            "PrologFlags": "Alloc,Contain",
            "SchedulerParameters": "batch_sched_delay=0,nohold_on_prolog_fail",
            "ProctrackType": "proctrack/cgroup",
            "TaskPlugin": "task/affinity,task/cgroup",
            "GresTypes": "gpu",
            "NodeName": "gpu[01-40] Gres=gpu:2",
        }
        self.controller_only, self.drained, self.has_agent = {}, 0, True
        self.controllers_gres = "gpu:2"
        for name, path in (("ROOT", self.root), ("RUN_DIR", home / "run"), ("CONFIG", home / "config.yaml")):
            monkeypatch.setenv(f"GPUHEALTH_{name}", str(path))
        (home / "run").mkdir()
        gpu_tree.amd(self.root, {A: [136], B: [128]})
        self.write("root/proc/sys/kernel/random/boot_id", "boot\n")
        self.write("etc/gres.conf", "Name=gpu File=/dev/dri/renderD[128,136]")
        self.write("etc/cgroup.conf", "ConstrainDevices=yes")
        self.write("package/__init__.py", "")
        self.program("bin/python", f"echo {home}/package")
        self.program("bin/squeue", "")
        self.program("bin/scontrol", f'case "$*" in *nodes) cat {home}/nodes;; *) cat {home}/shown;; esac')
        self.configure()
        self.install(home / "bin/python")

    def write(self, name, text):
        write(self.home / name, text)

    def program(self, name, body):
        return program(self.home / name, body)

    def configure(self, **more):
        self.write("config.yaml", json.dumps({"slurm": vars(self.site) | more}))

    def install(self, python):
        variables = scripts.carried(self.home / "config.yaml", self.site)
        for hook in scripts.HOOKS:
            text = scripts.script(hook, config.load(), variables, self.site)
            text = text.replace(sys.executable, str(python)).replace(
                quick.__file__, f"{self.home}/package/__init__.py"
            )
            self.write(f"hooks/{hook}", text)
            (self.home / "hooks" / hook).chmod(0o755)

    def examine(self, using=None):
        using = using or config.load()
        self.write("etc/slurm.conf", "".join(f"{key}={text}\n" for key, text in self.slurm.items() if text))
        shown = {"SLURM_VERSION": "22.05.8", **self.slurm, **self.controller_only, "NodeName": ""}
        self.write("shown", "".join(f"{key:<23} = {text or '(null)'}\n" for key, text in shown.items()))
        states = [("IDLE+DRAIN", "   Reason=gpuhealth: x [root@2026-01-01T00:00:00]\n")] * self.drained
        states += [("IDLE", "")] * (40 - self.drained)
        nodes = (NODE.format(f"gpu{at:02}", self.controllers_gres, *x) for at, x in enumerate(states, 1))
        self.write("nodes", "".join(nodes))
        gpus = [{"pci": pci, "vendor": "amd", "partitions": 1} for pci in (A, B)]
        if self.has_agent:
            signature = quick.signature(os.environ["GPUHEALTH_CONFIG"])
            bulletin.publish({"verdict": "pass", "gpus": gpus}, "boot", using.slurm, signature)
        return {each.name: each for each in doctor.examine(using)}


@pytest.fixture
def node(tmp_path, monkeypatch):
    if os.geteuid() != 0:  # our own files stand for root's
        monkeypatch.setattr(places, "others_can_write", lambda path: path.stat().st_mode & 0o1002 == 0o2)
    mask = os.umask(0o022)
    yield Node(tmp_path, monkeypatch)
    os.umask(mask)


def troubles(checks):
    return {name: each.status for name, each in checks.items() if each.status not in ("pass", "skip")}


def test_a_sound_node_passes_and_is_left_as_it_was(node):
    node.examine()
    before = {path: path.lstat().st_mtime_ns for path in node.home.rglob("*")}
    checks = doctor.examine(config.load())
    assert {path: path.lstat().st_mtime_ns for path in node.home.rglob("*")} == before
    of_the_plugin = ["plugin", "plugstack", "pyxis", "container-store", "container-start", "memlock"]
    assert [x.name for x in checks if x.status != "pass"] == ["start-timeouts", *of_the_plugin, "repair"]
    assert f"0 is {B}; 1 is {A}" in checkup.render(checks)
    assert json.loads(json.dumps(checkup.to_json(checks)))["verdict"] == "pass"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"Prolog": "", "Epilog": "/bin/true"}, {"prolog": "fail", "epilog": "warn"}),
        ({"Prolog": "/usr/bin/gpuhealth", "Epilog": "/none/epilog"}, {"prolog": "fail", "epilog": "fail"}),
        ({"Prolog": "../hooks/pro*", "Epilog": "../hooks/prolog"}, {"epilog": "fail"}),
        ({"PrologEpilogTimeout": "47"}, {"time-limits": "fail"}),
        ({"PrologEpilogTimeout": "10", "PrologTimeout": "60", "EpilogTimeout": "70"}, {}),
        ({"SchedulerParameters": "", "PrologFlags": ""}, {"requeue": "warn", "prolog-flags": "warn"}),
        (
            {"PrologFlags": "RunInJob", "HealthCheckInterval": "0"},
            {"prolog-flags": "warn", "health-schedule": "warn"},
        ),
        ({"HealthCheckNodeState": "NONDRAINED_IDLE,CYCLE"}, {"health-schedule": "warn"}),
        (
            {"ProctrackType": "proctrack/linuxproc", "GresTypes": ""},
            {"job-tracking": "warn", "gres-count": "fail"},
        ),
        ({"TaskPlugin": "task/none"}, {"device-isolation": "warn", "gres-variables": "fail"}),
        ({"NodeName": "gpu07 Gres=gpu:3"}, {"gres-count": "fail", "gres-files": "warn"}),
        ({"NodeName": "gpu07 Gres=gpu:1"}, {"gres-count": "warn"}),
    ],
)
def test_slurms_settings(node, changes, expected):
    node.slurm |= changes
    checks = node.examine()
    assert troubles(checks) == expected
    assert all(checks[name].remedy for name in expected)


@pytest.mark.parametrize(
    ("name", "text", "check", "status", "words"),
    [
        (
            "etc/gres.conf",
            "Name=gpu MultipleFiles=/dev/dri/renderD128,/dev/kfd",
            "gres-files",
            "fail",
            "/dev/kfd is",
        ),
        ("etc/gres.conf", "Name=gpu File=/dev/dri/renderD[128,190]", "gres-files", "fail", "renderD190"),
        ("etc/cgroup.conf", "ConstrainDevices=no", "gres-variables", "fail", "twice"),
        ("run/slurm/problems/prolog", "The prolog hung.", "hook-problems", "warn", "The prolog hung."),
        ("hooks/prolog", f"#!/bin/sh\n{scripts.MARK}\nlimit=4", "prolog", "fail", "damaged"),
        (
            "hooks/prolog",
            "#!/bin/sh\n/opt/bin/gpuhealth slurm prolog",
            "prolog",
            "fail",
            "without our script",
        ),
        ("hooks/prolog", '#!/bin/sh\n"$top"/gpuhealth/prolog', "prolog", "unknown", "cannot be told"),
    ],
)
def test_a_wrong_file(node, name, text, check, status, words):
    node.write(name, text)
    found = node.examine()[check]
    assert (found.status, words in found.seen) == (status, True), found


def test_the_vendors_flag_ends_the_double_filtering(node):
    node.write("etc/cgroup.conf", "")
    node.write("etc/gres.conf", "Name=gpu File=/dev/dri/renderD[128,136] Flags=amd_gpu_env")
    assert troubles(node.examine()) == {"device-isolation": "warn"}


def test_wrappers_are_followed_but_not_their_comments(node):
    node.slurm["Prolog"] = node.program("site/prolog", f'logger start\nexec "{node.home}/hooks/prolog"')
    node.slurm["Epilog"] = node.program("site/epilog", f"run-parts {node.home}/hooks")
    node.slurm["HealthCheckProgram"] = node.program("site/check", f"# {node.home}/hooks/healthcheck")
    assert troubles(node.examine()) == {"healthcheck": "warn"}


def test_several_prologs(node):
    node.controller_only = {"Prolog": "", "Prolog[0]": node.slurm["Prolog"], "Prolog[1]": "/bin/true"}
    node.program("bin/scontrol", f'[ "$1" = --version ] && echo slurm 24.05.1 || cat {node.home}/shown')
    checks = node.examine()
    assert (checks["prolog"].status, checks["slurm.conf"].status) == ("pass", "warn")


def test_a_hook_that_is_not_executable(node):
    (node.home / "hooks/epilog").chmod(0o644)
    assert troubles(node.examine()) == {"epilog": "fail"}


@pytest.mark.parametrize("name", ["hooks", "bin/python", "package/__init__.py"])
def test_what_others_can_change_is_named_and_root_does_not_run_it(node, name):
    (node.home / name).chmod(0o777)
    checks = node.examine()
    assert troubles(checks) == {"permissions": "fail"} | ({} if os.geteuid() else {"interpreter": "unknown"})
    assert f"{node.home / name}," in checks["permissions"].seen


def test_a_broken_or_missing_interpreter(node):
    node.program("bin/python", "echo \"ModuleNotFoundError: No module named 'yaml'\" >&2; exit 1")
    assert "'yaml'" in node.examine()["interpreter"].seen
    (node.home / "bin/python").unlink()
    assert troubles(node.examine()) == {"interpreter": "fail"}


def test_the_real_interpreter(node):
    node.patch.setattr(places, "others_can_write", lambda path: False)  # whoever owns the checkout
    node.install(sys.executable)
    assert troubles(node.examine()) == {}


def test_a_network_file_system(node):
    node.write(
        "mounts", f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / {node.home}/package rw - nfs4 s:/x rw\n"
    )
    node.patch.setattr(places, "_MOUNT_TABLE", node.home / "mounts")
    assert troubles(node.examine()) == {"local-files": "warn"}


def test_the_carried_configuration(node):
    node.write("other.yaml", (node.home / "config.yaml").read_text())
    node.patch.setenv("GPUHEALTH_CONFIG", str(node.home / "other.yaml"))
    assert troubles(node.examine()) == {"configuration": "warn"}
    node.write("config.yaml", "slurm: {mode: sometimes}")
    assert troubles(node.examine()) == {"configuration": "fail", "time-limits": "unknown"}
    (node.home / "config.yaml").unlink()
    assert "No such file" in node.examine()["configuration"].seen


def test_the_empty_configuration_is_not_one_that_others_can_change(node):
    prolog = node.home / "hooks/prolog"
    prolog.write_text(prolog.read_text().replace(str(node.home / "config.yaml"), os.devnull))
    assert node.examine()["permissions"].status == "pass"


def test_a_prolog_test_added_since_the_install(node):
    node.configure(prolog_tests=[{"timeout": 100}])
    assert troubles(node.examine()) == {"time-limits": "warn", "start-timeouts": "warn"}
    node.install(node.home / "bin/python")
    node.slurm["BatchStartTimeout"] = "170"
    assert troubles(node.examine()) == {}


def test_our_own_settings(node):
    node.write("root/.simulated", "")
    node.configure(mode="enforce", repair="/none/repair", node="gpu99", max_drained="100%")
    found = troubles(node.examine())
    assert found == {
        "mode": "warn",
        "repair": "fail",
        "node": "fail",
        "budget": "warn",
        "gres-count": "unknown",
    }


def test_a_spent_budget_and_an_open_repair_program(node):
    node.drained = 10
    node.program("repair", "").chmod(0o777)
    node.configure(repair=str(node.home / "repair"))
    checks = node.examine()
    assert troubles(checks) == {"budget": "warn", "repair": "fail"}
    assert checks["budget"].seen.startswith("10 drained by us, of 10 allowed")


def test_without_the_agent_the_gpus_are_read(node):
    node.has_agent = False
    assert troubles(node.examine())["agent"] == "warn"
    node.patch.setenv("GPUHEALTH_ROOT", str(node.home / "no-gpus"))
    checks = node.examine()
    assert (checks["agent"].status, checks["gres-count"].status) == ("skip", "fail")


def test_a_controller_that_has_not_taken_up_the_gpus(node):
    node.controllers_gres = "(null)"
    checks = node.examine()
    assert troubles(checks) == {"gres-count": "warn"}
    assert checks["gres-count"].seen == "slurm.conf counts 2, and the controller 0."


@pytest.mark.parametrize("body", [UNREACHABLE, "exec sleep 30"])
def test_without_the_controller_the_file_is_used(node, body):
    node.program("bin/scontrol", body)
    node.configure(controller_timeout=0.2)
    node.slurm["SchedulerParameters"] = ""
    assert troubles(node.examine()) == {"controller": "unknown", "budget": "unknown", "requeue": "warn"}


def test_with_no_slurm_at_all(node):
    node.configure(conf="/none/slurm.conf", scontrol="/none/scontrol")
    found = troubles(node.examine())
    assert (found["scontrol"], found["slurm.conf"], found["prolog"]) == ("fail", "fail", "unknown")


def test_a_check_that_hangs_or_crashes_costs_only_itself(node):
    rows = {"hangs": lambda _: time.sleep(30), "raises": lambda _: 1 / 0, "dies": lambda _: os._exit(9)}
    node.patch.setattr(doctor, "CHECKS", rows | {"mode": doctor.CHECKS["mode"]})
    using = config.load()
    checks = node.examine(replace(using, timeouts=replace(using.timeouts, read=0.4)))
    assert [each.status for each in checks.values()] == ["unknown", "unknown", "unknown", "pass"]


def test_other_peoples_text_cannot_steer_the_terminal():
    text = checkup.render(
        [checkup.Check("node", "fail", "[bold]a\x1b[2J\nb", "Mend it."), checkup.Check("x", "warn", "y")]
    )
    assert text.splitlines() == [
        "FAIL    node  [bold]a\\x1b[2J\\nb",
        "              -> Mend it.",
        "WARN    x     y",
        "",
        "FAIL: 1 fail, 1 warn",
    ]


@settings(max_examples=30)
@given(st.text("a /#'\"$\\\n-I=", max_size=12), st.sampled_from(scripts.HOOKS), st.floats(0, 0.95))
def test_a_script_reads_back_and_a_cut_one_does_not(path, hook, share):
    text = scripts.script(hook, config.Config(), {"GPUHEALTH_CONFIG": path}, Site("", "n", ""))
    found = hook_files.parse_script(text)
    assert (found.hook, found.interpreter, found.variables["GPUHEALTH_CONFIG"]) == (
        hook,
        sys.executable,
        path,
    )
    assert Path(found.program).name == "quick.py" * (hook == "prolog")
    assert hook_files.parse_script(text[: int(share * text.index(sys.executable))]) is None


@settings(max_examples=30)
@given(st.text("a =[]0(),/", min_size=1, max_size=12).map(str.strip))
def test_the_controllers_settings_read_back(text):
    shown = f"Configuration data as of 2026\nProlog[0]     = {text}\nEpilog        = (null)\n"
    lines = facts.parse_settings(shown)
    assert (slurm_conf.value(lines, "Prolog"), slurm_conf.values(lines, "Epilog")) == (text, [])
