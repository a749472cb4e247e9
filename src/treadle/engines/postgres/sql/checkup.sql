-- What `treadle doctor` asks of the server.

CREATE FUNCTION read_health() RETURNS bytea LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
  PERFORM pg_stat_clear_snapshot();
  RETURN reply(json_build_object(
    'version', current_setting('server_version'),
    'fsync', current_setting('fsync')::boolean,
    'synchronous_commit', current_setting('synchronous_commit'),
    'autovacuum', current_setting('autovacuum')::boolean,
    -- Vacuum cannot remove what any of these may still read. Other roles' transactions show no time.
    'oldest_snapshot', (
      SELECT to_json(oldest) FROM (
        SELECT 'process ' || pid AS holder, greatest(age(backend_xmin), age(backend_xid)) AS transactions,
               date_part('epoch', clock_timestamp() - xact_start) AS seconds
        FROM pg_stat_activity
        WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
          AND backend_type IS DISTINCT FROM 'autovacuum worker'
        UNION ALL SELECT 'replication slot ' || slot_name, age(xmin), NULL FROM pg_replication_slots
        UNION ALL SELECT 'prepared transaction ' || gid, age(transaction), date_part('epoch', clock_timestamp() - prepared)
        FROM pg_prepared_xacts WHERE database = current_database()
      ) AS oldest
      WHERE transactions IS NOT NULL ORDER BY transactions DESC LIMIT 1
    ),
    'least_vacuumed', (
      SELECT json_build_object(
        'table', relname, 'dead_rows', n_dead_tup, 'live_rows', n_live_tup,
        'seconds', date_part('epoch', clock_timestamp() - greatest(last_vacuum, last_autovacuum))
      )
      FROM pg_stat_user_tables WHERE schemaname = '$SCHEMA_NAME' ORDER BY n_dead_tup - n_live_tup DESC LIMIT 1
    )
  ));
END $$;
