"""`Guard`: turns away the requests that the server must not answer, before their bodies are read."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from recurra.runtime.web.bodies import MOST_BYTES

TOO_LARGE = f"The body is over {MOST_BYTES >> 20} MB. Send the rows in several requests."
# These show nothing of the model or its data, and a browser or a probe cannot add a token.
_OPEN_PATHS = re.compile(r"/(health|docs|openapi\.json|static-offline-docs/.*)")


class Guard:
    """ASGI middleware.

    Args:
        token: The bearer token that requests need. Without one, they must be addressed to loopback.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        if refusal is None:
            await self._app(scope, receive, send)
            return
        status, detail = refusal
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        await JSONResponse({"detail": detail}, status, headers)(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another site can point its own name at loopback, and its page then counts as one of this server's.
        if not self._token and not _names_loopback(host):
            return 403, "Address the server as localhost or 127.0.0.1, or start it with a token."
        if _from_another_site(headers, host):
            return 403, "Another site's page may not call this server."
        if self._token and not _OPEN_PATHS.fullmatch(scope["path"]) and not _carries(headers, self._token):
            return 401, "Send the server's token in the header 'Authorization: Bearer TOKEN'."
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MOST_BYTES:
            return 413, TOO_LARGE
        return None


def _names_loopback(host: str) -> bool:
    name = re.sub(r":\d*$", "", host).strip("[]").lower()
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _from_another_site(headers: Headers, host: str) -> bool:
    origins = (None, f"http://{host}", f"https://{host}")
    return headers.get("origin") not in origins or headers.get("sec-fetch-site") not in (None, "none", "same-origin")


def _carries(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
