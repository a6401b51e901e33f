-- Runs unchanged on Postgres and SQLite. `sorted_text` compares bytewise on both.
-- Ids are UUIDs, times are milliseconds since 1970, and flags are 0 or 1.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE clients (
    id TEXT PRIMARY KEY,
    name sorted_text NOT NULL UNIQUE,
    is_admin BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
-- Locked by every change to a client, so that two changes can't each remove the other administrator.
INSERT INTO settings (name, value) VALUES ('clients-lock', '');

-- A client's secrets and long-lived tokens.
CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    client_id TEXT NOT NULL REFERENCES clients (id) ON DELETE CASCADE,
    -- NULL for a secret.
    token_name sorted_text,
    hash TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    UNIQUE (client_id, token_name)
);

-- A client's key pairs for the gateway.
CREATE TABLE access_keys (
    id TEXT PRIMARY KEY,
    client_id TEXT NOT NULL REFERENCES clients (id) ON DELETE CASCADE,
    name sorted_text NOT NULL,
    sealed_secret TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    UNIQUE (client_id, name)
);

CREATE TABLE roles (
    id TEXT PRIMARY KEY,
    name sorted_text NOT NULL UNIQUE
);

CREATE TABLE client_roles (
    client_id TEXT NOT NULL REFERENCES clients (id) ON DELETE CASCADE,
    role_id TEXT NOT NULL REFERENCES roles (id) ON DELETE CASCADE,
    PRIMARY KEY (client_id, role_id)
);
CREATE INDEX client_roles_by_role ON client_roles (role_id);

CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    name sorted_text NOT NULL UNIQUE,
    sealed_settings TEXT NOT NULL
);

CREATE TABLE warehouses (
    id TEXT PRIMARY KEY,
    name sorted_text NOT NULL UNIQUE,
    location TEXT NOT NULL,
    connection_id TEXT NOT NULL REFERENCES connections (id)
);

CREATE TABLE namespaces (
    id TEXT PRIMARY KEY,
    warehouse_id TEXT NOT NULL REFERENCES warehouses (id),
    parent_id TEXT REFERENCES namespaces (id),
    -- The parent's id, or the warehouse's at the top level.
    container_id TEXT NOT NULL,
    -- The levels, joined by U+001F.
    path sorted_text NOT NULL,
    -- JSON: the ids from the warehouse down to this namespace.
    lineage TEXT NOT NULL,
    properties TEXT NOT NULL,
    -- JSON: the folder of tables that this namespace follows.
    link TEXT,
    UNIQUE (warehouse_id, path)
);
CREATE INDEX namespaces_by_container ON namespaces (container_id, path);
CREATE INDEX namespaces_by_parent ON namespaces (parent_id);

-- Tables and views, which share one name space.
CREATE TABLE entries (
    id TEXT PRIMARY KEY,
    namespace_id TEXT REFERENCES namespaces (id),
    name sorted_text NOT NULL,
    kind TEXT NOT NULL,
    -- 'staged' (not committed yet), 'live' or 'purging' (dropped, and in no namespace).
    state TEXT NOT NULL,
    folder sorted_text NOT NULL,
    -- JSON: every folder that its files may lie in, each with its connection; `folder` first.
    areas TEXT NOT NULL,
    -- JSON: the folders that already held files when it got them.
    shared_folders TEXT NOT NULL,
    metadata_location TEXT,
    metadata_hash TEXT,
    -- JSON: how a linked table is read. NULL for one whose folders we own.
    shortcut TEXT,
    revision BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX entries_by_name ON entries (namespace_id, name) WHERE state = 'live';
CREATE INDEX entries_by_namespace ON entries (namespace_id, state);
CREATE INDEX entries_staged ON entries (created_at) WHERE state = 'staged';
CREATE INDEX entries_linked ON entries (folder) WHERE shortcut IS NOT NULL;

CREATE TABLE functions (
    namespace_id TEXT NOT NULL REFERENCES namespaces (id),
    name sorted_text NOT NULL,
    -- JSON, as Iceberg's UDF specification defines it.
    metadata TEXT NOT NULL,
    PRIMARY KEY (namespace_id, name)
);

CREATE TABLE plans (
    id TEXT PRIMARY KEY,
    entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    created_by TEXT NOT NULL,
    -- JSON: what is scanned. NULL once the plan is cancelled.
    scan TEXT,
    expires_at BIGINT NOT NULL
);
CREATE INDEX plans_by_entry ON plans (entry_id);
CREATE INDEX plans_by_time ON plans (expires_at);

-- Owned folders, and a row for each folder above one. Only an unowned folder can be a parent and a
-- path appears once, so these constraints make overlapping owners impossible.
CREATE TABLE folders (
    path sorted_text PRIMARY KEY,
    owner_id TEXT REFERENCES entries (id) ON DELETE CASCADE,
    owned BIGINT NOT NULL,
    parent sorted_text,
    parent_owned BIGINT NOT NULL DEFAULT 0 CHECK (parent_owned = 0),
    CHECK ((owned = 0) = (owner_id IS NULL)),
    UNIQUE (path, owned),
    FOREIGN KEY (parent, parent_owned) REFERENCES folders (path, owned)
);
CREATE INDEX folders_by_owner ON folders (owner_id);
CREATE INDEX folders_by_parent ON folders (parent, parent_owned);

-- Tables that can be restored. They hold neither their names nor their folders.
CREATE TABLE dropped_tables (
    id sorted_text PRIMARY KEY,
    -- No reference, since a purge may outlast the warehouse.
    warehouse_id TEXT NOT NULL,
    -- JSON: the table as it last was.
    entry TEXT NOT NULL,
    purge_requested BIGINT NOT NULL,
    dropped_by TEXT NOT NULL,
    dropped_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX dropped_tables_by_warehouse ON dropped_tables (warehouse_id, id);
CREATE INDEX dropped_tables_by_time ON dropped_tables (expires_at);

CREATE TABLE dropped_folders (
    table_id sorted_text NOT NULL REFERENCES dropped_tables (id) ON DELETE CASCADE,
    path sorted_text NOT NULL,
    PRIMARY KEY (table_id, path)
);
CREATE INDEX dropped_folders_by_path ON dropped_folders (path);

-- A role's level on one object. Of the four references, the one for the object's kind repeats `object_id`.
CREATE TABLE grants (
    id sorted_text PRIMARY KEY,
    role_id TEXT NOT NULL REFERENCES roles (id) ON DELETE CASCADE,
    object_id TEXT NOT NULL,
    -- 'read', 'write' or 'manage'.
    level TEXT NOT NULL,
    connection_id TEXT REFERENCES connections (id) ON DELETE CASCADE,
    warehouse_id TEXT REFERENCES warehouses (id) ON DELETE CASCADE,
    namespace_id TEXT REFERENCES namespaces (id) ON DELETE CASCADE,
    entry_id TEXT REFERENCES entries (id) ON DELETE CASCADE,
    UNIQUE (role_id, object_id)
);
CREATE INDEX grants_by_namespace ON grants (namespace_id);
CREATE INDEX grants_by_entry ON grants (entry_id);

-- A table's view in the other format.
CREATE TABLE conversions (
    entry_id TEXT PRIMARY KEY REFERENCES entries (id) ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    -- JSON: where its generated files are, with the connection.
    output TEXT,
    record TEXT NOT NULL
);

-- Tables whose own folder also holds their view in the other format.
CREATE TABLE mirrors (
    entry_id TEXT PRIMARY KEY REFERENCES entries (id) ON DELETE CASCADE,
    folder TEXT NOT NULL UNIQUE,
    -- The connection that writes there.
    connection_id TEXT NOT NULL REFERENCES connections (id),
    poll_seconds BIGINT NOT NULL,
    record TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    leased_by TEXT,
    leased_until BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX mirrors_by_time ON mirrors (due_at);

-- Files and folders that we generated and that nothing needs any more.
CREATE TABLE garbage (
    id TEXT PRIMARY KEY,
    connection_id TEXT NOT NULL REFERENCES connections (id) ON DELETE CASCADE,
    -- JSON.
    contents TEXT NOT NULL,
    delete_after BIGINT NOT NULL
);
CREATE INDEX garbage_by_time ON garbage (delete_after);

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    arguments TEXT NOT NULL,
    -- At most one unfinished job has a given subject.
    subject TEXT,
    created_by TEXT NOT NULL,
    status TEXT NOT NULL,
    cancel_requested BIGINT NOT NULL DEFAULT 0,
    done BIGINT NOT NULL DEFAULT 0,
    total BIGINT,
    outcome TEXT,
    -- Counts leases, so that a replica whose lease ran out can't write.
    attempt BIGINT NOT NULL DEFAULT 0,
    -- When a queued job may start, or a running one may be taken over.
    available_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    finished_at BIGINT
);
CREATE UNIQUE INDEX jobs_by_subject ON jobs (subject) WHERE finished_at IS NULL;
CREATE INDEX jobs_unfinished ON jobs (available_at) WHERE finished_at IS NULL;
CREATE INDEX jobs_by_finish ON jobs (finished_at);

-- Jobs that recur. `id` is that of whatever the schedule belongs to.
CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    arguments TEXT NOT NULL,
    subject TEXT,
    created_by TEXT NOT NULL,
    interval_ms BIGINT NOT NULL,
    due_at BIGINT NOT NULL
);
CREATE INDEX schedules_by_time ON schedules (due_at);

CREATE TABLE upkeep_schedules (
    id sorted_text PRIMARY KEY REFERENCES schedules (id) ON DELETE CASCADE,
    warehouse_id TEXT NOT NULL REFERENCES warehouses (id) ON DELETE CASCADE,
    -- JSON, all three.
    lineage TEXT NOT NULL,
    settings TEXT NOT NULL,
    last_run TEXT
);
CREATE INDEX upkeep_schedules_by_warehouse ON upkeep_schedules (warehouse_id, id);

CREATE TABLE imports (
    id TEXT PRIMARY KEY,
    warehouse_id TEXT NOT NULL REFERENCES warehouses (id),
    name sorted_text NOT NULL,
    connection_id TEXT NOT NULL REFERENCES connections (id),
    -- JSON: its limits and schedule.
    settings TEXT NOT NULL,
    -- NULL if its tables are folders.
    sealed_catalog TEXT,
    -- JSON.
    last_run TEXT,
    -- JSON: folders that a job writes to, and that no table refers to yet.
    scratch TEXT NOT NULL,
    revision BIGINT NOT NULL,
    UNIQUE (warehouse_id, name)
);

CREATE TABLE import_reviews (
    id TEXT PRIMARY KEY,
    import_id TEXT NOT NULL REFERENCES imports (id) ON DELETE CASCADE,
    -- JSON.
    review TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX import_reviews_by_import ON import_reviews (import_id, created_at);

-- The copies and links that an import keeps current.
CREATE TABLE import_tables (
    entry_id TEXT PRIMARY KEY REFERENCES entries (id) ON DELETE CASCADE,
    import_id TEXT NOT NULL REFERENCES imports (id) ON DELETE CASCADE,
    -- JSON: its source, and the versions of both.
    member TEXT NOT NULL
);
CREATE INDEX import_tables_by_import ON import_tables (import_id);

-- The Idempotency-Keys under which rows landed in Iceberg tables. A Delta table's are in its log.
CREATE TABLE landings (
    -- A managed table's id; for any other a hash of its folder and UUID, which its shortcuts share.
    table_identity TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    snapshot_id BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (table_identity, key_hash)
);
CREATE INDEX landings_by_time ON landings (expires_at);

-- What came of each request that carried an Idempotency-Key.
CREATE TABLE receipts (
    caller TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    sealed_outcome TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (caller, idempotency_key)
);
CREATE INDEX receipts_by_time ON receipts (expires_at);

-- One way of reading a table's files: a set of columns, with their ids and types.
CREATE TABLE fingerprint_shapes (
    entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    shape TEXT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (entry_id, shape)
);
CREATE INDEX fingerprint_shapes_by_use ON fingerprint_shapes (used_at);

CREATE TABLE file_fingerprints (
    entry_id TEXT NOT NULL,
    shape TEXT NOT NULL,
    -- A hash of what identifies the data file and its deletes.
    file TEXT NOT NULL,
    row_count BIGINT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (entry_id, shape, file),
    FOREIGN KEY (entry_id, shape) REFERENCES fingerprint_shapes (entry_id, shape) ON DELETE CASCADE
);

-- A comparison has the id of its job, and outlives both that and its tables.
CREATE TABLE comparisons (
    id sorted_text PRIMARY KEY,
    warehouse_id TEXT NOT NULL REFERENCES warehouses (id) ON DELETE CASCADE,
    -- The same for comparisons that differ only in their pins.
    subject TEXT NOT NULL,
    -- JSON: the pins, and what is compared.
    terms TEXT NOT NULL,
    -- JSON. NULL until it has run.
    outcome TEXT,
    -- Whether its verdict came from reading the tables.
    has_read BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL
);
CREATE INDEX comparisons_by_warehouse ON comparisons (warehouse_id, id);
CREATE INDEX comparisons_by_subject ON comparisons (subject, id) WHERE has_read = 1;
