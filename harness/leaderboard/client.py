"""The leaderboard's HTTP API, under the identity that popcorn-cli registered."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import yaml
from pydantic import TypeAdapter

from harness.errors import UsageError
from harness.files import content_hash
from harness.leaderboard.answer import plain_text
from harness.leaderboard.public import LiveBoard, RankedEntry
from harness.leaderboard.submissions import Listed, Owner, Submission

DEFAULT_URL = "https://site--bot--dxfjds728w5v.code.run"
_REGISTER = "Run `popcorn-cli register discord` or `popcorn-cli register github`."
_RATE_LIMIT = re.compile(r"Rate limit exceeded: \d+/(\d+) .*Try again in (\d+)s")
# The server gives these refusals the status of an error of its own.
_REFUSAL = re.compile(r"Leaderboard `.*` does not exist|Invalid GPU type|work on another stream")
PAGE = 100
RESULT_PATIENCE_S = 3600

T = TypeVar("T")


class ServerError(Exception):
    """A request that did not succeed. Its text never holds the identity."""


class RequestRefused(ServerError):
    """The server answered, and did nothing."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RateLimited(RequestRefused):
    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message, 429)
        self.seconds = seconds


class NoAnswer(ServerError):
    """No usable answer came, so the server may or may not have acted on the request."""


class NotSent(NoAnswer):
    """No connection was made, so the server never saw the request."""


class Client:
    def __init__(self, anonymous: bool = False, timeout: float = 60) -> None:
        self.url = _server_url()
        self.host = self.url.netloc.decode()
        self._identity = "" if anonymous else _read_identity()
        self.account = content_hash(f"{str(self.url).rstrip('/')} {self._identity}".encode())[:8]
        """A key for this server and identity, from which the identity cannot be told."""
        self.server_time = datetime.now(UTC)
        """The server's clock at its last answer. This machine's may be wrong."""
        # Redirects stay unfollowed: httpx would send this header on to any host.
        headers = {} if anonymous else {"X-Popcorn-Cli-Id": self._identity}
        self._http = httpx.Client(base_url=self.url, headers=headers, timeout=timeout)

    def close(self) -> None:
        self._http.close()

    def upload(self, board: str, gpu: str, mode: str, file_name: str, source: bytes) -> int:
        """Queue a file, and return its submission's id."""
        path = _path("submission", board, gpu, mode)
        answer = self._request("POST", path, files=_form(file_name, source))
        try:
            return int(answer["details"]["id"])
        except (KeyError, TypeError, ValueError):
            raise NoAnswer("the server's answer has no submission id") from None

    def profile(self, board: str, gpu: str, file_name: str, source: bytes) -> Any:
        """Have a file profiled, and return the job's result.

        Only the route that answers with server-sent events gives a profile. It sends a status
        every 15 s, and cancels the job if the connection is lost.
        """
        path, files = _path(board, gpu, "profile"), _form(file_name, source)
        deadline, event = time.monotonic() + RESULT_PATIENCE_S, ""
        with self._connected(), self._http.stream("POST", path, files=files) as response:
            if not response.is_success:
                response.read()
                raise self._error(response)
            for line in response.iter_lines():
                field, _, value = line.partition(":")
                if field == "event":
                    event = value.strip()
                elif field == "data" and event in ("result", "error"):
                    return self._result_of(event, value)
                elif time.monotonic() > deadline:
                    raise NoAnswer(f"there is no result after {RESULT_PATIENCE_S // 60} minutes")
        raise NoAnswer("the server's answer ended before the result")

    def own_submissions(self, board: str | None, offset: int = 0) -> list[Listed]:
        """Return a page of the user's submissions to one board or to all, newest first."""
        query = {"limit": PAGE, "offset": offset} | ({"leaderboard": board} if board else {})
        return self._get("user/submissions", list[Listed], "a list of submissions", params=query)

    def user_id(self, board: str) -> str | None:
        """Return the user's id in rankings, which only one of their submissions tells."""
        for newest in self.own_submissions(board)[:1]:
            return self._get(f"user/submissions/{newest.id}", Owner, "a submission").user_id
        return None

    def boards(self) -> list[LiveBoard]:
        return self._get("leaderboards", list[LiveBoard], "a list of boards")

    def gpus(self, board: str) -> list[str]:
        return self._get(_path("gpus", board), list[str], "a list of GPUs")

    def ranking(self, board: str, gpu: str) -> list[RankedEntry]:
        # In one piece: the server gives equal scores no fixed order, so pages could skip one.
        return self._get(_path("submissions", board, gpu), list[RankedEntry], "a ranking")

    def submission(self, submission_id: int) -> Submission:
        submission = self._get(f"user/submissions/{submission_id}", Submission, "a submission")
        if submission.job and submission.job.error:
            submission.job.error = self.redact(submission.job.error)
        for result in (run.result for run in submission.runs if run.result):
            result |= {k: self.redact(str(v)) for k, v in result.items() if k.endswith(".error")}
        return submission

    def _get(self, path: str, kind: type[T], noun: str, **arguments: Any) -> T:
        """Return the fields of an answer that `kind` declares. The rest is dropped unread."""
        answer = self._request("GET", path, **arguments)
        try:
            return TypeAdapter(kind).validate_python(answer)
        except ValueError:  # Its message would quote the answer.
            raise NoAnswer(f"the server's answer is not {noun}") from None

    def _result_of(self, event: str, data: str) -> Any:
        try:
            body = json.loads(data)
            if event == "result":
                return body["results"][0]
            status, detail = int(body.get("status_code", 500)), str(body["detail"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise NoAnswer("the server's answer cannot be read") from None
        raise self._error(httpx.Response(status, json={"detail": plain_text(detail)}))

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            reason = self.redact(str(error))
            raise NotSent(f"cannot connect to {self.url.host}: {reason}") from None
        except httpx.RequestError as error:
            raise NoAnswer(f"the connection was lost ({type(error).__name__})") from None

    def _request(self, method: str, path: str, **arguments: Any) -> Any:
        with self._connected():
            response = self._http.request(method, path, **arguments)
        self.server_time = datetime.now(UTC)
        with suppress(ValueError):
            self.server_time = parsedate_to_datetime(response.headers.get("Date", ""))
        if not response.is_success:
            raise self._error(response)
        try:
            return response.json()
        except ValueError:
            raise NoAnswer("the server's answer is not JSON") from None

    def _error(self, response: httpx.Response) -> Exception:
        status = response.status_code
        if status == 401 and self._identity:
            return UsageError(f"the server does not know your identity. {_REGISTER}")
        if 300 <= status < 400:
            return UsageError(
                f"{self.url.host} answers with a redirect, which Kettle does not follow with your "
                "identity. Set POPCORN_API_URL to the server's own address."
            )
        try:
            body = response.json()
            detail = str(body.get("detail") or body["message"])
        except (ValueError, AttributeError, KeyError):
            detail = response.reason_phrase
        message = f"{self.redact(detail)[:2000]} (HTTP {status})"
        if (status >= 500 and not _REFUSAL.search(detail)) or status == 408:
            return NoAnswer(message)
        if limit := _RATE_LIMIT.search(detail):
            if int(limit[1]) == 0:
                return RequestRefused(f"the board takes no uploads in this mode: {message}", status)
            # The server rounds the wait down.
            return RateLimited(message, int(limit[2]) + 1)
        return RateLimited(message, 60) if status == 429 else RequestRefused(message, status)

    def redact(self, text: str) -> str:
        """The server's text without control characters, and without the identity."""
        text = plain_text(text)
        return text.replace(self._identity, "<identity>") if self._identity else text


def _path(*parts: str) -> str:
    return "/".join(quote(part, safe="") for part in parts)


def _form(file_name: str, source: bytes) -> dict[str, tuple[str, bytes]]:
    return {"file": (file_name.encode(errors="replace").decode(), source)}


def _server_url() -> httpx.URL:
    error = UsageError("POPCORN_API_URL must be an address that starts with https:// or http://.")
    try:
        url = httpx.URL(os.environ.get("POPCORN_API_URL", DEFAULT_URL).strip())
    except httpx.InvalidURL:
        raise error from None
    if url.scheme not in ("https", "http") or not url.host:
        raise error
    return url


def _read_identity() -> str:
    path = Path.home() / ".popcorn.yaml"
    if not path.exists():
        raise UsageError(f"{path} does not exist. {_REGISTER}")
    try:
        identity = yaml.load(path.read_bytes(), yaml.BaseLoader)["cli_id"]
    except (yaml.YAMLError, KeyError, TypeError):
        identity = None  # The parser's own message would quote the file.
    is_usable = isinstance(identity, str) and re.fullmatch(r"[!-~]+", identity)
    if not is_usable or identity in ("null", "~"):
        raise UsageError(f"{path} has no usable `cli_id`. {_REGISTER}")
    return identity
