"""`gpuhealth container`, without Slurm."""

import os

import pytest

from tests.support.command import GPUHEALTH, on_node, run
from tests.support.images import Image, base_layer, layer
from tests.support.registry import Registry

pytestmark = [pytest.mark.slow, pytest.mark.vendor]

SHOW = "ls /new; readlink /proc/self/ns/net"


def test_from_a_pull_through_a_save_to_a_prune(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "train.sh").write_text("cat /flavour; pwd; exit 7")
    env = {"GPUHEALTH_CONFIG": str(tmp_path / "config.yaml"), "HOME": str(tmp_path / "home")}

    def container(*arguments, model=None):
        node = [*on_node(model, "", "--gpus 2"), GPUHEALTH] if model else []
        return run(*node, "container", *arguments, env=env, cwd=tmp_path)

    with Registry(tmp_path / "registry") as registry:
        amd, nvidia = (
            registry.push(Image([base_layer(), layer({"flavour": f"{x}\n"})]), x) for x in ("amd", "nvidia")
        )
        catalogue = f"{{pytorch: {{amd: '{amd}', nvidia: '{nvidia}'}}, jax: , vllm: , sglang: }}"
        (tmp_path / "config.yaml").write_text(
            f"containers: {{store: {tmp_path}/store, catalogue: {catalogue}}}"
        )
        assert container("pull", "--all", "--shared", model="mi300x").out.startswith(amd)
        assert "no image for this node" in container("pull", "pytorch").err
        assert "must be in the catalogue" in container("pull", "--shared", f"{amd}:other", model="mi300x").err
    # The registry has gone.
    ran = container("run", "pytorch", "--", "sh", "train.sh", model="mi300x")
    assert (ran.status, ran.out) == (7, f"amd\n{tmp_path}\n")
    assert container("run", "--name", "mine", "--container-writable", amd, "--", "touch", "/new").status == 0
    assert container("run", "mine", "--", "touch", "/other").status == 1
    listed = container("list").out
    assert "unsaved changes" in listed
    assert "pytorch         none for this node's GPUs" in listed
    assert container("save", "mine", "ours").status == container("remove", "mine").status == 0
    repeated = "--unshare", "net", "--unshare", "uts"
    found, network = container("run", *repeated, "ours", "--", "sh", "-c", SHOW).out.split()
    assert (found, network != os.readlink("/proc/self/ns/net")) == ("/new", True)
    assert [each["name"] for each in container("list", "--json").json["containers"]] == ["ours", "pytorch"]
    assert container("remove", "--saved", "ours", "pytorch").status == container("prune", "--all").status == 0
    assert container("list", "--json").json["images"] == []
    assert [each["name"] for each in container("cdi", "--json", model="mi300x").json["devices"]][-1] == "all"


def test_a_damaged_container_hides_no_other_and_can_be_saved_over_or_removed(tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"containers: {{store: {tmp_path}/store}}")
    image, saves = tmp_path / "image.tar", tmp_path / ".local/share/gpuhealth/containers"

    def container(*arguments):
        return run("container", *arguments, env={"GPUHEALTH_CONFIG": str(config), "HOME": str(tmp_path)})

    assert container("run", "--name", "mine", Image([base_layer()]).oci_archive(image), "true").status == 0
    for name in ("mine", "other"):
        (saves / name).mkdir(parents=True)
        (saves / name / "manifest").write_text("junk")
    assert container("save", "mine").status == 0
    listed = container("list", "--json")
    assert [each["name"] for each in listed.json["containers"]] == ["mine"]
    assert "other/manifest is damaged" in listed.err
    [record] = tmp_path.glob("store/*/containers/mine/record")
    record.write_text("junk")
    assert container("remove", "mine").status == container("remove", "--saved", "other").status == 0
    assert (record.exists(), os.listdir(saves)) == (False, ["mine"])
