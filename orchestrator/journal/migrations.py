"""The store's format. To change it, append a migration and add a fixture store; never edit a released one."""

from collections.abc import Mapping

from orchestrator.journal.database import Transaction
from orchestrator.model.errors import OrchestratorError

MIGRATIONS = (
    """
    CREATE TABLE runs (
        key {lasting_serial}, id TEXT NOT NULL UNIQUE, created DOUBLE PRECISION NOT NULL,
        label TEXT NOT NULL, input TEXT NOT NULL, budget BIGINT NOT NULL, reserved BIGINT NOT NULL DEFAULT 0,
        spent BIGINT NOT NULL DEFAULT 0, estimates BIGINT NOT NULL DEFAULT 0
    );
    CREATE INDEX runs_by_input ON runs (input);

    CREATE TABLE tasks (
        key {serial}, run BIGINT NOT NULL, id TEXT NOT NULL, fingerprint TEXT NOT NULL,
        owner TEXT, epoch BIGINT NOT NULL DEFAULT 0, due INTEGER NOT NULL DEFAULT 1,
        state TEXT NOT NULL DEFAULT 'queued', attempts INTEGER NOT NULL DEFAULT 0,
        accepted_by TEXT, artifact TEXT, cause TEXT, reason TEXT, score DOUBLE PRECISION,
        spent BIGINT NOT NULL DEFAULT 0, estimates BIGINT NOT NULL DEFAULT 0, title TEXT NOT NULL DEFAULT '',
        marked_bad INTEGER NOT NULL DEFAULT 0, UNIQUE (id, run)
    );
    CREATE INDEX tasks_by_run ON tasks (run, key);
    CREATE INDEX tasks_by_state ON tasks (run, state, key);
    CREATE INDEX tasks_due ON tasks (run, key) WHERE due = 1;
    CREATE INDEX tasks_in_inbox ON tasks (key) WHERE state IN ('paused', 'handoff');
    CREATE INDEX tasks_accepted ON tasks (fingerprint) WHERE state = 'accepted';
    CREATE INDEX tasks_marked_bad ON tasks (fingerprint) WHERE marked_bad = 1;

    CREATE TABLE needs (
        run BIGINT NOT NULL, task BIGINT NOT NULL, needed TEXT NOT NULL, PRIMARY KEY (run, task, needed)
    );

    CREATE TABLE failures (
        run BIGINT NOT NULL, name TEXT NOT NULL, task BIGINT NOT NULL, PRIMARY KEY (run, name, task)
    );

    CREATE TABLE events (
        key {serial}, run BIGINT NOT NULL, task BIGINT, at DOUBLE PRECISION NOT NULL,
        kind TEXT NOT NULL, state TEXT, attempt INTEGER, data TEXT NOT NULL
    );
    CREATE INDEX events_by_stream ON events (run, task, key);

    CREATE TABLE blobs (
        run BIGINT NOT NULL, hash TEXT NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (run, hash)
    );

    CREATE TABLE charges (
        run BIGINT NOT NULL, task BIGINT NOT NULL, call TEXT NOT NULL,
        amount BIGINT NOT NULL, status TEXT NOT NULL, owner TEXT, PRIMARY KEY (run, task, call)
    );
    CREATE INDEX charges_reserved ON charges (run) WHERE status = 'reserved'
    """,
    """
    ALTER TABLE tasks ADD proved INTEGER;
    ALTER TABLE tasks ADD delivered TEXT;
    ALTER TABLE tasks ADD first_pass TEXT;
    ALTER TABLE tasks ADD first_score DOUBLE PRECISION;
    UPDATE tasks SET first_pass = artifact, first_score = score WHERE accepted_by = 'gate' AND NOT EXISTS (
        SELECT 1 FROM events c WHERE c.run = tasks.run AND c.task = tasks.key AND c.kind = 'carried'
    );

    CREATE TABLE bad_work (
        fingerprint TEXT NOT NULL, artifact TEXT NOT NULL, run BIGINT NOT NULL, why TEXT NOT NULL,
        PRIMARY KEY (fingerprint, artifact, run, why)
    );
    INSERT INTO bad_work SELECT DISTINCT fingerprint, artifact, run, 'audit' FROM tasks WHERE marked_bad = 1;

    ALTER TABLE runs ADD driver TEXT;
    ALTER TABLE tasks ADD superseded_by TEXT;
    ALTER TABLE tasks ADD counted TEXT;
    CREATE TABLE totals (
        run BIGINT NOT NULL, workflow TEXT NOT NULL, subject TEXT NOT NULL, name TEXT NOT NULL,
        amount BIGINT NOT NULL, PRIMARY KEY (run, workflow, subject, name)
    );
    CREATE INDEX events_labelled ON events (run, key) WHERE kind = 'labelled';

    DROP INDEX tasks_marked_bad;
    ALTER TABLE tasks DROP COLUMN marked_bad;

    ALTER TABLE tasks ADD unmet INTEGER NOT NULL DEFAULT 0;
    UPDATE tasks SET unmet = (
        SELECT count(*) FROM needs n JOIN tasks needed ON needed.id = n.needed AND needed.run = n.run
        WHERE n.run = tasks.run AND n.task = tasks.key AND needed.state <> 'accepted'
    ) WHERE key IN (SELECT task FROM needs);
    CREATE INDEX tasks_ready ON tasks (run, key) WHERE due = 1 AND unmet = 0;
    CREATE INDEX needs_by_needed ON needs (run, needed, task)
    """,
    # Format 3 also rewrites stored records: see the files `format_3*.py`.
    """
    UPDATE events SET kind = 'scored' WHERE kind = 'tested';

    ALTER TABLE tasks ADD remedy TEXT;
    ALTER TABLE tasks ADD confidence DOUBLE PRECISION;
    ALTER TABLE tasks ADD first_confidence DOUBLE PRECISION;
    ALTER TABLE tasks ADD open_choice TEXT;

    ALTER TABLE tasks ADD checked TEXT;
    ALTER TABLE tasks ADD judged INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE tasks ADD reviewed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE tasks ADD delivery TEXT;
    ALTER TABLE tasks ADD continues TEXT;

    ALTER TABLE tasks ADD form TEXT;
    ALTER TABLE tasks ADD scripts TEXT;
    ALTER TABLE tasks ADD end_notifiers TEXT;
    ALTER TABLE runs ADD teller TEXT;
    ALTER TABLE tasks ADD dropped INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD turn BIGINT;
    CREATE TABLE inputs (name TEXT NOT NULL, run BIGINT NOT NULL, PRIMARY KEY (name, run));
    CREATE INDEX tasks_with_end_notifiers ON tasks (run, end_notifiers) WHERE end_notifiers IS NOT NULL;
    CREATE INDEX inputs_by_run ON inputs (run);
    CREATE TABLE pruned_decisions (
        id TEXT NOT NULL, task TEXT NOT NULL, input TEXT NOT NULL, event TEXT NOT NULL,
        PRIMARY KEY (id, task, input)
    );

    ALTER TABLE charges ADD reported BIGINT;
    CREATE TABLE steps (
        key {serial}, run BIGINT NOT NULL, task BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
        seconds DOUBLE PRECISION NOT NULL, spent BIGINT NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX steps_by_task ON steps (run, task, key);
    CREATE TABLE checkpoints (
        run BIGINT NOT NULL, task BIGINT NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (run, task)
    );
    """,
)
FORMAT = len(MIGRATIONS)
IN_USE = (
    "This store has an older format, and a process of an older release is using it, which an upgrade would "
    "break. Let that end or stop it, on every machine, and run this again. It may be a run, a cluster "
    "worker, `web` or `mcp`."
)


def migrate(transaction: Transaction, types: Mapping[str, str]) -> None:
    """Bring the store up to `FORMAT`. `types` spells the column types in braces for this database."""
    transaction.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER PRIMARY KEY)")
    [(found,)] = transaction.execute("SELECT coalesce(max(version), 0) FROM format").fetchall()
    if found > FORMAT:
        raise OrchestratorError(
            f"This store has format {found}, and this release reads up to {FORMAT}. Upgrade orchestrator."
        )
    for version, script in enumerate(MIGRATIONS[found:], found + 1):
        for statement in filter(str.strip, script.format_map(types).split(";")):
            transaction.execute(statement)
        transaction.execute("INSERT INTO format VALUES (?)", (version,))
    if 0 < found < FORMAT:
        # Slow to import, and seldom needed.
        from orchestrator.journal import format_3, format_3_outcomes, format_3_reviews, format_3_runs
        from orchestrator.journal.totals import RunningTotals

        if found < 3:
            format_3.rewrite(transaction)
            format_3_outcomes.rewrite(transaction)
            format_3_runs.rewrite(transaction)
            format_3_reviews.rewrite(transaction)
        RunningTotals(transaction).recount_all()
