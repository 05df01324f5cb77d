CREATE TABLE IF NOT EXISTS tailrace.fence (
    identity text PRIMARY KEY,
    epoch bigint NOT NULL,
    token text NOT NULL,
    session bigint NOT NULL
);

-- The checkpoint's row is rewritten by every commit, so its page keeps room for the new versions.
CREATE TABLE IF NOT EXISTS tailrace.state (
    identity text,
    key text,
    value text NOT NULL,
    PRIMARY KEY (identity, key)
) WITH (fillfactor = 50);

CREATE OR REPLACE FUNCTION tailrace.wrong_row_count(found bigint, expected bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'updates or deletes of % rows found %', expected, wrong_row_count.found USING ERRCODE = 'TR001';
END $$;

-- Shared locks let a worker's writers commit side by side, while a claim waits for them all.
CREATE OR REPLACE FUNCTION tailrace.hold_fence(text, text, bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM tailrace.fence WHERE identity = $1 AND token = $2 AND session = $3 FOR SHARE;
    IF NOT FOUND THEN
        RAISE '%', $1 USING ERRCODE = 'TR002';
    END IF;
END $$;
