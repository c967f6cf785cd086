"""The token with which this user's kubeconfig signs in to its cluster."""

import asyncio

from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.library import import_without_models, kubeconfig_file, load_credentials


def own_token() -> str:
    """Of the current context. A credential plug-in is run, as kubectl would run it."""
    import_without_models()
    from kubernetes_asyncio import client

    file = kubeconfig_file()
    configuration = client.Configuration()
    asyncio.run(load_credentials(configuration, file))
    scheme, _, token = str(configuration.api_key.get("BearerToken", "")).partition(" ")
    if scheme != "Bearer" or not token.strip():
        raise BadInput(
            f"The current context of {file} gives no token, and a client certificate cannot be passed on. Leave out "
            "--kubernetes, and set TIDEBOOK_TOKEN to what `kubectl create token ACCOUNT --audience tidebook` prints."
        )
    return token.strip()
