"""Identities in the settings: their files, their errors, and changes while the server runs."""

import datetime
import signal

import pytest
from calls import Stream, Subscription, expect_rpc_error, publish
from identities import (
    create_identity_stubs,
    create_stubs,
    get_token,
    make_identity_settings,
    rewrite_settings,
    wait_for_reload,
)
from programs import run_program
from stubs import admin_pb, pb

ALL_SUBJECTS = {"publish": [">"], "subscribe": [">"]}
UNAUTHENTICATED_ERROR = ("UNAUTHENTICATED", "UNAUTHENTICATED")


def test_removing_identity_ends_only_its_streams(start_server, tmp_path):
    server = start_server(
        config=make_identity_settings(tmp_path, ann=ALL_SUBJECTS, bob=ALL_SUBJECTS)
    )
    ann, bob = create_identity_stubs(server, "ann"), create_identity_stubs(server, "bob")
    kept = Subscription(ann, "a")
    results = Stream(bob.PublishStream, "results")
    results.send(pb.PublishStreamRequest(tag=1))
    next(results)
    lost = [Subscription(bob, "a"), Subscription(bob, "b", durable="d"), results]

    rewrite_settings(server, make_identity_settings(tmp_path, ann=ALL_SUBJECTS | {"admin": True}))
    for stream in lost:
        with expect_rpc_error(*UNAUTHENTICATED_ERROR, "revoked"):
            next(stream)
    publish(ann, "a", b"still")
    assert next(kept).data == b"still"

    rewrite_settings(server, "identities: []")
    with expect_rpc_error(*UNAUTHENTICATED_ERROR):
        publish(server.pubsub, "a", b"")


def test_adding_first_identity_ends_anonymous_streams(start_server, tmp_path):
    server = start_server(config="")
    anonymous = Subscription(server.pubsub, ">")
    rewrite_settings(server, make_identity_settings(tmp_path, ann={}))
    with expect_rpc_error(*UNAUTHENTICATED_ERROR):
        next(anonymous)


def test_narrowed_permissions_end_only_affected_subscriptions(start_server, tmp_path):
    server = start_server(config=make_identity_settings(tmp_path, ann=ALL_SUBJECTS))
    ann = create_identity_stubs(server, "ann")
    denied, wide, unaffected = (Subscription(ann, pattern) for pattern in ("a.x", "a.*", "b"))
    durable = Subscription(ann, "a.*", durable="d")
    rewrite_settings(
        server, make_identity_settings(tmp_path, ann=ALL_SUBJECTS | {"subscribe_deny": ["a.x"]})
    )
    for stream in (denied, durable):
        with expect_rpc_error("PERMISSION_DENIED", "PERMISSION_DENIED"):
            next(stream)
    with expect_rpc_error("UNAVAILABLE", "RIGHTS_CHANGED"):
        next(wide)
    publish(ann, "b", b"still")
    assert next(unaffected).data == b"still"


def test_identity_expiry_ends_its_streams(start_server, tmp_path):
    server = start_server(config=make_identity_settings(tmp_path, ann=ALL_SUBJECTS))
    subscription = Subscription(create_identity_stubs(server, "ann"), "a")
    expiry_time = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1.5)
    rewrite_settings(
        server,
        make_identity_settings(tmp_path, ann=ALL_SUBJECTS | {"expires": expiry_time.isoformat()}),
    )
    with expect_rpc_error(*UNAUTHENTICATED_ERROR, "expired"):
        next(subscription)


def test_token_rotation_accepts_bom_and_crlf(start_server, tmp_path):
    server = start_server(config=make_identity_settings(tmp_path, ann=ALL_SUBJECTS))
    old, path = Subscription(create_identity_stubs(server, "ann"), "a"), tmp_path / "ann.token"
    both = f"\ufeff{get_token('ann')} \r\n\r\n{get_token('new')}\r\n"
    wait_for_reload(server, lambda: path.write_bytes(both.encode()))
    new = Subscription(create_identity_stubs(server, "new"), "a")
    assert publish(create_identity_stubs(server, "ann"), "a", b"1")[0].receiver_count == 2
    assert next(old).data == b"1"
    wait_for_reload(server, lambda: path.write_text(get_token("new")))
    with expect_rpc_error(*UNAUTHENTICATED_ERROR):
        next(old)
    publish(create_identity_stubs(server, "new"), "a", b"2")
    assert new.read_payloads_until(b"2") == [b"1"]


def test_invalid_settings_are_ignored_and_sighup_reloads(start_server):
    config = "identities:\n  - {name: ann, token_env: ANN, admin: true}\n"
    server = start_server(config=config, env={"ANN": get_token("ann")})
    rewrite_settings(server, config.replace("admin", "admn"), outcome="keeping the old settings")
    server.log.wait_for(r'settings.yaml:2: unknown key "admn"; did you mean admin\?')
    ann = create_stubs(server.channel, f"Bearer {get_token('ann')}")
    assert not ann.ListDurables(admin_pb.ListDurablesRequest()).durables

    rewrite_settings(
        server, config + "heartbeat: 1s\ndurables: [{name: d, subjects: [a], owner: ann}]"
    )
    server.log.wait_for("the new value of heartbeat requires a restart")
    assert ann.GetDurable(admin_pb.GetDurableRequest(name="d")).durable.config.owner == "ann"
    wait_for_reload(server, lambda: server.process.popen.send_signal(signal.SIGHUP))


@pytest.mark.parametrize(
    ("entries", "expected_text"),
    [
        ("{name: a}", "needs a token_file"),
        ("{name: a, token_env: UNSET}", '"UNSET" contains no token'),
        ("{name: a, token_env: SHORT}", "16 to 4096"),
        ("{name: a, token_file: /nonexistent}", "No such file"),
        ("{name: a, certificate: a.example}", "--tls-client-ca"),
        ("{name: a, token_env: GOOD}, {name: b, token_env: GOOD}", "have the same token"),
        ("{name: a, token_env: GOOD, publish: [a..b]}", "empty token"),
        ("{name: a, token_env: GOOD, expires: soon}", "such as 2030-01-31"),
    ],
)
def test_invalid_identity_error_omits_its_token(tmp_path, entries, expected_text):
    (path := tmp_path / "settings.yaml").write_text(f"identities: [{entries}]")
    env = {"SHORT": "hunter2", "GOOD": get_token("a")}
    result = run_program("subgate-server", "--check-config", f"--config={path}", env=env)
    assert result.returncode == 2
    assert expected_text in result.stderr
    assert not any(secret in result.stderr for secret in env.values())


def test_identities_allow_public_address_and_check_config_omits_tokens(tmp_path):
    (path := tmp_path / "settings.yaml").write_text(make_identity_settings(tmp_path, ann={}))
    check = ("subgate-server", "--check-config", f"--config={path}")
    result = run_program(*check, "--grpc-listen=0.0.0.0:50051")
    assert result.returncode == 0
    assert get_token("ann") not in result.stdout
    path.write_text(result.stdout)
    assert run_program(*check).stdout == result.stdout
