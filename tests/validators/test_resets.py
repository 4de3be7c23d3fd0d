import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.validators.ledger import resets


@pytest.mark.parametrize(
    ("command", "gpus"),
    [
        ("/usr/bin/nvidia-smi --gpu-reset", resets.ALL),
        ("nvidia-smi -i 0,3 -r", "0,3"),
        ("nvidia-smi -r --id=00000000:3B:00.0", "00000000:3B:00.0"),
        ("nvidia-smi -rgc -i 0", None),  # it resets only the clocks
        ("nvidia-smi -r -i", None),
        ("rm -r x", None),
    ],
)
def test_the_gpus_that_a_command_resets(command, gpus):
    assert resets.made_by(command.split()) == gpus


@given(st.lists(st.sampled_from(["-r", "-i", "--id=", "--", "-", "", "0", "-h", "-ir", "--i"]) | st.text()))
def test_no_arguments_make_a_reset_without_its_flag(arguments):
    assert resets.made_by(["nvidia-smi", *arguments]) is None or {"-r", "--gpu-reset"} & set(arguments)
