"""What a principal may see and do. The command line, API, UI, gateway and A2A endpoint all call these services.

A service is a module of plain functions, called as `service.verb(project, principal, ...)`. Each function

- checks the principal's rights itself, so that no interface can forget to;
- raises Sayso's own errors: `Forbidden`, `Conflict`, and `NotFound`, also for what the principal may not know of;
- returns frozen values, without the parts that the principal may not see.

The exceptions are helpers that take no principal, or whose docstring says "For other services". No interface may call
those, and `tests/services/test_boundary.py` checks that.

A function that needs nothing but the store takes the runtime in place of the project. A command can then call it
without running any of the project's code.

Functions block, unless they are `async`. Nothing here knows of HTTP or terminals, or imports an extra.
"""
