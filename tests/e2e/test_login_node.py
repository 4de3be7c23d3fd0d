"""Commands about one node, given on a machine that has no GPU."""

from tests.support.command import GPUHEALTH, on_node, run


def test_findings_is_no_pass_there_and_points_to_the_fleet(tmp_path):
    env = {"GPUHEALTH_ROOT": str(tmp_path), "GPUHEALTH_STATE_DIR": str(tmp_path / "state")}
    shown = run("findings", env=env)
    assert (shown.status, "PASS" in shown.out, "gpuhealth fleet status" in shown.out) == (3, False, True)
    assert run("findings", "-j", env=env).json["verdict"] == "unknown"
    assert run(*on_node("h100"), GPUHEALTH, "findings").status == 0
