-- One row, which every write locks. So versions have no gaps, and commit in their order.
CREATE TABLE work_head (
    is_only    boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    -- Tells this database from other hubs'.
    id         bigint NOT NULL,
    -- The version at which it was made or recovered: the time, in microseconds since the epoch.
    base       bigint NOT NULL,
    version    bigint NOT NULL,
    -- How many rows `works` should have.
    works      bigint NOT NULL DEFAULT 0,
    -- Whether a hub has seen a later version than this.
    is_rewound boolean NOT NULL DEFAULT false
);

INSERT INTO work_head (id, base, version)
SELECT now, now, now FROM (SELECT (extract(epoch FROM now()) * 1000000)::bigint AS now) AS clock;

CREATE TABLE works (
    cluster text COLLATE "C" NOT NULL,
    name    text COLLATE "C" NOT NULL,
    labels  jsonb NOT NULL,
    object  text NOT NULL, -- the ManifestWork, as JSON
    PRIMARY KEY (cluster, name)
);

-- The latest changes, from which a replica catches up.
CREATE TABLE work_changes (
    version bigint PRIMARY KEY,
    cluster text COLLATE "C" NOT NULL,
    name    text COLLATE "C" NOT NULL,
    labels  jsonb NOT NULL,
    object  text -- null if the work is gone
);

-- Compressing a work is most of the cost of a write, and not every server is built with LZ4.
DO $$
BEGIN
    ALTER TABLE works ALTER object SET COMPRESSION lz4;
    ALTER TABLE work_changes ALTER object SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
