import os

import pytest

from sayso.models import failures
from tests.models.formats import FORMATS
from tests.models.local import llama_server, local_model_env  # noqa: F401
from tests.models.provider import serving


@pytest.fixture(autouse=True)
def short_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_DELAY", 0.001)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "GOOGLE_GEMINI_BASE_URL"]:
        monkeypatch.delenv(name)


@pytest.fixture(params=FORMATS)
async def provider(request):
    """Each provider in turn. `only` chooses some."""
    async with serving(request.param) as running:
        yield running


@pytest.fixture(params=["whole", "streamed"])
def on_text(request):
    return None if request.param == "whole" else lambda text: None
