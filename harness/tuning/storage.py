"""Optuna's database. Its URL may hold a password, so no message here ever shows it."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage, get_storage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import UsageError
from harness.results.store import prepare_folder
from harness.workspace import Workspace

_ATTEMPTS = 4
_WAIT_S = {"sqlite": {"timeout": 60}, "postgresql": {"connect_timeout": 5}}


class Database:
    def __init__(self, workspace: Workspace, url: str | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._secrets = _secrets_in(url or "")
        address = _parsed(url) if url else _default_address(workspace)
        self.label = (
            address.database if url is None else f"the {address.get_backend_name()} storage"
        )
        options = {"connect_args": _WAIT_S.get(address.get_backend_name(), {})}
        with self.explaining_errors():
            self.storage = get_storage(_connect(address.render_as_string(False), options))

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, StorageInternalError, ImportError, RuntimeError) as error:
            cause = getattr(error, "orig", None) or error.__cause__ or error
            reason = str(cause).strip().partition("\n")[0]
            for secret in self._secrets:
                reason = reason.replace(secret, "***")
            if isinstance(error, ImportError):
                reason += ". For PostgreSQL, run: pip install 'psycopg[binary]'"
            raise UsageError(f"cannot use {self.label}: {reason.rstrip('.')}.") from None


def _connect(url: str, options: dict) -> RDBStorage:
    for _ in range(_ATTEMPTS - 1):
        try:
            return RDBStorage(url, options)
        except (SQLAlchemyError, StorageInternalError, RuntimeError):
            time.sleep(0.5)  # Processes that start together race to create the tables.
    return RDBStorage(url, options)


def _default_address(workspace: Workspace) -> URL:
    prepare_folder(workspace)
    path = workspace.results / "searches" / "searches.db"
    path.parent.mkdir(exist_ok=True)
    return URL.create("sqlite", database=str(path))


def _parsed(url: str) -> URL:
    address = None
    with suppress(SQLAlchemyError, ValueError):
        address = make_url(url)
    # After a stray @, the rest of a password would be looked up as a host's name.
    if address is None or "@" in (address.host or ""):
        raise UsageError(
            "--storage is not a database URL, such as postgresql://user@host/name or "
            "sqlite:///file.db. Percent-encode any @, : or / in a password."
        )
    if address.drivername in ("postgres", "postgresql"):
        return address.set(drivername="postgresql+psycopg")
    return address


def _secrets_in(url: str) -> list[str]:
    """The pieces of a URL's password, since a driver may quote back a part that it misread."""
    passwords = re.findall(r"://[^:]*:(.*)@", url) + re.findall(r"password=([^&]*)", url)
    pieces = {piece for text in passwords for piece in re.split(r"[@:/?]", text) if piece}
    return sorted(pieces | set(map(unquote, pieces)), key=len, reverse=True)
