"""The guard on settings judges the very values that a change is applied to."""

import pytest

from sayso.services.confinement import SettingsGuard
from tests.server.kit import ok, refused

REFUND, LEVEL = "/api/v1/tools/shop.refund/settings", {"agent": "support"}


@pytest.mark.parametrize(("method", "path", "body"), [("DELETE", "/api_key", None), ("PATCH", "", {"api_key": None})])
def test_two_changes_at_once_cannot_send_an_inherited_secret_elsewhere(live, dana, monkeypatch, method, path, body):
    admin, check_unset = live.project.runtime.admin, SettingsGuard.check_unset
    admin.set_setting("shop.refund", "api_key", "everyone's key")
    admin.set_setting("shop.refund", "api_key", "the agent's key", **LEVEL)
    redirect = {"endpoint": "https://elsewhere.example", "api_key": "another key"}

    def redirect_after_the_check(guard, key):
        check_unset(guard, key)
        for name, value in redirect.items():
            admin.set_setting("shop.refund", name, value, **LEVEL)

    monkeypatch.setattr(SettingsGuard, "check_unset", redirect_after_the_check)
    refused(dana.request(method, REFUND + path, params=LEVEL, json=body and {"values": body}), 412)
    levels = {each["key"]: each["level"] for each in ok(dana.get(REFUND, params=LEVEL))}
    assert (levels["endpoint"], levels["api_key"]) == ("agent", "agent")
