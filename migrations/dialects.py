"""What Postgres and SQLite spell differently, so that each view is written once."""

from sqlalchemy import Connection


def dated(row: str) -> str:
    """Leaves out an event that a wrong clock has dated."""
    return f"""NOT EXISTS (SELECT 1 FROM misdated m WHERE m.workload = {row}.workload
                AND {row}.seq BETWEEN m.first_seq AND m.last_seq AND {row}.at > m.since)"""


class Postgres:
    """Parsing JSON takes ten times as long as finding a field in it, so that is kept for free text.

    Payloads have no blanks, and their numbers and codes come before any map whose keys could look like a field.
    """

    now = "CAST(extract(epoch FROM now()) AS double precision)"
    greatest = "greatest"

    def put_view(self, name: str, query: str) -> list[str]:
        # Dropping it would drop what has been granted on it.
        return [f"CREATE OR REPLACE VIEW {name} AS {query}"]

    def text(self, row: str, field: str) -> str:
        return f"(CAST({row}payload AS json) ->> '{field}')"

    def code(self, row: str, field: str) -> str:
        return f"""nullif(split_part(split_part({row}payload, '"{field}":"', 2), '"', 1), '')"""

    def scalar(self, row: str, field: str) -> str:
        return f"""nullif(rtrim(split_part(split_part({row}payload, '"{field}":', 2), ',', 1), '}}'), '')"""

    def answered(self, row: str) -> str:
        """The version of the command that a result is for."""
        return f"CAST(CAST({row}payload AS json) -> 'fence' ->> 1 AS bigint)"

    def join_first(self, name: str, conditions: str) -> str:
        """Joins the first event `l` of the workload of `e` that meets the conditions, which end with their order."""
        found = f"SELECT l.* FROM events l WHERE l.workload = e.workload AND {dated('l')} AND {conditions} LIMIT 1"
        return f"LEFT JOIN LATERAL ({found}) {name} ON TRUE"

    def time(self, seconds: str) -> str:
        return f"to_timestamp({seconds})"

    def hour(self, seconds: str) -> str:
        return f"to_timestamp(floor({seconds} / 3600) * 3600)"

    def span(self, seconds: str) -> str:
        return f"(round(({seconds}) * 1000) / 1000)"

    def flag(self, row: str, field: str) -> str:
        return f"CAST({self.scalar(row, field)} AS boolean)"

    def integer(self, row: str, field: str) -> str:
        return f"CAST({self.scalar(row, field)} AS integer)"

    def real(self, row: str, field: str) -> str:
        return f"CAST({self.scalar(row, field)} AS double precision)"


class Sqlite(Postgres):
    now = "((julianday('now') - 2440587.5) * 86400)"
    greatest = "max"

    def put_view(self, name: str, query: str) -> list[str]:
        return [f"DROP VIEW IF EXISTS {name}", f"CREATE VIEW {name} AS {query}"]

    def text(self, row: str, field: str) -> str:
        return f"json_extract({row}payload, '$.{field}')"

    scalar = text

    def code(self, row: str, field: str) -> str:
        return f"nullif({self.text(row, field)}, '')"

    def answered(self, row: str) -> str:
        return self.text(row, "fence[1]")

    def join_first(self, name: str, conditions: str) -> str:
        found = f"SELECT l.rowid FROM events l WHERE l.workload = e.workload AND {dated('l')} AND {conditions} LIMIT 1"
        return f"LEFT JOIN events {name} ON {name}.rowid = ({found})"

    def time(self, seconds: str) -> str:
        # As datetime() writes it, so that the two compare.
        return f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"

    def hour(self, seconds: str) -> str:
        return self.time(f"CAST({seconds} / 3600 AS integer) * 3600")


def dialect_of(connection: Connection) -> Postgres:
    return Sqlite() if connection.dialect.name == "sqlite" else Postgres()
