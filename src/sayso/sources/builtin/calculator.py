"""Arithmetic in decimal, by walking a syntax tree. Nothing is executed, and every step has a bounded cost."""

import ast
import decimal
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal

from sayso.core.errors import ToolError, nearest
from sayso.tools import tool

MAX_CHARACTERS = 1000
MAX_DEPTH = 250
MAX_DIGITS = 1000

_EXACT = decimal.Context(
    prec=MAX_DIGITS + 50,
    Emax=MAX_DIGITS - 1,
    Emin=-MAX_DIGITS,
    rounding=decimal.ROUND_HALF_UP,
    traps=[decimal.Overflow, decimal.Subnormal, decimal.DivisionByZero, decimal.InvalidOperation],
)
_FLOAT_DIGITS = decimal.Context(prec=15)
_SPELLINGS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-", "\u03c0": "pi"})
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")


def _at_low_precision(function: Callable[..., Decimal]) -> Callable[..., Decimal]:
    """Runs a function at 50 digits. At a thousand, a logarithm or a root would take tens of milliseconds."""

    def compute(*numbers: Decimal) -> Decimal:
        context = decimal.getcontext()
        context.prec = 50
        try:
            return function(*numbers)
        finally:
            context.prec = _EXACT.prec

    return compute


def _in_floats(function: Callable[[float], float]) -> Callable[[Decimal], Decimal]:
    def compute(number: Decimal) -> Decimal:
        if abs(number) > 1_000_000:  # a float no longer says where in its turn such an angle is
            raise ValueError
        result = function(float(number))
        if abs(result) > 1e15:  # tan(pi / 2)
            raise ValueError
        noise = abs(result) < 1e-15 * abs(float(number))  # sin(pi)
        return _FLOAT_DIGITS.plus(Decimal(0.0 if noise else result))

    return compute


def _power(base: Decimal, exponent: Decimal) -> Decimal:
    if not base and exponent <= 0:
        return 1 / base if exponent else Decimal(1)
    whole = exponent == exponent.to_integral_value()
    if whole and abs(exponent) <= 10_000:
        return base**exponent
    sign = -1 if whole and base < 0 and exponent % 2 else 1
    # `**` would work at all the digits of its base, whatever the precision.
    return sign * _at_low_precision(lambda size: (exponent * size.ln()).exp())(abs(base) if whole else base)


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    """Divides and rounds down, as Python does for integers. Decimal's `//` rounds towards zero."""
    whole, rest = divmod(left, right)
    return whole - 1 if rest and (rest < 0) != (right < 0) else whole


def _without_rounding_error(number: Decimal) -> Decimal:
    """Drops the error in an inexact number's last digits, which would make floor(1 / 3 * 3) zero."""
    return number.quantize(Decimal("1e-40")) if decimal.getcontext().flags[decimal.Inexact] else number


def _round(number: Decimal, places: Decimal = Decimal(0)) -> Decimal:
    return (_without_rounding_error(number) if places < 40 else number).quantize(Decimal(1).scaleb(-_whole(places)))


def _whole(number: Decimal) -> int:
    if number != int(number):
        raise ValueError
    return int(number)


def _pi() -> Decimal:
    decimal.getcontext().flags[decimal.Inexact] = True
    return _PI


_OPERATORS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: _floor_divide,
    ast.Mod: lambda left, right: left - right * _floor_divide(left, right),
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_CONSTANTS: dict[str, Callable[[], Decimal]] = {"pi": _pi, "e": lambda: _at_low_precision(Decimal.exp)(Decimal(1))}
_FUNCTIONS: dict[str, Callable[..., Decimal | int]] = {
    "abs": abs,
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    "round": _round,
    "floor": lambda number: math.floor(_without_rounding_error(number)),
    "ceil": lambda number: math.ceil(_without_rounding_error(number)),
    "factorial": lambda number: math.factorial(min(_whole(number), MAX_DIGITS)),  # that one overflows already
    "sqrt": lambda number: number.sqrt(),
    "exp": _at_low_precision(Decimal.exp),
    "ln": _at_low_precision(Decimal.ln),
    "log": _at_low_precision(
        lambda number, base=None: number.ln() if base is None else number.ln() / _finite(base.ln())
    ),
    "log2": _at_low_precision(lambda number: number.ln() / Decimal(2).ln()),
    "log10": _at_low_precision(Decimal.log10),
    **{name: _in_floats(getattr(math, name)) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
}


@tool(severity="read-only")
def calculate(expression: str) -> str:
    """Work out an arithmetic expression in exact decimals.

    It knows + - * / // % ** ( ), pi, e, abs, min, max, round, floor, ceil, factorial, sqrt, exp, ln, log (natural, or
    to a base), log2, log10, and sin, cos, tan, asin, acos, atan in radians.

    Args:
        expression: Such as round(19.99 * 3 * 1.19, 2). Write numbers without units or thousands separators.
    """
    if len(expression) > MAX_CHARACTERS:
        raise ToolError(f"The expression is longer than {MAX_CHARACTERS} characters. Work it out in parts.")
    source = " ".join(expression.translate(_SPELLINGS).split())
    if stray := re.search(r"[^A-Za-z0-9_ .,()*/%+-]", source):
        raise ToolError(f"{stray[0]!r} is not arithmetic. Use numbers, + - * / // % ** and parentheses.")
    try:
        with decimal.localcontext(_EXACT) as context:
            return _format_number(_value(ast.parse(source, mode="eval").body, source, 0), context)
    except SyntaxError as error:
        raise ToolError(f"The expression cannot be read: {error.msg}.") from None
    except (MemoryError, RecursionError):  # the parser's own limits
        raise ToolError("The expression is nested too deeply. Work it out in parts.") from None
    except (decimal.Overflow, decimal.Subnormal):
        raise ToolError(f"A number is too large or too small: the limit is {MAX_DIGITS} digits.") from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except (ArithmeticError, ValueError):
        raise ToolError("The expression is undefined: a number is outside what its operation takes.") from None


def _value(node: ast.expr, source: str, depth: int) -> Decimal:
    if depth > MAX_DEPTH:
        raise RecursionError
    text = source[node.col_offset : node.end_col_offset]
    match node:
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return +Decimal(number)
        case ast.Constant(float()):
            return +Decimal(text)
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]()
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand, source, depth + 1))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _finite(_OPERATORS[type(op)](_value(left, source, depth + 1), _value(right, source, depth + 1)))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            numbers = [_value(argument, source, depth + 1) for argument in arguments]
            try:
                return _finite(+Decimal(_FUNCTIONS[name](*numbers)))
            except TypeError:
                raise ToolError(f"{name} does not take {len(numbers)} arguments.") from None
        case ast.Name(name) | ast.Call(ast.Name(name), _, []):
            raise ToolError(f"{name!r} is not known here.{nearest(name, {*_FUNCTIONS, *_CONSTANTS} - {name})}")
        case ast.Tuple():
            raise ToolError("A comma only separates a function's arguments. Write 1234.5, not 1,234.5 or 1234,5.")
    raise ToolError(f"{text!r} is not arithmetic. Use numbers, + - * / // % ** and parentheses.")


def _finite(number: Decimal) -> Decimal:
    if not number.is_finite():
        raise ValueError
    return number


def _format_number(number: Decimal, context: decimal.Context) -> str:
    """Formats an exact number with all its digits, and an inexact one with only the digits that are right."""
    if context.flags[decimal.FloatOperation]:
        context.prec = 15
    elif context.flags[decimal.Inexact] or (number != int(number) and len(number.normalize().as_tuple().digits) > 60):
        context.prec = 28
    number = number.normalize() if number else Decimal(0)
    return format(number, "f" if -20 < number.adjusted() < context.prec else "e")
