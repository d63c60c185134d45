"""The Secrets page lists the secret settings that tools require and nobody has set."""

from pydantic import SecretStr

from sayso import Settings, setting, tool
from sayso.core.threads import block
from sayso.services.principal import Principal
from sayso.services.secrets import MissingSecretSetting, missing_settings
from tests.server.kit import sign_in

BANK = """
[sources.bank]
kind = "python"
module = "tests.services.test_secrets"

[agents.teller]
owner = "branch"
tools = ["bank.*"]
"""


class Bank(Settings):
    key: SecretStr = setting(label="Bank key")
    spare: SecretStr = setting(SecretStr(""), label="Spare key")
    account: str = setting(label="Account")


@tool(severity="read-only")
def balance(settings: Bank) -> str:
    """Read the balance."""


@tool(severity="read-only")
def statement(settings: Bank) -> str:
    """Read the statement."""


def missing(project):
    return block(missing_settings(project, Principal.for_command_line(project.runtime.store)))


def test_a_required_secret_setting_is_listed_until_every_agent_that_needs_it_has_it(start_server):
    live = start_server(BANK)
    admin, dana = live.project.runtime.admin, sign_in(live.client(), "dana")

    def missing_for(*agents):
        return [MissingSecretSetting("Bank key", ["bank.balance", "bank.statement"], set(agents))]

    assert missing(live.project) == missing_for("teller")
    page = dana.get("/secrets").text
    assert "1 secret is needed and not set" in page
    assert 'href="/tools/bank.balance#settings"' in page

    admin.set_setting("bank.balance", "key", "the branch's key", owner="branch", by="dana")
    assert missing(live.project) == []
    admin.switch("support", "bank.statement", True, by="dana")
    assert missing(live.project) == missing_for("support")
    admin.set_setting("bank.balance", "key", "everyone's key", by="dana")
    assert "needed and not set" not in dana.get("/secrets").text


def test_it_is_listed_while_no_agent_has_its_tools(start_server):
    live = start_server(BANK.partition("[agents")[0])
    assert [(each.label, each.agents) for each in missing(live.project)] == [("Bank key", set())]
