"""What a request is answered with."""

import time
import traceback
import zlib
from collections.abc import Callable

from gpuhealth.exporters.web.config import RateLimit, WebConfig
from gpuhealth.exporters.web.messages import Reply, Request, Response, encode, refusal

_SMALLEST_COMPRESSED = 1024
_COMPRESSED_PAGES = 4
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_CHALLENGE = 'WWW-Authenticate: Basic realm="gpuhealth", charset="UTF-8"\r\n'


class Responder:
    def __init__(self, report: Callable[[str, str], None]) -> None:
        self._report = report
        self._compressed: dict[str, tuple[bytes, bytes]] = {}
        self._limit = RateLimit()
        self._repaid_at = 0.0  # when every request so far will have been earned

    def over_rate(self, limit: RateLimit) -> bool:
        """Counts one request against a token bucket."""
        now = time.monotonic()
        if limit != self._limit:
            self._limit, self._repaid_at = limit, now
        if not limit.interval:
            return False
        debt = max(self._repaid_at - now, 0.0)
        if debt > (limit.burst - 1) * limit.interval:
            return True
        self._repaid_at = now + debt + limit.interval
        return False

    def refuse(self, request: Request, config: WebConfig, is_admitted: bool) -> Reply:
        if not is_admitted:
            return encode(refusal(401), request, config.headers + _CHALLENGE)
        return encode(refusal(405), request, config.headers + "Allow: GET, HEAD\r\n")

    def reply(self, request: Request, config: WebConfig, make: Callable[[], Response]) -> Reply:
        try:
            return self._page(request, config.headers, make())
        except Exception:
            self._report("handler", f"A request could not be answered.\n{traceback.format_exc()}")
            return encode(refusal(500), request, config.headers)

    def _page(self, request: Request, headers: str, response: Response) -> Reply:
        headers += "Vary: Accept-Encoding\r\n"
        if request.accepts_gzip and len(response.body) >= _SMALLEST_COMPRESSED:
            response = response._replace(body=self._compress(request.path, response.body))
            headers += "Content-Encoding: gzip\r\n"
        return encode(response, request, headers)

    def _compress(self, path: str, body: bytes) -> bytes:
        cached = self._compressed.pop(path, None)
        if cached is None or cached[0] is not body:
            compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_FORMAT)
            cached = body, compressor.compress(body) + compressor.flush()
        self._compressed[path] = cached
        if len(self._compressed) > _COMPRESSED_PAGES:
            del self._compressed[next(iter(self._compressed))]
        return cached[1]
