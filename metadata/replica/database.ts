import { existsSync, rmSync } from 'node:fs';
import Sqlite, { type Database } from 'better-sqlite3';
import { WeirError, messageOf } from '#runtime/errors';
import { MIGRATIONS } from './schema.ts';

const IN_MEMORY = ':memory:';

/** Refuses a file that only a newer release may open. An unreadable one says nothing: it is a cache, and never synced. */
export function checkRelease(path: string): void {
  if (path === IN_MEMORY || !existsSync(path)) return;
  let database: Database | undefined;
  let needed: unknown;
  try {
    database = new Sqlite(path, { readonly: true, timeout: 0 });
    needed = database.prepare('SELECT oldest_release FROM migrations ORDER BY number DESC').pluck().get();
  } catch (error) {
    if (!(error instanceof Sqlite.SqliteError)) throw error;
  } finally {
    database?.close();
  }
  if (typeof needed === 'string' && !MIGRATIONS.some(({ oldestRelease }) => oldestRelease === needed)) {
    throw new WeirError('invalid', `${path} needs Weir ${needed} or newer; run such a release on this data folder`);
  }
}

/** Replaces whatever is at `path` with an empty database of the current schema. */
export function createDatabase(path: string): Database {
  let database: Database | undefined;
  try {
    if (path !== IN_MEMORY) rmSync(path, { force: true });
    database = new Sqlite(path);
    database.pragma('journal_mode = MEMORY');
    database.pragma('synchronous = OFF');
    // Held for good, so that no other program's read can make an entry wait.
    database.pragma('locking_mode = EXCLUSIVE');
    database.transaction(migrate)(database);
    return database;
  } catch (cause) {
    database?.close();
    throw new WeirError('invalid', `cannot create the metadata replica ${path}: ${messageOf(cause)}`, { cause });
  }
}

function migrate(database: Database): void {
  database.exec('CREATE TABLE migrations (number INTEGER PRIMARY KEY, oldest_release TEXT NOT NULL)');
  const record = database.prepare('INSERT INTO migrations VALUES (?, ?)');
  for (const [at, { sql, oldestRelease }] of MIGRATIONS.entries()) {
    database.exec(sql);
    record.run(at + 1, oldestRelease);
  }
}

export function isDiskFull(error: unknown): boolean {
  return error instanceof Sqlite.SqliteError && error.code === 'SQLITE_FULL';
}
