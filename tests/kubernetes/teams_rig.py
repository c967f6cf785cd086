"""One Tidebook for a whole cluster, and two teams that each have a workload, a Knative revision and a pool."""

import base64
import http.client
import json
import subprocess
import time
from contextlib import closing, contextmanager
from typing import NamedTuple

import yaml

from tests.kubernetes.fission_rig import environment, function
from tests.kubernetes.rig import deployment, revision, worker
from tests.support.live import Cluster, until
from tests.support.ports import free_port

ADMIN, READER = "the-administrators-token", "the-readers-token"
OURS, KNATIVES = "tidebook.dev", "autoscaling.internal.knative.dev"


def rule(verbs, group, resource, **more):
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split()} | more


# What Kubernetes's roles `view` and `edit` give, with the rules that Tidebook and Knative add to them.
VIEW = [rule("get list", OURS, "podautoscalers"), rule("get list", KNATIVES, "podautoscalers")]
VIEW.append(rule("get list", "fission.io", "environments"))
EDIT = [*VIEW, rule("patch", OURS, "podautoscalers"), rule("patch", "serving.knative.dev", "revisions")]


class Team(NamedTuple):
    """No name here is a word that an answer could have for another reason."""

    namespace: str
    workload: str
    revision: str
    pool: str
    function: str

    def is_named_in(self, text):
        return any(name in text for name in self)


CERISE = Team("cerise", "apricot", "saffron-00001", "topaz", "marigold")
INDIGO = Team("indigo", "bilberry", "lupine-00001", "sapphire", "cornflower")


class TeamsRig(Cluster):
    def __init__(self, kube, folder):
        super().__init__(folder, str(folder / "tidebook.db"))
        self.kube, self.admin = kube, free_port()
        for namespace in "tidebook", CERISE.namespace, INDIGO.namespace:
            self.add_namespace(namespace)

    def start(self):
        """With the rights that the chart gives, and on every address, as in a pod."""
        values = {"knative": {"mode": "class", "namespace": "tidebook"}}
        values["fission"] = {"enabled": True, "fetcherImage": "fetcher:1"}
        manifests = filter(None, yaml.safe_load_all(self.kube.render("tidebook", "tidebook", **values)))
        self.create("tidebook", *(each for each in manifests if "Role" in each["kind"] or "Account" in each["kind"]))
        for team in CERISE, INDIGO:
            self.add_workload(team.namespace, team.workload)
            pool = environment(size=0) | {"metadata": {"name": team.pool}}
            code = function(team.function, environment={"name": team.pool})
            self.create(team.namespace, *revision(team.revision, {"class": "kpa.tidebook.dev"}, 0), pool, code)
        kubeconfig = self.kube.write_kubeconfig("tidebook", self.token("tidebook", "tidebook"))
        self.env |= {"TIDEBOOK_TOKEN": ADMIN, "TIDEBOOK_READ_TOKEN": READER, "FETCHER_IMAGE": "fetcher:1"}
        serving = "--kubernetes", "--knative=class", "--knative-namespace=tidebook", "--fission"
        self.process = self.launch(None, *serving, f"--kubeconfig={kubeconfig}", f"--admin=0.0.0.0:{self.admin}")
        self.process.admin = self.admin
        self.wait_for(self.process)
        for team in CERISE, INDIGO:
            for name in team.workload, team.revision:
                until(lambda: self.status(f"{team.namespace}/{name}"))  # noqa: B023
            until(lambda: self.status(f"pool:{team.namespace}/{team.pool}"))  # noqa: B023
        return self

    def create(self, namespace, *manifests):
        text = "\n".join(map(json.dumps, manifests))
        self.kube.kubectl("create", "--validate=false", f"--namespace={namespace}", "--filename", "-", text=text)

    def _post(self, path, body):
        status, answer = self.kube.request(path, "POST", body)
        assert status == 201, answer
        return json.loads(answer)

    def add_namespace(self, name):
        self._post("/api/v1/namespaces", {"metadata": {"name": name}})

    def add_workload(self, namespace, name):
        self.create(namespace, deployment(name, 0), worker(name, {"jobs": {"sent": True, "target": 10}}))

    def token(self, namespace, account, audiences=()):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self._post(path, {"spec": {"audiences": audiences}})["status"]["token"]

    def member(self, team, account, rules=EDIT, everywhere=False):
        """Makes an account with those rights in the team's namespace, and returns its token."""
        self._post(f"/api/v1/namespaces/{team.namespace}/serviceaccounts", {"metadata": {"name": account}})
        subject = {"kind": "ServiceAccount", "name": account, "namespace": team.namespace}
        self.grant(None if everywhere else team.namespace, account, subject, rules)
        return self.token(team.namespace, account)

    def grant(self, namespace, name, subject, rules):
        root = "/apis/rbac.authorization.k8s.io/v1"
        self._post(f"{root}/clusterroles", {"metadata": {"name": f"{namespace}-{name}"}, "rules": rules})
        role = {"kind": "ClusterRole", "name": f"{namespace}-{name}"}
        bindings = f"namespaces/{namespace}/rolebindings" if namespace else "clusterrolebindings"
        self._post(f"{root}/{bindings}", {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]})

    def expiring(self, token, seconds):
        """The same token with an earlier end, signed with this cluster's key. It issues none for under ten minutes."""
        header, claims, _ = token.split(".")
        # The API server allows a minute for clocks that differ.
        times = {"exp": int(time.time()) + seconds - 60} | dict.fromkeys(("iat", "nbf"), int(time.time()) - 600)
        claims = json.loads(base64.urlsafe_b64decode(claims + "==")) | times
        signed = f"{header}.{_base64(json.dumps(claims).encode())}"
        command = [self.kube.bin / "openssl", "dgst", "-sha256", "-sign", self.kube.api.folder / "key.pem"]
        der = subprocess.run(command, input=signed.encode(), capture_output=True, check=True).stdout
        # A sequence of two integers, which a JWT has as 32 bytes each.
        numbers = der[4 : 4 + der[3]], der[6 + der[3] :]
        return f"{signed}.{_base64(b''.join(int.from_bytes(number).to_bytes(32) for number in numbers))}"

    @contextmanager
    def open(self, token, path, method="GET", body=None, headers=()):
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        with closing(http.client.HTTPConnection("127.0.0.1", self.admin, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            with connection.getresponse() as answer:
                yield answer

    def ask(self, token, path, method="GET", body=None):
        """The status and the text. Of a stream, that is its first batch."""
        with self.open(token, path, method, body) as answer:
            is_stream = answer.getheader("Content-Type") == "text/event-stream"
            return answer.status, (next_batch(answer) if is_stream else answer.read().decode())

    def api(self, token, path, body=None):
        status, text = self.ask(token, f"/api/v1/{path}", "POST" if body else "GET", body)
        return status, json.loads(text)

    def pause(self, token, name, why="a drill"):
        body = {"action": "pause", "who": "someone else", "why": why, "until": time.time() + 3600}
        return self.api(token, f"workloads/{name}/overrides", body)


def next_batch(stream):
    """Each batch ends with an id that has no data. The last one ends with the stream."""
    text = ""
    while line := stream.readline().decode():
        text += line
        lines = text.split("\n")
        if line == "\n" and lines[-3].startswith("id: "):
            break
    return text


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
