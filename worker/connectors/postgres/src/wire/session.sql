SELECT pg_catalog.current_setting('server_version_num'), pg_catalog.current_schema();

SET search_path = '';

SELECT set_config(name, value, false)
FROM (VALUES
    -- Every value has one exact text, whatever the role or the database prefers.
    ('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'),
    ('bytea_output', 'hex'), ('lc_monetary', 'C'), ('xmloption', 'content'), ('array_nulls', 'on'),
    ('standard_conforming_strings', 'on'), ('quote_all_identifiers', 'off'),
    -- A policy fails a statement instead of thinning its rows.
    ('row_security', 'off'),
    -- A load or a large transaction takes as long as it takes.
    ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
    -- The server notices a worker whose node has gone.
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
    ('default_transaction_isolation', 'read committed'), ('client_min_messages', 'error'),
    -- Our statements are small and repeated, so planning them would cost more than running them.
    ('plan_cache_mode', 'force_generic_plan'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0')
) wanted(name, value)
WHERE current_setting(name, true) IS NOT NULL;
