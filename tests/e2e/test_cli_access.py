"""Tokens and TLS in the CLI, and through it in the client library."""

import pytest
from certificates import Authority
from identities import get_token, make_identity_settings, rewrite_settings, wait_for_reload
from programs import Cli

PERMISSIONS = {"publish": ["a", "b"], "subscribe": [">"]}


@pytest.fixture
def server(start_server, tmp_path):
    return start_server(config=make_identity_settings(tmp_path, ann=PERMISSIONS))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls_cli(start_server, spawn, authority):
    def start(*flags, **options):
        certificate, key = authority.issue_for_server()
        tls = [f"--tls-cert={certificate}", f"--tls-key={key}"]
        return Cli(start_server(*tls, *flags, **options), spawn)

    return start


def failed_with(result, cause):
    return result.returncode == 1 and cause in result.stderr


def test_token_is_read_from_flag_file_or_environment(cli, tmp_path):
    token, saved = get_token("ann"), tmp_path / "saved"
    saved.write_bytes(f"\ufeff{token}\r\n\r\n".encode())
    cli("--token", token, "pub", "a", "x")
    cli("pub", "a", "x", "--token-file", saved)
    cli("pub", "a", "x", env={"SUBGATE_TOKEN": token + "\n"})
    cli("pub", "a", "x", "--token", token, env={"SUBGATE_TOKEN_FILE": "/dev/null"})
    assert failed_with(cli("pub", "a", "x", "--token-file=/dev/null", check=False), "is empty")
    assert failed_with(
        cli("pub", "a", "x", "--token-file", tmp_path, check=False), "Is a directory"
    )


@pytest.mark.parametrize(
    "args",
    [
        ["pub", "a", "x"],
        ["pub", "a", "x", "--count=10000000", "--retry"],
        ["sub", "a"],
        ["sub", "a", "--durable=d"],
        ["request", "a", "x"],
        ["durable", "list"],
    ],
)
def test_invalid_token_fails_without_retries(cli, args):
    result = cli(*args, "--token", get_token("eve"), check=False)
    assert failed_with(result, "[UNAUTHENTICATED]")
    assert "may or may not" not in result.stderr


def test_subscriber_follows_permission_changes_until_revoked(server, cli, tmp_path):
    token = f"--token={get_token('ann')}"
    assert failed_with(cli("pub", "c", "x", token, check=False), "[PERMISSION_DENIED]")
    subscriber = cli.start("sub", ">", "--raw", token)
    subscriber.stderr.wait_for("^Subscribing")
    rewrite_settings(
        server, make_identity_settings(tmp_path, ann=PERMISSIONS | {"subscribe_deny": ["b"]})
    )
    subscriber.stderr.wait_for("^Gap")
    cli("pub", "b", "hidden", token)
    cli("pub", "a", "shown", token)
    subscriber.stdout.wait_for("shown")
    rewrite_settings(server, make_identity_settings(tmp_path, ann={}))
    assert (subscriber.wait(), subscriber.stdout.text) == (1, "shown\n")
    assert "[PERMISSION_DENIED]" in subscriber.stderr.text


def test_subscriber_reconnects_after_token_rotation(server, cli, tmp_path):
    path = tmp_path / "ann.token"
    subscriber = cli.start("sub", "a", "--raw", "--count=1", "--token-file", path)
    subscriber.stderr.wait_for("^Subscribing")
    for names in (["ann", "new"], ["new"]):
        text = "".join(get_token(name) + "\n" for name in names)
        wait_for_reload(server, lambda text=text: path.write_text(text))
    subscriber.stderr.wait_for("^Gap")
    cli("pub", "a", "after", "--token-file", path)
    assert (subscriber.wait(), subscriber.stdout.text) == (0, "after\n")


def test_gateway_certificate_is_verified(tls_cli, authority, tmp_path):
    cli = tls_cli()
    trust = f"--tls-ca={authority.path}"
    cli("pub", "a", "x", trust)
    cli("pub", "a", "x", trust, "--tls-server-name=localhost")
    for flags in (
        [],
        ["--tls"],
        [f"--tls-ca={Authority(tmp_path, 'other').path}"],
        [trust, "--tls-server-name=elsewhere.example"],
    ):
        result = cli("pub", "a", "x", *flags, check=False)
        assert failed_with(result, "cannot reach")
        assert "TLS" in result.stderr, flags


def test_client_certificate_authenticates_identity(tls_cli, authority):
    config = "identities: [{name: shop, certificate: shop, publish: [a]}]"
    cli = tls_cli(f"--tls-client-ca={authority.path}", config=config)
    certificate, key = authority.issue("shop")
    trust = {"SUBGATE_TLS_CA": str(authority.path)}
    cli("pub", "a", "x", "--tls-cert", certificate, "--tls-key", key, env=trust)
    other_key = authority.issue("other")[1]
    for flags, cause in [
        ([], "cannot reach"),
        (["--tls-cert", certificate], "specify both"),
        (["--tls-cert", certificate, "--tls-key", certificate], "contains no PEM PRIVATE KEY"),
        (["--tls-cert", certificate, "--tls-key", f"{key}.missing"], "No such file"),
        (["--tls-cert", certificate, "--tls-key", other_key], "cannot reach"),
    ]:
        result = cli("pub", "a", "x", *flags, env=trust, check=False)
        assert failed_with(result, cause), flags
