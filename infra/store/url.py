"""The database's URL: reading what the user wrote, and showing it without its secrets."""

import re
from urllib.parse import unquote

from sqlalchemy import URL, exc, make_url

from tidebook.domain.errors import BadInput

# With these, a lost peer is noticed in seconds rather than hours. The URL can override each of them.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
    "application_name": "tidebook",
    "client_encoding": "UTF8",
}
_SEVERAL_HOSTS = re.compile(r"(?P<start>postgres[^:]*://(?:[^@/]*@)?)(?P<hosts>[^@/?]*,[^@/?]*)(?P<rest>[/?].*)?")


def parse_url(text: str) -> URL:
    """Takes a Postgres URL, an SQLite URL, or the path of an SQLite file."""
    if "://" not in text:
        return URL.create("sqlite", database=text)
    try:
        match = _SEVERAL_HOSTS.fullmatch(text)
        url = _with_several_hosts(match) if match else make_url(text)
    except (exc.ArgumentError, ValueError):
        raise BadInput("The database URL is malformed. Write postgresql://USER@HOST:PORT/NAME, or a path.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))
    if url.get_backend_name() != "sqlite":
        raise BadInput(f"The database must be postgresql:// or sqlite://, not {url.drivername}://.")
    return url.set(drivername="sqlite")


def _with_several_hosts(match: re.Match[str]) -> URL:
    """Moves libpq's list of hosts into the query, which is the only place where SQLAlchemy takes one."""
    url = make_url(match.expand(r"\g<start>\g<rest>"))
    servers = [make_url(f"postgresql://{address}") for address in match["hosts"].split(",")]
    hosts = {
        "host": ",".join(server.host or "" for server in servers),
        "port": ",".join(str(server.port or 5432) for server in servers),
    }
    return url.set(query={"target_session_attrs": "read-write"} | dict(url.query) | hosts)


def shown_name(url: URL) -> str:
    """The name for messages. It leaves out the password and the query's options, which can hold one too."""
    if url.drivername == "sqlite":
        return str(url.database)
    hosts = {key: value for key, value in url.query.items() if key in ("host", "port")}
    return unquote(url.set(drivername="postgresql", query=hosts).render_as_string())
