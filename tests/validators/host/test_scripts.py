import os
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.errors import UsageError
from gpuhealth.devices.host.script import Outcome
from gpuhealth.validators.host import settings
from tests.validators.host.rig import Timeline, config, found

BROKEN, FAILED = {("script.broken", "unknown")}, {("script.failed", "fail")}
PYTHON = os.path.realpath(sys.executable)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def script(tmp_path):
    def make(body, name="check", options=""):
        path = tmp_path / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return f"{name}: {{command: {path}, {options}}}"

    return make


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_exit_statuses_and_a_scripts_own_troubles(node, script):
    cases = {
        "ok": ("exit 0", "nagios", None),
        "warns": ("exit 1", "nagios", "warn"),
        "critical": ("echo 'DISK \033[2Jgone | used=9'; exit 2", "nagios", "fail"),
        "unsure": ("exit 3", "nagios", "unknown"),
        "unhealthy": ("exit 1", "nhc", "fail"),
        "watchdog": ("exit 142", "nhc", "unknown"),
        "crash": ("kill -SEGV $$", "nhc", "unknown"),
        "typo": ("no-such-command", "nhc", "unknown"),
        "syntax": ("if then", "nagios", "unknown"),
        "chatty": ("yes", "nhc", "unknown"),
    }
    listed = [script(body, name, f"style: {style}") for name, (body, style, _) in cases.items()]
    host = node(host=f"scripts: {{{', '.join(listed)}, absent: {{command: /no/such/file, style: nhc}}}}")
    findings = {each.device: each for each in host.once("scripts")["scripts"].findings}
    expected = {name: status for name, (*_, status) in cases.items() if status} | {"absent": "unknown"}
    assert {name: each.status for name, each in findings.items()} == expected
    assert findings["critical"].summary == r"Script critical: DISK \x1b[2Jgone (exit status 2)."


CANNOT_RUN = {
    "indented": (PYTHON, "if True:\nprint('ERROR')\n"),
    "tabs": (PYTHON, "if True:\n\tx = 1\n        y = 2\n"),
    "midway": (PYTHON, "print('checking')\nimport no_such_module\n"),
    "usage": (PYTHON, "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()"),
    "crlf": ("/bin/bash", "echo OK\r\nexit 0\r\n"),
    "crlf-if": ("/bin/bash", "if true; then\r\n  echo OK\r\nfi\r\n"),
    "unset": ("/bin/sh", "set -u; echo WARNING: a trial; echo $NEVER_SET\n"),
    "noisy": ("/bin/sh", "seq 9000 >&2; echo checking; . /no/such/library\n"),
    "helper": ("/bin/sh", f"echo checking; exec {PYTHON} -c 'import no_such_module'\n"),
    "awk": ("/usr/bin/awk -f", "BEGIN { if }\n"),
    "unheard-of": ("", "#!{interpreter}\nanything\n"),
}
SAYS_SO = {
    "stderr": ("/bin/sh", 'n=3; echo "$0: $n GPUs failed" >&2; exit 2\n'),
    "sloppy": ("/bin/bash", "[ x -gt 1 ]; echo 'RAID CRITICAL: ERROR on md0'; exit 2\n"),
    "quiet": (PYTHON, "raise SystemExit(2)\n"),
    "chatter": ("/bin/sh", "ls /no/such/file; echo the file is gone; exit 2\n"),
}


@pytest.mark.parametrize("style", ["nagios", "nhc"])
def test_a_script_that_cannot_run_is_unknown_whatever_its_interpreter_prints(node, script, tmp_path, style):
    script("echo 'Ausfuehrung angehalten' >&2; exit 2", "interpreter")
    script('set -u; cd "$HOME"', "home")
    listed = [f"home: {{command: {tmp_path}/home, style: {style}}}"]
    for name, (interpreter, text) in (CANNOT_RUN | SAYS_SO).items():
        (tmp_path / name).write_text(text.replace("{interpreter}", str(tmp_path / "interpreter")))
        (tmp_path / name).chmod(0o755)
        listed.append(f"{name}: {{command: {interpreter} {tmp_path / name}, style: {style}}}")
    host = node(host=f"scripts: {{{', '.join(listed)}}}")
    findings = {each.device: each for each in host.once("scripts")["scripts"].findings}
    expected = dict.fromkeys(CANNOT_RUN, "unknown") | dict.fromkeys(SAYS_SO, "fail")
    assert {name: each.status for name, each in findings.items()} == expected
    assert "IndentationError" in findings["indented"].summary
    assert "3 GPUs failed" in findings["stderr"].summary


def test_a_timeout_is_unknown_is_not_waited_for_twice_and_leaves_nothing_running(node, script, tmp_path):
    slow = script(f"sleep 60 & echo $! >> {tmp_path}/pids; wait", options="style: nhc, timeout: 0.5")
    host = node(host=f"scripts: {{{slow}}}")
    assert host.found("scripts") == host.found("scripts") == BROKEN
    [pid] = (tmp_path / "pids").read_text().split()
    time.sleep(0.1)
    assert not is_alive(pid)


def test_what_a_script_leaves_behind_does_not_delay_its_result(node, script):
    assert node(host=f"scripts: {{{script('sleep 60 & exit 2', options='timeout: 5')}}}").found() == FAILED


@as_root
def test_nhc_is_told_neither_to_drain_nor_to_resume_and_gets_none_of_our_environment(node, script):
    nhc = script('echo "ERROR: $MARK_OFFLINE [$GPUHEALTH_ROOT] $*"; exit 1', "nhc")
    [said] = node(host=f"scripts: {{{nhc}}}").once("scripts")["scripts"].findings
    assert said.drain
    assert said.evidence["output"] == ["ERROR: 0 [] MARK_OFFLINE=0 DETACHED_MODE=0"]


@as_root
@pytest.mark.parametrize("opened", ["bin/check", "bin", "."])
@pytest.mark.parametrize("interpreter", ["", "/bin/sh "])
def test_root_refuses_a_script_that_others_can_write(node, tmp_path, opened, interpreter):
    path = tmp_path / "site/bin/check"
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    path.chmod(0o755)
    (tmp_path / "site" / opened).chmod(0o777)
    assert node(host=f"scripts: {{a: {{command: {interpreter}{path}}}}}").found("scripts") == BROKEN
    assert not (tmp_path / "ran").exists()


def test_one_bad_run_of_a_rare_script_is_one_sample_beside_a_frequent_one(node, script, tmp_path):
    rare = script(f"[ -e {tmp_path}/ran ] && exit 0; touch {tmp_path}/ran; exit 2", "rare", "interval: 1h")
    host = node(host=f"interval: 0.02, scripts: {{{rare}, {script('true', 'often', 'interval: 0.01')}}}")
    assert host.samples("scripts", 3) == [FAILED, set(), set()]


def test_a_rare_script_that_fails_is_confirmed_soon(node, script):
    host = node(host=f"interval: 0.02, scripts: {{{script('exit 2', options='interval: 1h')}}}")
    assert host.samples("scripts", 3) == [FAILED] * 3


@given(st.integers(-64, 255), st.text(), st.text(), st.sampled_from(["nagios", "nhc"]))
def test_any_output_stays_short_and_inert(status, output, errors, style):
    line = Timeline(f"scripts: {{a: {{command: /bin/a, style: {style}}}}}")
    line.judge("scripts", scripts={"a": Outcome(status, output, errors)})
    assert bool(found(line.last)) == bool(status)
    for each in line.last["scripts"].findings:
        assert len(each.summary) < 250
        assert not any(character < " " for character in each.summary + "".join(each.evidence["output"]))
        assert not each.drain or 0 < status < 126


@pytest.mark.parametrize(
    ("host", "complaint"),
    [
        ("intervall: 1", "unknown key 'host.intervall'"),
        ("site_scripts: 1", "unknown key"),
        ("ports: {flaps: 0}", "at least 1"),
        ("mounts: {required: home}", "starts with /"),
        ("scripts: {a: {style: nhc}}", "needs a 'command'"),
        ("scripts: {a: {command: check_disk}}", "full path"),
        ("scripts: {a: {command: [/bin/a, [b]]}}", "full path"),
        ('scripts: {a: {command: "/bin/a \'b"}}', "cannot be split"),
        ("scripts: {a b: {command: /bin/a}}", "name"),
        ("scripts: [/bin/a]", "key: value"),
    ],
)
def test_bad_settings_are_refused(host, complaint):
    with pytest.raises(UsageError, match=complaint):
        settings(config(host))


def test_a_command_is_a_line_or_a_list():
    given = settings(
        config("""scripts: {a: {command: "/bin/a -w 1,2 'b c'"}, b: {command: [/bin/b, "$x y"]}}""")
    )
    assert [each.command for each in given.site_scripts] == [
        ("/bin/a", "-w", "1,2", "b c"),
        ("/bin/b", "$x y"),
    ]
