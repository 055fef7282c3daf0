-- hooklite's database, format 2 (PRAGMA user_version).
--
-- Every `serial` comes from one counter: the time of the row's making in
-- microseconds, raised if need be to stay above the one before. So rows sort by
-- age, a time range is a key range, and no table needs a creation time. Other
-- times are milliseconds since the Unix epoch.
--
-- References are not declared as foreign keys: a project or an endpoint is
-- marked deleted at once, and its rows go afterwards, a slice at a time.

-- Ties a -wal to the state of this file that it continues. It is read as raw
-- bytes before SQLite opens the file, so it must stay the first table.
CREATE TABLE lineage (token TEXT NOT NULL) STRICT;

CREATE TABLE workspaces (
    serial INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,  -- the application's own
    name   TEXT
) STRICT;

CREATE TABLE projects (
    serial    INTEGER PRIMARY KEY,
    id        TEXT UNIQUE,  -- the application's own; NULL once deleted
    name      TEXT,
    workspace INTEGER
) STRICT;
CREATE INDEX projects_by_workspace ON projects (workspace);

-- A key with neither project nor workspace is instance-wide.
CREATE TABLE keys (
    serial     INTEGER PRIMARY KEY,
    hash       BLOB NOT NULL UNIQUE,  -- SHA-256; the key itself is never stored
    name       TEXT NOT NULL,
    role       TEXT NOT NULL,
    project    INTEGER,
    workspace  INTEGER,
    expires_at INTEGER,
    revoked_at INTEGER
) STRICT;

-- Single-use links to the page, and sign-ins.
CREATE TABLE passes (
    hash       BLOB PRIMARY KEY,
    kind       TEXT NOT NULL,  -- link, session
    key_hash   BLOB NOT NULL,  -- the key behind it, checked again on each use
    project    INTEGER,        -- set for a link and for the sign-in that it gives
    actor      TEXT,
    profile    TEXT,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX passes_by_project ON passes (project);
CREATE INDEX passes_by_expiry ON passes (expires_at);

-- Derived profiles, each complete in itself. The built-in ones are in the binary.
CREATE TABLE profiles (
    name       TEXT PRIMARY KEY,
    definition TEXT NOT NULL  -- JSON, as profiles.list shows it
) STRICT, WITHOUT ROWID;

-- The catalogue that the page offers.
CREATE TABLE event_types (
    name        TEXT PRIMARY KEY,
    description TEXT,
    example     TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE seen_types (
    project INTEGER NOT NULL,
    type    TEXT NOT NULL,
    PRIMARY KEY (project, type)
) STRICT, WITHOUT ROWID;
CREATE INDEX seen_types_by_type ON seen_types (type);

-- An endpoint with neither project nor workspace is the instance's.
CREATE TABLE endpoints (
    serial          INTEGER PRIMARY KEY,
    project         INTEGER,
    workspace       INTEGER,
    is_destination  INTEGER NOT NULL,  -- the project's single destination (webhooks.*)
    profile         TEXT NOT NULL,
    state           TEXT NOT NULL,     -- active, disabled, retired (a destination), deleted
    disabled_reason TEXT,
    paused_until    INTEGER,           -- by a Retry-After
    secret          TEXT NOT NULL,     -- in the clear, since signing needs it
    old_secret      TEXT,
    overlap_until   INTEGER,
    created_at      INTEGER NOT NULL,  -- starts anew when a retired destination is saved again
    updated_at      INTEGER NOT NULL,
    settings        TEXT NOT NULL      -- JSON: url, event types, filter, headers, pacing
) STRICT;
CREATE INDEX endpoints_by_owner ON endpoints (project, workspace);
CREATE INDEX endpoints_to_clear ON endpoints (state) WHERE state = 'deleted';
CREATE INDEX endpoints_in_overlap ON endpoints (overlap_until) WHERE overlap_until IS NOT NULL;

-- What changes with every delivery is kept apart, so that those writes stay small.
CREATE TABLE health (
    endpoint      INTEGER PRIMARY KEY,
    unfinished    INTEGER NOT NULL DEFAULT 0,  -- deliveries that are pending or held
    failing_since INTEGER,                     -- the first failure since the last success
    failures      INTEGER NOT NULL DEFAULT 0,
    warned        INTEGER NOT NULL DEFAULT 0   -- endpoint.failing was sent for this run
) STRICT;

-- Attempts by hour, for the chart and the recent counts. Kept for a week.
CREATE TABLE hourly (
    hour      INTEGER NOT NULL,  -- hours since the epoch
    endpoint  INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    PRIMARY KEY (hour, endpoint)
) STRICT, WITHOUT ROWID;

-- An event's deliveries have the serials that follow its own, so they need no
-- index. Nor does its id, which begins with the serial unless it was derived
-- from an idempotency key.
CREATE TABLE events (
    serial       INTEGER PRIMARY KEY,
    id           BLOB NOT NULL,
    fingerprint  BLOB,              -- of what the caller supplied; set if the id is derived
    deliveries   INTEGER NOT NULL,
    project      INTEGER,           -- NULL for a notification about no one project
    project_id   TEXT,              -- the two ids as they were when it was published
    workspace_id TEXT,
    type         TEXT NOT NULL,
    subject      TEXT,
    api_version  TEXT NOT NULL,
    occurred_at  TEXT NOT NULL,
    data         TEXT NOT NULL      -- byte for byte; last, so that the rest is cheap to read
) STRICT;
CREATE INDEX events_by_project ON events (project);
CREATE INDEX events_by_type ON events (project, type);
CREATE INDEX events_by_subject ON events (project, subject, type) WHERE subject IS NOT NULL;
CREATE UNIQUE INDEX events_by_derived_id ON events (project, id) WHERE fingerprint IS NOT NULL;

-- The queue, and its history. `new` and `waiting` show as pending, or as held
-- while the endpoint is disabled. A new delivery has no due time, so a step of
-- the clock cannot delay it. An attempt in flight is not written: after a crash
-- its delivery is simply still due.
CREATE TABLE deliveries (
    serial         INTEGER PRIMARY KEY,
    event          INTEGER NOT NULL,
    endpoint       INTEGER NOT NULL,
    shared_project INTEGER,                     -- the event's project, if the endpoint is not that project's own
    state          TEXT NOT NULL,               -- new, waiting, delivered, failed
    attempts       INTEGER NOT NULL DEFAULT 0,
    tries          INTEGER NOT NULL DEFAULT 0,  -- how much of the schedule is used; a replay resets it
    due_at         INTEGER,                     -- while waiting
    position       INTEGER,                     -- while waiting: its serial, or a new one after a replay
    finished_at    INTEGER,
    envelope       TEXT NOT NULL,               -- these two fix the body's bytes for good
    resource_url   TEXT,
    first_at       INTEGER,                     -- these three are attempt 1 if it succeeded, as most do,
    first_ms       INTEGER,                     -- which spares it a row in `attempts`
    first_status   INTEGER
) STRICT;
CREATE INDEX deliveries_by_endpoint ON deliveries (endpoint, state);
CREATE INDEX deliveries_by_due_time ON deliveries (endpoint, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_position ON deliveries (endpoint, position) WHERE position IS NOT NULL;
CREATE INDEX deliveries_shared ON deliveries (shared_project, endpoint, state) WHERE shared_project IS NOT NULL;

CREATE TABLE attempts (
    delivery    INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    at          INTEGER NOT NULL,
    duration_ms INTEGER NOT NULL,
    status      INTEGER,
    error       TEXT,  -- dns, blocked, connect, tls, timeout, protocol
    response    TEXT,
    PRIMARY KEY (delivery, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE notifications (
    serial       INTEGER PRIMARY KEY,
    type         TEXT NOT NULL,
    project      INTEGER,
    workspace    INTEGER,
    endpoint     INTEGER,
    text         TEXT NOT NULL,
    email_due_at INTEGER,  -- NULL once sent, or if no email is set up
    email_tries  INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX notifications_by_project ON notifications (project);
CREATE INDEX notifications_by_workspace ON notifications (workspace);
CREATE INDEX notifications_to_email ON notifications (email_due_at) WHERE email_due_at IS NOT NULL;
