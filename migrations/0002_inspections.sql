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
