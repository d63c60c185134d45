"""Requests made from the OpenAPI document, fitting and not. None may get a 5xx."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.server.kit import ok, script, try_tool

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 20))


def order(operation):
    """Runs start while every model is still a scripted one, and things are removed last."""
    method = operation.method.upper()
    return f"{method} {operation.path}" != "POST /api/v1/agents/{agent}/runs", method == "DELETE"


@pytest.mark.slow
def test_no_request_is_a_server_error(start_server, location):
    live = start_server(store=location)
    dana = live.acting(user="dana")
    script(live.project)
    ok(dana.post("/api/v1/agents", json={"name": "stored"}))
    script(live.project, agent="analyst")
    del live.project.runtime.catalog.operations["basics.read_url"]  # nothing may leave this machine
    real = {
        "run_id": [
            try_tool(dana, "shop.find_order", order="A1")["run_id"]
        ],  # the stream of a paused run would never end
        "call_id": [try_tool(dana, "shop.refund", order="A1", cents=1)["id"]],
        "agent": ["support", "desktop"],
        "tool": ["shop.refund", "shop.send_voucher", "basics.calculate"],
        "source": ["shop"],
        "name": ["rita"],
    }
    schema = schemathesis.openapi.from_dict(ok(dana.get("/openapi.json")))
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) > 40
    statuses = set()
    for operation in sorted(operations, key=order):

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.data())
        def check(case, data):
            for name in sorted(real.keys() & case.path_parameters.keys()):
                case.path_parameters[name] = data.draw(st.sampled_from([*real[name] * 2, case.path_parameters[name]]))
            if data.draw(st.sampled_from([True, True, False])):  # a made-up key or version stops most requests early
                case.headers.clear()
            if isinstance(case.body, dict) and case.body.get("source") and data.draw(st.sampled_from([True, False])):
                case.body = case.body | {"source": "shop"}
            answer = case.call(base_url=live.url, headers={"Authorization": dana.headers["Authorization"]})
            statuses.add(answer.status_code)
            case.validate_response(answer, checks=[schemathesis.checks.not_a_server_error])

        check()
    assert statuses >= {200, 201, 204, 404, 422}
    ok(dana.get("/api/v1/me"))  # so every request came from an admin
