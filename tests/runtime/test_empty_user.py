"""An empty name is no user."""

from sayso import tool


def test_an_empty_user_shares_keys_and_equal_calls_with_no_user(open_runtime, shop):
    @tool(severity="mutating-recoverable")
    def pay() -> str:
        """Pay."""
        raise TimeoutError

    runtime = open_runtime(tools=[shop, pay])
    first, again = (runtime.call("add_note", {"text": "a"}, role="editor", user=user, key="k") for user in (None, ""))
    assert again.id == first.id
    first, again = (runtime.call("pay", role="editor", user=user) for user in ("", None))
    assert (first.user, again.status, again.earlier_attempt) == (None, "pending", first.id)
