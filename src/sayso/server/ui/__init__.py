"""The admin UI."""

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from sayso.server.refusals import as_json

ROUTERS: list[APIRouter] = []


def error_page(request: Request, refusal: HTTPException) -> Response:
    return as_json(refusal)
