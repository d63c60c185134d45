"""Conditions and limits."""

import ntpath
import posixpath
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import ConfigError
from sayso.core.values import Caller, Tier
from sayso.policy import EarlierCall, Facts, Policy
from sayso.policy.paths import inside
from tests.policy.samples import operation, rule

U1 = Caller(agent="support", user="u1")
OUTCOMES = {"ask": True, "allow": False, "deny": "errs"}


def holds(condition, args, pattern="refund", results=()):
    policy = Policy([rule(pattern, approve_when=condition)])
    policy.check(tool := operation())
    return OUTCOMES[policy.ruling(tool).judge(Facts(args, U1, results)).effect]


@pytest.mark.parametrize(
    ("condition", "args", "outcome"),
    [
        ("args.cents > 5000", {"cents": 5000}, False),
        ("args.cents > 5000", {"cents": 5001}, True),
        ("args.cents > 5000", {"cents": 10**400}, True),
        ("args.cents > 1.5 && args.cents == 2.0 && double(args.cents) > 1", {"cents": 2}, True),
        ("args.euros * 100 > 149 && args.cents * 1.5 == 3", {"euros": 1.5, "cents": 2}, True),
        ("args.euros / 2 == 1.5 && args.cents % 2 == 1", {"euros": 3, "cents": 3.0}, True),
        ("args.euros > 1", {"euros": float("nan")}, "errs"),
        ("args.cents / 0 > 1", {"cents": 1}, "errs"),
        ("args.cents > 1", {}, "errs"),
        ("args.extra.flag", {"extra": {"flag": "no"}}, "errs"),
        ("args.extra.flag", {"extra": {}}, "errs"),
        ("has(args.note) && args.note.contains('x')", {"note": None}, False),
        ("has(args.note) && args.note.contains('x')", {}, False),
        ("has(args.note) && args.note.contains('x')", {"note": "x"}, True),
        ("args.note != null && args.note.contains('x')", {}, False),
        ("'cents' in args && args.cents > 1", {}, False),
        ("args.order == 'has(args.note)'", {"order": "has(args.note)"}, True),
        ("args.order.contains('DROP')", {"order": "a\0DROP"}, "errs"),
        ("args.cents > 1", {"cents": 1, "order": "\0"}, False),
        ("args.lines.exists(l, has(l.of) && l.of.price > 2)", {"lines": [{"of": None}, {"of": {"price": 3}}]}, True),
        ("args.lines.all(a, args.lines.all(b, true))", {"lines": [{}] * 3000}, "errs"),
        ("args.order.lowerAscii().matches('^(a+)+$')", {"order": "A" * 50_000 + "!"}, False),
        ("user == 'u1' && agent == 'support' && owner == null && tool == 'shop.refund'", {}, True),
        ("!inside(args.order, 'docs')", {"order": "docs/../x"}, True),
        ("inside(args.order, 'docs')", {"order": "/srv/docs/x"}, "errs"),
    ],
)
def test_conditions(condition, args, outcome):
    assert holds(condition, args) == outcome


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("args.amount > 1", r"shop\.refund \(sayso\.toml\).*no args\.amount\..*cents"),
        ("has(args.cent)", "Did you mean 'cents'"),
        ("args['cent'] > 1", "Did you mean 'cents'"),
        ("'cent' in args", "Did you mean 'cents'"),
        ("args.lines[0].of.prize > 1", "Did you mean 'price'"),
        ("args.lines.exists(l, l.prize > 1)", "Did you mean 'price'"),
        ("results.exists(r, r.contents > 1)", "Did you mean 'content'"),
        ("args.cents == '5'", "cannot be compared"),
        ("args.order in [1, 2]", "cannot be compared"),
        ("args.note > 1", "cannot be compared"),
        ("args.currency == 'EURO'", "never 'EURO'"),
        ("args.cents.startsWith('1')", "where a string is needed"),
        ("user.id == 'u1'", "user is a string, where an object is needed"),
        ("args.cents", "where a boolean is needed"),
    ],
)
def test_a_condition_that_does_not_fit_is_an_error_and_denies(condition, message):
    policy, tool = Policy([rule(approve_when=condition, origin="sayso.toml")]), operation()
    with pytest.raises(ConfigError, match=message):
        policy.check(tool)
    assert policy.ruling(tool).authorize([Tier.OPERATOR]).effect == "deny"
    assert policy.ruling(tool).judge(Facts({}, U1)).effect == "deny"


def test_a_glob_must_say_that_some_tools_lack_the_argument():
    with pytest.raises(ConfigError, match=r"write has\(args\.size\)"):
        holds("args.size > 1", {}, "*")
    assert holds("has(args.size) && args.size > 1", {}, "*") is False
    assert holds("has(args.cents) && args.cents > 1", {"cents": 2}, "*") is True


def test_refund_no_more_than_was_looked_up():
    within = 'results.exists(r, r.tool == "shop.find" && r.args.order == args.order && args.cents <= r.content.cents)'
    results = [EarlierCall("shop.read", {}, ["\0", 2**70]), EarlierCall("shop.find", {"order": "A"}, {"cents": 40})]
    asked = [("A", 40), ("A", 41), ("B", 1)]
    assert [holds(within, {"order": o, "cents": c}, results=results) for o, c in asked] == [True, False, False]
    for condition, reads in ((within, True), ("args.order == 'results'", False)):
        assert Policy([rule(deny_when=condition)]).ruling(operation()).reads_results is reads


def test_a_denial_or_an_error_beats_an_approval():
    asks = rule(approve_when="true", requires_approval=True)
    for other in (rule("*", deny_when="true"), rule("*", approve_when="args.cents > 1")):
        verdict = Policy([asks, other]).ruling(operation()).judge(Facts({}, U1))
        assert (verdict.effect, verdict.rule) == ("deny", "shop.*")


def test_threads_share_a_ruling():
    ruling = Policy([rule(deny_when="inside(args.order, 'a') && args.cents * 0.5 > 99")]).ruling(operation())
    with ThreadPoolExecutor(8) as pool:
        effects = pool.map(lambda n: ruling.judge(Facts({"order": "a/b", "cents": n}, U1)).effect, range(2000))
    assert list(effects) == ["allow"] * 199 + ["deny"] * 1801


@pytest.mark.parametrize(
    ("folder", "yes", "no", "unclear"),
    [
        (
            "docs",
            ["docs", "docs/a b.txt", "./docs//x/../a", "x/../docs/a", "docs/..a", "docs/100%"],
            ["docs/../x", "docs-old/a", "docsx", "", "x/docs"],
            ["/docs/a", "../docs/a", "docs/../../x", "docs/..\\x", "docs/%2e%2e/x", "DOCS/a", "docs./a", "docs/a\0"],
        ),
        (".", ["a", "a/../b"], [], ["..", "/a", "~/a", "C:/a", "C:a", "\\a", "file:///a", "$HOME/a", " /a"]),
        ("/srv/docs/", ["/srv/docs/a", "/../srv/docs"], ["/srv/docs2", "/srv/docs/..", "/"], ["a", "srv/docs/a"]),
        ("C:\\Docs", ["c:/docs/a", "C:\\Docs\\a"], ["C:\\Docs\\..\\a", "C:\\Docs2"], ["D:\\Docs\\a", "\\Docs\\a"]),
    ],
)
def test_inside(folder, yes, no, unclear):
    assert [path for path in yes + no if inside(path, folder)] == yes
    for path in unclear:
        with pytest.raises(ValueError, match=r"not certain|NUL"):
            inside(path, folder)


@given(st.lists(st.sampled_from(["docs/", "docs", "../", "..", "/", "\\", ".", "a/", "s"]), max_size=7).map("".join))
def test_inside_agrees_with_both_systems(path):
    try:
        answer = inside(path, "docs")
    except ValueError:
        assert path != posixpath.normpath(path) or not path.replace("/", "").isalpha() or path.startswith("/")
        return
    for system, base in ((posixpath, "/base"), (ntpath, "C:\\base")):
        whole = system.normpath(system.join(base, path)) + system.sep
        if "..." not in path and not any(part.endswith(".") and part.strip(".") for part in whole.split(system.sep)):
            assert answer == whole.startswith(system.join(base, "docs", ""))


def reservations(limit, args=None, caller=U1, name="refund", others=()):
    ruling = Policy([rule("*", limits=[{"max": 9, "per": "1m", **limit}]), *others]).ruling(operation(name=name))
    facts = Facts(args or {}, caller)
    return None if ruling.judge(facts).effect == "deny" else ruling.reservations(facts)


def counter(*args, **keywords):
    (reservation,) = reservations(*args, **keywords)
    return reservation.counter


def test_a_reservation():
    (calls,), (total,) = (
        reservations({}),
        reservations({"sum": "args.euros", "by": "user", "max": 200.5}, {"euros": 1.5}),
    )
    assert (calls.amount, calls.max, calls.seconds, calls.summed, calls.limit) == (1, 9, 60, False, "9 calls per 1m")
    assert (total.amount, total.summed, total.limit) == (1.5, True, "200.5 of args.euros per 1m for each user")
    assert reservations({"sum": "args.cents"}, {"cents": 0})[0].amount == 0
    assert reservations({"sum": "args.cents"}, {"cents": -5}) is None


def test_counters_are_stable_and_apart():
    # Stores hold these: another hash would lose the count of calls that were erased.
    assert reservations({})[0].common_counter == "0c234d52a33d0d308b8da9bf8a9f46c1"
    assert counter({}) == "1bcb6a1550435c179269b4b88c32537f/a229db9f9da2b768086ab58c591701e6"
    same = [counter({"max": 1, "per": 60}), counter({}, name="other"), counter({}, others=[rule(untrusted=True)])]
    assert {*same, counter({}, caller=Caller(agent="support", user="u2"))} == {counter({})}
    by_price = {"by": "args.extra.price"}
    assert counter(by_price, {"extra": {"price": 5}}) == counter(by_price, {"extra": {"price": 5.0}})
    apart = [
        *(counter({}, caller=Caller(agent=a, token=t)) for a, t in [("support", None), ("b", None), ("b", "support")]),
        *(counter({"by": "user"}, caller=Caller(user=user)) for user in ("u1", "u2")),
        *(counter({"by": "args.order"}, {"order": order}) for order in "AB"),
        counter({"per": "1h"}),
        counter({"sum": "args.cents"}, {"cents": 1}),
    ]
    assert len(set(apart)) == len(apart)


def test_limits_on_one_counter_count_a_call_once():
    assert [
        reservation.max for reservation in reservations({}, others=[rule("*", limits=[{"max": 2, "per": 60}])])
    ] == [2]


@pytest.mark.parametrize(
    ("limit", "args"),
    [
        ({"by": "user"}, {}),
        ({"by": "args.note"}, {"note": None}),
        ({"sum": "args.cents"}, {}),
        ({"sum": "args.order"}, {"order": "1"}),
        ({"sum": "args.euros"}, {"euros": float("inf")}),
        ({"sum": "args.euros / 0.0"}, {"euros": 0}),
        ({"sum": "args.extra.n"}, {"extra": {"n": True}}),
    ],
)
def test_a_limit_that_cannot_be_measured_denies(limit, args):
    assert reservations(limit, args, Caller()) is None
