import os
from pathlib import Path

import pytest

from gpuhealth.containers.passthrough.survey.image import survey_image
from gpuhealth.containers.passthrough.survey.layers import Layers
from tests.containers.passthrough.trees import put

TORCH = "/env/lib/python3.12/site-packages/torch/version.py"


def test_links_stay_inside_the_image(tmp_path):
    put(tmp_path, {"secret": "host"})
    links = {"absolute": tmp_path / "secret", "up": Path("../secret"), "dir": tmp_path, "loop": Path("loop")}
    layers = Layers([str(put(tmp_path / "a", links)), str(put(tmp_path / "b", {"secret": "image"}))])
    assert [layers.read(x) for x in ("/absolute", "/dir/secret", "/loop", "/up")] == [b"", b"", b"", b"image"]


def test_upper_layers_hide_lower_ones(tmp_path):
    lower = put(tmp_path / "a", dict.fromkeys(("d/gone", "d/kept", "d/changed", "opaque/old"), "old"))
    upper = put(tmp_path / "b", {"d/changed": "new", "opaque/new": ""})
    try:
        os.mknod(upper / "d/gone", 0o020600, 0)
        os.setxattr(upper / "opaque", "user.overlay.opaque", b"y")
    except OSError:
        pytest.skip("this file system cannot hold overlayfs's marks")
    layers = Layers([str(lower), str(upper)])
    assert (layers.names("/d"), layers.names("/opaque")) == (["changed", "kept"], ["new"])
    assert layers.read("/d/changed") == b"new"


@pytest.mark.parametrize(
    ("files", "rocm", "cuda"),
    [
        ({"/etc/hosts": ""}, None, None),
        ({"/opt/rocm": Path("/opt/rocm-6.4.1"), "/opt/rocm-6.4.1/lib/x": ""}, (6, 4), None),
        ({"/opt/rocm/lib/x": ""}, (), None),
        ({"/usr/local/cuda": Path("cuda-12.8"), "/usr/local/cuda-12.8/x": ""}, None, (12, 8)),
        ({TORCH: "cuda: Optional[str] = '13.0'\nhip: Optional[str] = None\n"}, None, (13, 0)),
        ({TORCH: "cuda = None\nhip = '7.0.51831-a3e'\n"}, (7, 0), None),
    ],
)
def test_the_stack_is_found(tmp_path, files, rocm, cuda):
    facts = survey_image([str(put(tmp_path, files))], ["PATH=/env/bin:/usr/bin"])
    assert (facts["rocm"], facts["cuda"]) == (rocm, cuda)


def test_the_library_directory_is_that_of_libc(tmp_path):
    put(tmp_path, {"/lib64": Path("usr/lib64"), "/usr/lib64/libc.so.6": "", "/usr/lib/x": ""})
    assert survey_image([str(tmp_path)], [])["library_directory"] == "/usr/lib64"
