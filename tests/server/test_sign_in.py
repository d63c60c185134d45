"""Users, tokens and sessions. With `location`, two servers share a store."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from sayso import load
from sayso.server.ui.signin import local_address
from sayso.services import sessions
from tests.kit import whole_log
from tests.server.kit import PASSWORD, eventually, ok, refused, sign_in, write_project
from tests.server.live import serving


def test_one_link_from_any_server_makes_one_first_admin(tmp_path, location):
    folder = write_project(tmp_path / "shop")
    with load(folder, store=location) as a, load(folder, store=location) as b, serving(a) as one, serving(b) as two:
        codes = [sessions.new_setup_code(each.project.runtime) for each in (one, two)]
        assert "no admin yet" in one.client().get("/", follow_redirects=True).text
        ok(one.acting(agent="support").get("/api/v1/runs"))

        def set_up(live, code, name, password=PASSWORD):
            return live.client().post("/setup", data={"code": code, "name": name, "password": password})

        assert set_up(one, "wrong", "eve").status_code == set_up(one, "", "eve").status_code == 403
        assert "at least 10" in set_up(one, codes[0], "ada", "short").text
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(set_up, (two, one), codes, ("Ada", "Bo")))
        assert sorted(answer.status_code for answer in answers) == [303, 403]
        (admin,) = two.accounts.users()
        assert (admin.admin, admin.tier) == (True, "operator")
        assert sessions.new_setup_code(one.project.runtime) is None
        assert one.client().get(f"/setup?code={codes[0]}").status_code == 403


def test_wrong_passwords_are_throttled_across_servers(start_server, location):
    servers = [start_server(store=location) for _ in range(2)]

    def attempt(number, name="Rita ", password="wrong password", address="192.0.2.1"):
        form, proxied = {"name": name, "password": password}, {"X-Forwarded-For": address}
        return servers[number % 2].client().post("/sign-in", data=form, headers=proxied)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(answer.status_code for answer in pool.map(attempt, range(8))) == [401] * 5 + [429] * 3
    locked = attempt(0, password=PASSWORD)
    assert locked.status_code == 429
    assert 0 < int(locked.headers["Retry-After"]) <= 900
    assert attempt(0, password=PASSWORD, address="192.0.2.2").status_code == 303
    assert "The name or the password is wrong" in attempt(1, name="nobody").text


def test_a_session_is_a_guarded_cookie_that_ends_with_its_password_or_user(live, dana):
    form = {"name": "RITA", "password": PASSWORD, "next": "/approvals"}
    answer = live.client().post("/sign-in", data=form, headers={"X-Forwarded-Proto": "https"})
    assert answer.headers["Location"] == "/approvals"
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(answer.headers["Set-Cookie"].split("; "))
    assert live.client().get("/worklog?status=ok").headers["Location"] == "/sign-in?next=%2Fworklog%3Fstatus%3Dok"

    laptop, phone = (sign_in(live.client(), "rita") for _ in range(2))
    change = {"current": PASSWORD, "new": "another long one"}
    for forged in ("", phone.headers["X-CSRF-Token"]):
        assert "Reload" in refused(
            laptop.put("/api/v1/me/password", json=change, headers={"X-CSRF-Token": forged}), 403
        )
    refused(laptop.put("/api/v1/me/password", json=change | {"current": "not this one"}), 403)
    ok(laptop.put("/api/v1/me/password", json=change))
    refused(phone.get("/api/v1/me"), 401)
    ok(dana.patch("/api/v1/users/rita", json={"tier": "editor"}))
    assert ok(laptop.get("/api/v1/me"))["user"]["tier"] == "editor"

    copied = dict(sign_in(phone, "rita", change["new"]).cookies)
    ok(phone.delete("/api/v1/me/session"))
    phone.cookies = copied
    refused(phone.get("/api/v1/me"), 401)

    own = live.acting(user="rita")
    ok(dana.delete("/api/v1/users/rita"))
    ok(dana.post("/api/v1/users", json={"name": "rita", "password": change["new"]}), 201)
    refused(laptop.get("/api/v1/me"), 401)
    refused(own.get("/api/v1/me"), 401)


def test_users_are_checked_and_the_last_admin_stays(live, dana):
    new = {"name": " Zoë@Example.com ", "password": PASSWORD, "agents": ["support"]}
    assert ok(dana.post("/api/v1/users", json=new), 201)["name"] == "zoë@example.com"
    refused(dana.post("/api/v1/users", json=new), 409)
    assert "no spaces" in refused(dana.post("/api/v1/users", json=new | {"name": "token x"}), 422)
    assert "'support'" in refused(dana.post("/api/v1/users", json=new | {"agents": ["suport"]}), 404)
    assert "only admin" in refused(dana.patch("/api/v1/users/dana", json={"admin": False}), 409)
    assert "only admin" in refused(dana.delete("/api/v1/users/dana"), 409)
    ok(dana.patch("/api/v1/users/omar", json={"admin": True}))
    ok(dana.patch("/api/v1/users/dana", json={"admin": False}))
    refused(dana.get("/api/v1/users"), 403)
    assert "argon2" not in whole_log(live.project.runtime)


def test_a_token_is_shown_once_stored_hashed_and_revoked_everywhere(start_server, location):
    one, two = (start_server(store=location) for _ in range(2))
    dana = one.acting(user="dana")
    made = ok(dana.post("/api/v1/tokens", json={"name": "shop", "agent": "support"}), 201)
    secret, client = made["token"][-43:], two.client(made["token"])
    assert ok(client.get("/api/v1/me"))["token"]["agent"] == "support"
    records = one.app_state.store.db.read(lambda sql: sql.execute("SELECT * FROM tokens").fetchall())
    assert secret not in f"{records} {whole_log(one.project.runtime)} {dana.get('/api/v1/tokens').text}"
    refused(two.client(made["token"][:-43] + "A" * 43).get("/api/v1/me"), 401)
    refused(dana.post("/api/v1/tokens", json={"name": "shop", "metrics": True}), 409)
    ok(dana.delete(f"/api/v1/tokens/{made['id']}"))
    refused(client.get("/api/v1/me"), 401)

    for scope in ({}, {"any_user": True, "user": "rita"}, {"agent": "support", "metrics": True}):
        assert "A token is for" in refused(dana.post("/api/v1/tokens", json={"name": "x", **scope}), 422)
    refused(dana.post("/api/v1/tokens", json={"name": "x", "user": "nobody"}), 404)
    brief = two.acting(metrics=True, expires_in="50ms")
    eventually(lambda: brief.get("/metrics").status_code == 401)


@given(st.text("/\\a.:@\t\n %", max_size=8))
def test_signing_in_never_leads_to_another_site(wanted):
    address = local_address(wanted)
    assert address[0] == "/"
    assert address[1:2] not in ("/", "\\")
    assert not set(address) & set("\t\n ")


def test_accounts_need_nothing_of_the_server_extra():
    script = (
        "import sys, sayso.cli.tokens, sayso.cli.users, sayso.cli.serve;"
        "print(sorted({'fastapi', 'starlette', 'argon2', 'jinja2', 'uvicorn', 'mcp'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
