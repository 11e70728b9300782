"""The server's end of the lines: it admits sites, passes requests on, and waits for the answers.

A site opens one gRPC stream. It greets, is told of the run, and says when it is ready. From then on it only
answers, one request at a time.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from cryptography import x509

from fedsnn.errors import UsageError
from fedsnn.monitoring.logs import log, public_log
from fedsnn.sites import messages
from fedsnn.sites.certificates import holder
from fedsnn.sites.invitations import ServerFolder

POLL_SECONDS = 0.25  # between looks at the list of sites, and at whether the run should stop
MOST_STREAMS = 3  # of one site: a dead one may linger beside its successor


@dataclass(eq=False)
class _Request:
    data: bytes
    answer: bytes | None = None


@dataclass
class Line:
    """One site as the server sees it. The bytes are those of all messages, greetings and repeats included."""

    streams: list[grpc.ServicerContext] = field(default_factory=list)
    active: grpc.ServicerContext | None = None  # the stream that gets its requests
    is_ready: bool = False
    has_timed_out: bool = False  # whether it has let a round wait in vain, and has not been heard of since
    request: _Request | None = None
    sent_bytes: int = 0
    received_bytes: int = 0


class Hub:
    """The gRPC server of one run. `welcomes` has what each site is told, and `limit` bounds an answer."""

    def __init__(self, folder: ServerFolder, listen: str, welcomes: Mapping[str, bytes], limit: int) -> None:
        self._folder, self._welcomes, self._limit = folder, welcomes, limit
        self.lines = {name: Line() for name in welcomes}
        self._change = threading.Condition()
        options = [
            *messages.KEEPALIVE,
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", limit),
        ]
        self._threads = ThreadPoolExecutor((MOST_STREAMS + 1) * len(welcomes) + 8)
        methods = {messages.METHOD: grpc.stream_stream_rpc_method_handler(self._talk)}
        service = grpc.method_handlers_generic_handler(messages.SERVICE, methods)
        self._server = grpc.server(self._threads, [service], options=options)
        authority = folder.authority()
        own = authority.for_server()
        credentials = grpc.ssl_server_credentials(
            [(own.key_pem, own.certificate_pem)], authority.certificate_pem, require_client_auth=True
        )
        try:
            self._server.add_secure_port(listen, credentials)
        except RuntimeError as error:
            raise UsageError(
                f"Cannot listen on {listen}: the port is in use, or that is not an address of this machine. "
                "Behind a router, set federation.listen=0.0.0.0:PORT."
            ) from error
        self._server.start()

    def close(self) -> None:
        """Hang up on every site."""
        self._server.stop(grace=None).wait()
        self._threads.shutdown()

    def invited(self) -> list[str]:
        """The run's sites that have not been revoked."""
        return [name for name in self._folder.sites() if name in self.lines]

    def wait(self, is_done: Callable[[], bool], check: Callable[[], None]) -> None:
        """Wait until `is_done`. `check` is called now and then, and may raise."""
        with self._change:
            while not self._change.wait_for(is_done, POLL_SECONDS):
                check()

    def ask(
        self, requests: Mapping[str, bytes], seconds: float, least: int, check: Callable[[], None]
    ) -> dict[str, bytes]:
        """The answers of these sites: of all, or of those that have answered after so many `seconds`.

        With fewer than `least` answers it waits on, unless too few sites are left to give them. It does
        not wait a second time for a site that stays away.
        """
        asked, deadline = (
            {name: _Request(data) for name, data in requests.items()},
            time.monotonic() + seconds,
        )
        invited, has_said = set(requests), False

        def missing() -> list[str]:
            return [name for name, request in asked.items() if request.answer is None and name in invited]

        def is_done() -> bool:
            answers = sum(request.answer is not None for request in asked.values())
            is_late = time.monotonic() >= deadline or all(
                self.lines[name].has_timed_out for name in missing()
            )
            return not missing() or (is_late and answers >= least)

        def poll() -> None:
            nonlocal has_said
            check()
            invited.intersection_update(self._folder.sites())
            if time.monotonic() >= deadline and not has_said and not is_done():
                has_said = True
                log.warning(f"The round cannot end yet, and waits for {', '.join(missing())}.")

        self._post(asked)
        try:
            self.wait(is_done, poll)
        finally:
            with self._change:
                for name in missing():
                    self.lines[name].has_timed_out = True
                self._post(dict.fromkeys(asked))
        return {name: request.answer for name, request in asked.items() if request.answer is not None}

    def reset_timeouts(self) -> None:
        """Wait once more for every site."""
        for line in self.lines.values():
            line.has_timed_out = False

    def _post(self, requests: Mapping[str, _Request | None]) -> None:
        with self._change:
            for name, request in requests.items():
                self.lines[name].request = request
            self._change.notify_all()

    # Each stream has a thread of its own for what follows.

    def _talk(self, incoming: Iterator[bytes], stream: grpc.ServicerContext) -> Iterator[bytes]:
        (certificate,) = stream.auth_context()["x509_pem_cert"]
        name, serial = holder(x509.load_pem_x509_certificate(certificate))
        self._require_invited(name, serial, stream)
        line = self.lines[name]
        with self._change:
            line.streams.append(stream)
            for old in line.streams[:-MOST_STREAMS]:
                old.cancel()
        stream.add_callback(lambda: self._forget(name, stream))
        try:
            self._require_greeting(name, self._take(line, incoming), stream)
            yield self._give(line, self._welcomes[name])
            self._take(line, incoming)
            with self._change:
                line.active, line.is_ready, line.has_timed_out = stream, True, False
                self._show(f"{name} has joined.")
            while request := self._next_request(name, serial, stream):
                yield self._give(line, request.data)
                self._hand_in(name, request, self._take(line, incoming))
        except (StopIteration, grpc.RpcError):
            if line.request and line.active in (stream, None):
                log.info(f"The answer of {name} was cut off, or was larger than {self._limit:,} bytes.")

    def _require_invited(self, name: str, serial: str, stream: grpc.ServicerContext) -> None:
        if self._folder.sites().get(name) != serial:
            _refuse(stream, name, "its invitation has been revoked")
        if name not in self.lines:
            _refuse(stream, name, "it was invited after this run began")

    def _require_greeting(self, name: str, greeting: bytes, stream: grpc.ServicerContext) -> None:
        if not greeting.startswith(messages.greeting("")):
            _refuse(stream, name, "it runs another version of fedsnn")
        if greeting != messages.greeting(name):
            _refuse(stream, name, "it claims another name than that in its certificate")

    def _next_request(self, name: str, serial: str, stream: grpc.ServicerContext) -> _Request | None:
        """Wait for the next request to this site. Returns None once the site has gone."""
        line = self.lines[name]

        def is_due() -> bool:
            return line.active is not stream or bool(line.request and line.request.answer is None)

        while True:
            with self._change:
                self._change.wait_for(is_due, 4 * POLL_SECONDS)
                active, request = line.active, line.request
            if not stream.is_active():
                return None
            if active is not stream:
                _refuse(stream, name, "another process has joined with the same invitation")
            self._require_invited(name, serial, stream)
            if request and request.answer is None:
                return request

    def _hand_in(self, name: str, request: _Request, answer: bytes) -> None:
        with self._change:
            self.lines[name].has_timed_out = False
            if self.lines[name].request is not request:
                log.warning(f"The answer of {name} came too late for its round, and is not used.")
            elif request.answer is None:
                request.answer = answer
                self._change.notify_all()

    def _take(self, line: Line, incoming: Iterator[bytes]) -> bytes:
        data = next(incoming)
        with self._change:
            line.received_bytes += len(data)
        return data

    def _give(self, line: Line, data: bytes) -> bytes:
        with self._change:
            line.sent_bytes += len(data)
        return data

    def _forget(self, name: str, stream: grpc.ServicerContext) -> None:
        line = self.lines[name]
        with self._change:
            line.streams.remove(stream)
            if line.active is stream:
                line.active, line.is_ready = None, False
                self._show(f"{name} has left.")

    def _show(self, event: str) -> None:
        connected = [name for name, line in self.lines.items() if line.is_ready]
        names = f": {', '.join(connected)}" if connected else ""
        public_log.info(f"{event} {len(connected)} of {len(self.lines)} sites are connected{names}.")
        self._change.notify_all()


def _refuse(stream: grpc.ServicerContext, name: str, reason: str) -> None:
    public_log.warning(f"{name} is refused: {reason}.")
    stream.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
