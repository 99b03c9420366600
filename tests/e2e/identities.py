"""Settings with identities, and stubs that call as one of them."""

import functools
import json
import types

from stubs import admin_grpc, pb_grpc


def get_token(name):
    return f"{name}-token-0123456789"


def make_identity_settings(directory, **identities):
    """The text of a settings file. Each identity gets a token file in `directory`."""
    for name in identities:
        if not (path := directory / f"{name}.token").exists():
            path.write_text(get_token(name) + "\n")
    entries = [
        {"name": name, "token_file": str(directory / f"{name}.token"), **permissions}
        for name, permissions in identities.items()
    ]
    return json.dumps({"identities": entries})


def create_stubs(channel, authorization):
    """Has the methods of both services, which send `authorization` if it is set."""
    metadata = [("authorization", authorization)] if authorization else []
    methods = vars(pb_grpc.PubSubServiceStub(channel)) | vars(admin_grpc.AdminServiceStub(channel))
    return types.SimpleNamespace(
        **{name: functools.partial(call, metadata=metadata) for name, call in methods.items()}
    )


def create_identity_stubs(server, name):
    return create_stubs(server.channel, f"Bearer {get_token(name)}")


def wait_for_reload(server, change, outcome="reloaded the settings"):
    """Calls `change`, and waits for the server to log `outcome` once more."""
    count = server.log.text.count(outcome) + 1
    change()
    server.log.wait_for(rf"(?s)\A(.*?{outcome}){{{count}}}")


def rewrite_settings(server, config, **options):
    wait_for_reload(
        server, lambda: (server.directory / "settings.yaml").write_text(config), **options
    )
