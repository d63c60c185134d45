"""The smallest tool: a function with a severity."""

from sayso import tool


@tool(severity="read-only")
def hello(name: str) -> str:
    """Greet someone by name.

    Args:
        name: The name of the person to greet.
    """
    return f"Hello, {name}!"
