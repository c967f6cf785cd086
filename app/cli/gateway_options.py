"""The flags of `tidebook run` that concern the gateway, and the options that they give."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tidebook.app.cli.flags import option
from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.app.config.gateway import Tls
    from tidebook.app.config.workloads import Config
    from tidebook.app.service.gateway_wiring import GatewayOptions


@dataclass(frozen=True)
class GatewayFlags:
    """Each field is a flag. One that is given wins over its key in tidebook.yaml."""

    gateway_listen: Annotated[str, option("HOST:PORT", "The gateway's address in a cluster.")] = "127.0.0.1:8000"
    peer_listen: Annotated[
        str | None, option("HOST:PORT", "Where other gateways reach this one, to keep container-concurrency together.")
    ] = None
    proxy: Annotated[
        Literal["builtin", "haproxy"] | None, Option(help="What moves the gateway's bytes. builtin, unless given.")
    ] = None
    haproxy_folder: Annotated[
        Path | None, option("FOLDER", "Start no HAProxy, but control the one that runs from this folder.")
    ] = None
    tls_listen: Annotated[str | None, option("HOST:PORT", "Where the gateway also serves TLS.")] = None
    tls_certificate: Annotated[Path | None, option("FILE", "Its certificate and chain, as PEM.")] = None
    tls_key: Annotated[Path | None, option("FILE", "Its key, unless the certificate's file has it.")] = None
    access_log: Annotated[bool, Option("--access-log", help="Have HAProxy log each request.")] = False

    def options(self, config: "Config | None") -> "GatewayOptions":
        """`config` is the tidebook.yaml of local workloads, and None in a cluster."""
        from tidebook.app.config.address import Address
        from tidebook.app.config.gateway import ProxySettings, needs_haproxy
        from tidebook.app.service.gateway_wiring import GatewayOptions

        in_file = config.proxy if config else ProxySettings()
        proxy = ProxySettings(
            self.proxy or in_file.name, self._tls() or in_file.tls, self.access_log or in_file.access_log
        )
        if proxy.name == "builtin":
            if self.haproxy_folder:
                raise BadInput("--haproxy-folder needs --proxy haproxy.")
            if proxy.tls or proxy.access_log:
                raise needs_haproxy(f"The gateway is asked for {'TLS' if proxy.tls else 'an access log'}")
            if config:
                config.refuse_h2c()
        peer_address = Address("127.0.0.1", 0) if config else None
        return GatewayOptions(
            address=config.listen if config else Address.parse("--gateway-listen", self.gateway_listen),
            peer_address=Address.parse("--peer-listen", self.peer_listen) if self.peer_listen else peer_address,
            proxy=proxy,
            haproxy_folder=self.haproxy_folder and self.haproxy_folder.absolute(),
            state_folder=config.state_folder if config else None,
        )

    def _tls(self) -> "Tls | None":
        from tidebook.app.config.address import Address
        from tidebook.app.config.gateway import Tls
        from tidebook.infra.haproxy.tls import TlsFiles

        if not (self.tls_listen or self.tls_certificate or self.tls_key):
            return None
        if not (self.tls_listen and self.tls_certificate):
            raise BadInput("TLS needs --tls-listen and --tls-certificate, and --tls-key unless that file has the key.")
        files = TlsFiles(self.tls_certificate, self.tls_key or self.tls_certificate)
        return Tls(Address.parse("--tls-listen", self.tls_listen), files)
