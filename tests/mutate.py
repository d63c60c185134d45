"""Mutation testing of the pipeline and the journal, as a pytest plugin. CONTRIBUTING.md says how to run it.

The mutants are mutmut's, without those of texts, and three kinds that it lacks: a statement deleted, an `if` that
always or never holds, and one side of an `and` or `or` deleted. `mutmut run` would try every test that enters a
mutant's function, which here is nearly all of them. This tries the tests that reach the changed code, for at most
MUTATE_SECONDS of CPU a mutant.

Results go to `mutants.jsonl`. A second run on the same source tries only the mutants that were not killed.
"""

import ast
import gc
import importlib
import json
import os
import pickle
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

from _pytest.runner import runtestprotocol
from mutmut.configuration import config
from mutmut.mutation.file_mutation import create_mutations

import sayso

OWN_TESTS = {
    "core/transitions": "core/test_transitions",
    "core/calls": "core/test_transitions",
    "policy/evaluation": "policy/test_evaluation",
    "store/journal": "store/test_journal",
    "store/repositories/writes": "repositories/test_writes",
    "runtime/pipeline/scheduler": "pipeline/test_scheduler",
    "runtime/pipeline/gates": "pipeline/test_gates",
    "runtime/pipeline/execution": "pipeline/test_gates",
    "runtime/pipeline/running": "pipeline/test_running",
    "runtime/pipeline/outcomes": "pipeline/test_running",
    "runtime/pipeline/deduplication": "pipeline/test_deduplication",
    "runtime/pipeline/attempts": "pipeline/test_attempts",
    "runtime/pipeline/addresses": "pipeline/test_addresses",
    "runtime/pipeline/generators": "pipeline/test_generators",
    "runtime/pipeline/invoking": "pipeline/test_running",
    "runtime/pipeline/precheck": "pipeline/test_precheck",
    "runtime/pipeline/recording": "pipeline/test_running",
    "runtime/pipeline/run_context": "pipeline/test_scheduler",
    "runtime/pipeline/summaries": "pipeline/test_summaries",
    "runtime/approvals": "runtime/test_approvals_refused",
    "runtime/recovery": "pipeline/test_running",
}
"""Each source file that is mutated, with the test file that is likeliest to kill its mutants."""
SOURCES = {name: Path(sayso.__file__).parent / f"{name}.py" for name in OWN_TESTS}
RESULTS, COVERAGE, PROGRESS = (Path(name).resolve() for name in ("mutants.jsonl", "mutants.coverage", "mutants.test"))
SECONDS = float(os.environ.get("MUTATE_SECONDS", "1.5"))
LONGEST_TEST = 10
KINDS = {"conditions": ("operator", "keyword", "name", "if"), "values": ("assignment", "number", "argument", "lambda")}


class Mutant(NamedTuple):
    file: str
    span: tuple
    code: str
    needs: tuple = ()
    """The span of a condition, and the truth value of it with which the mutant can make a difference."""


def span_of(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def statements(tree):
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    inside = (node for function in functions for top in function.body for node in ast.walk(top))
    return sorted({node for node in inside if isinstance(node, ast.stmt)}, key=span_of)


def deletions(file):
    tree = ast.parse(SOURCES[file].read_text())
    for node in statements(tree):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        sets_field = isinstance(node, ast.Assign) and "." in ast.unparse(node.targets[0])
        acts = isinstance(node, ast.Expr | ast.Raise | ast.Return | ast.Continue | ast.Break | ast.Delete)
        if (acts and not is_docstring) or sets_field:
            yield Mutant(file, span_of(node), "pass")
        if isinstance(node, ast.If):
            yield Mutant(file, span_of(node.test), f"(({ast.unparse(node.test)}) or True)", (span_of(node.test), False))
            if not isinstance(node.body[0], ast.Raise | ast.Return | ast.Expr) or node.orelse or node.body[1:]:
                never = f"(({ast.unparse(node.test)}) and False)"
                yield Mutant(file, span_of(node.test), never, (span_of(node.test), True))
    tests = [node.test for node in ast.walk(tree) if isinstance(node, ast.If | ast.IfExp | ast.While)]
    conditions = {node for test in tests for node in ast.walk(test)}
    for node in ast.walk(tree):
        for side in node.values if isinstance(node, ast.BoolOp) else ():
            rest = ast.BoolOp(node.op, [other for other in node.values if other is not side])
            needs = span_of(side), isinstance(node.op, ast.Or)
            if side is node.values[-1] and node not in conditions:  # it is a value, and counts whenever it is reached
                needs = span_of(node.values[-2]), isinstance(node.op, ast.And)
            yield Mutant(file, span_of(node), f"({ast.unparse(rest)})", needs)


def of_mutmut(file, kinds):
    config().should_mutate_type = lambda kind: kind.startswith(kinds)
    module, mutations, *_ = create_mutations(file, SOURCES[file].read_text())
    for each in mutations:
        if each.contained_by_top_level_function and (at := each.source_span):
            span = at.start_line, at.start_column, at.end_line, at.end_column
            yield Mutant(file, span, module.code_for_node(each.mutated_node))


def mutated(mutant):
    lines, (first, start, last, end) = SOURCES[mutant.file].read_text().splitlines(keepends=True), mutant.span
    return "".join([*lines[: first - 1], lines[first - 1][:start], mutant.code, lines[last - 1][end:], *lines[last:]])


def install(file, source, functions):
    """Gives a module's functions the code in this source, so that nothing has to be imported again."""
    codes = [compile(source, SOURCES[file], "exec")]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for function in functions[code.co_filename, code.co_qualname]:
            function.__code__ = code


def with_probes(file):
    """The module, reporting each statement that it reaches and each truth value of a condition."""

    def probe(node, value):
        return ast.Call(ast.Name("_probe", ast.Load()), [ast.Constant((file, span_of(node))), value], [])

    class Probing(ast.NodeTransformer):
        def visit(self, node):
            self.generic_visit(node)
            if isinstance(node, ast.BoolOp):
                node.values = [probe(side, side) for side in node.values]
            if isinstance(node, ast.If | ast.IfExp | ast.While):
                node.test = probe(node.test, node.test)
            return [ast.Expr(probe(node, ast.Constant(None))), node] if node in inside else node

    tree = ast.parse(SOURCES[file].read_text())
    inside = set(statements(tree))
    return ast.fix_missing_locations(Probing().visit(tree))


def in_child(work):
    """The exit code of a process that does the work, or minus the signal that ended it."""
    if (pid := os.fork()) == 0:
        os.setpgid(0, 0)
        code = 1
        try:
            code = work()
        finally:
            os._exit(code)
    status = os.waitpid(pid, 0)[1]
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(status)


def passes(item, next_item):
    return not any(report.failed for report in runtestprotocol(item, log=False, nextitem=next_item))


def measure(items, functions):
    """Adds to COVERAGE what each test reaches and how long it takes. A test that fails as it is gets left out.

    So does a test that hangs. The process then exits with 3, and another must measure the rest.
    """
    tests, seen = pickle.loads(COVERAGE.read_bytes())[0] if COVERAGE.exists() else {}, set()

    def probe(place, value):
        seen.add((*place, bool(value)))
        return value

    def save():
        modules = pickle.loads(COVERAGE.read_bytes())[1] if COVERAGE.exists() else []
        COVERAGE.write_bytes(pickle.dumps((tests, [*modules, *sys.modules])))

    signal.signal(signal.SIGALRM, lambda *_: (save(), os._exit(3)))
    for file in SOURCES:
        importlib.import_module(f"sayso.{file.replace('/', '.')}")._probe = probe
        install(file, with_probes(file), functions)
    new = [item for item in items.values() if item.nodeid not in tests]
    for item, next_item in zip_longest(new, new[1:]):
        seen, began = set(), time.perf_counter()
        tests[item.nodeid] = LONGEST_TEST, set()
        signal.alarm(LONGEST_TEST)
        passed = passes(item, next_item)
        tests[item.nodeid] = time.perf_counter() - began, set(seen) if passed else set()
    signal.alarm(0)
    save()
    return 0


def able_to_notice(mutant, spans, reached):
    """The tests that reach a mutant, fastest first. None for a parameter's default, which `install` cannot swap."""
    around = [span for span in spans[mutant.file] if span[:2] <= mutant.span[:2] and mutant.span[2:] <= span[2:]]
    return reached[mutant.file].get(mutant.needs or (around[-1], False), []) if around else None


def likeliest_first(mutant, able, tests, killers):
    """The killers of its neighbours, its module's own tests, and then always the test that adds the most new ways."""
    near = [test for line, test in reversed(killers[mutant.file]) if abs(line - mutant.span[0]) <= 3 and test in able]
    own = [test for test in able if f"/{OWN_TESTS[mutant.file]}.py" in test]
    yield from (first := list(dict.fromkeys([*list(dict.fromkeys(near))[:2], *own])))
    left = {test: {way for way in tests[test][1] if way[0] == mutant.file} for test in able if test not in first}
    while left:
        best = max(left, key=lambda test: len(left[test]) / tests[test][0])
        yield best
        tried = left.pop(best)
        for ways in left.values():
            ways -= tried


def try_mutant(mutant, chosen, items, tests, functions):
    """Exits with 0 if all the tests pass, 2 if one fails, and 3 if the time is up before either."""
    install(mutant.file, mutated(mutant), functions)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for test, next_test in pairwise(chain(chosen, [None])):
        if time.process_time() > SECONDS:
            return 3
        PROGRESS.write_text(test)
        signal.alarm(3 + round(10 * tests[test][0]))
        if not passes(items[test], items.get(next_test)):
            return 2
    return 0


def pytest_runtestloop(session):
    items = {item.nodeid: item for item in session.items}
    for file in SOURCES:
        importlib.import_module(f"sayso.{file.replace('/', '.')}")
    found = (each for each in gc.get_objects() if type(each) is FunctionType and "<" not in each.__code__.co_qualname)
    functions = defaultdict(list)  # an overload has the name of its implementation
    for each in found:
        functions[each.__code__.co_filename, each.__code__.co_qualname].append(each)
    session.config._tmp_path_factory.getbasetemp()
    session.config.option.tbstyle = "no"  # formatting a failure takes longer than most tests
    while code := in_child(lambda: measure(items, functions)):
        assert code == 3
    tests, modules = pickle.loads(COVERAGE.read_bytes())
    for module in modules:
        with suppress(Exception):
            importlib.import_module(module)
    reached, killers = defaultdict(dict), defaultdict(list)
    for test in sorted(items, key=lambda test: tests[test][0]):
        for file, span, value in tests[test][1]:
            reached[file].setdefault((span, value), []).append(test)
    spans = {file: [span_of(node) for node in statements(ast.parse(SOURCES[file].read_text()))] for file in SOURCES}
    rounds = [[mutant for file in SOURCES for mutant in deletions(file)]]
    rounds += [[mutant for file in SOURCES for mutant in of_mutmut(file, kinds)] for kinds in KINDS.values()]
    mutants = [(rank, mutant) for rank, some in enumerate(rounds) for mutant in some]
    earlier = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ())
    dead = {each["id"] for each in earlier if each["result"] in ("killed", "timeout")}
    # Within a round, what few tests reach comes first: it is the quickest to try and the likeliest to survive.
    queue = sorted(
        (rank, len(able), number, mutant, able)
        for number, (rank, mutant) in enumerate(mutants)
        if number not in dead and (able := able_to_notice(mutant, spans, reached)) is not None
    )
    gc.freeze()
    for rank, _, number, mutant, able in queue:
        chosen = likeliest_first(mutant, able, tests, killers)
        PROGRESS.write_text("")
        code = in_child(partial(try_mutant, mutant, chosen, items, tests, functions)) if able else 0
        result = {0: "survived", 1: "invalid", 2: "killed", 3: "survived so far"}.get(code, "timeout")
        if result == "killed":
            killers[mutant.file].append((mutant.span[0], PROGRESS.read_text()))
        record = {
            "id": number,
            "round": rank,
            "result": result,
            "test": PROGRESS.read_text(),
            "tests": len(able),
        }
        with RESULTS.open("a") as results:
            print(json.dumps(record | mutant._asdict()), file=results)
    return True
