"""A worker process: it reads questions from stdin and writes answers to stdout, until its parent closes the pipe."""

import gc
import os
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress
from functools import cache

from msgspec import DecodeError, json, msgpack

from tidebook.app.web import answers, openapi, queries
from tidebook.app.web.scoped_reader import ScopedReader, Unreviewed
from tidebook.app.web.worker_pool import (
    ANSWER_HEADER,
    HEAVY_LIMIT_S,
    QUESTION_HEADER,
    UNREVIEWED,
    ApiAnswer,
    Question,
    refusal,
)
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.runtime.plugins import load_policies
from tidebook.infra.store.database import Database
from tidebook.infra.store.packing import Damaged

MAX_MEMORY = 2 * 2**30


def answer(question: Question) -> ApiAnswer:
    if question.name == "openapi":
        return ApiAnswer(200, json.encode(openapi.document()))
    try:
        database = _open(question.db)
    except (BadInput, Unavailable) as error:
        return refusal(503, str(error))
    function = getattr(answers, question.name)
    try:
        query = queries.read(question.query, queries.query_type(function))
        with database.read() as connection:
            context = answers.Context(ScopedReader(connection, question.visible), question.subject, time.time())
            return ApiAnswer(200, json.encode(function(context, query)))
    except Unreviewed as error:
        return ApiAnswer(UNREVIEWED, json.encode(error.areas))
    except BadInput as error:
        return refusal(404 if isinstance(error, answers.NotFound) else 400, str(error))
    except Unavailable as error:
        return refusal(503, str(error))
    except (DecodeError, Damaged) as error:
        return refusal(500, f"A record in {database.name} is damaged ({error}). `tidebook replay` names it.")
    except MemoryError:
        return refusal(422, "That takes too much memory. Ask about a shorter range, or use the CLI.")
    except Exception as error:
        traceback.print_exc()
        return refusal(500, f"Tidebook failed to answer ({type(error).__name__}). Its stderr has the cause.")


@cache
def _open(url: str) -> Database:
    database = Database(url)
    try:
        database.check()
    except (BadInput, Unavailable):
        database.close()
        raise
    return database


def main() -> None:
    # Traffic and decisions come first. The priority is only a little lower, as people ask most when things are busy.
    os.nice(5)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    questions = sys.stdin.buffer
    # Answers get a copy of stdout, and stdout goes to stderr, so that what a plug-in prints cannot corrupt an answer.
    out = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    load_policies()
    gc.freeze()
    while header := questions.read(QUESTION_HEADER.size):
        # The parent kills a worker that takes too long. The alarm does it if the parent has been killed itself.
        signal.alarm(HEAVY_LIMIT_S + 10)
        (length,) = QUESTION_HEADER.unpack(header)
        status, body = answer(msgpack.decode(questions.read(length), type=Question))
        signal.alarm(0)
        unsent = memoryview(ANSWER_HEADER.pack(status, len(body)) + body)
        while unsent:
            unsent = unsent[out.write(unsent) :]


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
