"""Two registries of VAT numbers: the EU's VIES service, and a file that stands in for it."""

import json
from pathlib import Path
from urllib.parse import quote

from sayso import ToolError
from sayso.research import RegistryEntry, get_json

VIES = "https://ec.europa.eu/taxation_customs/vies/rest-api"


class OfflineRegistry:
    """The fictional companies in companies.json."""

    name = "an offline file of VAT numbers"

    def __init__(self) -> None:
        self._companies = json.loads(Path(__file__).with_name("companies.json").read_bytes())["companies"]

    async def lookup(self, subject: dict[str, str]) -> RegistryEntry:
        vat = subject["vat"]
        return RegistryEntry(f"registry://offline/{quote(vat, safe='')}", self._companies.get(vat))


class ViesRegistry:
    """The EU's VIES service. It asks the member state's database, and answers 200 even when that is down."""

    name = "the EU's VIES service"

    def __init__(self, url: str = VIES) -> None:
        self._url = url.rstrip("/")

    async def lookup(self, subject: dict[str, str]) -> RegistryEntry:
        vat = subject["vat"]
        if not (vat.isascii() and vat.isalnum() and len(vat) > 2):
            raise ToolError("VIES takes a country's two letters, then letters and digits.")
        source = f"{self._url}/ms/{'EL' if vat[:2] == 'GR' else vat[:2]}/vat/{vat[2:]}"
        try:
            reply = await get_json(source, {}, {})
        except ToolError as error:
            raise ToolError(f"VIES cannot tell: {error}.") from None
        match reply.get("userError"), reply.get("isValid"):
            case "VALID", True:  # some states do not give out names and addresses
                details = {key: reply[key] for key in ("name", "address") if reply.get(key) not in (None, "", "---")}
                return RegistryEntry(source, details)
            case "INVALID", False:
                return RegistryEntry(source)
            case problem, _:
                raise ToolError(f"VIES cannot tell: {str(problem)[:60]}.")
