"""What happens to a process's stores when it forks or exits."""

import atexit
import logging
import os
import sys
import threading
import weakref
from functools import partial
from typing import Protocol

from sayso.core.errors import SaysoError
from sayso.store import leases


class _ForkAwareStore(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...

    def close(self) -> None: ...


stores: weakref.WeakSet[_ForkAwareStore] = weakref.WeakSet()
_log = logging.getLogger("sayso")
_forking: list[_ForkAwareStore] = []
_one_fork = threading.Lock()


def _before_fork() -> None:
    _one_fork.acquire()
    for store in list(stores):
        store.before_fork()
        _forking.append(store)


def _after_fork(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child=in_child)
    if in_child:
        leases.held.clear()
    _one_fork.release()


if sys.platform != "win32":
    _parent, _child = partial(_after_fork, False), partial(_after_fork, True)
    os.register_at_fork(before=_before_fork, after_in_parent=_parent, after_in_child=_child)


@atexit.register
def _close_stores() -> None:
    for store in list(stores):
        try:
            store.close()
        except SaysoError as error:
            _log.warning("The worklog was left unsealed. %s", error)
