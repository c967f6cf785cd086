"""The flags of `tidebook run` that concern the gateway, and the options that they give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tidebook.app.cli.flags import option

if TYPE_CHECKING:
    from tidebook.app.config.workloads import Config
    from tidebook.app.service.gateway_wiring import GatewayOptions


@dataclass(frozen=True)
class GatewayFlags:
    """Each field is a flag."""

    gateway_listen: Annotated[str, option("HOST:PORT", "The gateway's address in a cluster.")] = "127.0.0.1:8000"

    def options(self, config: "Config | None") -> "GatewayOptions":
        """`config` is the tidebook.yaml of local workloads, and None in a cluster."""
        from tidebook.app.config.address import Address
        from tidebook.app.service.gateway_wiring import GatewayOptions

        return GatewayOptions(config.listen if config else Address.parse("--gateway-listen", self.gateway_listen))
