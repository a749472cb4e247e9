-- An administrator may have created the schema, for a role that has no right to create one.
DO $$ BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '$SCHEMA_NAME') THEN
    CREATE SCHEMA $SCHEMA;
  END IF;
END $$;
SET LOCAL search_path = $SCHEMA, pg_temp;
SET LOCAL check_function_bodies = off;
