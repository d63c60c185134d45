"""Turning a run and the caller's checks into findings, a score and reasons for review. No model is involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from sayso.agent.answers import output_type
from sayso.core.json import JsonObject, plain
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.core.values import LenientEnum
from sayso.research.checks import Check, Outcome
from sayso.research.grounding import Evidence, Ungrounded

ADVERSE_CHECK = 0.9
"""The least score of a report with an adverse check."""


class Level(LenientEnum):
    """How high a score is."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @classmethod
    def of(cls, score: float) -> "Level":
        return list(cls)[sum(score >= least for least in (0.25, 0.5, 0.8))]


class Claim(BaseModel):
    """One fact, with the source that a tool gave for it."""

    claim: str
    source_url: str
    confidence: Annotated[float, Field(ge=0, le=1, strict=True, allow_inf_nan=False, description="From 0 to 1.")]
    adverse: bool
    quote: str | None = None


class ResearchAnswer(BaseModel, title="Answer"):  # the model reads the title
    """What the research found."""

    summary: str
    findings: list[Claim]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A model's claim. If it is `grounded`, the call `call_id` returned its source, and its quote if it has one."""

    claim: str
    source_url: str
    """The source that the model cites."""
    confidence: float
    """The model's confidence in the claim, from 0 to 1."""
    adverse: bool
    """True if the claim counts against the subject."""
    quote: str | None = None
    """The passage that the model cites, if any."""
    grounded: bool = False
    call_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Advice on a subject. The model writes the summary and the claims, and Sayso computes everything else."""

    summary: str
    findings: list[Finding]
    score: float
    """The risk, from 0 to 1: the highest confidence of a grounded adverse finding, and at least 0.9 if a check is
    adverse.
    """
    level: Level
    """The score as a word."""
    needs_review: bool
    """True if a person should look at the subject. `reasons` says why."""
    reasons: list[str]
    checks: list[Check]
    """The caller's own report."""
    run_id: str
    status: RunStatus
    """The run's status. Use `Researcher.resume` to resume a paused run."""
    cached: bool = False
    """True if an earlier assessment was reused."""

    def to_json(self) -> JsonObject:
        """The assessment as JSON values."""
        return dict(plain(self))


def assess(state: RunState, checks: Sequence[Check], threshold: float) -> Assessment:
    """Returns the assessment of a run, however the run ended."""
    answer, reasons = _answer(state)
    reasons += [f"The check {check.name!r} is {check.outcome}." for check in checks if check.outcome != Outcome.PASS]
    evidence, findings = Evidence(state.view().calls), []
    for number, claim in enumerate(answer.findings, 1):
        url, quote, call_id = claim.source_url.strip(), (claim.quote or "").strip() or None, None
        try:
            call_id = evidence.supporting_call(url, quote)
        except Ungrounded as why:
            reasons.append(f"Finding {number} is not grounded: {why}.")
        if claim.adverse and call_id:
            reasons.append(f"Finding {number} is adverse.")
        said = claim.model_copy(update={"source_url": url, "quote": quote}).model_dump()
        findings.append(Finding(**said, grounded=call_id is not None, call_id=call_id))
    grounded = [finding for finding in findings if finding.grounded]
    if not any(finding.confidence > threshold for finding in grounded):
        reasons.append(f"No grounded finding has a confidence above the threshold of {threshold:g}.")
    risks = [finding.confidence for finding in grounded if finding.adverse]
    score = max(risks + [ADVERSE_CHECK for check in checks if check.outcome == Outcome.ADVERSE], default=0.0)
    return Assessment(
        summary=answer.summary,
        findings=findings,
        score=score,
        level=Level.of(score),
        needs_review=bool(reasons),
        reasons=reasons,
        checks=list(checks),
        run_id=state.id,
        status=state.status,
    )


def _answer(state: RunState) -> tuple[ResearchAnswer, list[str]]:
    """Returns the model's answer. If there is none, returns an empty answer and the reason."""
    if state.status is RunStatus.COMPLETED and state.reply:
        try:
            return output_type(ResearchAnswer).parse(state.reply.text), []
        except ValueError as error:  # the run was finished by the plain agent, which asks for no particular form
            why = f"The model's answer is malformed: {error}"
    elif state.status is RunStatus.FAILED:
        why = f"The model failed: {state.error}"
    else:
        why = f"The research is not finished: its run is {state.status}."
    return ResearchAnswer(summary="", findings=[]), [why]
