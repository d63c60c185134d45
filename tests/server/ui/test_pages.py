"""What pages are made of, without a browser."""

from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from sayso.core.json import loads
from sayso.core.messages import ToolCall
from sayso.server.ui.charts import round_step
from sayso.server.ui.fields import fields
from sayso.server.ui.filters import number, shown
from sayso.testing import call
from tests.server.kit import ask, ok, script, try_tool

MARKUP = "\"'></textarea></pre><img src=x id=injected>{{7*7}}"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", min_size=1), inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    JSON | st.sampled_from(["string", "integer", "array", "boolean", "#/properties/a", "#/properties"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "enum", "items", "anyOf", "$ref", "default"]), inner)
    ),
    max_leaves=8,
)


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.attributes = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes


def test_text_from_models_tools_and_users_stays_text(live, dana):
    turn = [
        call(MARKUP, **{MARKUP: MARKUP}),
        ToolCall("", "add_note", MARKUP),
        call("add_note", text="javascript:alert(1)"),
        call("add_note", text=f"https://shop.test/{MARKUP.replace(' ', '')}"),
        call("refund", order=f"{MARKUP}\u202e", cents=1),
    ]
    script(live.project, MARKUP, turn)
    ask(dana, "completed", MARKUP, conversation=MARKUP)
    run = ask(dana, "paused", MARKUP, conversation=MARKUP)
    try_tool(dana, "basics.ask_user", question=MARKUP, choices=[MARKUP])
    ok(dana.post("/api/v1/agents", json={"name": "x", "description": MARKUP, "instructions": MARKUP, "owner": MARKUP}))
    ok(dana.post("/api/v1/tokens", json={"name": MARKUP, "agent": "x", "user": MARKUP}))
    ok(dana.put("/api/v1/policy/rules", json={"source": "shop", "operation": MARKUP}))
    ok(dana.patch("/api/v1/tools/shop.send_voucher/settings", json={"values": {"greeting": MARKUP}}))
    pages = {f"/{name}": {} for name in ("", "approvals", "agents", "agents/x/settings", "tokens", "policy", "worklog")}
    pages |= {f"/runs/{run['id']}": {}, "/tools/shop.send_voucher": {}, f"/tools/{MARKUP}": {}}
    pages |= {"/agents/support": {"conversation": MARKUP}, "/sign-in": {"next": MARKUP}}
    pages |= {"/policy/rule": {"label": f"shop.{MARKUP}"}}
    listings = [("/worklog", query) for query in ({"show": "runs"}, {"show": "changes"}, {"user": MARKUP})]
    for path, query in [*pages.items(), *listings]:
        text = dana.get(path, params=query).text
        assert "&lt;img" in text, path
        for name, value in Tags(text).attributes:
            assert (name, value) != ("id", "injected"), path
            assert name != "style" and not name.startswith("on"), path
            assert name != "href" or value.startswith(("/", "?", "#", "https://")), path
    assert "\\u202e" in dana.get("/approvals").text


def test_odd_values_in_the_worklog_break_no_page(start_server, location):
    live = start_server(store=location)
    dana, runtime = live.acting(user="dana"), live.project.runtime
    deep = "[" * 190 + "]" * 190
    raws = [deep, f'{{"order": {deep}}}', '{"order": 1e999}', "null", '{"": {"": []}}', '{"order": "\\u0000"}', "\0"]
    calls = [runtime.call("shop.find_order", raw, user="dana") for raw in raws]
    calls += [runtime.call(name, {}, user="dana") for name in ("", "x" * 3000, "a/../b?c#d")]
    places = [
        "/",
        "/worklog",
        "/worklog?show=runs",
        "/api/v1/calls",
        "/api/v1/runs",
        "/api/v1/log/export.csv",
        "/metrics",
    ]
    places += [f"{base}/{each.run_id}" for each in calls for base in ("/runs", "/api/v1/runs")]
    places += [f"/api/v1/runs/{each.run_id}/{more}" for each in calls for more in ("log", "events")]
    assert [place for place in places if dana.get(place).status_code != 200] == []


def test_an_empty_project_and_an_erased_run_have_pages(live, dana):
    for path in ("/", "/approvals", "/worklog", "/secrets", "/agents/support", "/agents/desktop"):
        assert 'class="empty"' in dana.get(path).text, path
    script(live.project, call("find_order", order="A1"), call("refund", order="A1", cents=1))
    run = ask(live.acting(user="rita"), "paused", "A private matter")
    live.project.runtime.erase("rita")
    for path in (
        f"/runs/{run['id']}",
        f"/runs/{run['id']}/turn",
        "/worklog",
        "/worklog?show=runs",
        "/worklog?show=changes",
    ):
        page = dana.get(path)
        assert (page.status_code, "private matter" in page.text) == (200, False), path
    assert "not a date" in dana.get("/worklog?since=soon").text


@given(st.dictionaries(st.sampled_from("ab"), SCHEMAS), st.dictionaries(st.sampled_from("abc"), JSON))
def test_every_schema_has_a_form_that_keeps_each_value(properties, values):
    made = fields({"properties": properties}, values)
    assert {each.name: loads(each.original) for each in made if each.original is not None} == values
    assert {each.name for each in made} == {*properties, *values}


def test_a_form_follows_references_and_optional_types():
    schema = {
        "$defs": {"Size": {"enum": ["s", "m"], "type": "string"}},
        "required": ["size"],
        "properties": {
            "size": {"$ref": "#/$defs/Size"},
            "sizes": {"type": "array", "items": {"$ref": "#/$defs/Size"}},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "note": {"type": ["string", "null"]},
            "either": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
        },
    }
    assert [each.kind for each in fields(schema, {"note": "a\nb"})] == ["choice", "several", "number", "long", "json"]
    assert fields({"type": "object"}) is None


@given(st.integers(0, 10**12))
def test_a_charts_scale_holds_its_tallest_column(largest):
    assert largest <= 4 * round_step(largest) <= max(4, 2 * largest)


def test_numbers_and_hidden_characters_read_plainly():
    assert [number(each) for each in (0, 9999, 12_345, 999_900, 2_500_000)] == ["0", "9,999", "12.3k", "1M", "2.5M"]
    assert shown("pay\u200b\x1b\n👩\u200d💻") == "pay\\u200b\\x1b\n👩\u200d💻"
