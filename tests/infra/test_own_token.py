"""The token that the override commands take from a kubeconfig."""

import json
import sys

import pytest

from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.own_token import own_token

EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture
def sign_in_as(tmp_path, monkeypatch):
    def write(user):
        config = {
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "other", "user": {"token": "another"}}, {"name": "ada", "user": user}],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}} for name in ("other", "ada")],
            "current-context": "ada",
        }
        (tmp_path / "config").write_text(json.dumps(config))

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return write


def test_a_credential_plug_in_of_the_current_context_is_run(sign_in_as):
    credential = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": {"token": "from-the-plug-in"}})
    sign_in_as({"exec": {"apiVersion": EXEC, "command": sys.executable, "args": ["-c", f"print({credential!r})"]}})

    assert own_token() == "from-the-plug-in"


@pytest.mark.parametrize(
    "user", [{"client-certificate-data": "YQ==", "client-key-data": "YQ=="}, {"username": "ada", "password": "secret"}]
)
def test_a_context_without_a_token_says_what_to_do(sign_in_as, user):
    sign_in_as(user)

    with pytest.raises(BadInput, match="kubectl create token"):
        own_token()


def test_a_plug_in_that_fails_is_named(sign_in_as):
    sign_in_as({"exec": {"apiVersion": EXEC, "command": sys.executable, "args": ["-c", "exit('log in first')"]}})

    with pytest.raises(BadInput, match="log in first"):
        own_token()
