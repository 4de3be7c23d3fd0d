"""Whose jobs a user may see, where Slurm's answer is not a plain one. tests/e2e has the real Slurm."""

import contextlib

import pytest

from gpuhealth.agent.access import Access
from gpuhealth.core.slurm_settings import Slurm
from gpuhealth.exporters.identity import ANONYMOUS, Caller
from gpuhealth.slurm.controller import Controller
from gpuhealth.slurm.credentials import Credentials
from gpuhealth.slurm.private_data import munge_socket, why_hidden
from gpuhealth.slurm.site import Site

DATABASE = "AccountingStorageType=accounting_storage/slurmdbd"


def site(tmp_path, text):
    """Its commands are not there, as if Slurm were down."""
    (tmp_path / "slurm.conf").write_text(text)
    return Site(str(tmp_path / "slurm.conf"), "node", str(tmp_path / "scontrol"))


@pytest.mark.parametrize(
    ("conf", "records", "expected"),
    [
        ("ClusterName=lab", True, ""),
        ("PrivateData=usage,users,accounts", True, ""),
        ("privatedata=Usage,JOB", False, "PrivateData"),
        ("PrivateData=all", False, "PrivateData"),
        ("PrivateData=jobs\nSlurmUser=ada", True, ""),
        ("PrivateData=jobs\nSlurmUser=slurm", True, "PrivateData"),
        ("Include missing.conf", False, "cannot be asked"),
        (DATABASE, False, ""),
        (DATABASE, True, "cannot be asked"),
        (f"{DATABASE}\nPrivateData=jobs", False, "cannot be asked"),
    ],
)
def test_what_cannot_be_read_hides_the_jobs(tmp_path, conf, records, expected):
    why = why_hidden(Controller(site(tmp_path, conf), 5), 1000, "ada", records)
    assert expected in why if expected else not why


@pytest.mark.parametrize(("owner", "is_asked"), [("4242", False), (None, False), ("bob", True)])
def test_slurm_is_asked_only_about_another_users_record(tmp_path, owner, is_asked):
    """Else an owner is refused while slurmdbd is slow, and one `job` sets every node on it."""
    cluster, program = site(tmp_path, DATABASE), tmp_path / "sacctmgr"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    program.chmod(0o755)
    with contextlib.closing(Access(lambda job: {"7": owner}[job])) as access:
        access.configure(Slurm(conf=cluster.conf, scontrol=cluster.scontrol))
        viewer = access.identify(Caller("/v1/jobs/7", uid=4242)).result()
    assert (viewer.may_see("4242"), viewer.may_see("bob")) == (True, False)
    assert (tmp_path / "asked").exists() == is_asked


def test_with_no_slurm_users_do_not_see_each_others_jobs():
    assert "no slurm.conf" in why_hidden(Controller(Site("", "node", "scontrol"), 5), 1000, "ada", False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("cred_expire=5,socket=/a/b,ttl=9", "/a/b"), ("/old/form", "/old/form"), ("ttl=9", ""), ("", "")],
)
def test_munges_socket_is_slurms(tmp_path, options, expected):
    assert munge_socket(site(tmp_path, f"AuthInfo={options}")) == expected


def test_without_munged_a_command_asks_all_the_same_and_says_why_it_is_unknown(tmp_path):
    credentials = Credentials(Slurm(conf=site(tmp_path, f"AuthInfo=socket={tmp_path}/none").conf))
    assert credentials.headers(("127.0.0.1", 9400), "/v1/status") == {}
    assert "MUNGE does not work here" in credentials.explained(ANONYMOUS.withheld)
