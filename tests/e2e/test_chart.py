"""Installs the chart on a real API server, and runs the real programs as its pods describe them."""

import contextlib

import pytest
from bridging import Redis
from calls import Subscription, expect_rpc_error, publish
from certificates import Authority
from cluster import CHART, Cluster, Namespace, Pod, load_example, render_chart
from programs import BIN_DIR, wait_until
from web import Response, send_request

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), cleanup)
        cluster.define_custom_resource("monitoring.coreos.com", "ServiceMonitor")
        cluster.define_custom_resource("monitoring.coreos.com", "PrometheusRule")
        cluster.define_custom_resource("gateway.networking.k8s.io", "HTTPRoute")
        yield cluster


@pytest.fixture
def namespace(cluster):
    return Namespace(cluster)


@pytest.fixture
def create_pod(namespace, tmp_path_factory):
    """Returns a function that creates the currently declared pod, always on the same volumes."""
    root = tmp_path_factory.mktemp("pod")

    def create(template=None):
        template = template or namespace.get_pod_template()
        namespace.check_admission(template)
        return Pod(namespace, template["spec"], root)

    return create


@pytest.fixture
def run_helm_test(namespace, spawn, tmp_path):
    """Returns run(gateway_pod), which runs `helm test` and executes the test pod locally."""

    def run(gateway):
        helm = spawn(["helm", "-n", namespace.name, "test", "subgate"], namespace.cluster.env)
        created = wait_until(lambda: namespace.get("pods/subgate-test"))
        for service in namespace.get("services")["items"]:
            assert not service["spec"]["selector"].items() <= created["metadata"]["labels"].items()
        pod, output = Pod(namespace, created["spec"], tmp_path / "test"), ""
        for container in pod.containers:
            assert container["command"] == ["/usr/bin/subgate"]
            address = gateway.resolve_service_address(
                pod.get_environment(container)["SUBGATE_SERVER"]
            )
            output += pod.exec(container, *container["args"], env={"SUBGATE_SERVER": address})
        assert "hello" in output
        assert "helm-test" not in exec_cli(gateway, "durable", "list")
        namespace.call("PATCH", "pods/subgate-test/status", {"status": {"phase": "Succeeded"}})
        assert helm.wait() == 0, helm.stderr.text

    return run


def exec_cli(pod, *args, **options):
    """Like `kubectl exec POD -- subgate ARGS`."""
    return pod.exec(pod.containers[0], *args, **options)


def test_default_values_serve_round_trip_and_require_token(namespace, create_pod, run_helm_test):
    notes = namespace.deploy({})
    assert namespace.get("statefulsets/subgate", "apps")["spec"]["replicas"] == 1
    ports = namespace.get("services/subgate")["spec"]["ports"]
    assert [port["appProtocol"] for port in ports] == ["grpc", "http"]
    pod = create_pod()
    assert pod.spec["enableServiceLinks"] is False
    with pod.run_gateway() as server:
        for probe in "startupProbe", "readinessProbe", "livenessProbe":
            assert pod.run_probe(probe) == 200
        with expect_rpc_error("UNAUTHENTICATED", "UNAUTHENTICATED"):
            publish(server.pubsub, "orders", b"")
        run_helm_test(pod)

        commands = [line.split(" -- subgate ")[1] for line in notes.split("\n") if " -- " in line]
        assert "hello" in "".join(exec_cli(pod, *command.split()) for command in commands)
        [show_token] = [line for line in notes.split("\n") if "SUBGATE_TOKEN=" in line]
        token = namespace.run_shell(f'{show_token}; printf %s "$SUBGATE_TOKEN"')
        assert token == namespace.get_secret("subgate-token")["token"]
        assert len(token) == 40
        assert "SUBGATE_" not in server.log.text, "the CLI's variables must not cause a warning"


def test_the_token_and_the_messages_survive_an_upgrade_and_a_reinstall(namespace, create_pod):
    values = {"durables": [{"name": "billing", "subjects": ["*.paid", "refunds.>"]}]}
    namespace.deploy(values)
    token, before = namespace.get_secret("subgate-token"), namespace.get_pod_template()
    pod = create_pod()
    with pod.run_gateway():
        exec_cli(pod, "pub", "--require=storage", "orders.paid", "kept")

    values |= {"drainSeconds": 50, "settings": {"max_duplicate_ids": 20_000_000}}
    namespace.deploy(values)
    assert namespace.get_secret("subgate-token") == token
    assert namespace.get_pod_template()["metadata"] != before["metadata"]

    namespace.run("helm", "uninstall", "subgate")
    assert "deletionTimestamp" not in namespace.get("persistentvolumeclaims/subgate")["metadata"]
    namespace.deploy(values)
    assert namespace.get_secret("subgate-token") == token
    pod = create_pod()
    with pod.run_gateway():
        assert (pod.settings["drain_time"], pod.spec["terminationGracePeriodSeconds"]) == (
            "50s",
            60,
        )
        assert pod.settings["max_duplicate_ids"] == "20000000"
        assert "kept" in exec_cli(pod, "sub", "--durable=billing", "--count=1")


def test_production_example_uses_tls_and_reloads_permissions(
    namespace, create_pod, run_helm_test, tmp_path
):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server", f"DNS:subgate.{namespace.name}.svc,IP:127.0.0.1")
    files = {"tls.crt": certificate, "tls.key": key, "ca.crt": authority.path}
    namespace.add_secret("subgate-tls", {name: path.read_text() for name, path in files.items()})
    for name in "shop", "billing":
        namespace.add_secret(f"{name}-token", {"token": name * 8 + "\n"})
    [values] = load_example("production-values.yaml")
    namespace.deploy(values)
    ports = namespace.get("services/subgate")["spec"]["ports"]
    assert [port["appProtocol"] for port in ports] == ["tls", "https"]
    before, pod = namespace.get_pod_template(), create_pod()

    def call_as(name, *args):
        connection = [f"--server={pod.resolve_port('grpc')}", f"--tls-ca={authority.path}"]
        return exec_cli(
            pod, *connection, f"--token={name * 8}", *args, env={"SUBGATE_TOKEN_FILE": ""}
        )

    with pod.run_gateway() as server:
        run_helm_test(pod)
        call_as("shop", "pub", "orders.eu", "paid")
        assert "paid" in call_as("billing", "sub", "--durable=billing", "--count=1")
        with pytest.raises(AssertionError, match="may not publish"):
            call_as("shop", "pub", "refunds.eu", "")

        values["identities"][0]["publish"].append("refunds.>")
        values["durables"].append({"name": "refunds", "subjects": ["refunds.>"]})
        namespace.deploy(values)
        assert namespace.get_pod_template() == before
        pod.sync_volumes()
        server.log.wait_for("reloaded the settings")
        call_as("shop", "pub", "--require=storage", "refunds.eu", "")
        assert "requires a restart" not in server.log.text


def test_bridge_reads_password_and_certificates_from_secrets(namespace, create_pod, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue_for_server()
    namespace.add_secret("ca", {"ca.crt": authority.path.read_text()})
    namespace.add_secret("own", {"tls.crt": certificate.read_text(), "tls.key": key.read_text()})
    namespace.add_secret("redis", {"password": "hush"})
    tls = ["--tls-cert-file", certificate, "--tls-key-file", key]
    tls += ["--tls-ca-cert-file", authority.path]
    with contextlib.closing(Redis(tmp_path, "--requirepass", "hush", tls_flags=tls)) as redis:
        redis_subscription = redis.start().subscribe("chat:*", password="hush")
        bridge = {
            "redis": f"rediss://127.0.0.1:{redis.tls_port}",
            "password_secret": {"name": "redis"},
            "ca_secret": "ca",
            "tls_secret": "own",
            "routes": [{"channel": "chat:*", "subject": "chat.*"}],
        }
        namespace.deploy({"bridges": [bridge]})
        pod = create_pod()
        with pod.run_gateway() as server:
            server.log.wait_for("the bridge .* is up")
            exec_cli(pod, "pub", "chat.a", "hello")
            assert next(redis_subscription) == ("chat:a", b"hello")


def test_mutual_tls_with_existing_token_and_claim(namespace, create_pod, run_helm_test, tmp_path):
    authority = Authority(tmp_path)
    issued = {"server": "DNS:gateway.test", "client": "URI:spiffe://test/shop"}
    for name, alt_names in issued.items():
        certificate, key = (path.read_text() for path in authority.issue(name, alt_names))
        data = {"tls.crt": certificate, "tls.key": key, "signer": authority.path.read_text()}
        namespace.add_secret(name, data)
    namespace.add_secret("clients", {"ca.crt": authority.path.read_text()})
    namespace.add_secret("own", {"token": "t" * 16})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.call("POST", "persistentvolumeclaims", {"metadata": {"name": "own"}, "spec": claim})
    namespace.deploy(
        {
            "auth": {"existingSecret": "own"},
            "persistence": {"existingClaim": "own"},
            "service": {"grpcPort": 443},
            "tls": {"secretName": "server", "clientCASecretName": "clients"},
            "identities": [{"name": "shop", "certificate": "spiffe://test/shop", "publish": [">"]}],
            "tests": {
                "caKey": "signer",
                "serverName": "gateway.test",
                "clientSecretName": "client",
            },
        }
    )
    assert not namespace.get("secrets/subgate-token")
    assert not namespace.get("persistentvolumeclaims/subgate")
    pod = create_pod()
    with pod.run_gateway():
        run_helm_test(pod)
        connection = [f"--server={pod.resolve_port('grpc')}", f"--tls-ca={authority.path}"]
        connection.append("--tls-server-name=gateway.test")
        with pytest.raises(AssertionError, match="cannot reach"):
            exec_cli(pod, *connection, "pub", "orders", "")
        connection += [f"--tls-cert={tmp_path}/client.pem", f"--tls-key={tmp_path}/client.key"]
        exec_cli(pod, *connection, "pub", "orders", "", env={"SUBGATE_TOKEN_FILE": ""})


def test_hub_is_routed_and_follows_url(namespace, create_pod, web):
    web.on_get = lambda request: Response(body=request.headers["X-Key"].encode())
    key = 'a: "b" #{{ c }}'
    follow = {"url": web.url, "subject": "news", "headers": [f"X-Key: {key}"]}
    [values] = load_example("istio-values.yaml")
    values |= {
        "follow": [follow | {"poll": True}],
        "durables": [{"name": "news", "subjects": ["news"]}],
        "settings": {"websub_allow_network": ["127.0.0.0/8"], "public_subscribe": ["news"]},
        "ingress": {"enabled": True, "host": "hub.test", "tlsSecretName": "hub"},
        "httpRoute": {"enabled": True, "host": "hub.test", "parentRefs": [{"name": "edge"}]},
        "service": {"httpPort": 80},
    }
    namespace.deploy(values)
    [rule] = namespace.get("ingresses/subgate", "networking.k8s.io")["spec"]["rules"]
    [route] = namespace.get("httproutes/subgate", "gateway.networking.k8s.io")["spec"]["rules"]
    paths = [entry["path"] for entry in rule["http"]["paths"]]
    assert paths == [entry["path"]["value"] for entry in route["matches"]]
    assert paths == ["/hub", "/topics", "/callbacks"]
    pod = create_pod()
    with pod.run_gateway():
        assert key in exec_cli(pod, "sub", "--durable=news", "--count=1", "--raw")
        [backend] = route["backendRefs"]
        address = pod.resolve_service_address(
            f"{backend['name']}.{namespace.name}.svc:{backend['port']}"
        )
        topic = send_request(f"http://{address}/topics/news", headers={"Host": rule["host"]})
        assert '<https://hub.test/hub>; rel="hub"' in topic.headers["Link"]


def test_draining_pod_is_live_but_not_ready(namespace, create_pod):
    namespace.deploy(
        {
            "auth": {"allowAnonymous": True},
            "drainSeconds": 600,
            "persistence": {"enabled": False},
            "image": {"repository": "team/subgate", "digest": "sha256:" + "0" * 64},
            "imagePullSecrets": [{"name": "pull"}],
            "podLabels": {"team": "orders"},
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"nodeAffinity": {}},
            "extraEnv": [{"name": "SUBGATE_THREADS", "value": "3"}],
            "extraVolumes": [{"name": "more", "emptyDir": {}}],
            "extraVolumeMounts": [{"name": "more", "mountPath": "/srv/more"}],
        }
    )
    assert not namespace.get("persistentvolumeclaims")["items"]
    pod = create_pod()
    assert pod.containers[0]["image"] == "team/subgate@sha256:" + "0" * 64
    assert pod.spec["nodeSelector"] == {"disk": "ssd"}
    with pod.run_gateway() as server:
        assert pod.settings["threads"] == "3"
        # An unacknowledged delivery keeps the drain from completing.
        consumer = Subscription(server.pubsub, "jobs", durable="jobs")
        publish(server.pubsub, "jobs", b"")
        next(consumer)
        server.process.popen.terminate()
        wait_until(lambda: pod.run_probe("readinessProbe") == 503)
        assert pod.run_probe("livenessProbe") == 200

    privileged = namespace.get_pod_template()
    del privileged["spec"]["containers"][0]["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        namespace.check_admission(privileged)


def test_the_sidecar_example_serves_its_pod_over_a_unix_socket(namespace, create_pod, spawn):
    namespace.run("kubectl", "apply", "--validate=strict", "-f", CHART / "examples/sidecar.yaml")
    pod = create_pod(namespace.get("deployments/worker", "apps")["spec"]["template"])
    sidecar, application = pod.containers
    assert sidecar["restartPolicy"] == "Always"
    with pod.run_gateway() as server:
        assert [address[:5] for address in server.listeners["grpc"]] == ["unix:"]
        assert pod.run_probe("startupProbe") == pod.run_probe("livenessProbe") == 200
        responder = spawn(
            [BIN_DIR / "subgate", *application["command"][1:]], pod.get_environment(application)
        )
        responder.stderr.wait_for("Listening")
        assert "Hello, Ada" in pod.exec(application, "request", "--timeout=1m", "greet", "Ada")


def test_nats_deployment_pods_share_state(namespace, start_nats, run_helm_test, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue_for_server()
    nats = start_nats(
        config=f'''
            authorization {{ user: gateway, password: secret }}
            tls {{ cert_file: "{certificate}", key_file: "{key}"
                   ca_file: "{authority.path}", verify: true }}
        '''
    )
    namespace.add_secret("nats-url", {"url": nats.url.replace("nats://", "tls://gateway:secret@")})
    files = {"tls.crt": certificate, "tls.key": key, "ca.crt": authority.path}
    namespace.add_secret("nats-tls", {name: path.read_text() for name, path in files.items()})
    secrets = {"urlSecretName": "nats-url", "caSecretName": "nats-tls", "tlsSecretName": "nats-tls"}
    notes = namespace.deploy({"nats": secrets})
    assert "rollout status deployment/subgate" in notes
    assert namespace.get("deployments/subgate", "apps")["spec"]["replicas"] == 2
    assert not namespace.get("persistentvolumeclaims")["items"]

    template = namespace.get_pod_template()
    namespace.check_admission(template)
    budget = namespace.get("poddisruptionbudgets/subgate", "policy")["spec"]
    zone, node = template["spec"]["topologySpreadConstraints"]
    assert budget["maxUnavailable"] == 1
    for selector in budget["selector"], zone["labelSelector"], node["labelSelector"]:
        assert selector["matchLabels"] == template["metadata"]["labels"]

    first_pod, second_pod = (Pod(namespace, template["spec"], tmp_path / name) for name in "ab")
    with first_pod.run_gateway(), second_pod.run_gateway():
        run_helm_test(first_pod)
        exec_cli(first_pod, "durable", "create", "billing", "orders")
        exec_cli(second_pod, "pub", "--require=storage", "orders", "shared")
        assert "shared" in exec_cli(first_pod, "sub", "--durable=billing", "--count=1")


def test_switch_to_nats_requires_stopped_gateway_and_enables_autoscaling(namespace):
    namespace.deploy({})
    values = {"nats": {"url": "nats://a:4222,nats://b:4222"}, "autoscaling": {"enabled": True}}
    with pytest.raises(AssertionError, match="shows no backlog, upgrade with replicaCount=0"):
        namespace.deploy(values)
    namespace.deploy({"replicaCount": 0})
    namespace.deploy(values)
    assert not namespace.get("statefulsets/subgate", "apps")
    assert namespace.get("persistentvolumeclaims/subgate")
    assert "- nats://b:4222" in namespace.get_secret("subgate-settings")["settings.yaml"]
    scaler = namespace.get("horizontalpodautoscalers/subgate", "autoscaling")["spec"]
    target = scaler["scaleTargetRef"]
    assert namespace.get(f"{target['kind'].lower()}s/{target['name']}", "apps")
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (2, 10)
    assert "replicas" not in render_chart(values)["Deployment", "subgate"]["spec"]
