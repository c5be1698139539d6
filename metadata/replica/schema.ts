import type { TableName } from '../types.ts';

export interface Migration {
  /** The oldest release that may open a file once this migration has run on it. */
  oldestRelease: string;
  sql: string;
}

/**
 * A new table takes a row type in rows.ts, a line in `RESIDENCE` and a migration at the end of this list.
 *
 * A column is its field's name in snake case, and its type says how the field is stored: TEXT, INTEGER, BOOLEAN, BLOB or
 * JSON_TEXT. A column that is added later needs a default, for the rows in older entries. No constraint may span rows,
 * because applying an entry must not fail.
 */
export const MIGRATIONS: readonly Migration[] = [
  {
    oldestRelease: '0.1.0',
    sql: `
      CREATE TABLE settings (id TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL);
      CREATE TABLE topics (
        id TEXT NOT NULL PRIMARY KEY,
        name TEXT NOT NULL,
        shard_ids JSON_TEXT NOT NULL,
        configs JSON_TEXT NOT NULL,
        created_at_ms INTEGER NOT NULL
      );
      CREATE TABLE acls (
        id TEXT NOT NULL PRIMARY KEY,
        principal TEXT NOT NULL,
        host TEXT NOT NULL,
        resource_type TEXT NOT NULL,
        pattern_type TEXT NOT NULL,
        resource_name TEXT NOT NULL,
        operation TEXT NOT NULL,
        permission TEXT NOT NULL
      );
      CREATE TABLE replays (
        id TEXT NOT NULL PRIMARY KEY,
        principal TEXT NOT NULL,
        pattern_type TEXT NOT NULL,
        resource_name TEXT NOT NULL,
        max_age_ms INTEGER NOT NULL
      );
      CREATE TABLE groups (id TEXT NOT NULL PRIMARY KEY, configs JSON_TEXT NOT NULL);
      CREATE TABLE users (id TEXT NOT NULL PRIMARY KEY, serial INTEGER NOT NULL, credentials JSON_TEXT NOT NULL);
      CREATE TABLE quotas (id TEXT NOT NULL PRIMARY KEY, entity JSON_TEXT NOT NULL, rates JSON_TEXT NOT NULL);
      CREATE TABLE imports (
        id TEXT NOT NULL PRIMARY KEY,
        stage TEXT NOT NULL,
        source_cluster_id TEXT NOT NULL,
        source_topic_id TEXT NOT NULL,
        start_offsets JSON_TEXT NOT NULL,
        cutover_offsets JSON_TEXT NOT NULL,
        return_offsets JSON_TEXT NOT NULL
      );
      CREATE TABLE shards (
        id INTEGER NOT NULL PRIMARY KEY,
        topic_id TEXT,
        number INTEGER NOT NULL,
        owner INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        target_node_id INTEGER,
        held_until_ms INTEGER NOT NULL,
        exposed BOOLEAN NOT NULL,
        log_start INTEGER NOT NULL,
        journal_start INTEGER NOT NULL,
        losses JSON_TEXT NOT NULL,
        compaction JSON_TEXT
      );
      CREATE TABLE incarnations (
        id INTEGER NOT NULL PRIMARY KEY,
        node_id INTEGER NOT NULL,
        zone TEXT,
        endpoints JSON_TEXT NOT NULL,
        wal_id TEXT NOT NULL,
        mode TEXT NOT NULL,
        state TEXT NOT NULL,
        draining BOOLEAN NOT NULL,
        mirror JSON_TEXT,
        mirror_epoch INTEGER NOT NULL,
        damaged_wal_ids JSON_TEXT NOT NULL,
        committed_position INTEGER NOT NULL,
        upload_floor INTEGER NOT NULL,
        formats JSON_TEXT NOT NULL
      );
      CREATE TABLE segments (
        id TEXT NOT NULL PRIMARY KEY,
        size_bytes INTEGER NOT NULL,
        level INTEGER NOT NULL,
        created_at_ms INTEGER NOT NULL,
        first_stream_id INTEGER NOT NULL,
        last_stream_id INTEGER NOT NULL,
        ranges BLOB NOT NULL
      );
      CREATE INDEX segments_by_streams ON segments (id, first_stream_id, last_stream_id);
      CREATE TABLE schemas (
        id INTEGER NOT NULL PRIMARY KEY,
        schema_type TEXT NOT NULL,
        text TEXT NOT NULL,
        links JSON_TEXT NOT NULL,
        annotations JSON_TEXT NOT NULL
      );
      CREATE TABLE versions (
        id TEXT NOT NULL PRIMARY KEY,
        subject TEXT NOT NULL,
        version INTEGER NOT NULL,
        schema_id INTEGER NOT NULL,
        digest TEXT NOT NULL,
        normal_digest TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        referred_ids JSON_TEXT NOT NULL,
        deleted BOOLEAN NOT NULL
      );
      CREATE TABLE subjects (id TEXT NOT NULL PRIMARY KEY, compatibility TEXT, normalize BOOLEAN, mode TEXT);
      CREATE TABLE garbage (id TEXT NOT NULL PRIMARY KEY, retired_at_ms INTEGER NOT NULL);
      CREATE TABLE erasures (
        id INTEGER NOT NULL PRIMARY KEY,
        stage TEXT NOT NULL,
        salt TEXT NOT NULL,
        key_digest TEXT NOT NULL,
        topics JSON_TEXT NOT NULL,
        dead_letter_topics JSON_TEXT NOT NULL,
        targets JSON_TEXT NOT NULL,
        erased_records INTEGER NOT NULL,
        scrubbed_by JSON_TEXT NOT NULL,
        unscrubbed_node_ids JSON_TEXT NOT NULL,
        warnings JSON_TEXT NOT NULL,
        problem TEXT
      );
      CREATE TABLE subscriptions (
        id INTEGER NOT NULL PRIMARY KEY,
        name TEXT NOT NULL,
        topic_id TEXT NOT NULL,
        settings JSON_TEXT NOT NULL,
        paused BOOLEAN NOT NULL,
        starts JSON_TEXT NOT NULL,
        revision INTEGER NOT NULL,
        created_at_ms INTEGER NOT NULL
      );
    `,
  },
];

/** Where reads are served from. Every table is in SQLite; a small one is in memory as well. */
export const RESIDENCE: Record<TableName, 'memory' | 'sqlite'> = {
  settings: 'memory',
  topics: 'memory',
  imports: 'memory',
  acls: 'memory',
  replays: 'memory',
  groups: 'memory',
  users: 'memory',
  quotas: 'memory',
  shards: 'memory',
  incarnations: 'memory',
  segments: 'sqlite',
  schemas: 'sqlite',
  versions: 'memory',
  subjects: 'memory',
  garbage: 'memory',
  erasures: 'memory',
  subscriptions: 'memory',
};

export const TABLE_NAMES = Object.keys(RESIDENCE) as TableName[];
