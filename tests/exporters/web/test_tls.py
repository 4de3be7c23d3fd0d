import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from gpuhealth.agent.access import Access
from gpuhealth.core.errors import UsageError
from gpuhealth.exporters.web import Address, Response, Server
from tests.exporters.web.rig import GET, PAGE, ask, eventually, is_open, read_to_end, server_threads
from tests.exporters.web.test_passwords import login, users

FILES = "tls_server_config:\n  cert_file: node.crt\n  key_file: node.key\n"
MUTUAL = FILES + "  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n"
CA, OTHER_CA = trustme.CA(), trustme.CA()
REFUSED = (ssl.SSLError, ConnectionError, http.client.HTTPException)


@pytest.fixture(autouse=True)
def identity(tmp_path):
    issued = CA.issue_cert("node")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "node.crt")
    issued.private_key_pem.write_to_path(tmp_path / "node.key")
    CA.cert_pem.write_to_path(tmp_path / "ca.crt")
    return issued


@pytest.fixture
def secure(connect, stack):
    def open_tls(server, certificate=None, trusting=CA, newest=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.maximum_version = newest
        trusting.configure_trust(context)
        if certificate:
            certificate.configure_cert(context)
        return stack.enter_context(context.wrap_socket(connect(server), server_hostname="node"))

    return open_tls


def test_pages_over_tls_with_paths_relative_to_the_file(serve, secure, configure):
    server = serve(configure(FILES))
    client = secure(server)
    assert server.url.startswith("https://127.0.0.1:")
    assert [ask(client)[2], ask(client, "/small")[2], ask(client)[2]] == [PAGE, b"/small", PAGE]
    client.sendall(GET * 20 + b"GET /last HTTP/1.0\r\n\r\n")
    assert read_to_end(client).count(PAGE) == 20


def test_inline_pem(serve, secure, configure, identity):
    pems = {"cert": identity.cert_chain_pems[0], "key": identity.private_key_pem, "client_ca": CA.cert_pem}
    keys = {name: pem.bytes().decode() for name, pem in pems.items()}
    keys["client_auth_type"] = "RequireAndVerifyClientCert"
    server = serve(configure(json.dumps({"tls_server_config": keys})))
    assert ask(secure(server, CA.issue_cert("prometheus")))[2] == PAGE


def test_plain_http_is_told_to_use_https(serve, connect, configure):
    status, _, body = ask(connect(serve(configure(FILES))))
    assert (status, b"https://" in body) == (400, True)


@pytest.mark.parametrize("newest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_client_certificate_must_come_from_the_ca(serve, secure, configure, newest):
    server = serve(configure(MUTUAL))
    for certificate in (None, OTHER_CA.issue_cert("prometheus")):
        with pytest.raises(REFUSED):
            ask(secure(server, certificate, newest=newest))
    assert ask(secure(server, CA.issue_cert("prometheus"), newest=newest))[0] == 200


def test_an_optional_certificate_is_still_verified(serve, secure, configure):
    server = serve(configure(MUTUAL.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven")))
    assert ask(secure(server))[0] == 200
    with pytest.raises(REFUSED):
        ask(secure(server, OTHER_CA.issue_cert("prometheus")))


def test_a_certificate_or_a_password_makes_a_caller_known_and_tls_alone_does_not(secure, configure, stack):
    def known(text, certificate=None, *headers):
        def handler(path, viewer):
            return Response(200, "text/plain", viewer.withheld.encode())

        server = Server(Address("127.0.0.1", 0), configure(text), handler, identify=Access({}.get).identify)
        return ask(secure(stack.enter_context(server), certificate), "/", *headers)[::2] == (200, b"")

    optional, issued = (
        MUTUAL.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven"),
        CA.issue_cert("x"),
    )
    assert [known(FILES), known(FILES, issued), known(optional), known(optional, issued)] == [0, 0, 0, 1]
    assert known(FILES + users(ann="secret"), None, login("ann:secret"))


@pytest.mark.parametrize("policy", ["RequireAndVerifyClientCert", "VerifyClientCertIfGiven"])
def test_allowed_names(serve, secure, configure, policy):
    names = ["prom.example", "ops@example.org", "127.0.0.9", "::1"]
    text = (
        MUTUAL.replace("RequireAndVerifyClientCert", policy) + f"  client_allowed_sans: {json.dumps(names)}"
    )
    server = serve(configure(text))
    assert [ask(secure(server, CA.issue_cert("x.example", name)))[0] for name in names] == [200] * 4
    for certificate in (None, CA.issue_cert("*.example", common_name="prom.example")):
        with pytest.raises(REFUSED):
            ask(secure(server, certificate))


def test_versions_and_suites(serve, secure, configure):
    with pytest.raises(REFUSED):
        secure(serve(configure(FILES + "  min_version: TLS13")), newest=ssl.TLSVersion.TLSv1_2)
    keys = "  max_version: TLS12\n  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256]\n"
    client = secure(serve(configure(FILES + keys + "  curve_preferences: [X25519, CurveP256]")))
    assert (client.version(), client.cipher()[0]) == ("TLSv1.2", "ECDHE-ECDSA-CHACHA20-POLY1305")


def test_a_renewal_is_picked_up_once_both_files_are_there(serve, secure, configure, tmp_path, problems):
    server = serve(configure(FILES))
    renewed = OTHER_CA.issue_cert("node")
    renewed.cert_chain_pems[0].write_to_path(tmp_path / "node.crt")
    assert ask(secure(server))[0] == 200
    assert len(problems) == 1 and "node.crt" in problems[0]
    renewed.private_key_pem.write_to_path(tmp_path / "node.key")
    assert ask(secure(server, trusting=OTHER_CA))[0] == 200


def test_stricter_rules_end_connections_made_under_the_old_ones(serve, connect, secure, configure):
    server = serve()
    plain = connect(server)
    assert ask(plain)[0] == 200
    server.reconfigure(configure(FILES))
    anonymous = secure(server)
    assert ask(anonymous)[0] == 200
    server.reconfigure(configure(MUTUAL))
    for client in (plain, anonymous):
        with pytest.raises(REFUSED):
            ask(client)


def test_200_honest_clients_get_past_stalled_handshakes(serve, connect, secure, configure):
    server = serve(configure(FILES), request_seconds=600)
    for _ in range(300):
        connect(server, "127.0.0.2").sendall(b"\x16\x03\x01\x02\x00\x01")
    with ThreadPoolExecutor(20) as pool:
        clients = list(pool.map(lambda _: secure(server), range(200)))
    assert all(ask(client)[2] == PAGE for client in clients)
    assert len(server_threads()) == 1


def test_a_stalled_handshake_has_a_deadline(serve, connect, configure):
    client = connect(serve(configure(FILES), request_seconds=0.2))
    client.sendall(b"\x16\x03\x01")
    assert eventually(lambda: not is_open(client))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("node.key", None, "line 3: Cannot read .*node.key"),
        ("node.crt", b"\x30\x82\x01", "line 2: .*no certificate in PEM form"),
        ("node.key", CA.private_key_pem.bytes(), "line 2: .*not a usable certificate and its key"),
        ("node.key", b"-----BEGIN ENCRYPTED PRIVATE KEY-----\n", "line 3: .*passphrase"),
        ("ca.crt", CA.cert_pem.bytes().replace(b"MI", b"!"), "line 4: .*damaged"),
    ],
    ids=["missing", "der", "mismatch", "encrypted", "damaged"],
)
def test_an_unfit_file_is_named(configure, tmp_path, name, content, message):
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        configure(MUTUAL)


def test_pem_as_windows_saves_it(serve, secure, configure, tmp_path):
    for path in (tmp_path / name for name in ("node.crt", "node.key", "ca.crt")):
        path.write_text(f"# Tanúsítvány\n{path.read_text()}", "utf-16", newline="\r\n")
    assert ask(secure(serve(configure(MUTUAL)), CA.issue_cert("prometheus")))[0] == 200
