"""A loopback leaderboard with the routes, answers and errors of GPU MODE's server."""

import base64
import json
import threading
from collections import deque
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from harness.cases import format_spec
from harness.problems import find_problem

IDENTITY = "0b7e5c1a-made-up-identity"
GEMM = find_problem("amd-mxfp4-mm")
MEANS_NS = [4000.25, 16000.0, 8000.0, 8000.0, 32000.0, 2000.0]


def stage(mode, passed=True, secret=False, result=None):
    """One run. The server stores cases as JSONB, which loses the order of their keys."""
    if result is None:
        result = {"check": "pass" if passed else "fail"}
        prefix, cases = ("test", GEMM.tests) if mode == "test" else ("benchmark", GEMM.benchmarks)
        result[f"{prefix}-count"] = str(len(cases))
        for index, case in enumerate(cases):
            row = {"spec": format_spec(dict(sorted(case.items())))}
            if not passed and index == 1:
                row |= {"status": "fail", "error": "Mismatched: 7\\nERROR at (0, 1)"}
            elif mode == "test":
                row |= {"status": "pass"}
            else:
                mean = MEANS_NS[index]
                row |= {"runs": 100, "mean": mean, "err": 12.5, "best": mean - 9, "worst": mean * 2}
            result |= {f"{prefix}.{index}.{key}": str(value) for key, value in row.items()}
    run = {
        "mode": mode,
        "secret": secret,
        "runner": "MI355X",
        "passed": passed,
        "score": ("0.0000091" if secret else 9e-6) if passed and mode == "leaderboard" else None,
        "start_time": "2026-03-10T08:00:00+00:00",
        "end_time": "2026-03-10T08:03:00+00:00",
    }
    return run if secret or mode == "leaderboard" else {**run, "result": result}


def job(secret=False):
    return [stage(mode, secret=secret) for mode in ("test", "benchmark", "leaderboard")]


def profiled(spec, report="", trace=b"", url=None, success=True, stderr=""):
    """One case's run under the profiler. Evaluators write their report with `*` for `/`."""
    result = {"benchmark-count": "1", "benchmark.0.spec": spec}
    if report:
        result["benchmark.0.report"] = base64.b64encode(report.encode(), b"+*").decode()
    run = {"success": success, "passed": success, "stdout": "", "stderr": stderr, "result": result}
    found = {"profiler": "rocPROF", "trace": base64.b64encode(trace).decode(), "download_url": url}
    return {
        "compilation": None,
        "run": run | {"exit_code": 0 if success else 1},
        "profile": found if success else None,
    }


def events(name, data):
    """The answer of the route that sends events: a status, and then this one."""
    status = 'event: status\ndata: {"status": "processing", "elapsed_time": 0.0}\n\n'
    return f"{status}event: {name}\ndata: {json.dumps(data)}\n\n"


def profile_events(runs, error=""):
    result = {"success": not error, "error": error, "system": {}, "runs": runs}
    return events("result", {"status": "success", "results": [result], "reports": ["..."]})


class FakeBoard(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.submissions = []
        self.requests = []
        self.endings = deque()
        """(runs, job status, job error) for the next submissions. By default they pass."""
        self.upload_faults = deque()
        """`drop`, `drop-accepted`, `502-accepted`, `late`, or a (status, body, headers) answer."""
        self.read_faults = deque()
        self.profile_answers = deque()
        self.polls_to_finish = 3
        self.late = None
        self.waiting_status = "running"
        self.silent_s = {}
        """By submission, how long ago its job's heartbeat stopped. Such a job never ends."""
        self.identities = [IDENTITY]
        self.deleted = set()
        self.rankings = {}
        """By board and GPU, each user's id and best score in µs."""
        self.boards = []
        self.anonymous_paths = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def accept(self, board, mode, file_name, code, owner=IDENTITY):
        passing = job(secret=True) + job() if mode == "leaderboard" else [stage(mode)]
        self.submissions.append(
            {
                "id": 700 + len(self.submissions),
                "leaderboard_name": board,
                "file_name": file_name,
                "submission_time": datetime.now(UTC).isoformat(),
                "code": code,
                "mode": mode,
                "owner": owner,
                "polls": 0,
                "ending": self.endings.popleft() if self.endings else (passing, "succeeded", None),
            }
        )
        return self.submissions[-1]["id"]

    def public(self, route, name=None, gpu=None):
        if route == "leaderboards":
            return 200, self.boards
        if name not in self.rankings:
            return 500, {"detail": f"Error fetching GPU data: Leaderboard `{name}` does not exist."}
        if route == "gpus":
            return 200, list(self.rankings[name])
        scores = self.rankings[name][gpu]
        rows = [
            {
                "submission_id": number,
                "rank": 1 + sum(other < score for other in scores.values()),
                "submission_name": "theirs.py",
                "submission_time": "2026-03-10T08:00:00Z",
                "submission_score": score / 1e6,
                "user_id": user,
                "user_name": f"user{user}",
            }
            for number, (user, score) in enumerate(scores.items())
        ]
        return 200, sorted(rows, key=lambda row: row["rank"])

    def details(self, submission):
        submission["polls"] += 1
        runs, status, error = submission["ending"]
        left = self.polls_to_finish - submission["polls"]
        if silence := self.silent_s.get(submission["id"], 0):
            left = 2
        # As on the server, `done` is set before the job's status is.
        waiting = {"status": self.waiting_status, "error": None}
        state = waiting if left > 0 else {"status": status, "error": error}
        heartbeat = datetime.now(UTC) - timedelta(seconds=silence)
        shown = ("id", "leaderboard_name", "file_name", "submission_time", "code")
        return {key: submission[key] for key in shown} | {
            "leaderboard_id": 1,
            "user_id": "42",
            "done": left <= 1 and status != "timed_out",
            "runs": runs if left <= 1 else [],
            "job": state | {"last_heartbeat": heartbeat.isoformat()},
            "runner_queue": None,
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body, headers=None):
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def is_authorised(self):
        self.server.requests.append((self.command, self.path))
        self.identity = self.headers["X-Popcorn-Cli-Id"]
        if self.identity not in self.server.identities:
            self.answer(401, {"detail": "Invalid or unauthorized auth header"})
        return self.identity in self.server.identities

    def do_POST(self):
        board = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.is_authorised():
            return None
        if self.path == f"/{GEMM.name}/MI355X/profile":
            return self.answer(*board.profile_answers.popleft())
        _, route, name, gpu, mode = self.path.split("/")
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        (part,) = message_from_bytes(head + body, policy=policy.HTTP).iter_parts()
        assert (route, part.get_param("name", header="content-disposition")) == (
            "submission",
            "file",
        )
        code = part.get_payload(decode=True).decode()
        if (name, gpu) not in (
            (GEMM.name, "MI355X"),
            ("row-norm", "H100"),
        ) or "stream" in code.lower():
            return self.answer(400, {"detail": "failed to prepare submission request: 500: no"})
        fault = board.upload_faults.popleft() if board.upload_faults else None
        if isinstance(fault, tuple):
            return self.answer(*fault)
        if fault == "late":
            board.late = (name, mode, part.get_filename(), code)
        if fault in ("drop", "late"):
            return None
        number = board.accept(name, mode, part.get_filename(), code, self.identity)
        if fault == "502-accepted":
            return self.answer(502, "<html>Bad Gateway</html>")
        if fault == "drop-accepted":
            return None
        details = {"id": number, "job_status_id": 1}
        return self.answer(202, {"details": details, "runner_queue": None, "status": "accepted"})

    def do_GET(self):
        board = self.server
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if not path.startswith("/user/") and "X-Popcorn-Cli-Id" not in self.headers:
            board.anonymous_paths.append(path)
        elif not self.is_authorised():
            return None
        if not path.startswith("/user/"):
            return self.answer(*board.public(*path.split("/")[1:]))
        kept = [row for row in board.submissions if row["id"] not in board.deleted]
        if path == "/user/submissions":
            shown = ("id", "leaderboard_name", "file_name", "submission_time")
            own = [row for row in kept if row["owner"] == self.identity]
            own = [x for x in own if query.get("leaderboard") in (None, x["leaderboard_name"])]
            rows = [{key: row[key] for key in shown} for row in reversed(own)]
            rows = rows[int(query.get("offset", 0)) :][: min(int(query["limit"]), 100)]
            if board.late:
                board.accept(*board.late)
                board.late = None
            return self.answer(200, rows)
        if board.read_faults:
            fault = board.read_faults.popleft()
            return None if fault == "drop" else self.answer(*fault)
        for submission in kept:
            if path == f"/user/submissions/{submission['id']}":
                if submission["owner"] != self.identity:
                    return self.answer(403, {"detail": "Not authorized to view this submission"})
                return self.answer(200, board.details(submission))
        return self.answer(404, {"detail": "Submission not found"})
