import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhealth.containers.reference import parse
from gpuhealth.core.errors import UsageError
from tests.support.shared import REPOSITORY

DIGEST = "sha256:" + "ab" * 32
PIECES = [
    "a",
    "B",
    "0",
    ".",
    "_",
    "-",
    "/",
    ":",
    "@",
    "#",
    "[",
    "]",
    " ",
    "é",
    "localhost",
    "docker://",
    DIGEST,
]


@pytest.mark.parametrize(
    ("text", "canonical", "user"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest", None),
        ("ubuntu:22.04", "docker.io/library/ubuntu:22.04", None),
        ("docker://ada@team/app", "docker.io/team/app:latest", "ada"),
        ("registry-1.docker.io#ubuntu", "docker.io/library/ubuntu:latest", None),
        ("$oauthtoken@nvcr.io#team/app:25.09-py3", "nvcr.io/team/app:25.09-py3", "$oauthtoken"),
        ("a@b.test@Host.test\\#x__y/z--w", "host.test/x__y/z--w:latest", "a@b.test"),
        ("localhost/app", "localhost/app:latest", None),
        ("[::1]:5000/app:V1", "[::1]:5000/app:V1", None),
        ("head#app", "head#app:latest", None),
        (f"app@{DIGEST}", f"docker.io/library/app@{DIGEST}", None),
        (f"ada@head:5000#app:1@{DIGEST}", f"head:5000/app:1@{DIGEST}", "ada"),
    ],
)
def test_both_syntaxes(text, canonical, user):
    assert (str(parse(text)), parse(text).user) == (canonical, user)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lower-case"),
        ("Ubuntu", "lower-case"),
        ("a/../b", "lower-case"),
        ("app:", "a tag"),
        ("app:1?x", "a tag"),
        ("app@sha256:abc", "64"),
        ("host:99999/app", "HOST:PORT"),
        ("dockerd://app", "docker save"),
        ("https://ada:hunter2@host.test/app", "scheme"),
        ("ada:hunter2@host.test#app", "credentials file"),
    ],
)
def test_mistakes_are_named_and_passwords_are_not(text, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        parse(text)
    assert "hunter2" not in str(caught.value)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_what_is_accepted_reads_back_the_same(text):
    try:
        reference = parse(text)
    except UsageError as error:
        assert "is not an image reference" in str(error)
        return
    again = parse(str(reference))
    assert (str(again), again.registry) == (str(reference), reference.registry)
    assert ".." not in reference.repository


def test_a_warm_start_imports_nothing_for_it():
    code = (
        "import sys, gpuhealth.containers; before = set(sys.modules);"
        "from gpuhealth.containers.reference import parse; parse('a.test/b:c');"
        "print(*set(sys.modules) - before)"
    )
    done = subprocess.run([sys.executable, "-Sc", code], cwd=REPOSITORY, capture_output=True, text=True)
    assert done.stdout == "gpuhealth.containers.reference\n"
