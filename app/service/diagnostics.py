"""Sets up the lines that a process writes to stderr, which are not the event log."""

import logging
import sys

import structlog


class _FromLibraries(logging.Handler):
    """Writes what libraries log in the same form as Tidebook's own lines. Python would write it as plain text."""

    def emit(self, record: logging.LogRecord) -> None:
        write = structlog.get_logger().error if record.levelno >= logging.ERROR else structlog.get_logger().warning
        write(record.getMessage(), library=record.name, exc_info=record.exc_info)


def configure_logging(as_json: bool) -> None:
    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    if as_json:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        processors.append(
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback)
        )
    logger = logging.getLogger("tidebook")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)
    structlog.configure(processors=processors, logger_factory=lambda *_: logger)
    logging.lastResort = _FromLibraries(logging.WARNING)
    # A line that cannot be written, as on a full disk, is dropped, so that the work it describes does not fail.
    logging.raiseExceptions = False
    # These libraries log every retry and every caller that hangs up. The roles log an outage once.
    for name in ("aiokafka", "aiohttp", "psycopg", "sqlalchemy"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
