-- hooklite's database, format 3 (PRAGMA user_version).
--
-- Times are milliseconds since the Unix epoch. A time that people see, such as
-- `created_at`, is the clock's. A time that ends a wait is marked "steady": the
-- clock plus every step backwards that it has not undone, so that setting the
-- clock back makes no wait longer.
--
-- Every `serial` comes from one counter: steady time in microseconds, raised if
-- need be to stay above the one before. So rows sort in the order of their
-- making, and a restored file reuses no id.
--
-- References are not declared as foreign keys: a project or an endpoint is
-- marked deleted at once, and its rows go afterwards, a slice at a time.

-- Ties a -wal to the state of this file that it continues. It is read as raw
-- bytes before SQLite opens the file, so it must stay the first table.
CREATE TABLE lineage (token TEXT NOT NULL) STRICT;

-- One row.
CREATE TABLE progress (
    indexed_through  INTEGER NOT NULL,  -- events up to this serial are in event_index
    clock_seen_at    INTEGER,           -- steady; shows the next start whether the clock has jumped
    distrusted_until INTEGER            -- steady; nothing expires before it
) STRICT;
INSERT INTO progress (indexed_through) VALUES (0);

-- From each of these serials on, steady time is `ahead_by` ahead of the clock.
-- They turn a range of creation times into ranges of keys.
CREATE TABLE clock_steps (
    serial   INTEGER PRIMARY KEY,
    ahead_by INTEGER NOT NULL
) STRICT;

CREATE TABLE workspaces (
    serial     INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,  -- the application's own
    name       TEXT,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE projects (
    serial       INTEGER PRIMARY KEY,
    id           TEXT UNIQUE,  -- the application's own; NULL once deleted
    name         TEXT,
    workspace    INTEGER,
    alert_emails TEXT,         -- a JSON list
    created_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX projects_by_workspace ON projects (workspace) WHERE workspace IS NOT NULL;

-- Sending is paused for each of these.
CREATE TABLE pauses (
    owner      INTEGER PRIMARY KEY,  -- a project, a workspace, or 0 for the instance
    created_at INTEGER NOT NULL
) STRICT;

-- A key with neither project nor workspace is instance-wide.
CREATE TABLE keys (
    serial     INTEGER PRIMARY KEY,
    hash       BLOB NOT NULL UNIQUE,  -- SHA-256; the key itself is never stored
    name       TEXT NOT NULL,         -- empty once its project or workspace is deleted
    role       TEXT NOT NULL,
    project    INTEGER,
    workspace  INTEGER,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER
) STRICT;

-- What lets someone into the page: single-use links, and sign-ins.
CREATE TABLE grants (
    hash       BLOB PRIMARY KEY,
    kind       TEXT NOT NULL,    -- link, session
    key_hash   BLOB NOT NULL,    -- the key behind it, checked again on each use
    project    INTEGER,          -- set for a link and for the sign-in that it gives
    actor      TEXT,
    profile    TEXT,
    read_only  INTEGER NOT NULL DEFAULT 0,
    return_url TEXT,
    expires_at INTEGER NOT NULL  -- steady
) STRICT, WITHOUT ROWID;
CREATE INDEX grants_by_project ON grants (project);
CREATE INDEX grants_by_expiry ON grants (expires_at);

-- Derived profiles, each complete in itself. The built-in ones are in the binary.
CREATE TABLE profiles (
    name       TEXT PRIMARY KEY,
    definition TEXT NOT NULL  -- JSON, as profiles.list shows it
) STRICT, WITHOUT ROWID;

-- The profile of new endpoints and links. Without a row it is `standard`.
CREATE TABLE default_profile (name TEXT NOT NULL) STRICT;

-- Each body template and summary that was ever saved. A row never changes or
-- goes, since deliveries keep the one that they were made with.
CREATE TABLE templates (
    id     INTEGER PRIMARY KEY,  -- a hash of the source
    source TEXT NOT NULL
) STRICT;

-- The catalogue that the page offers.
CREATE TABLE event_types (
    name        TEXT PRIMARY KEY,
    description TEXT,
    example     TEXT,
    schema      TEXT,
    summary     TEXT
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
    kind            TEXT NOT NULL,     -- regular, pull, destination (the one that webhooks.* manages)
    profile         TEXT NOT NULL,
    state           TEXT NOT NULL,     -- active, disabled, retired, deleted
    disabled_reason TEXT,
    paused_until    INTEGER,           -- steady; by a Retry-After
    secret          TEXT NOT NULL,     -- in the clear, since signing needs it
    old_secret      TEXT,
    overlap_until   INTEGER,
    created_at      INTEGER NOT NULL,  -- starts anew when a retired endpoint is saved again
    updated_at      INTEGER NOT NULL,
    settings        TEXT NOT NULL      -- JSON: url, event types, filter, headers, credentials, pacing
) STRICT;
CREATE INDEX endpoints_by_owner ON endpoints (project, workspace);
CREATE INDEX endpoints_not_active ON endpoints (state) WHERE state != 'active';
CREATE INDEX endpoints_in_overlap ON endpoints (overlap_until) WHERE overlap_until IS NOT NULL;

-- The next three have a row only for an endpoint that has something to note. So
-- they stay a few pages long, and a commit for many endpoints writes only those.
CREATE TABLE backlogs (
    endpoint   INTEGER PRIMARY KEY,
    unfinished INTEGER NOT NULL  -- deliveries that are pending or held
) STRICT;

CREATE TABLE failing_runs (
    endpoint      INTEGER PRIMARY KEY,
    since         INTEGER,           -- the first failure since the last success, new URL or enable
    failures      INTEGER NOT NULL,
    warned        INTEGER NOT NULL,  -- endpoint.failing was sent for this run
    owes_recovery INTEGER NOT NULL,  -- the next success sends endpoint.recovered
    paused_ms     INTEGER NOT NULL DEFAULT 0  -- how long sending was paused during this run
) STRICT;

CREATE TABLE dead_letter_reports (
    endpoint    INTEGER PRIMARY KEY,
    reported_at INTEGER NOT NULL,  -- steady
    unreported  INTEGER NOT NULL   -- dead letters since then
) STRICT;

-- Attempts by hour, for the chart and the recent counts. Kept for a week.
CREATE TABLE hourly (
    hour      INTEGER NOT NULL,  -- hours since the epoch
    endpoint  INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed    INTEGER NOT NULL,
    PRIMARY KEY (hour, endpoint)
) STRICT, WITHOUT ROWID;

-- The deliveries that were made with an event have the serials that follow its
-- own, so they need no index. Nor does its id, which begins with the serial
-- unless it was derived from an idempotency key or an outbox row.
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
    created_at   INTEGER NOT NULL,
    erased_at    INTEGER,
    test         INTEGER NOT NULL DEFAULT 0, -- endpoints.test made it; only its delivery shows it
    withheld     INTEGER NOT NULL DEFAULT 0  -- a key cancelled a delivery of it that has since been deleted
) STRICT;

-- Finds events by project, type, subject and derived id. SQLite's own indexes
-- would each cost a publish a page of its own. This one is filled in sorted
-- batches, and the few events since the last batch are searched in their table.
CREATE TABLE event_index (
    term    INTEGER NOT NULL,  -- a hash of what is searched for
    project INTEGER NOT NULL,
    event   INTEGER NOT NULL,
    PRIMARY KEY (term, project, event)
) STRICT, WITHOUT ROWID;

-- What events.erase removes is in the next two. Their rows are appended and
-- overwritten in place, since SQLite leaves old copies of rows that it moves.
CREATE TABLE payloads (
    event INTEGER PRIMARY KEY,
    data  TEXT NOT NULL  -- byte for byte
) STRICT;

CREATE TABLE responses (
    serial INTEGER PRIMARY KEY,
    text   TEXT NOT NULL
) STRICT;

-- The queue, and its history. `new` and `waiting` show as pending, or as held
-- while the endpoint is disabled. An attempt in flight is not written: after a
-- crash its delivery is simply still due.
CREATE TABLE deliveries (
    serial         INTEGER PRIMARY KEY,
    event          INTEGER NOT NULL,
    endpoint       INTEGER NOT NULL,
    shared_project INTEGER,                     -- the event's project, if the endpoint is not that project's own
    backfilled     INTEGER NOT NULL DEFAULT 0,  -- it was made after its event
    state          TEXT NOT NULL,               -- new, waiting, delivered, failed, cancelled
    attempts       INTEGER NOT NULL DEFAULT 0,
    tries          INTEGER NOT NULL DEFAULT 0,  -- how much of the schedule is used; a replay resets it
    spared         INTEGER NOT NULL DEFAULT 0,  -- refusals for overload that used no try; likewise
    due_at         INTEGER,                     -- steady; while waiting
    position       INTEGER,                     -- while waiting: its serial, or a new one after a replay
    created_at     INTEGER NOT NULL,
    replayed_at    INTEGER,
    finished_at    INTEGER,
    cancelled_by   TEXT,                        -- key, link
    envelope       TEXT NOT NULL,               -- these three fix the body's bytes for good
    resource_url   TEXT,
    template       INTEGER                      -- in templates: the body's, or a chat message's summary
) STRICT;
-- Apart from the history, the queue is a few pages that all publishes share.
CREATE INDEX deliveries_unfinished ON deliveries (state, endpoint) WHERE finished_at IS NULL;
CREATE INDEX deliveries_finished ON deliveries (state, endpoint) WHERE finished_at IS NOT NULL;
CREATE INDEX deliveries_by_due_time ON deliveries (endpoint, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_position ON deliveries (endpoint, position) WHERE position IS NOT NULL;
CREATE INDEX deliveries_shared ON deliveries (shared_project, endpoint, state) WHERE shared_project IS NOT NULL;
CREATE INDEX deliveries_backfilled ON deliveries (event) WHERE backfilled;

-- Deliveries of a large batch that have their serials, but no rows yet. They
-- get them in slices, and a start finishes what a crash has left.
CREATE TABLE deferred (
    event      INTEGER PRIMARY KEY,
    deliveries TEXT NOT NULL  -- JSON: [endpoint, {serial, envelope, resource_url, template}] for each
) STRICT;

CREATE TABLE attempts (
    delivery    INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    at          INTEGER NOT NULL,
    duration_ms INTEGER NOT NULL,
    url         TEXT,     -- NULL if format 2 recorded it
    status      INTEGER,
    error       TEXT,     -- dns, blocked, connect, tls, timeout, protocol
    reason      TEXT,
    location    TEXT,
    response    INTEGER,  -- in responses
    PRIMARY KEY (delivery, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE notifications (
    serial      INTEGER PRIMARY KEY,
    type        TEXT NOT NULL,
    project     INTEGER,
    workspace   INTEGER,
    endpoint    INTEGER,
    text        TEXT NOT NULL,
    created_at  INTEGER NOT NULL,
    resolved_at INTEGER
) STRICT;
CREATE INDEX notifications_by_project ON notifications (project);
CREATE INDEX notifications_by_workspace ON notifications (workspace);
CREATE INDEX notifications_open ON notifications (endpoint, type) WHERE resolved_at IS NULL;

-- Notifications that are still to be sent by email.
CREATE TABLE emails (
    audience     INTEGER NOT NULL,  -- a project, for its alert_emails, or 0 for the operators
    notification INTEGER NOT NULL,
    due_at       INTEGER NOT NULL,  -- steady
    tries        INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (audience, notification)
) STRICT, WITHOUT ROWID;
CREATE INDEX emails_by_due_time ON emails (due_at);

CREATE TABLE audit (
    serial     INTEGER PRIMARY KEY,
    created_at INTEGER NOT NULL,
    operation  TEXT NOT NULL,
    key_name   TEXT,           -- NULL for a change that hooklite made itself
    actor      TEXT,
    project    INTEGER,
    project_id TEXT,           -- which outlives the project
    workspace  INTEGER,
    endpoint   INTEGER,
    changes    TEXT NOT NULL   -- JSON
) STRICT;
CREATE INDEX audit_by_project ON audit (project_id) WHERE project_id IS NOT NULL;
CREATE INDEX audit_by_workspace ON audit (workspace) WHERE workspace IS NOT NULL;
CREATE INDEX audit_by_endpoint ON audit (endpoint) WHERE endpoint IS NOT NULL;
