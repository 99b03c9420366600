"""TLS and client certificates on the gRPC port."""

import grpc
import pytest
from calls import Subscription, call_ignoring_status, expect_rpc_error, publish
from certificates import Authority
from identities import create_stubs, get_token, make_identity_settings, wait_for_reload
from programs import run_program, wait_until


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls_flags(authority):
    certificate, key = authority.issue_for_server()
    return [f"--tls-cert={certificate}", f"--tls-key={key}"]


def connect_with_tls(server, authority, client_certificate=None, token=None):
    certificate, key = (
        (path.read_bytes() for path in client_certificate) if client_certificate else (None, None)
    )
    credentials = grpc.ssl_channel_credentials(authority.path.read_bytes(), key, certificate)
    channel = server.connect(credentials=credentials)
    return create_stubs(channel, token and f"Bearer {token}")


def can_connect(stubs):
    return call_ignoring_status("UNAVAILABLE", lambda: publish(stubs, "probe", b""))


def test_certificate_name_selects_identity(start_server, authority, tls_flags, tmp_path):
    config = """
    identities:
      - {name: uri, certificate: "spiffe://example.org/sa/a", publish: [uri]}
      - {name: dns, certificate: b.example.org, publish: [dns]}
      - {name: common, certificate: common, publish: [common]}
    """
    server = start_server(*tls_flags, f"--tls-client-ca={authority.path}", config=config)
    for name, alt_names in [
        ("uri", "URI:spiffe://example.org/sa/a"),
        ("dns", "DNS:other.example.org,DNS:b.example.org"),
        ("common", None),
    ]:
        stubs = connect_with_tls(server, authority, authority.issue(name, alt_names))
        assert len(publish(stubs, name, b"")) == 1
        with expect_rpc_error("PERMISSION_DENIED", "PERMISSION_DENIED", f'"{name}"'):
            publish(stubs, "other", b"")

    unlisted = authority.issue("common", "DNS:unlisted")
    with expect_rpc_error("UNAUTHENTICATED", "UNAUTHENTICATED", "unlisted"):
        publish(connect_with_tls(server, authority, unlisted), "common", b"")
    forged = Authority(tmp_path, "forger").issue("common")
    for stubs in (
        connect_with_tls(server, authority, forged),
        connect_with_tls(server, authority),
        server.pubsub,
    ):
        assert not can_connect(stubs)


def test_optional_client_auth_accepts_tokens_and_unix_socket_stays_plaintext(
    start_server, authority, tls_flags, tmp_path
):
    socket = f"unix:{tmp_path}/s"
    server = start_server(
        *tls_flags,
        f"--tls-client-ca={authority.path}",
        "--tls-client-auth=optional",
        "--grpc-listen=127.0.0.1:0",
        f"--grpc-listen={socket}",
        config=make_identity_settings(tmp_path, ann={"publish": [">"]}),
    )
    assert can_connect(connect_with_tls(server, authority, token=get_token("ann")))
    assert can_connect(create_stubs(server.connect(socket), f"Bearer {get_token('ann')}"))
    with expect_rpc_error("UNAUTHENTICATED", "UNAUTHENTICATED"):
        publish(connect_with_tls(server, authority), "a", b"")


def test_reload_applies_valid_certificates_and_ignores_invalid_ones(
    start_server, authority, tls_flags, tmp_path
):
    server = start_server(*tls_flags)
    before = Subscription(connect_with_tls(server, authority), "a")
    wait_for_reload(
        server, lambda: (tmp_path / "server.key").write_text("junk"), "keeping the old settings"
    )
    assert can_connect(connect_with_tls(server, authority))

    successor = Authority(tmp_path, "successor")
    wait_for_reload(server, successor.issue_for_server)
    wait_until(lambda: can_connect(connect_with_tls(server, successor)))
    assert not can_connect(connect_with_tls(server, authority))
    publish(connect_with_tls(server, successor), "a", b"unbroken")
    assert next(before).data == b"unbroken"


def test_cli_uses_certificates_and_tokens(start_server, authority, tls_flags, tmp_path):
    config = make_identity_settings(tmp_path, ann={"certificate": "ann", "publish": ["a"]}, bob={})
    server = start_server(*tls_flags, f"--tls-client-ca={authority.path}", config=config)
    certificate, key = authority.issue("ann")
    command = ["subgate", "-s", server.address, f"--tls-ca={authority.path}"]
    command += [f"--tls-cert={certificate}", f"--tls-key={key}"]
    assert run_program(*command, "pub", "a", "hello").returncode == 0
    as_bob = run_program(*command, f"--token-file={tmp_path}/bob.token", "pub", "a", "hello")
    assert as_bob.returncode != 0
    assert '"bob" may not publish' in as_bob.stderr


def test_invalid_tls_settings_name_the_flag(authority, tls_flags):
    certificate, key = tls_flags
    _, other_key = authority.issue("other")
    for flags, expected_text in [
        ([certificate], "both --tls-cert and --tls-key"),
        ([certificate, f"--tls-key={other_key}"], "does not belong"),
        ([f"--tls-cert={other_key}", key], "--tls-cert is not"),
        ([certificate, key, "--tls-client-ca=/dev/null"], "is empty"),
    ]:
        result = run_program("subgate-server", "--check-config", *flags)
        assert (result.returncode, expected_text in result.stderr) == (2, True), result.stderr
