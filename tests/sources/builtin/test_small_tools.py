import math
from datetime import UTC, datetime
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import Question, ToolError
from sayso.core.values import Answer, Context
from sayso.sources.builtin import ask_user, calculate, current_time


def test_the_time_in_a_zone():
    before = datetime.now(UTC).replace(microsecond=0)
    told = current_time(" asia/kolkata")
    moment = datetime.fromisoformat(told["time"])
    assert before <= moment <= datetime.now(UTC)
    assert (told["time"][-6:], told["timezone"], told["weekday"]) == ("+05:30", "Asia/Kolkata", f"{moment:%A}")
    assert current_time()["time"].endswith("+00:00")


@pytest.mark.parametrize(
    ("zone", "message"),
    [("New York", "'America/New_York'"), ("Europe/Berln", "'Europe/Berlin'"), ("../zone.tab", "IANA"), ("", "IANA")],
)
def test_an_unknown_zone(zone, message):
    with pytest.raises(ToolError, match=message):
        current_time(zone)


async def test_ask_user_pauses_and_then_gives_the_answer():
    with pytest.raises(Question, match="Which") as asked:
        await ask_user("Which one?", Context(), ["a", "b", "a"])
    assert asked.value.schema == {"type": "string", "enum": ["a", "b"]}
    assert await ask_user("Which one?", Context(answer=Answer(""))) == ""


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("12345678901234567.89 + 0.01", "12345678901234567.9"),
        (" 1 +\n2 ^ 3 \u00d7 2", "17"),
        ("-2 ** 2", "-4"),
        ("2 ** 200", str(2**200)),
        ("10 ** 999", "1" + "0" * 999),
        ("0 ** 0", "1"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.6666666666666666666666666667"),
        ("round(2.675, 2)", "2.68"),
        ("round(1250, -2)", "1300"),
        ("round(1000 * (1 + 0.05 / 365) ** (365 * 30), 2)", "4481.23"),
        ("-7 // 2 + -7 % 3", "-2"),
        ("sqrt(2) ** 2 + 27 ** (1/3)", "5"),
        ("log(8, 2) + log10(1000) + ln(e) + log2(4)", "9"),
        ("sin(pi / 6)", "0.5"),
        ("pi", "3.141592653589793238462643383"),
        ("exp(100)", "2.688117141816135448412625552e+43"),
        ("factorial(30)", str(math.factorial(30))),
        ("max(1, min(5, 3), abs(-2)) + floor(-0.5) + ceil(1e-3) + 1_000", "1003"),
        ("0 * -1", "0"),
        ("(-1) ** (10**99 + 1)", "-1"),
        ("round((1 + 1e-60) ** 1e60, 5)", "2.71828"),
        ("floor(1 / 3 * 3) + floor(log(1000, 10)) + ceil(sqrt(2) ** 2) + floor(2 * sin(pi / 6))", "7"),
        ("round(2.675 / 3 * 3, 2)", "2.68"),
        ("sin(pi)", "0"),
        ("+".join(["1"] * 200), "200"),
    ],
)
def test_arithmetic(expression, result):
    assert calculate(expression) == result


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        *((huge, "too large") for huge in ("9**9**9**9", "10**1000", "1e999999999", "factorial(10**900)", "exp(1e99)")),
        ("0.1 ** 99999", "too small"),
        ("1+" * 500_000 + "1", "longer than"),
        ("-" * 900 + "1", "nested too deeply"),
        ("(" * 400 + "1" + ")" * 400, "nested"),
        *((zero, "zero") for zero in ("1 / 0", "0 ** -1")),
        *((none, "undefined") for none in ("sqrt(-1)", "ln(0)", "log(2, 0)", "(-8) ** 0.5", "factorial(1.5)", "0/0")),
        ("tan(pi / 2)", "undefined"),
        ("1,000 + 1", "comma"),
        ("sqr(4)", "Did you mean 'sqrt'"),
        ("sqrt(1, 2)", "does not take 2"),
        ("exit()", "not known"),
        *((code, "not arithmetic") for code in ("'a' * 9", "(1).real", "[1]", "True", "1j", "1 << 9", "1 if 1 else 2")),
        *((broken, "cannot be read") for broken in ("", "1 +", "15%")),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused(expression, message):
    with pytest.raises(ToolError, match=message):
        calculate(expression)


@given(st.integers(), st.integers().filter(bool))
def test_whole_numbers_agree_with_python(a, b):
    assert calculate(f"({a}) // ({b}) * 7 - ({a}) % ({b}) + ({a}) ** 3") == str(a // b * 7 - a % b + a**3)


TOKENS = ["1", "0", "9e99", ".5", "-", "+", "**", "/", "%", "(", ")", ",", "pi", "round(", "log(", "tan(", "min("]


@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join))
def test_any_text_gives_a_number_or_a_tool_error(expression):
    try:
        Fraction(calculate(expression + ")" * (expression.count("(") - expression.count(")"))))
    except ToolError as error:
        assert str(error).endswith((".", "?"))
