"""Passes one HTTP request or WebSocket to one pod, streaming both ways (RFC 9110, section 7.6)."""

import asyncio
import math
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from tidebook.infra.http.caller import Request
from tidebook.infra.http.messages import Body, Framing, Malformed, MessageHead, Truncated, chunk, read_answer_head
from tidebook.infra.http.pods import PodConnection, PodConnections
from tidebook.infra.platform.traffic import PodTraffic

PROXY_HEADER = "K-Proxy-Request"
PROBE_HEADER = "K-Network-Probe"
# On a request from one gateway to another, it names the workload.
ROUTE_HEADER = "Tidebook-Route"
# On the peer port, a request with this header asks for that gateway's report.
REPORT_HEADER = "Tidebook-Peer-Report"
ACTIVATOR = "activator"
# Bodies up to this size are held, so that the request can be tried on another pod.
BUFFERED_BYTES = 64 * 1024
# How long a silent pod keeps the slot of a caller that has left, if the workload has no start timeout.
ABANDONED_S = 300.0
# An answer whose caller has left is read and discarded up to these limits. Then the pod's connection is reset.
UNHEARD_S = 1.0
UNHEARD_BYTES = 2**20
# How long a pod may take to close a WebSocket after its caller, or to read more of a body that it has answered.
CLOSING_S = 30.0

_IDEMPOTENT = (b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE")
_BODILESS = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
# The gateway answers `Expect` itself, since it cannot know whether the pod would. It rewrites the others.
_REPLACED = frozenset(
    name.lower().encode() for name in ("Expect", "Host", "X-Forwarded-For", PROXY_HEADER, ROUTE_HEADER, REPORT_HEADER)
)
_MARK = f"{PROXY_HEADER}: {ACTIVATOR}\r\n".encode()


class Timeouts(NamedTuple):
    """Seconds, or 0 for no limit."""

    # For the answer's head. Time in which the pod takes in the request's body, or waits for it, does not count.
    start: float = 0.0
    # Between any two parts of the exchange, once the answer has begun.
    idle: float = 0.0
    whole: float = 0.0


class PodBroke(Exception):
    """The pod took the request and gave no whole answer. The message is written to follow the pod's name."""


class PodTimedOut(Exception):
    """The pod ran out of time. The message is written to follow the pod's name."""


class Exchange:
    """A request on its way to a pod. After PodUnreachable it can be sent to another."""

    def __init__(self, request: Request, pods: PodConnections, from_peer: bool = False) -> None:
        """`from_peer` says that another gateway has passed it on, and has added the caller's address."""
        self.request = request
        self._from_peer = from_peer
        self._pods = pods
        # Whether it is safe to send again after PodBroke.
        self.repeatable = False
        # Whether the last pod used up its time without beginning an answer, even if the caller had left by then.
        self.unanswered = False
        self._held_body = b""

    async def hold_body(self) -> None:
        """Reads a small body whole and the start of a large one, so that a caller who sends none takes no slot.

        A chunked body is not waited for, since it may be a dialogue in which the pod speaks first. Raises Malformed.
        """
        body = self.request.body
        if not isinstance(body.length, int):
            return
        parts = [await self.request.read()] if body.length else []
        while body.length <= BUFFERED_BYTES and not body.done:
            parts.append(await self.request.read())
        self._held_body = b"".join(parts)
        self.repeatable = body.length <= BUFFERED_BYTES and self.request.head.method in _IDEMPOTENT

    async def send(self, address: str, timeouts: Timeouts, traffic: PodTraffic) -> None:
        """Returns, or is cancelled, only when the pod is done with it. Raises PodUnreachable, PodBroke or PodTimedOut.

        It keeps `traffic` up to date meanwhile.
        """
        pod = await self._pods.connect(address)
        await self._make(_Attempt(self.request, pod, self._pods, timeouts, traffic), address)

    async def pass_to(self, address: str, workload: str) -> None:
        """Sends it to another gateway, which applies the timeouts. Raises PodUnreachable or PodBroke."""
        peer = await self._pods.connect(address)
        attempt = _Attempt(self.request, peer, self._pods, Timeouts(), PodTraffic(), waits_for_pod=False)
        await self._make(attempt, address, f"{ROUTE_HEADER}: {workload}\r\n".encode())

    async def _make(self, attempt: "_Attempt", address: str, fields: bytes = b"") -> None:
        try:
            await attempt.run(_head_for_pod(self.request, address, self._from_peer, fields) + self._held_body)
        except Truncated:
            if attempt.passed_on_half_close:
                # The pod stopped because the caller did, as at the end of every stream of events. Nothing broke.
                return
            self.repeatable = self.repeatable and not self.request.begun
            what = "broke off its answer" if self.request.begun else "closed the connection without an answer"
            raise PodBroke(what) from None
        except Malformed as fault:
            self.repeatable = False
            raise PodBroke(f"gave an answer that cannot be passed on: {fault}") from None
        finally:
            self.unanswered = attempt.unanswered


def _is_websocket(request: Request) -> bool:
    """No other upgrade is passed on: requests inside an HTTP/2 tunnel would be neither counted nor limited."""
    head = request.head
    if head.tokens(b"upgrade") != [b"websocket"] or b"upgrade" not in head.tokens(b"connection"):
        return False
    return (head.method, head.version, request.body.length) == (b"GET", "1.1", 0)


def _body_may_follow(request: Request, answer: MessageHead) -> bool:
    """A careless server sends a body where none may be, which would be taken for its answer to the next request."""
    if answer.status in _BODILESS:
        return bool(answer.values(b"transfer-encoding")) or answer.values(b"content-length") not in ([], [b"0"])
    return request.head.method == b"HEAD"


def _head_for_pod(request: Request, address: str, from_peer: bool, fields: bytes) -> bytes:
    head = request.head
    host = request.host or address.encode()
    callers = head.values(b"x-forwarded-for")
    if not from_peer:
        callers = [*callers, (request.caller.address or "unknown").encode()]
    lines = [
        b"%b %b HTTP/1.1\r\nHost: %b\r\n" % (head.method, request.target, host),
        head.end_to_end(without=_REPLACED),
        _MARK,
        b"X-Forwarded-For: %b\r\n" % b", ".join(callers),
        fields,
    ]
    if not head.values(b"x-forwarded-host"):
        lines.append(b"X-Forwarded-Host: %b\r\n" % host)
    if not head.values(b"x-forwarded-proto"):
        lines.append(b"X-Forwarded-Proto: http\r\n")
    if request.body.length is Framing.CHUNKED:
        lines.append(b"Transfer-Encoding: chunked\r\n")
    if b"trailers" in head.tokens(b"te") and head.version == "1.1":
        lines.append(b"TE: trailers\r\nConnection: TE\r\n")
    if _is_websocket(request):
        lines.append(b"Upgrade: websocket\r\nConnection: Upgrade\r\n")
    return b"".join([*lines, b"\r\n"])


class _Attempt:
    """One attempt to pass on a request and its answer, over one connection to a pod."""

    def __init__(
        self,
        request: Request,
        pod: PodConnection,
        pods: PodConnections,
        timeouts: Timeouts,
        traffic: PodTraffic,
        waits_for_pod: bool = True,
    ) -> None:
        """Without `waits_for_pod`, the connection is reset as soon as the caller leaves."""
        self._waits_for_pod = waits_for_pod
        self._request = request
        self._pod = pod
        self._pods = pods
        self._timeouts = timeouts
        self._traffic = traffic
        self._now = asyncio.get_running_loop().time
        self._ends_at = self._now() + (timeouts.whole or math.inf)
        self._timer = asyncio.timeout(None)
        self._upload: asyncio.Task[None] | None = None
        # The answer's body, once its head has come.
        self._body: Body | None = None
        self._has_caller = True
        self.passed_on_half_close = False

    @property
    def unanswered(self) -> bool:
        return self._timer.expired() and self._body is None

    async def run(self, start: bytes) -> None:
        """`start` is the request's head and the body that is held. Raises Malformed for a bad answer."""
        reusable = False
        self._traffic.callers += 1
        self._traffic.unanswered += 1
        try:
            async with self._timer:
                try:
                    reusable = await self._exchange(start)
                except asyncio.CancelledError:
                    if self._request.caller.gone and not self._timer.expired():
                        await self._wait_for_pod_to_finish()
                    raise
        except TimeoutError:
            self._stop_counting_caller()
            body = self._request.body
            closed_websocket = body.length is Framing.UNTIL_CLOSE and body.done
            if not self._request.answered and not closed_websocket:
                raise PodTimedOut(self._what_ran_out()) from None
        finally:
            if self._has_caller:
                self._traffic.callers -= 1
            if self._body is None:
                self._traffic.unanswered -= 1
            self._request.caller.on_half_close = None
            if reusable:
                self._pods.keep(self._pod)
            else:
                self._pods.close(self._pod, broken=not (self._body and self._body.done))
            if self._upload and not self._upload.done():
                self._upload.cancel()
                # It must have stopped reading from the caller before anything else does.
                await asyncio.wait([self._upload])

    async def _exchange(self, start: bytes) -> bool:
        """Returns whether the pod's connection can take another request."""
        request, pod = self._request, self._pod
        pod.write(start)
        self._note_progress()
        if not request.body.done:
            self._upload = asyncio.create_task(self._send_body())
        answer, body = await self._read_head()
        self._note_progress()
        if answer.status == HTTPStatus.SWITCHING_PROTOCOLS:
            request.switch_protocols(answer)
            self._upload = asyncio.create_task(self._send_body())
        else:
            body_start = await body.read() if body.has_arrived else b""
            request.begin(answer, body.length, body_start)
            # Once the answer has begun, the gateway cannot check whether a caller that half-closes still listens.
            # So it passes the half-close on, and the pod decides.
            request.caller.on_half_close = self._pass_on_half_close
        while not body.done:
            request.write(await body.read(), body)
            await request.caller.drain()
            self._note_progress()
        request.answered = True
        if self._upload and HTTPStatus.OK <= answer.status < HTTPStatus.MULTIPLE_CHOICES:
            # A pod may accept an upload before it has read all of it.
            self._note_progress()
            await self._upload
        sent = self._upload is None or (self._upload.done() and request.body.done)
        return sent and answer.keeps_alive and not _is_websocket(request) and not _body_may_follow(request, answer)

    async def _read_head(self) -> tuple[MessageHead, Body]:
        """Passes on any interim answers, and returns the final one."""
        request = self._request
        while (answer := await read_answer_head(self._pod)).status < HTTPStatus.OK:
            if answer.status == HTTPStatus.SWITCHING_PROTOCOLS:
                if not _is_websocket(request) or answer.tokens(b"upgrade") != [b"websocket"]:
                    raise Malformed("it switches to a protocol that was not asked for")
                break
            request.inform(answer)
            await request.caller.drain()
        length: int | Framing
        if answer.status == HTTPStatus.SWITCHING_PROTOCOLS:
            length = Framing.UNTIL_CLOSE
        elif request.head.method == b"HEAD" or answer.status in _BODILESS:
            length = 0
        else:
            length = answer.length(otherwise=Framing.UNTIL_CLOSE)
        self._body = Body(self._pod, length)
        self._pods.answered(self._pod)
        self._traffic.unanswered -= 1
        self._traffic.answers += 1
        self._traffic.given_up = 0
        return answer, self._body

    async def _send_body(self) -> None:
        request, pod, body = self._request, self._pod, self._request.body
        try:
            while not body.done and pod.writable:
                if not request.begun or request.answered:
                    # The pod is not to blame for a slow caller, whom the port watches.
                    self._set_timer(0)
                data = await request.read()
                self._note_progress()
                pod.write(chunk(data, body) if body.length is Framing.CHUNKED else data)
                await pod.drain()
        except Malformed as fault:
            if not request.caller.gone:
                request.refuse(fault)
                request.caller.transport.close()
            return
        if body.length is Framing.UNTIL_CLOSE:
            pod.half_close()
            self._ends_at = min(self._ends_at, self._now() + CLOSING_S)
        self._note_progress()
        # Closing the connection would discard what is still in our buffer.
        while pod.writable and pod.transport.get_write_buffer_size():
            await asyncio.sleep(0.01)

    def _pass_on_half_close(self) -> None:
        if self._request.body.done:
            self.passed_on_half_close = True
            self._pod.half_close()

    async def _wait_for_pod_to_finish(self) -> None:
        """Tells the pod that the caller has left. It may work on all the same, so its slot is not yet free."""
        self._stop_counting_caller()
        if not self._waits_for_pod:
            return
        if self._upload:
            self._upload.cancel()
        self._pod.half_close()
        self._pods.abandon(self._pod)
        if self._timer.when() is None:
            self._set_timer(self._timeouts.start or ABANDONED_S)
        with suppress(Malformed):
            body = self._body
            if body is None:
                _, body = await self._read_head()
            unheard = len(await body.read())
            try:
                async with asyncio.timeout(UNHEARD_S):
                    while not body.done and unheard < UNHEARD_BYTES:
                        unheard += len(await body.read())
            except TimeoutError:
                # A stream may never end. The pod learns at its next write, and is given the time to make it.
                self._pods.close(self._pod, broken=True)
                await asyncio.sleep(UNHEARD_S)

    def _stop_counting_caller(self) -> None:
        if self._has_caller:
            self._has_caller = False
            self._traffic.callers -= 1
            if self._body is None:
                self._traffic.given_up += 1

    def _note_progress(self) -> None:
        if self._request.answered:
            self._set_timer(CLOSING_S)
        else:
            self._set_timer(self._timeouts.idle if self._body else self._timeouts.start)

    def _set_timer(self, seconds: float) -> None:
        """Sets the time that may pass from now with no progress. 0 is no limit."""
        due = min(self._ends_at, self._now() + (seconds or math.inf))
        when = None if due == math.inf else due
        if when != self._timer.when() and not self._timer.expired():
            self._timer.reschedule(when)

    def _what_ran_out(self) -> str:
        if self._timer.when() == self._ends_at:
            return f"did not finish its answer within {self._timeouts.whole:g} s"
        if self._body:
            return f"sent nothing for {self._timeouts.idle:g} s"
        return f"did not begin an answer within {self._timeouts.start:g} s"
