"""The time, which a model cannot know."""

from datetime import UTC, datetime, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from sayso.core.errors import ToolError, nearest
from sayso.tools import tool


@tool(severity="read-only")
def current_time(timezone: str = "UTC") -> dict[str, str]:
    """Get the current date and time.

    Args:
        timezone: An IANA time zone, such as Europe/Berlin or America/New_York.
    """
    zone = _zone(timezone)
    now = datetime.now(zone)
    weekday = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")[now.weekday()]
    return {"time": now.isoformat(timespec="seconds"), "weekday": weekday, "timezone": str(zone)}


def _zone(name: str) -> tzinfo:
    typed = name.strip().replace(" ", "_").lower()
    if typed == "utc":
        return UTC
    if typed not in (zones := _zones()):
        same_city = [zone for key, zone in zones.items() if key.endswith(f"/{typed}")]
        hint = f" Did you mean {same_city[0]!r}?" if same_city else nearest(name, zones.values())
        raise ToolError(f"{name[:100]!r} is not an IANA time zone, such as Europe/Berlin.{hint}")
    return ZoneInfo(zones[typed])


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in sorted(available_timezones())}
