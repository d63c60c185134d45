"""Errors as HTTP responses. Each has one sentence in `detail`."""

import logging

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from sayso.core import errors
from sayso.services.sessions import NotSignedIn, TooManyAttempts
from sayso.services.versions import Stale

_log = logging.getLogger("sayso")

_STATUSES: dict[type[Exception], int] = {
    NotSignedIn: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    Stale: 412,
    errors.Conflict: 409,
    errors.ConfigError: 422,
    errors.InvalidArguments: 422,
    TooManyAttempts: 429,
    errors.SourceError: 502,
    errors.ModelError: 502,
}


def refusal_for(error: Exception) -> HTTPException:
    """Return the status, message and headers with which to answer an error."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, errors.DamagedRun):
        return HTTPException(409, f"This run is damaged, so it can only be read or cancelled. {error}")
    if isinstance(error, errors.StoreError):  # its text says where the database is
        _log.error("%s", error)
        return HTTPException(503, "The store cannot be used just now. The server's log says why.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            headers = {"WWW-Authenticate": 'Bearer realm="sayso"'} if status == 401 else {}
            if isinstance(error, TooManyAttempts):
                headers["Retry-After"] = str(error.wait)
            return HTTPException(status, str(error), headers)
    return HTTPException(500, "Something went wrong in the server. Its log has the details.")


def as_json(refusal: HTTPException) -> JSONResponse:
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
