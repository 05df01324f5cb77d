CREATE TABLE wide (
    id bigint NOT NULL, customer_id int, qty smallint, amount numeric(12,2), score float8, active boolean,
    created_at timestamptz, due date, ref uuid, name varchar(64), note text, attrs jsonb);

CREATE FUNCTION wide_rows(first bigint, last bigint) RETURNS SETOF wide LANGUAGE sql AS $$
    SELECT i, (i * 7919 % 100000)::int, (i % 100)::smallint, ((i * 104729 % 10000000) / 100.0)::numeric(12,2),
        i / 7.0::float8, i % 3 = 0, timestamptz '2024-01-01 00:00+00' + i * interval '1.000123 s',
        date '2024-01-01' + (i % 1000)::int, md5(i::text)::uuid, ('customer-' || i)::varchar(64),
        CASE WHEN i % 10 <> 0 THEN md5('a' || i) || ' ' || md5('b' || i) END,
        jsonb_build_object('k', i % 1000, 'tag', 't' || i % 50)
    FROM generate_series(first, last) i $$;

INSERT INTO wide SELECT * FROM wide_rows(1, 1000000);
ALTER TABLE wide ADD PRIMARY KEY (id);

-- The nth thousand of the first million keys, in an order that scatters them.
CREATE FUNCTION scattered(n bigint) RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT k * 7919 % 1000000 + 1 FROM generate_series(n * 1000, n * 1000 + 999) k) $$;

-- Transactions of 1,000 rows, in which no key changes twice.
CREATE PROCEDURE bulk() LANGUAGE plpgsql AS $$
BEGIN
    FOR round IN 0..99 LOOP
        FOR n IN round * 10..round * 10 + 9 LOOP
            INSERT INTO wide SELECT * FROM wide_rows(1000001 + n * 1000, 1001000 + n * 1000);
            COMMIT;
        END LOOP;
        FOR n IN round * 5..round * 5 + 4 LOOP
            UPDATE wide SET amount = amount + 1, qty = qty + 1, active = NOT active WHERE id = ANY (scattered(n));
            COMMIT;
        END LOOP;
        DELETE FROM wide WHERE id = ANY (scattered(500 + round));
        COMMIT;
    END LOOP;
END $$;
