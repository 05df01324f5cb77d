-- The facts of the types in $1, and of all that they are built from.
WITH RECURSIVE parts(root, oid, depth, is_base, modifier) AS (
    SELECT oid, oid, 0, true, -1 FROM pg_type WHERE oid = ANY ($1::oid[])
    UNION
    SELECT root, part.oid, depth + 1, is_base AND t.typtype = 'd', greatest(modifier, t.typtypmod)
    FROM parts
    JOIN pg_type t USING (oid),
    LATERAL (
        SELECT t.typbasetype
        UNION SELECT t.typelem WHERE t.typlen = -1
        UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        UNION SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid
        UNION SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    ) part(oid)
    WHERE part.oid <> 0
),
described AS (
    SELECT root, t.oid, depth, modifier, is_base AND typtype <> 'd' AS is_base, typarray, typname, nspname,
        -- Object ids mean nothing elsewhere, an extension may change its format between versions, and
        -- the server cannot read back an empty vector or tsquery.
        typsend <> 0 AND typreceive <> 0 AND CASE
            WHEN t.oid < 10000 THEN typname !~ '^(reg|pg_n|pg_dep|pg_mcv|int2vector|oidvector|tsquery)'
            ELSE typtype <> 'b' OR typinput = 'array_in'::regproc
        END AS is_portable,
        CASE
            WHEN t.oid < 16384 OR typtype = 'm' OR typinput = 'array_in'::regproc THEN NULL
            WHEN extension IS NOT NULL THEN json_build_object('extension', extension)
            WHEN typtype = 'e' THEN json_build_object('enum', ARRAY(
                SELECT json_build_array(oid::int8, enumlabel) FROM pg_enum
                WHERE enumtypid = t.oid ORDER BY enumsortorder))
            WHEN typtype = 'd' THEN json_build_object('domain', 'AS ' || format_type(typbasetype, typtypmod))
            WHEN typtype = 'r' THEN json_build_object('built', (
                SELECT format('AS RANGE (SUBTYPE = %s, MULTIRANGE_TYPE_NAME = %s%s)',
                    format_type(rngsubtype, -1), format_type(rngmultitypid, -1),
                    ', COLLATION = ' || nullif(rngcollation, 0)::regcollation)
                FROM pg_range WHERE rngtypid = t.oid))
            WHEN (SELECT relkind = 'c' FROM pg_class WHERE oid = typrelid) THEN json_build_object('built', (
                SELECT format('AS (%s)',
                    string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum))
                FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped))
            ELSE '"foreign"'
        END AS shape
    FROM parts
    JOIN pg_type t USING (oid)
    JOIN pg_namespace n ON n.oid = typnamespace
    LEFT JOIN LATERAL (
        SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e'
    ) member(extension) ON true
)
SELECT root::int8 AS oid,
    (array_agg(json_build_array(oid::int8, modifier)) FILTER (WHERE is_base))[1] AS base,
    bool_and(is_portable) AS is_portable,
    bool_and(typarray <> 0) FILTER (WHERE depth = 0) AS has_array,
    coalesce(min(nspname) FILTER (WHERE is_base AND shape -> 'extension' IS NOT NULL), 'pg_catalog')
        AS operator_schema,
    coalesce(json_agg(json_build_object('oid', oid::int8, 'schema', nspname, 'name', typname, 'shape', shape)
        ORDER BY depth DESC, oid) FILTER (WHERE shape IS NOT NULL), '[]') AS user_types
FROM described
GROUP BY root
