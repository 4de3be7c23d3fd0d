import numpy as np
import pytest

from gpuhealth.compute.chain import Planted
from gpuhealth.compute.errors import CheckerError
from gpuhealth.compute.layout import OPERATIONS
from gpuhealth.compute.records import CHAIN_RECORD
from gpuhealth.devices.model import Gpu, Partition
from gpuhealth.validators.sdc.vote import Dissent, count_votes
from gpuhealth.validators.session import Subject

PLANTED = Planted(wave=0, operation=OPERATIONS[0], bit=3)


def records(planted=True):
    """Four waves on each of five units."""
    waves = np.zeros(20, CHAIN_RECORD)
    waves["first_unit"] = waves["last_unit"] = np.arange(20) // 4 * 10
    waves["digests"] = 0x100
    if planted:
        waves["digests"][0, 0] ^= np.array([77, 8, 0], np.uint64)
    return waves


def dissents(waves):
    return count_votes(waves, OPERATIONS, PLANTED).dissents


def test_the_planted_error_is_required_and_is_nobodys_fault():
    assert dissents(records()) == []
    with pytest.raises(CheckerError, match="planted"):
        dissents(records(planted=False))


def test_a_real_error_beside_the_planted_one_still_counts():
    waves = records()
    waves["digests"][0, 0, 1] ^= np.uint64(1 << 20)
    assert dissents(waves) == [Dissent(0, OPERATIONS[0], 1 << 20)]


def test_two_flips_that_cancel_in_the_parity_show_in_the_sum():
    waves = records()
    waves["digests"][9, 2, 0] += np.uint64(1)
    assert dissents(waves) == [Dissent(20, OPERATIONS[2], 0)]


def test_a_wave_that_moved_is_wrong_but_names_no_unit():
    waves = records()
    waves["digests"][9, 2, 1] ^= np.uint64(1)
    waves["last_unit"][9] = 30
    assert dissents(waves) == [Dissent(None, OPERATIONS[2], 1)]


def test_an_even_split_has_no_majority_and_blames_no_side():
    waves = records()
    waves["digests"][10:, 5] = 7
    tally = count_votes(waves, OPERATIONS, PLANTED)
    assert (OPERATIONS[5] in tally.majority, tally.dissents) == (False, [])


def test_a_units_rank_counts_the_partitions_that_a_job_cannot_see():
    subject = Subject(
        Gpu("0000:05:00.0", "amd", partition_mode="CPX", partitions=(Partition(3, "0", 38),)), 0
    )
    found = subject.finding("sdc.unit-mismatch", "wrong", seed=1)
    assert (subject.first_unit(38), found.evidence["partition"]) == (114, 3)
