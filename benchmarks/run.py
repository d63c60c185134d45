"""Run the benchmarks and print Markdown tables. Linux, Python 3.11.

    python run.py --setup                  # build .bench/venvs/NAME from requirements/ (needs uv)
    python run.py                          # everything
    python run.py --only sayso,agno --scenario step,cold
    python run.py --report                 # reprint results.jsonl (latest figure wins)

Run it from the project's root: Sayso is taken from .venv, and all output goes under .bench (or BENCH_DIR).
To add a subject, write drivers/NAME.py with `open_driver(config)` and list it in SUBJECTS.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ratios

HERE = Path(__file__).resolve().parent
OUTPUT = Path(os.environ.get("BENCH_DIR", ".bench")).resolve()
VENVS = OUTPUT / "venvs"
SCRATCH = OUTPUT / "scratch"
Result = dict[str, Any]

# scenario -> (heading, result key, multiplier) for each of its columns
COLUMNS: dict[str, list[tuple[str, str, float]]] = {
    "check": [("check", "ok", 1)],
    "step": [("ms/step", "cpu_ms", 1), ("wall ms/step", "wall_ms", 1)],
    "tools200": [("200 tools ms/step", "cpu_ms", 1)],
    "long": [("long ms/step", "cpu_ms", 1), ("store MB", "store_mb", 1)],
    "concurrent": [("runs/s", "runs_per_s", 1), ("ms/run", "cpu_ms", 1), ("peak MiB", "rss_mb", 1)],
    "stream": [("us/chunk", "cpu_ms", 1000)],
    "paced": [("paced us/chunk", "cpu_ms", 1000)],
    "cold": [("cold ms", "cpu_ms", 1), ("cold wall ms", "wall_ms", 1), ("cold MiB", "rss_mb", 1)],
}


class Subject(NamedTuple):
    venv: str
    driver: str
    scenarios: tuple[str, ...] = tuple(COLUMNS)


DURABLE = ("check", "step", "long")
SUBJECTS = {
    "sayso": Subject("sayso", "sayso"),
    "pydantic_ai": Subject("pydantic_ai", "pydantic_ai"),
    "openai_agents": Subject("openai_agents", "openai_agents"),
    "langgraph": Subject("langgraph", "langgraph"),
    "agno": Subject("agno", "agno"),
    "strands": Subject("strands", "strands"),
    "strands_default": Subject("strands", "strands:default", ("check", "step")),
    "langgraph_sqlite": Subject("langgraph", "langgraph:sqlite", DURABLE),
    "langgraph_delta": Subject("langgraph", "langgraph:delta", DURABLE),
    "openai_agents_sqlite": Subject("openai_agents", "openai_agents:sqlite", DURABLE),
    "agno_sqlite": Subject("agno", "agno:sqlite", DURABLE),
    "strands_files": Subject("strands", "strands:files", DURABLE),
    "openai_sdk": Subject("floor", "floor_openai"),
    "aiohttp": Subject("floor", "floor_aiohttp"),
}

# Children inherit nothing (no keys, proxies or exporters), and all reporting is off.
ENV = {
    "PATH": os.defpath,
    "HOME": str(SCRATCH),
    "TMPDIR": str(SCRATCH),
    "OPENAI_API_KEY": "unused",
    "DO_NOT_TRACK": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "AGNO_TELEMETRY": "false",
    "OTEL_SDK_DISABLED": "true",
}


def python(venv: str) -> str:
    folder = Path.cwd() / ".venv" if venv == "sayso" else VENVS / venv
    return str(folder / "bin" / "python")


def setup() -> None:
    for pins in sorted((HERE / "requirements").glob("*.txt")):
        venv = VENVS / pins.stem
        subprocess.run(["uv", "venv", "--allow-existing", "-p", "3.11", venv], check=True)
        subprocess.run(["uv", "pip", "sync", "--compile-bytecode", "-p", venv, pins], check=True)


@contextmanager
def model_server() -> Iterator[str]:
    with subprocess.Popen([python("floor"), HERE / "model_server.py"], stdout=subprocess.PIPE, env=ENV) as server:
        assert server.stdout
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


def run_worker(subject: Subject, scenario: str, base_url: str, timeout: float) -> Result:
    command = [python(subject.venv), str(HERE / "worker.py"), subject.driver, scenario, base_url]
    started = time.monotonic()
    try:
        done = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        return {"error": f"no result in {timeout} s"}
    if done.returncode:
        return {"error": done.stderr[-1500:]}
    result: Result = json.loads(done.stdout.splitlines()[-1])
    if "finished_at" in result:  # the monotonic clock is shared between processes
        result["wall_ms"] = (result.pop("finished_at") - started) * 1000
    return result


def measure(subject: Subject, scenario: str, base_url: str, timeout: float) -> Result:
    if scenario != "cold":
        return run_worker(subject, scenario, base_url, timeout)
    runs = [run_worker(subject, scenario, base_url, timeout) for _ in range(4)][1:]  # first warms the disk cache
    failed = next((run for run in runs if "error" in run), None)
    return failed or {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def cell(result: Result | None, key: str, multiplier: float) -> str:
    if result is None or "error" in result:
        return "FAILED" if result else "-"
    return ratios.number(result[key] * multiplier)


def print_table(rows: list[Result], chart: Path | None) -> None:
    latest = {(row["subject"], row["scenario"]): row for row in rows}
    columns = [(s, *column) for s in COLUMNS if any(s == ran for _, ran in latest) for column in COLUMNS[s]]
    print("Client CPU time unless marked wall; runs/s is wall.\n")
    print("| subject | " + " | ".join(heading for _, heading, _, _ in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name in SUBJECTS:
        if any(name == ran for ran, _ in latest):
            print(f"| {name} | " + " | ".join(cell(latest.get((name, s)), k, m) for s, _, k, m in columns) + " |")
    if found := ratios.ratios(rows):
        print("\n" + ratios.table(found))
        if chart:
            chart.write_text(ratios.chart(found))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default=",".join(SUBJECTS), help="any of: %(default)s")
    parser.add_argument("--scenario", default=",".join(COLUMNS), help="any of: %(default)s")
    parser.add_argument("--timeout", type=float, default=180, help="seconds allowed per worker")
    parser.add_argument("--repeats", type=int, default=3, help="fewest timed repeats; quick cases do up to 31")
    parser.add_argument("--out", type=Path, default=OUTPUT / "results.jsonl", help="results are appended here")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    parser.add_argument("--setup", action="store_true")
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()
    names, scenarios = args.only.split(","), args.scenario.split(",")
    if unknown := (set(names) - set(SUBJECTS)) | (set(scenarios) - set(COLUMNS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if args.setup:
        setup()
        return 0
    if args.report:
        print_table([json.loads(line) for line in args.out.read_text().splitlines()], args.chart)
        return 0

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so the children are ended too
    SCRATCH.mkdir(parents=True, exist_ok=True)
    ENV["MIN_REPEATS"] = str(args.repeats)
    rows: list[Result] = []
    with model_server() as base_url, args.out.open("a") as out:
        for scenario, name in ((s, n) for s in scenarios for n in names if s in SUBJECTS[n].scenarios):
            result = measure(SUBJECTS[name], scenario, base_url, args.timeout)
            rows.append({"subject": name, "scenario": scenario, "load": os.getloadavg()[0], **result})
            print(json.dumps(rows[-1]), file=out, flush=True)
            print(scenario, name, result.get("error") or f"{result.get('cpu_ms', 0):.4g}", file=sys.stderr)
    if rows:
        print_table(rows, args.chart)
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
