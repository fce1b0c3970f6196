-- What has happened, oldest first. An event of the whole hub has an empty namespace.
CREATE TABLE history_events (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at          bigint NOT NULL, -- milliseconds since the epoch
    namespace   text NOT NULL,
    application text NOT NULL,
    set_name    text,
    is_gap      boolean NOT NULL,
    event       text NOT NULL    -- JSON, as the API serves it
);

CREATE INDEX history_events_by_time ON history_events (at);
CREATE INDEX history_events_by_application ON history_events (namespace, application, id);
CREATE INDEX history_events_by_set ON history_events (namespace, set_name, id)
    WHERE set_name IS NOT NULL;
CREATE INDEX history_events_of_rollouts ON history_events (namespace, set_name, id)
    WHERE application = '' AND set_name IS NOT NULL;

-- The last state recorded of everything that still exists, so that a new leader records only what
-- changed meanwhile. Pruning leaves it alone.
CREATE TABLE history_subjects (
    subject text COLLATE "C" PRIMARY KEY,
    state   text NOT NULL,
    ending  text NOT NULL -- JSON: the event to record if the subject is found gone
);
