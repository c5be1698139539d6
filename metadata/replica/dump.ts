import type { TableName } from '../types.ts';
import type { AnyChange, AnyRow, Effect, RowId } from './effects.ts';
import { RESIDENCE } from './schema.ts';
import type { SqlTable } from './sql-table.ts';

const ROWS_IN_EFFECT = 256;

/** The tables as they were when this was made, in small effects. It must be told of every later change. */
export class Dump implements Iterable<Effect> {
  private readonly sources = new Map<TableName, Iterable<AnyRow>>();
  /** For the tables that are read as the dump goes: what each row that has changed was at first. */
  private readonly originals = new Map<TableName, Map<RowId, AnyRow | undefined>>();

  constructor(tables: ReadonlyMap<TableName, SqlTable>) {
    for (const [name, table] of tables) {
      if (RESIDENCE[name] === 'memory') {
        this.sources.set(name, [...table.all()]);
      } else {
        const originals = new Map<RowId, AnyRow | undefined>();
        this.originals.set(name, originals);
        this.sources.set(name, withOriginals(table, originals));
      }
    }
  }

  note(changes: readonly AnyChange[]): void {
    for (const { table, id, before } of changes) {
      const originals = this.originals.get(table);
      if (originals && !originals.has(id)) originals.set(id, before);
    }
  }

  *[Symbol.iterator](): Iterator<Effect> {
    for (const [table, source] of this.sources) {
      let rows: AnyRow[] = [];
      for (const row of source) {
        if (rows.push(row) < ROWS_IN_EFFECT) continue;
        yield { op: 'put', table, rows };
        rows = [];
      }
      if (rows.length > 0) yield { op: 'put', table, rows };
    }
  }
}

/** A row that changes after it was given comes again, the same. */
function* withOriginals(table: SqlTable, originals: ReadonlyMap<RowId, AnyRow | undefined>): Generator<AnyRow> {
  for (const row of table.all()) if (!originals.has(row.id)) yield row;
  for (const row of originals.values()) if (row) yield row;
}
