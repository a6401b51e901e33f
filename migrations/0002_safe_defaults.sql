-- The first Delta table whose versions a watermark or change feed gave out under each name. A later table
-- counts from 0 again, so its versions are given out with its id.
CREATE TABLE delta_table_ids (
    warehouse_id TEXT NOT NULL REFERENCES warehouses (id) ON DELETE CASCADE,
    -- SHA-256 of the namespace and name.
    name_hash TEXT NOT NULL,
    table_id TEXT NOT NULL,
    PRIMARY KEY (warehouse_id, name_hash)
);

-- The newest Delta version that the gateway has served under each table name, and whose it was. A row outlives its table.
CREATE TABLE served_versions (
    -- The SHA-256 of the gateway path.
    path_hash TEXT PRIMARY KEY,
    entry_id TEXT NOT NULL,
    version BIGINT NOT NULL
);

-- A hash of the sizes and ETags that the data file and its delete files had. NULL in sums that 0.1.0 stored.
ALTER TABLE file_fingerprints ADD COLUMN identity TEXT;

-- JSON: the OIDC claim values and subjects that hold the role.
ALTER TABLE roles ADD COLUMN holders TEXT;

-- The index of `roles.holders`, by a hash of each value or subject.
CREATE TABLE role_holders (
    holder_key TEXT NOT NULL,
    role_id TEXT NOT NULL REFERENCES roles (id) ON DELETE CASCADE,
    PRIMARY KEY (holder_key, role_id)
);
CREATE INDEX role_holders_by_role ON role_holders (role_id);

-- In the next three, `table_id` is that of an entry or of a dropped table.

-- The files that were already in a folder when a table got it. They may be someone else's.
CREATE TABLE inherited_files (
    table_id TEXT NOT NULL,
    folder TEXT NOT NULL,
    -- JSON: the hashes of their paths. If NULL, they are the files written before `written_before`.
    hashes TEXT,
    written_before BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,
    PRIMARY KEY (table_id, folder)
);

-- A folder that isn't named after its table may have held files before it. Where one is known to have, the time
-- at which the table got it is not, so the year 9999 stands in.
INSERT INTO inherited_files (table_id, folder, written_before, recorded_at)
SELECT e.id, f.path, CASE WHEN e.shared_folders = '[]' THEN e.created_at ELSE 253402300799999 END, e.created_at
FROM entries e JOIN folders f ON f.owner_id = e.id
WHERE e.kind IN ('managed', 'view') AND f.path NOT LIKE '%/' || e.id;

INSERT INTO inherited_files (table_id, folder, written_before, recorded_at)
SELECT d.id, f.path, 253402300799999, d.dropped_at
FROM dropped_tables d JOIN dropped_folders f ON f.table_id = d.id
WHERE d.entry LIKE '%"kind":"managed"%' AND f.path NOT LIKE '%/' || d.id;

ALTER TABLE entries DROP COLUMN shared_folders;

-- JSON: the folders that a managed table may read files from, and doesn't own. NULL if there are none.
ALTER TABLE entries ADD COLUMN approved_roots TEXT;
CREATE INDEX entries_with_approved_roots ON entries (id) WHERE approved_roots IS NOT NULL;

-- What one commit retired, where the table's metadata doesn't show when that stopped being current.
CREATE TABLE retirements (
    id TEXT PRIMARY KEY,
    table_id TEXT NOT NULL,
    -- JSON: snapshots and statistics files, each with its time.
    contents TEXT NOT NULL,
    latest_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX retirements_by_table ON retirements (table_id);
CREATE INDEX retirements_by_time ON retirements (expires_at);

-- Where an Iceberg table names files outside its own folders.
CREATE TABLE borrowed_folders (
    table_id TEXT PRIMARY KEY,
    -- The revision of the entry that was read. For a table that we don't manage, the time; for a dropped one, -1.
    revision BIGINT NOT NULL,
    -- JSON.
    folders TEXT NOT NULL,
    last_manifest_list TEXT
);

-- Conversions that have run for more than a moment, and aren't published yet. A row outlives its table, since it
-- says where the files of a conversion that never ends are.
CREATE TABLE conversion_runs (
    id TEXT PRIMARY KEY,
    entry_id TEXT NOT NULL,
    replica TEXT NOT NULL,
    -- JSON: the folder of its files, with the connection.
    output TEXT NOT NULL,
    -- JSON.
    progress TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Set for the files that one conversion of this table made obsolete.
ALTER TABLE garbage ADD COLUMN table_id TEXT;
CREATE INDEX garbage_by_table ON garbage (table_id, id);

-- A conversion reads every footer itself, and those of 0.1.0 are made again before they are served.
UPDATE jobs SET status = 'cancelled', cancel_requested = 1, finished_at = available_at
WHERE kind = 'verify-footers' AND finished_at IS NULL;

-- The connection whose store a job mostly waits for, if that is known.
ALTER TABLE jobs ADD COLUMN connection_id TEXT;
ALTER TABLE schedules ADD COLUMN connection_id TEXT;

-- The last snapshot of an engine that lost a race for a table which Sandur writes too. Sandur's writes wait for it.
CREATE TABLE awaited_snapshots (
    entry_id TEXT PRIMARY KEY REFERENCES entries (id) ON DELETE CASCADE,
    snapshot_id BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- The secret or token with which a client made the key for itself. NULL if an administrator made it.
ALTER TABLE access_keys ADD COLUMN credential_id TEXT REFERENCES credentials (id) ON DELETE CASCADE;

-- The audit log. An id starts with its record's time. Each key is a hash, of a fixed length whatever the name.
CREATE TABLE audit_records (
    id sorted_text PRIMARY KEY,
    kind TEXT NOT NULL,
    outcome TEXT NOT NULL,
    actor_key sorted_text NOT NULL,
    actor_id_key sorted_text NOT NULL,
    -- A hash for each level of the object's name, so that it starts with the keys of all that holds the object.
    object_key sorted_text NOT NULL,
    occurrences BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    -- JSON.
    contents TEXT NOT NULL
);
CREATE INDEX audit_records_by_actor ON audit_records (actor_key, id);
CREATE INDEX audit_records_by_actor_id ON audit_records (actor_id_key, id);
CREATE INDEX audit_records_by_object ON audit_records (object_key, id);

CREATE INDEX jobs_by_creator ON jobs (created_by, id);

-- The event log. A row is inserted with its change, and gets its position only once that has committed.
CREATE TABLE events (
    -- Greater than that of every event whose change this one could see. Concurrent events may share it.
    arrival BIGINT NOT NULL,
    -- Random. It tells two events apart that have one position, before and after a restore from a backup.
    tag sorted_text NOT NULL,
    position BIGINT,
    recorded_at BIGINT NOT NULL,
    type TEXT NOT NULL,
    -- By name.
    warehouse TEXT,
    -- JSON: what it is about, who may see it, and its data.
    content TEXT NOT NULL,
    PRIMARY KEY (arrival, tag)
);
CREATE UNIQUE INDEX events_by_position ON events (position) WHERE position IS NOT NULL;
CREATE INDEX events_unnumbered ON events (arrival, tag) WHERE position IS NULL;
-- The row with the lowest position is never shown. It marks where the kept events begin.
INSERT INTO events (arrival, tag, position, recorded_at, type, content) VALUES (0, '', 0, 0, '', '{}');
-- Locked while events get their positions, and by no change.
INSERT INTO settings (name, value) VALUES ('events-lock', '');

-- The last version that has become an event, for a table whose versions our pointer doesn't decide.
CREATE TABLE seen_versions (
    entry_id TEXT PRIMARY KEY REFERENCES entries (id) ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    -- JSON. NULL for a table that is older than the event log, and hasn't been looked at since.
    mark TEXT
);
INSERT INTO seen_versions (entry_id, revision)
SELECT id, 1 FROM entries WHERE state = 'live' AND kind IN ('delta', 'iceberg-folder', 'remote');

CREATE TABLE subscriptions (
    id TEXT PRIMARY KEY,
    name sorted_text NOT NULL UNIQUE,
    sealed_secret TEXT NOT NULL,
    url TEXT NOT NULL,
    -- JSON.
    event_filter TEXT NOT NULL,
    -- The id of the last event that was delivered or passed over.
    last_event TEXT NOT NULL,
    -- In a row.
    failures BIGINT NOT NULL,
    last_error TEXT,
    -- When a replica may next take it: after a back-off, or when the lease ends. NULL if it has stopped.
    due_at BIGINT,
    lease TEXT
);

-- A copy of the property `sandur.protected`, so that a drop reads no file.
ALTER TABLE entries ADD COLUMN protected BIGINT NOT NULL DEFAULT 0;

-- Where each sweep of the background check stands. A replica takes a batch by moving the row.
CREATE TABLE health_sweeps (
    name TEXT PRIMARY KEY,
    after_id TEXT NOT NULL DEFAULT '',
    batch_at BIGINT NOT NULL DEFAULT 0,
    started_at BIGINT NOT NULL DEFAULT 0,
    -- The start of the last sweep that reached its end.
    completed_at BIGINT NOT NULL DEFAULT 0
);
INSERT INTO health_sweeps (name) VALUES ('connections'), ('folders'), ('linked-tables'), ('managed-tables');

-- What the background check last found. Of the three references, the one for the subject's kind repeats `subject_id`.
CREATE TABLE health_findings (
    subject_id TEXT NOT NULL,
    topic TEXT NOT NULL,
    connection_id TEXT REFERENCES connections (id) ON DELETE CASCADE,
    namespace_id TEXT REFERENCES namespaces (id) ON DELETE CASCADE,
    entry_id TEXT REFERENCES entries (id) ON DELETE CASCADE,
    -- JSON. NULL if nothing is wrong.
    problem TEXT,
    revision BIGINT,
    -- JSON.
    memory TEXT NOT NULL,
    PRIMARY KEY (subject_id, topic)
);
CREATE INDEX health_findings_by_namespace ON health_findings (namespace_id);
CREATE INDEX health_findings_by_entry ON health_findings (entry_id);
CREATE INDEX health_findings_with_problem ON health_findings (topic, subject_id) WHERE problem IS NOT NULL;

CREATE INDEX conversions_failed ON conversions (entry_id) WHERE record LIKE '%"failure":{%';
CREATE INDEX mirrors_failed ON mirrors (entry_id) WHERE record LIKE '%"failure":{%';
CREATE INDEX upkeep_schedules_failed ON upkeep_schedules (warehouse_id, id) WHERE last_run LIKE '%"status":"failed"%';
CREATE INDEX imports_failed ON imports (name) WHERE last_run LIKE '%"status":"failed"%';

-- Whether it was saved without a test, since it may not list its folder.
ALTER TABLE connections ADD COLUMN skips_test BIGINT NOT NULL DEFAULT 0;

CREATE INDEX jobs_failed ON jobs (attempt) WHERE status = 'failed';

-- Browsers that are signed in to the console.
CREATE TABLE console_sessions (
    -- Of the cookie, under the secret key.
    hash TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    -- One of these two: the secret that was signed in with, or a provider's tokens, which open only with the cookie.
    credential_id TEXT REFERENCES credentials (id) ON DELETE CASCADE,
    tokens TEXT,
    -- The end of the lease under which a request renews the tokens.
    renewing_until BIGINT NOT NULL DEFAULT 0,
    expires_at BIGINT NOT NULL
);
CREATE INDEX console_sessions_by_caller ON console_sessions (caller, expires_at);

-- So that listing a namespace's views doesn't pass over all its tables.
CREATE INDEX entries_views ON entries (namespace_id, name) WHERE state = 'live' AND kind = 'view';
-- Holds all that a listing of tables reads, whose rows lie scattered in a large catalog.
CREATE INDEX entries_tables ON entries (namespace_id, name, id) WHERE state = 'live' AND kind <> 'view';

CREATE INDEX conversion_runs_by_entry ON conversion_runs (entry_id);
