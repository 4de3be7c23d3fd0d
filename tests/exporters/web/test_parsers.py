import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhealth.core.errors import UsageError
from gpuhealth.exporters.web import Address, WebConfig, load_web_config, parse_address
from gpuhealth.exporters.web.messages import MAX_HEAD_BYTES, BadRequestError, take_request
from gpuhealth.exporters.web.passwords import credentials

TLS = "tls_server_config:\n  cert_file: a\n  key_file: b\n  "
HASH = "$2y$10$" + "a" * 21 + "e" + "a" * 31


@given(st.ip_addresses().map(str) | st.sampled_from(["", "localhost", "gpu-017.hpc"]), st.integers(0, 65535))
def test_an_address_survives_printing(host, port):
    assert parse_address(str(Address(host, port))) == (host, port)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "HOST:PORT") for text in ("", "9400", "node", "::1:9400", "http://a:1", "a:-1", "a:٣")),
        (":65536", "0 to 65535"),
        ("[node]:1", "IPv6 address"),
    ],
)
def test_a_bad_address_says_what_was_expected(text, expected):
    with pytest.raises(ValueError, match=expected):
        parse_address(text)


@given(st.text("[]:.%a1 \0é", max_size=12))
def test_any_text_is_an_address_or_a_value_error(text):
    try:
        assert 0 <= parse_address(text).port <= 65535
    except ValueError as error:
        assert "PORT" in str(error) or "address" in str(error)


@given(st.text(max_size=20), st.integers(1, 30), st.sampled_from(["\r\n", "\n"]))
def test_a_request_reads_the_same_in_any_pieces(path, size, end):
    sent = f"GET /{quote(path)}?a=b HTTP/1.1{end}accept-encoding:gzip{end}{end}".encode() * 2
    received, requests = bytearray(), []
    for start in range(0, len(sent), size):
        received += sent[start : start + size]
        while request := take_request(received):
            requests.append(request)
    assert (requests, received) == ([("GET", f"/{path}", True, True, "", "")] * 2, b"")


WORDS = [b"GET ", b"/%f", b" HTTP/1.1", b"\r\n", b"\n", b"\r", b"A:", b" ", b"a" * 9000]


@given(
    st.sampled_from([b"", b"GET / HTTP/1.1\r\n"]), st.lists(st.sampled_from(WORDS) | st.binary(max_size=3))
)
def test_any_bytes_are_a_request_a_refusal_or_a_bounded_wait(start, words):
    received = bytearray(start + b"".join(words))
    try:
        assert take_request(received) or len(received) < MAX_HEAD_BYTES
    except BadRequestError as error:
        assert error.status in (400, 414, 431, 505)


@given(st.text("Og=YW5u é\0", max_size=12))
def test_any_authorization_is_a_pair_or_nothing(text):
    found = credentials(f"Basic {text}")
    assert found is None or b":" not in found[0]


@pytest.mark.parametrize(
    "text",
    ["", "# nothing", "tls_server_config:\nbasic_auth_users: {}", "tls_server_config: {cert_file: ''}"],
)
def test_an_empty_file_is_plain_http(configure, text):
    assert configure(text) == load_web_config(None) == WebConfig()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nbasic_auth_user: {}", "line 2: .*Did you mean 'basic_auth_users'"),
        (TLS + "client_ca_fle: c", "line 4: .*Did you mean 'client_ca_file'"),
        (TLS + "client_auth_type: RequireAndVerify", "line 4: .*RequireAndVerifyClientCert"),
        (TLS + "client_auth_type: RequireAnyClientCert", "line 4: .*not supported"),
        (TLS + "client_auth_type: RequireAndVerifyClientCert", "line 4: .*needs client_ca_file"),
        (TLS + "client_ca_file: c", "line 4: client_ca_file would have no effect"),
        (TLS + "client_allowed_sans: [a]", "line 4: client_allowed_sans would have no effect"),
        (TLS + "client_allowed_sans: []", "line 4: .*admit nobody"),
        (TLS + "cert: text", "line 4: .*not both"),
        (TLS + "max_version: TLS11", "line 4: .*at least TLS12"),
        (TLS + "min_version: TLS1.3", "line 4: .*TLS13"),
        (TLS + "cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]", "line 4: .*ECDHE"),
        (TLS + "curve_preferences: [P256]", "line 4: .*CurveP256"),
        ("tls_server_config:\n  min_version: TLS13", "line 1: .*needs cert_file"),
        ("tls_server_config: yes", "line 1: .*'key: value'"),
        ("basic_auth_users:\n  ann: hunter2", "line 2: 'ann' needs a bcrypt hash"),
        ("basic_auth_users:\n  ann:", "line 2: 'ann' needs a bcrypt hash"),
        (f"basic_auth_users:\n  ann:{HASH}", "line 1: .*'key: value'"),
        (f"basic_auth_users:\n  ann: {HASH.replace('10', '30')}", "line 2: .*cost"),
        ("http_server_config:\n  headers:\n    X-Frame-Option: deny", "line 3: .*x-frame-options"),
        ("http_server_config:\n  headers:\n    X-Frame-Options: allow", "line 3: .*cannot be 'allow'"),
        ('http_server_config:\n  headers:\n    X-XSS-Protection: "1\\r\\nA: b"', "line 3: .*one line"),
        ("rate_limit: {interval: 1s}", "line 1: .*burst"),
    ],
)
def test_a_bad_file_names_the_line_and_no_password(configure, text, message):
    with pytest.raises(UsageError, match=message) as caught:
        configure(text)
    assert "hunter2" not in str(caught.value)


KEYS = st.sampled_from(["cert", "key", "key_file", "client_auth_type", "cipher_suites", "headers", "burst"])
VALUES = st.recursive(
    st.none() | st.sampled_from([HASH, "", "\0", "web.yml", "1"]) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
SECTIONS = st.sampled_from(["tls_server_config", "http_server_config", "basic_auth_users", "rate_limit"])


@given(SECTIONS, VALUES)
def test_any_file_is_honoured_or_refused(tmp_path_factory, section, value):
    path = tmp_path_factory.getbasetemp() / "web.yml"
    path.write_text(json.dumps({section: value}, indent=1))
    try:
        config = load_web_config(path)
    except UsageError as error:
        assert str(error).startswith(f"{path}, line ")
    else:
        assert bool(config.passwords) == (section == "basic_auth_users" and bool(value))
