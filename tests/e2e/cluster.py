"""A real Kubernetes API server on loopback, and a fake kubelet that runs pods as processes."""

import base64
import contextlib
import json
import re
import secrets
import ssl
import urllib.error
import urllib.request

import yaml
from certificates import Authority
from external_programs import check_output, reserve_port, wait_for_port
from programs import TIMEOUT, Process, Server, run_program, wait_until
from stubs import ROOT

CHART = ROOT / "helm"


def load_example(name):
    return list(yaml.safe_load_all((CHART / "examples" / name).read_text()))


def render_chart(values, release="subgate", expect_failure=False):
    """Returns the objects of `helm template` by (kind, name), or its expected error."""
    command = ["helm", "template", release, CHART, "--namespace=prod", "--values=-"]
    output = check_output(*command, stdin=json.dumps(values), expect_failure=expect_failure)
    if expect_failure:
        return output
    objects = filter(None, yaml.safe_load_all(output))
    return {(entry["kind"], entry["metadata"]["name"]): entry for entry in objects}


class Cluster:
    """etcd and kube-apiserver, which `cleanup` terminates. No controller runs."""

    def __init__(self, directory, cleanup):
        def start(port, *command):
            process = Process(command)
            cleanup.callback(process.kill)
            wait_for_port(process, port)

        etcd_port, peer, port = (cleanup.enter_context(reserve_port()) for _ in range(3))
        etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer}"
        start(
            etcd_port,
            "etcd",
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        authority = Authority(directory)
        certificate, key = authority.issue_for_server()
        self._url, self._token = f"https://127.0.0.1:{port}", secrets.token_hex()
        (directory / "tokens").write_text(f"{self._token},tester,1,system:masters\n")
        start(
            port,
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--permit-address-sharing",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={directory / 'tokens'}",
            f"--service-account-issuer={self._url}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount",
        )
        server = {"server": self._url, "certificate-authority": str(authority.path)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (directory / "kubeconfig").touch(0o600)
        (directory / "kubeconfig").write_text(json.dumps(config))
        self.env = {"KUBECONFIG": str(directory / "kubeconfig"), "HOME": str(directory)}
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority.path)),
        )
        wait_until(lambda: self._call("GET", "/readyz")[0] == 200)

    def _call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        try:
            response = self._opener.open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    def call(self, method, path, body=None):
        """Returns the decoded response, or None if a GET finds no object."""
        status, text = self._call(method, path, body)
        if status == 404 and method == "GET":
            return None
        assert status < 300, text.decode()
        return json.loads(text)

    def define_custom_resource(self, group, kind):
        """Registers a CustomResourceDefinition for `kind` that accepts any fields."""
        plural = kind.lower() + "s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        metadata = {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        }
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        }
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        self.call("POST", definitions, {"metadata": metadata, "spec": spec})
        wait_until(lambda: plural in str(self.call("GET", f"/apis/{group}/v1")))


class Namespace:
    """A new namespace that enforces the restricted Pod Security level."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        cluster.call("POST", "/api/v1/namespaces", {"metadata": metadata})

    def call(self, method, path, body=None, group=None):
        base = f"/apis/{group}/v1" if group else "/api/v1"
        return self.cluster.call(method, f"{base}/namespaces/{self.name}/{path}", body)

    def get(self, path, group=None):
        return self.call("GET", path, group=group)

    def run(self, program, *args, **options):
        """Runs helm or kubectl."""
        return check_output(program, "-n", self.name, *args, env=self.cluster.env, **options)

    def run_shell(self, script):
        return check_output("sh", "-c", script, env=self.cluster.env)

    def deploy(self, values):
        """Installs or upgrades the release "subgate", and returns what Helm prints."""
        arguments = ["upgrade", "--install", "subgate", CHART, "--values=-"]
        return self.run("helm", *arguments, stdin=json.dumps(values))

    def get_pod_template(self):
        workload = self.get("statefulsets/subgate", "apps") or self.get(
            "deployments/subgate", "apps"
        )
        return workload["spec"]["template"]

    def check_admission(self, template):
        """Fails unless the API server would admit a pod of this template."""
        metadata = template["metadata"] | {"name": "dry-run"}
        self.call("POST", "pods?dryRun=All", {"metadata": metadata, "spec": template["spec"]})

    def add_secret(self, name, data):
        self.call("POST", "secrets", {"metadata": {"name": name}, "stringData": data})

    def get_secret(self, name):
        data = self.get(f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


class Pod:
    """Runs a pod's containers as local processes.

    Its volumes are filled from the API server and placed under `root`. The pod's arguments,
    variables and files differ in two ways only: mount paths are prefixed with `root`, and
    listeners bind loopback ports.
    """

    def __init__(self, namespace, spec, root):
        self._namespace, self.spec, self._root = namespace, spec, root
        self.containers = spec.get("initContainers", []) + spec["containers"]
        self._mounts = {
            mount["name"]: mount["mountPath"]
            for container in self.containers
            for mount in container["volumeMounts"]
        }
        self.sync_volumes()

    def _rewrite_paths(self, text):
        return re.sub(
            "|".join(self._mounts.values()), lambda match: f"{self._root}{match[0]}", text
        )

    def sync_volumes(self):
        """Writes the current contents of the volumes' Secrets."""
        for volume in self.spec["volumes"]:
            directory = self._root / self._mounts[volume["name"]].lstrip("/")
            directory.mkdir(parents=True, exist_ok=True)
            if claim := volume.get("persistentVolumeClaim"):
                assert self._namespace.get(f"persistentvolumeclaims/{claim['claimName']}")
                (directory / "lost+found").mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", []):
                data = self._namespace.get_secret(source["secret"]["name"])
                for item in source["secret"].get("items", [{"key": k, "path": k} for k in data]):
                    (directory / item["path"]).parent.mkdir(parents=True, exist_ok=True)
                    (directory / "new").write_text(self._rewrite_paths(data[item["key"]]))
                    (directory / "new").replace(directory / item["path"])

    def get_environment(self, container):
        def resolve_variable(variable):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                return self._namespace.get_secret(source["name"])[source["key"]]
            return self._rewrite_paths(variable["value"])

        return {entry["name"]: resolve_variable(entry) for entry in container.get("env", [])}

    def exec(self, container, *args, env=None):
        """Runs the CLI with a container's variables, and returns its output."""
        result = run_program("subgate", *args, env=self.get_environment(container) | (env or {}))
        assert result.returncode == 0, result.stderr
        return result.stdout

    @contextlib.contextmanager
    def run_gateway(self):
        """Runs the first container. Sets `settings` to its effective in-cluster settings."""
        container = self.containers[0]
        args, env = (
            list(map(self._rewrite_paths, container["args"])),
            self.get_environment(container),
        )
        checked = run_program("subgate-server", "--check-config", *args, env=env)
        assert (checked.returncode, checked.stderr) == (0, "")
        self.settings = yaml.load(checked.stdout, yaml.BaseLoader)

        self.server = Server(self._root, *(arg for arg in args if "-listen=" not in arg), env=env)
        self.server.data_dir = self.settings["data_dir"]
        assert self.server.data_dir.startswith(str(self._root)), "data_dir is not on a volume"
        self._addresses = {}
        for name in Server.LISTENERS:
            configured = self.settings[f"{name}_listen"]
            self._addresses[name] = configured if isinstance(configured, list) else [configured]
            self.server.listeners[name] = [
                entry if entry.startswith("unix:") else "127.0.0.1:0"
                for entry in self._addresses[name]
            ]
        try:
            yield self.server.start()
        finally:
            print(self.server.log.text[-4000:])
            self.server.stop()

    def resolve_port(self, port):
        """Returns the local address for a pod port, given by name or number."""
        named = {entry["name"]: entry["containerPort"] for entry in self.containers[0]["ports"]}
        [address] = [
            local
            for name, addresses in self._addresses.items()
            for configured, local in zip(addresses, self.server.listeners[name], strict=True)
            if configured == f"0.0.0.0:{named.get(port, port)}"
        ]
        return address

    def resolve_service_address(self, address):
        """Returns the local address for SERVICE.NAMESPACE.svc:PORT."""
        name, port = re.fullmatch(rf"(.*)\.{self._namespace.name}\.svc:(\d+)", address).groups()
        service = self._namespace.get(f"services/{name}")["spec"]
        labels = self._namespace.get_pod_template()["metadata"]["labels"]
        assert service["selector"].items() <= labels.items()
        [target] = [entry["targetPort"] for entry in service["ports"] if entry["port"] == int(port)]
        return self.resolve_port(target)

    def run_probe(self, kind):
        request = self.containers[0][kind]["httpGet"]
        assert self.resolve_port(request["port"]) == self.server.listeners["admin"][0]
        return self.server.get(request["path"])[0]
