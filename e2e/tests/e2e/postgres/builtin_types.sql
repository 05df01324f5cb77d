-- A table for each built-in type that a column can have, and for its array, with values at its edges.
CREATE SCHEMA spec;
CREATE TABLE spec.samples (type text PRIMARY KEY, texts text[]);
INSERT INTO spec.samples VALUES
    ('bool', '{t,f}'), ('int2', '{-32768,32767}'), ('int4', '{-2147483648,0}'),
    ('int8', '{-9223372036854775808,9223372036854775807}'), ('oid', '{0,4294967295}'),
    ('float4', '{-0,NaN,Infinity,1e-45,3.4028235e38,0.1}'),
    ('float8', '{-0,NaN,-Infinity,5e-324,1.7976931348623157e308,-216237.00000035969}'),
    ('numeric', '{NaN,Infinity,-Infinity,1.0,1.00,6.938893903907228e-17,1e1000}'),
    ('numeric(5,-2)', '{1200}'), ('money', '{-92233720368547758.08,0.01}'),
    ('text', ARRAY['', 'NULL', '\N', '\.', E'a\tb\r\nc\\', 'żółć 漢字 🦀']),
    ('varchar(5)', '{"a  ",""}'), ('char(5)', '{a,""}'), ('"char"', ARRAY['a', '', '\377']), ('name', '{a name}'),
    ('bytea', ARRAY['\x', '\x00ff5c']), ('bit(3)', '{101}'), ('varbit', '{"",1010101010}'),
    ('date', '{infinity,-infinity,4713-01-01 BC,5874897-12-31}'), ('time', '{24:00,00:00:00.000001}'),
    ('timetz', '{01:02:03+15:59,00:00-01:02:03}'),
    ('timestamp', '{infinity,-infinity,294276-12-31 23:59:59.999999,0001-01-01 BC}'),
    ('timestamptz', '{infinity,1883-11-18 12:00-04:56:02}'), ('timestamp(0)', '{2000-01-01}'),
    ('interval', '{1 mon -30 days,-178000000 years,24:00:00,1 day}'), ('interval year to month', '{1-2}'),
    ('uuid', '{ffffffff-0123-4567-89ab-cdef00000001}'),
    ('json', ARRAY['null', '{"a": 1,  "a": 1.10}', '"\u0000"']), ('jsonb', ARRAY['null', '{"b": 1.10, "a": []}']),
    ('jsonpath', ARRAY['$.a[*] ? (@ > 1)']), ('xml', ARRAY['text <b/>', '<?xml version="1.0" standalone="yes"?><a>é</a>']),
    ('inet', '{10.0.0.1/8,::ffff:1.2.3.4}'), ('cidr', '{10.0.0.0/8}'), ('macaddr', '{08:00:2b:01:02:03}'),
    ('macaddr8', '{08:00:2b:01:02:03:04:05}'),
    ('point', ARRAY['(0.1,NaN)']), ('line', ARRAY['{1,2,3}']), ('lseg', ARRAY['[(0,0),(1,1)]']),
    ('box', ARRAY['(1,1),(0,0)']), ('path', ARRAY['[(0,0),(1,1)]', '((0,0),(1,1))']),
    ('polygon', ARRAY['((0,0),(1,1),(1,0))']), ('circle', ARRAY['<(0,0),1.5>']),
    ('tsvector', ARRAY['', 'a:1A b:2']),
    ('int4range', ARRAY['empty', '[1,)']), ('int8range', ARRAY['(,)']), ('numrange', ARRAY['(1.0,1.10]']),
    ('daterange', ARRAY['[2000-01-01,infinity]']), ('tsrange', ARRAY['[2000-01-01,)']), ('tstzrange', ARRAY['(,2000-01-01)']),
    ('int4multirange', ARRAY['{}', '{[1,2),[5,9)}']), ('int8multirange', ARRAY['{[1,2)}']), ('nummultirange', ARRAY['{[1.0,2]}']),
    ('datemultirange', ARRAY['{(,)}']), ('tsmultirange', ARRAY['{(,)}']), ('tstzmultirange', ARRAY['{(,)}']),
    ('pg_lsn', '{FFFFFFFF/1}'), ('pg_snapshot', ARRAY['10:20:10,14']), ('txid_snapshot', ARRAY['10:20:']),
    ('tid', ARRAY['(4294967295,65535)']), ('xid', '{7}'), ('xid8', '{18446744073709551615}'), ('cid', '{3}'),
    ('refcursor', '{cursor}');

-- The binary forms of these would not mean the same on another server.
CREATE TABLE spec.text_samples (LIKE spec.samples INCLUDING ALL);
INSERT INTO spec.text_samples VALUES
    ('regclass', '{pg_class,information_schema.tables}'), ('regtype', '{int4}'), ('regproc', '{now}'),
    ('regprocedure', '{abs(int4)}'), ('regoper', '{||/}'), ('regoperator', ARRAY['+(int4,int4)']),
    ('regconfig', '{english}'), ('regdictionary', '{simple}'), ('regnamespace', '{public}'), ('regrole', '{postgres}'),
    ('regcollation', ARRAY['"C"']), ('aclitem', '{postgres=r/postgres}'), ('int2vector', '{"",1 2}'), ('oidvector', '{1 2}'),
    ('tsquery', ARRAY['', 'a & !b <-> c:*']);

-- The same columns in a table with a key, and in one that finds its rows by their whole image.
CREATE PROCEDURE spec.create_tables(prefix text, samples regclass) LANGUAGE plpgsql AS $$
DECLARE scalars text; arrays text; rows text; array_rows text;
BEGIN
    EXECUTE format($q$
        SELECT string_agg(format('%%I %%s', 'a ' || type, type), ', '),
            string_agg(format('%%I %%s[]', 'a ' || type, type), ', '),
            string_agg(format('(%%L::text[])[i]::%%s AS %%I', texts, type, 'a ' || type), ', '),
            string_agg(format('CASE i WHEN 1 THEN %%L::text[]::%%s[] WHEN 2 THEN ''{}'' WHEN 3 THEN ''[0:0][2:2]={{NULL}}'' END AS %%I',
                texts, type, 'a ' || type), ', ')
        FROM %s $q$, samples) INTO scalars, arrays, rows, array_rows;
    EXECUTE format($q$
        CREATE VIEW spec.%1$s_scalars AS SELECT i AS id, %4$s FROM generate_series(1, 8) i;
        CREATE VIEW spec.%1$s_arrays AS SELECT i AS id, %5$s FROM generate_series(1, 8) i;
        CREATE TABLE %1$s_scalars (id int PRIMARY KEY, %2$s);
        CREATE TABLE %1$s_arrays (id int PRIMARY KEY, %3$s);
        CREATE TABLE %1$s_scalars_keyless (LIKE %1$s_scalars);
        CREATE TABLE %1$s_arrays_keyless (LIKE %1$s_arrays);
        ALTER TABLE %1$s_scalars_keyless REPLICA IDENTITY FULL;
        ALTER TABLE %1$s_arrays_keyless REPLICA IDENTITY FULL $q$, prefix, scalars, arrays, rows, array_rows);
END $$;

-- Inserts every value under ids from `base`, and then moves every value to the neighbouring row.
CREATE PROCEDURE spec.write(base int) LANGUAGE plpgsql AS $$
DECLARE name text; columns text; view text;
BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
        view := 'spec.' || replace(name, '_keyless', '');
        SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) INTO columns
        FROM pg_attribute WHERE attrelid = name::regclass AND attnum > 1;
        EXECUTE format('UPDATE %s t SET (%s) = (SELECT %2$s FROM %s WHERE id = (t.id + %s) %% 8 + 1)', name, columns, view, base);
        EXECUTE format('DELETE FROM %s WHERE id BETWEEN 100 AND 199', name);
        EXECUTE format('INSERT INTO %s SELECT id + %s, %s FROM %s', name, base, columns, view);
    END LOOP;
END $$;
