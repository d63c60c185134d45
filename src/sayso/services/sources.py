"""Sources: their health, accepting their changed tools, and classifying their new ones."""

from collections.abc import Mapping
from dataclasses import dataclass

from sayso.core.errors import Conflict
from sayso.core.values import Severity
from sayso.project import Project, classifying
from sayso.runtime.listing_wait import NO_ANSWER_YET
from sayso.runtime.pin_review import PinReview
from sayso.services import tools
from sayso.services.principal import Principal
from sayso.services.tool_info import ToolInfo


@dataclass(frozen=True, kw_only=True)
class SourceView:
    """A source as it answers now."""

    name: str
    kind: str
    down: str | None
    """Why the source cannot list its tools."""
    connecting: bool
    """True if the source counts as down only because a page did not wait for its answer."""
    tools: int
    held: int
    unclassified: int
    broken: int
    """How many of the source's tools a faulty rule denies."""


def names(project: Project, principal: Principal) -> list[str]:
    """Return the names of the sources, sorted. Unlike `listing`, this contacts none of them."""
    principal.require_admin()
    return sorted(project.runtime.catalog.names)


async def listing(project: Project, principal: Principal) -> list[SourceView]:
    """List the sources, in order of name."""
    principal.require_admin()
    listed = await tools.listing(project, principal)
    by_source: dict[str, list[ToolInfo]] = {name: [] for name in names(project, principal)}
    for tool in listed.tools:
        by_source[tool.source].append(tool)
    return [
        SourceView(
            name=name,
            kind=project.kinds.get(name, "python"),
            down=listed.down.get(name),
            connecting=listed.down.get(name) == NO_ANSWER_YET,
            tools=len(own),
            held=sum(tool.held is not None for tool in own),
            unclassified=sum(tool.severity is None for tool in own),
            broken=sum(tool.fault is not None for tool in own),
        )
        for name, own in by_source.items()
    ]


async def review(project: Project, principal: Principal, source: str) -> PinReview:
    """Show how a remote source's tools differ from the definitions that were accepted."""
    principal.require_admin()
    return await project.runtime.admin.areview(source)


async def accept(project: Project, principal: Principal, source: str, digest: str) -> None:
    """Accept a source's tools, if they are still as the review with this `digest` showed them."""
    principal.require_admin()
    if not digest:
        raise Conflict("Nothing was accepted. Give the digest of the review that you read.")
    await project.runtime.admin.aaccept(source, digest, by=principal.name)


async def unclassified(project: Project, principal: Principal, source: str) -> list[ToolInfo]:
    """List the source's tools that have no severity. Held tools are left out, as nobody has reviewed their hints."""
    principal.require_admin()
    return [ToolInfo.of(tool) for tool in await classifying.unclassified(project.runtime, source)]


async def classify(project: Project, principal: Principal, source: str, severities: Mapping[str, Severity]) -> None:
    """Give each named tool an exact rule with its severity. If any is held or classified by now, none gets a rule."""
    principal.require_admin()
    await classifying.classify(project.runtime, source, severities, by=principal.name)
