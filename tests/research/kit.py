"""Tools and answers for the tests of research."""

import json

from sayso import Result, ToolError, tool

GOOD, BAD = "https://news.example/good", "https://news.example/bad"
HITS = [
    {"title": "Acme thrives", "url": GOOD, "snippet": "Acme won an award."},
    {
        "title": "Acme fined",
        "url": BAD,
        "snippet": 'Acme was fined 5,000 euros,\nand called it "unfair". It is insolvent.',
    },
]


@tool(severity="read-only")
async def news(query: str = "") -> Result:
    """Search the news."""
    if query == "down":
        raise ToolError("The news is down.")
    return Result(HITS, sources=[GOOD, BAD])


def finding(url=GOOD, confidence=0.8, adverse=False, **more):
    return {"claim": "A claim.", "source_url": url, "confidence": confidence, "adverse": adverse, **more}


def answer(*findings):
    return json.dumps({"summary": "A summary.", "findings": findings})
