"""Starts the server, and stops it cleanly."""

import gc
import ipaddress
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn

from recurra.errors import InputError
from recurra.runtime.service.feeds import Settings
from recurra.runtime.service.service import Service, alone_with
from recurra.runtime.web.app import make_app

_GRACE = 10  # seconds for the requests that are under way when it is told to stop


class Address(NamedTuple):
    """Where to listen, as `socket.getaddrinfo` gives it."""

    family: socket.AddressFamily
    place: tuple


def checked_address(host: str, port: int, token: str | None) -> Address:
    """The address of a host, unless others could reach it and there is no token."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"There is no address '{host}'. Give one of this machine's, such as 127.0.0.1.") from None
    family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not token and not ipaddress.ip_address(place[0]).is_loopback:
        raise InputError(
            f"Other machines could reach {host}, so the server needs a token. Set RECURRA_TOKEN to a long random "
            "secret, or leave out --host."
        )
    return Address(family, place)


def run(
    model: Any,
    address: Address,
    token: str | None,
    state: Path | None,
    history: object,
    settings: Settings,
    note: Callable[[str], None],
) -> None:
    """Serve a model until SIGTERM or Ctrl-C. A model that cannot stream still answers /predict."""
    with alone_with(state):
        service = Service(model, state)
        streamless = None
        try:
            service.start(history, settings=settings)
        except InputError as error:
            if state or history or settings:
                raise
            streamless = str(error)
            note(f"Only /predict will be answered. {error}")
        service.record()  # or the first request would wait for the whole state to be written
        config = uvicorn.Config(
            make_app(service, token, streamless),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, which must not end the process before it is closed.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        gc.freeze()  # or each full collection would go through all of PyTorch and pandas, while requests wait
        with _listening(address) as listener:
            host, port = listener.getsockname()[:2]
            note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}, with its docs at /docs.")
            if state is None and streamless is None:
                note("Observations are lost when it stops. To keep them, give --state FILE.")
            try:
                server.run([listener])
            finally:
                service.close()


def _listening(address: Address) -> socket.socket:
    try:
        listener = socket.create_server(address.place, family=address.family)
    except OSError as error:
        host, port = address.place[:2]
        raise InputError(f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
