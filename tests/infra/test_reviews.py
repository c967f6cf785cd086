"""What is remembered of the API server's reviews. tests/kubernetes/test_teams.py has the reviews themselves."""

import asyncio

import pytest

from tidebook.infra.kubernetes.reviews import NO_S, YES_S, Answers
from tidebook.infra.runtime.outage import Unavailable


class Server:
    def __init__(self, most=100):
        self.now, self.asked, self.answer, self.takes_s = 0.0, 0, True, 0.0
        self.answers = Answers(most, lambda: self.now)

    async def _review(self):
        self.asked += 1
        await asyncio.sleep(0)
        self.now += self.takes_s
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def get(self, key="ada"):
        return self.answers.get(key, self._review)


async def test_a_yes_ages_from_when_it_was_asked_for():
    server = Server()
    server.takes_s = YES_S - 1
    await server.get()
    server.answer = False

    assert await server.get()
    server.now += 1
    assert not await server.get()


async def test_the_noes_of_one_list_run_out_a_few_at_a_time():
    server = Server(most=1000)
    server.answer = False
    renewed = []
    for second in range(0, NO_S + 1, 2):
        server.now, server.asked = second, 0
        for namespace in range(600):
            await server.get(namespace)
        renewed.append(server.asked)

    assert sum(renewed[1:]) == renewed[0] == 600
    assert max(renewed[1:]) < 120


async def test_an_old_yes_does_not_stand_in_for_a_failure_and_the_failure_is_not_kept():
    server = Server()
    await server.get()
    server.now, server.answer = YES_S, Unavailable("The API", "away")

    with pytest.raises(Unavailable):
        await server.get()
    server.answer = True
    assert await server.get()


async def test_callers_share_a_request_that_outlasts_the_first_of_them():
    server = Server()
    first, *others = (asyncio.create_task(server.get()) for _ in range(3))
    await asyncio.sleep(0)
    first.cancel()

    assert (await asyncio.gather(*others), server.asked) == ([True, True], 1)


async def test_only_so_many_wait_and_only_the_latest_are_kept():
    server = Server(most=10)

    answers = await asyncio.gather(*map(server.get, range(300)), return_exceptions=True)

    assert [type(answer) for answer in answers] == [bool] * 256 + [Unavailable] * 44
    await server.get(255)
    assert server.asked == 256
    await server.get(245)
    assert server.asked == 257
