-- Every committed change to a thread queues an event, with no application code.
-- Create the outbox first: hooklite outbox schema sqlite

CREATE TABLE threads (
    id         INTEGER PRIMARY KEY,
    project_id TEXT NOT NULL,
    title      TEXT NOT NULL,
    status     TEXT NOT NULL DEFAULT 'open',
    revision   INTEGER NOT NULL DEFAULT 1
);

CREATE TABLE replies (
    thread_id INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    is_guest  INTEGER NOT NULL DEFAULT 0,
    body      TEXT NOT NULL
);

-- A row inserted here raises the thread's revision and queues the event.
CREATE VIEW thread_changes (thread_id, event_type) AS SELECT NULL, NULL WHERE 0;
CREATE TRIGGER queue_thread_change INSTEAD OF INSERT ON thread_changes BEGIN
    UPDATE threads SET revision = revision + 1
    WHERE id = new.thread_id AND new.event_type != 'thread.created';
    INSERT INTO webhook_outbox (project_id, event_type, subject, data)
    SELECT project_id, new.event_type, id, json_object('threadId', id, 'revision', revision)
    FROM threads WHERE id = new.thread_id;
END;

CREATE TRIGGER thread_created AFTER INSERT ON threads BEGIN
    INSERT INTO thread_changes VALUES (new.id, 'thread.created');
END;

CREATE TRIGGER thread_updated AFTER UPDATE OF title, status ON threads BEGIN
    INSERT INTO thread_changes VALUES (new.id, iif(new.status = old.status, 'threads.edit', 'threads.status'));
END;

CREATE TRIGGER thread_replied AFTER INSERT ON replies BEGIN
    INSERT INTO thread_changes VALUES (new.thread_id, iif(new.is_guest, 'threads.guestReply', 'threads.reply'));
END;

CREATE TRIGGER thread_deleted BEFORE DELETE ON threads BEGIN
    INSERT INTO thread_changes VALUES (old.id, 'threads.delete');
END;
