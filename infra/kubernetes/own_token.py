"""The token with which this user's kubeconfig signs in to its cluster."""

import asyncio
import os
from pathlib import Path

from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.library import import_without_models


def own_token() -> str:
    """Of the current context. A credential plug-in is run, as kubectl would run it."""
    import_without_models()
    from kubernetes_asyncio import client, config

    file = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    configuration = client.Configuration()
    try:
        asyncio.run(config.load_kube_config(file, client_configuration=configuration, persist_config=False))
    except Exception as error:
        cause = str(error) if isinstance(error, config.ConfigException) else type(error).__name__
        raise BadInput(f"Cannot use the kubeconfig {file}: {cause}") from None
    scheme, _, token = str(configuration.api_key.get("BearerToken", "")).partition(" ")
    if scheme != "Bearer" or not token.strip():
        raise BadInput(
            f"The current context of {file} gives no token, and a client certificate cannot be passed on. Leave out "
            "--kubernetes, and set TIDEBOOK_TOKEN to what `kubectl create token ACCOUNT --audience tidebook` prints."
        )
    return token.strip()
