"""Bad flags, parameters, faults and configuration: one line that names the cause, and exit status 64."""

import codecs
import shlex

import pytest

from tests.support.command import GPUHEALTH, diag, on_node, run


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("diagnose", "Did you mean 'diag'?"),
        ("diag --jsn", "--json"),
        ("diag 3", "A level goes after -r"),
        ("diag -r 5", "neither a level from 1 to 4 nor a test"),
        ("diag -r ''", "neither a level"),
        ("diag -r memry", "Did you mean 'memory'?"),
        ("diag -p stress", "TEST.KEY=VALUE"),
        ("diag -p stres.duration=1", "Did you mean 'stress'?"),
        ("diag -p stress.duraton=1", "Did you mean 'duration'?"),
        ("diag -p stress.duration=soon", "a time such as"),
        ("diag -p gemm.size=1000", "a multiple of 128"),
        ("diag -p gemm.precisions=bf61", "Did you mean 'bf16'?"),
        ("diag -p memory.share=2", "at most 1"),
        ("diag -t never", "a time such as"),
        ("diag --iterations 0", "--iterations"),
        ("diag --format xml", "dcgm"),
        ("diag --replay", "needs a program"),
        ("diag --replay -- no-such-program", "Cannot run no-such-program"),
        ("diag -c /no/such/file", "No such file"),
        ("simulate h100", "Give a node and a command"),
        ("simulate h1000 -- true", "Did you mean 'h100'?"),
        ("simulate h100 -- no-such-program", "Cannot run no-such-program"),
        ("simulate h100 --gpus 0 -- true", "1 to 16 GPUs"),
        ("simulate h100 --fault stuk-bit:gpu=1 -- true", "Did you mean 'stuck-bit'?"),
        ("simulate h100 --fault kernel-log:rule=aer.fatl -- true", "Did you mean 'aer.fatal'?"),
        ("explain foo", "to choose from, such as"),
        ("simulate h100 --fault hang -- true", "say which GPU"),
        ("simulate h100 --fault hang:gpu=8 -- true", "below 8"),
        ("simulate h100 --fault sdc:gpu=1,unit=132 -- true", "below 132"),
        ("simulate h100 --fault sdc:gpu=1,bit=32 -- true", "below 32"),
        ("simulate h100 --fault sdc:gpu=1,rate=2 -- true", "at most 1"),
        ("simulate h100 --fault link-down:gpu=1,link=18 -- true", "link"),
        ("simulate a100 --fault sdc:gpu=1,op=matrix-fp8 -- true", "has no matrix-fp8"),
        ("simulate h100 --fault stuck-bit:gpu=1,address=0x40000000 -- true", "--memory"),
        (f"simulate h100 -- {GPUHEALTH} diag -i 9", "there is no GPU '9'"),
        (f"simulate h100 --fault hidden:gpu=1 -- {GPUHEALTH} diag -i 1", "out of scope"),
    ],
)
def test_bad_usage(arguments, said):
    result = run(*shlex.split(arguments))
    assert (result.status, result.out, result.err.count("\n")) == (64, "", 1)
    assert said in result.err


@pytest.mark.parametrize("group", ["", "fleet", "slurm", "container"])
def test_a_group_alone_lists_its_commands_in_whole_sentences(group):
    result = run(*group.split())
    _, _, listed = (result.err if group else result.out).partition("\nCommands:\n")
    assert (result.status, listed.count("\n") > 3, "..." in listed) == (64 if group else 0, True, False)


def test_simulate_passes_on_the_commands_exit_status():
    assert run(*on_node("h100"), "sh", "-c", "exit 17").status == 17


SETTINGS = "# Für alle Knoten\nexpected_gpus: 9\ntests:\n  ecc:\n    enabled: no\n"


@pytest.mark.parametrize(
    "saved",
    [
        SETTINGS.encode(),
        codecs.BOM_UTF8 + SETTINGS.replace("\n", "\r\n").encode(),
        SETTINGS.replace("\n", "\r\n").encode("utf-16"),
        SETTINGS.encode("cp1252"),
    ],
)
def test_configuration_as_people_save_it(saved, tmp_path):
    (tmp_path / "config.yaml").write_bytes(saved)
    result = diag("h100", "", "", env={"GPUHEALTH_CONFIG": str(tmp_path / "config.yaml")})
    assert (result.problems, result.statuses("ecc")) == ({("node.gpu-count", "fail", None)}, ["skip"] * 4)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("amd:\n  sorce: sysfs\n", "line 2: unknown key 'amd.sorce'. Did you mean 'source'?"),
        ("\n\nexpected_gpus: eight\n", "line 3: expected_gpus must be a whole number, not 'eight'."),
        ("tests:\n  stress:\n    duration: -1\n", "line 3: tests.stress.duration must be a time"),
        ("skus:\n  H100:\n    flors: {}\n", "line 3: unknown key 'skus.H100.flors'. Did you mean 'floors'?"),
    ],
)
@pytest.mark.parametrize("command", ["status", "diag"])
def test_a_bad_configuration_names_the_line(command, text, said, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    result = run(command, "--config", tmp_path / "config.yaml")
    assert result.status == 64
    assert said in result.err


def test_a_site_can_set_its_own_floor(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "speed: {under_floor: fail}\nskus:\n  H100:\n    floors: {memory_gbps: 3300}\n"
    )
    result = diag("h100", "", f"-r memory_bandwidth -c {tmp_path}/config.yaml", "--gpus 1 --units 8")
    assert (result.status, result.problems) == (2, {("speed.floor", "fail", 0)})


def test_dcgms_names_are_understood():
    arguments = "-r 'targeted stress' -p 'targeted_stress.test_duration=0;context_create.is_allowed=False'"
    result = diag("h100", "", arguments, "--gpus 1 --units 8")
    assert result.statuses("context") + result.statuses("gemm") == ["skip", "pass"]


def test_list_shows_tests_and_parameters_as_now_set():
    text = run("diag", "--list", "-p", "stress.duration=2m").out
    assert ["stress.duration", "120s"] in [line.split()[:2] for line in text.splitlines()]
    tests = {test["name"]: test for test in run("diag", "--list", "--json").json["tests"]}
    assert (tests["sdc"]["level"], tests["gemm"]["parameters"]["size"]["value"]) == (2, 8192)


def test_a_named_test_that_runs_nowhere_is_no_pass():
    result = diag("mi300x", "", "-r p2p", "--gpus 1 --units 8")
    assert (result.status, result.problems) == (3, {("test.nothing-ran", "unknown", None)})


def test_closed_output_and_a_command_that_is_not_on_the_path():
    assert (
        run(
            *on_node("h100", "lost:gpu=1"), "sh", "-c", "gpuhealth diag >&-", env={"PATH": "/usr/bin:/bin"}
        ).status
        == 2
    )
