"""The process that listens."""

from __future__ import annotations

import ctypes
import gc
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from streambnc_connectors.errors import RunError

_SECONDS_TO_FINISH = 10
# Longer than a load balancer's usual minute, so that it never sends on a connection that is being closed.
_IDLE_SECONDS = 75
# While another thread works, a request waits this long for the interpreter after each system call.
_SWITCH_SECONDS = 0.0005
_M_MMAP_THRESHOLD, _PR_SET_THP_DISABLE = -3, 41


def spare_memory() -> None:
    """For many models, whose arrays are mostly unwritten. Huge pages and a reused heap would fill them."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        if hasattr(libc, "malloc_trim"):  # glibc's
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 10)
            libc.malloc_trim(0)


def claim(host: str, port: int) -> socket.socket:
    """Take the port before the slow work. It refuses connections until `run`."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise RunError(f"cannot listen on {host}: {getattr(error, 'strerror', None) or error}") from error
    try:
        if sys.platform != "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise RunError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener


def run(app: ASGIApp, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Answer until SIGINT or SIGTERM, then finish the requests in hand."""
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    config.load()
    host, port, *_ = listener.getsockname()
    listener.listen(config.backlog)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()  # a full collection of the libraries' objects would stall every request
    server = uvicorn.Server(config)
    # uvicorn takes signals only once it runs, and raises them again when it has stopped.
    before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
