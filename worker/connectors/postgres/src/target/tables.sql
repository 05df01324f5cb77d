-- For each [schema, name] in the JSON array $1, in order: what stands there.
SELECT coalesce(has_schema_privilege(n.oid, 'CREATE') AND has_schema_privilege(n.oid, 'USAGE'),
        has_database_privilege(current_database(), 'CREATE')) AS may_create,
    n.oid IS NOT NULL AS has_schema,
    CASE WHEN c.oid IS NOT NULL THEN json_build_object(
        'is_table', relkind IN ('r', 'p'), 'is_partitioned', relkind = 'p',
        'is_logged', relpersistence = 'p',
        'may_write', has_schema_privilege(n.oid, 'USAGE') AND (
            SELECT bool_and(has_table_privilege(c.oid, privilege))
            FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege),
        'may_truncate', has_table_privilege(c.oid, 'TRUNCATE'),
        'is_filtered', row_security_active(c.oid),
        'has_triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.oids)),
        'has_side_effects', relhasrules OR EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.oids) AND tgenabled = 'O'
                AND (NOT tgisinternal OR tgfoid::regproc::text ~ 'RI_FKey_(cascade|set)')),
        'indexes', ARRAY(
            SELECT json_build_object(
                'primary_key', (SELECT conname FROM pg_constraint WHERE conindid = indexrelid AND contype = 'p'),
                'is_unique', indisunique,
                'columns', ARRAY(
                    SELECT coalesce(attname, '')
                    FROM unnest((indkey::int2[])[:indnkeyatts - 1]) WITH ORDINALITY key(number, place)
                    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number) ORDER BY place))
            FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
        'columns', ARRAY(
            SELECT json_build_object(
                'name', attname, 'oid', atttypid::int8, 'modifier', atttypmod,
                'declaration', format_type(atttypid, atttypmod), 'bare_type', format_type(atttypid, -1),
                'needs_value', attnotnull AND NOT atthasdef AND attidentity = '',
                'is_generated', attgenerated <> '', 'is_always_identity', attidentity = 'a')
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
    ) END AS table
FROM json_array_elements($1::json) WITH ORDINALITY wanted(place, number)
LEFT JOIN LATERAL (SELECT oid FROM pg_namespace WHERE nspname = place ->> 0 OFFSET 0) n ON true
LEFT JOIN LATERAL (SELECT * FROM pg_class WHERE relnamespace = n.oid AND relname = place ->> 1 OFFSET 0) c ON true,
LATERAL (
    SELECT CASE WHEN relkind = 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) ELSE ARRAY[c.oid] END
) tree(oids)
ORDER BY number
