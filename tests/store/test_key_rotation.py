"""A rotation leaves nothing under the old key."""

import re
from pathlib import Path

import sayso
from sayso import Runtime
from sayso.store.key_rotation import ENCRYPTED_COLUMNS


def test_every_encrypted_column_is_rotated():
    query = (
        "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c"
        " WHERE t.type = 'table' AND c.name LIKE '%encrypted%'"
    )
    with Runtime("store.db") as runtime:
        tables = runtime.store.read(lambda tx: [table for (table,) in tx.execute(query).fetchall()])
    assert sorted(tables) == sorted(column.table for column in ENCRYPTED_COLUMNS)


def test_only_encrypted_columns_encrypt():
    """A value that was encrypted any other way would be missed by the test above. The index rotates itself."""
    sources = {path.name: path.read_text() for path in Path(sayso.__file__).parent.rglob("*.py")}
    users = {name for name, text in sources.items() if re.search(r"key(\(tx\))?\.encrypt(_bytes)?\(", text)}
    assert users == {"encryption.py", "mask_index.py"}
