-- The tables in $1, as the publication $2 sends them. Nothing here waits for a table's lock, unless
-- it has a generated column.
SELECT c.oid::int8, nspname AS schema, relname AS name, relkind = 'p' AS is_partitioned,
    relnatts AS attribute_count,
    coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), false) AS is_readable,
    pg_has_role(relowner, 'USAGE') AS is_owned,
    row_security_active(c.oid) AS is_filtered,
    current_user::regrole::text AS role,
    coalesce((key.indkey::int2[])[:key.indnkeyatts - 1], '{}') AS key,
    coalesce(NOT key.indimmediate, false) AS key_is_deferrable,
    ARRAY(
        SELECT json_build_array(attnum, xmin::text::int8) FROM pg_attribute
        WHERE attrelid = c.oid AND attisdropped ORDER BY attnum
    ) AS dropped,
    ARRAY(
        SELECT json_build_object(
            'number', attnum, 'name', attname, 'oid', atttypid::int8, 'modifier', atttypmod,
            'declaration', format_type(atttypid, atttypmod), 'is_required', attnotnull,
            'version', a.xmin::text::int8, 'default', coalesce(d.oid::int8, 0),
            'expression', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
            'is_virtual', attgenerated = 'v',
            'missing', (
                SELECT array_to_string(stored.attmissingval, '') FROM pg_attribute stored
                WHERE stored.attrelid = ANY (tree.oids) AND stored.attname = a.attname AND stored.atthasmissing
                ORDER BY stored.attrelid LIMIT 1))
        FROM pg_attribute a LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ) AS columns,
    ARRAY(
        SELECT json_build_object(
            'name', leaf.oid::regclass::text, 'is_logged', leaf.relkind = 'r' AND leaf.relpersistence = 'p',
            'has_full_identity', leaf.relreplident = 'f',
            'identity', ARRAY(
                SELECT attname FROM pg_index JOIN pg_attribute
                    ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
                WHERE indrelid = leaf.oid AND indimmediate AND indisvalid
                    AND CASE leaf.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
            'storage', json_build_array(
                leaf.oid::int8, leaf.relfilenode::int8, leaf.reltoastrelid::int8,
                (SELECT coalesce(sum(xmin::text::int8) % 4294967296, 0)::int8 FROM pg_inherits WHERE inhrelid = ANY (levels)),
                -- Whether it joined the table without rows. ATTACH updates every column's catalog row,
                -- so one that still dates from the same command as ctid's shows a partition from birth.
                -- That must hold at every level between it and the table.
                CASE
                    WHEN cardinality(levels) = (
                        SELECT count(DISTINCT attrelid) FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
                        WHERE attrelid = ANY (levels) AND own.attnum > 0 AND system.attnum = -1
                            AND own.xmin = system.xmin AND own.cmin = system.cmin) THEN true
                    WHEN leaf.oid IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') THEN false
                    ELSE coalesce(pg_relation_size(leaf.oid) = 0, false)
                END))
        FROM pg_class leaf, LATERAL (
            WITH RECURSIVE up(oid) AS (
                SELECT leaf.oid UNION ALL SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid WHERE up.oid <> c.oid)
            SELECT ARRAY(SELECT oid FROM up WHERE oid <> c.oid) OFFSET 0
        ) path(levels)
        WHERE leaf.oid = ANY (tree.oids) AND leaf.relkind <> 'p' ORDER BY leaf.oid
    ) AS leaves,
    coalesce((
        SELECT coalesce(listed.oid, by_schema.oid, CASE WHEN puballtables THEN p.oid END)::int8
        FROM pg_publication p
        LEFT JOIN pg_publication_rel listed ON (prpubid, prrelid) = (p.oid, c.oid)
        LEFT JOIN pg_publication_namespace by_schema ON (pnpubid, pnnspid) = (p.oid, n.oid)
        WHERE pubname = $2 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
            AND prqual IS NULL AND prattrs IS NULL AND NOT (pubviaroot AND relkind = 'p')
    ), 0) AS membership
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN LATERAL (
    SELECT * FROM pg_index WHERE indrelid = c.oid AND (indisreplident OR indisprimary)
    ORDER BY indisreplident DESC LIMIT 1
) key ON true,
LATERAL (
    WITH RECURSIVE members(oid) AS (
        SELECT c.oid
        UNION ALL SELECT inhrelid FROM members JOIN pg_inherits ON inhparent = members.oid WHERE relkind = 'p'
    )
    SELECT array_agg(oid) FROM members
) tree(oids)
WHERE c.oid = ANY ($1::oid[]) AND relkind IN ('r', 'p')
