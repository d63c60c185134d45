"""Format 1, the tables of the first release. It is released, so it is never edited."""

TABLES = """
    CREATE TABLE meta (name {id} PRIMARY KEY, value TEXT NOT NULL);

    CREATE TABLE events (
        run {id} NOT NULL, seq INTEGER NOT NULL, at BIGINT NOT NULL, type TEXT NOT NULL,
        call {id} NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL,
        data TEXT, digest {bytes} NOT NULL, hash {bytes} NOT NULL,
        PRIMARY KEY (run, seq)
    );

    CREATE TABLE runs (
        id {id} PRIMARY KEY, at BIGINT NOT NULL, kind TEXT NOT NULL, agent TEXT, user_id TEXT, status TEXT NOT NULL,
        root {id}, thread {id}, key {id}, background INTEGER NOT NULL, erased INTEGER NOT NULL DEFAULT 0,
        seq INTEGER NOT NULL, head {bytes} NOT NULL, sealed INTEGER NOT NULL DEFAULT 0,
        counted INTEGER NOT NULL DEFAULT 0, marked INTEGER NOT NULL DEFAULT 0,
        holder TEXT, lease BIGINT NOT NULL DEFAULT 0, due BIGINT
    );
    CREATE INDEX runs_by_status ON runs (status, id);
    CREATE INDEX runs_by_agent ON runs (agent, id) WHERE agent IS NOT NULL;
    CREATE INDEX runs_by_user ON runs (user_id, id) WHERE user_id IS NOT NULL;
    CREATE INDEX runs_by_thread ON runs (thread, id) WHERE thread IS NOT NULL;
    CREATE INDEX runs_marked ON runs (thread, id) WHERE marked = 1 AND thread IS NOT NULL;
    CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
    CREATE INDEX runs_that_are_changes ON runs (id) WHERE kind = 'change';
    CREATE INDEX runs_with_content ON runs (id) WHERE erased = 0 AND kind <> 'change';
    CREATE INDEX runs_unsealed ON runs (id) WHERE sealed = 0;
    CREATE INDEX runs_held ON runs (lease) WHERE holder IS NOT NULL;
    CREATE INDEX runs_due ON runs (due) WHERE due IS NOT NULL;

    CREATE TABLE calls (
        id {id} PRIMARY KEY, run {id} NOT NULL, tool TEXT NOT NULL, status TEXT NOT NULL, expires BIGINT
    ) {clustered};
    CREATE INDEX calls_by_tool ON calls (tool, id);
    CREATE INDEX calls_not_ok ON calls (status, id) WHERE status NOT IN ('ok', 'running');
    CREATE INDEX calls_expiring ON calls (expires) WHERE expires IS NOT NULL;

    CREATE TABLE tallies (
        hour BIGINT NOT NULL, name TEXT NOT NULL, measure TEXT NOT NULL,
        count BIGINT NOT NULL, total DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (hour, name, measure)
    );

    CREATE TABLE checkpoints (number INTEGER PRIMARY KEY, body TEXT NOT NULL, signature TEXT NOT NULL);

    CREATE TABLE counters (name {id} PRIMARY KEY, total TEXT NOT NULL);
    CREATE TABLE shares (
        call {id} NOT NULL, counter {id} NOT NULL, amount TEXT NOT NULL, expires BIGINT NOT NULL,
        summed INTEGER NOT NULL,
        PRIMARY KEY (call, counter)
    );
    CREATE INDEX shares_by_counter ON shares (counter, expires);

    CREATE TABLE records (
        kind {id} NOT NULL, name {id} NOT NULL, value TEXT NOT NULL, expires BIGINT,
        PRIMARY KEY (kind, name)
    );
    CREATE INDEX records_expiring ON records (expires) WHERE expires IS NOT NULL
    """

STEPS = (TABLES,)
