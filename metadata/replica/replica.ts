/**
 * The tables of the metadata.
 *
 * - An entry is applied whole or not at all, and memory shows only what SQLite has committed.
 * - A row that did not change keeps its identity, also across a rebuild.
 */
import { isDeepStrictEqual } from 'node:util';
import type { Database } from 'better-sqlite3';
import { corrupt, retriable } from '#runtime/errors';
import type { SegmentRow, TopicRow } from '../rows.ts';
import type { RowChange, TableName, Tables, View } from '../types.ts';
import { createDatabase, isDiskFull } from './database.ts';
import { Dump } from './dump.ts';
import { type AnyChange, type Effect, changesOf, replay } from './effects.ts';
import { RESIDENCE, TABLE_NAMES } from './schema.ts';
import { SqlTable } from './sql-table.ts';

export class Replica {
  readonly view: View;
  private readonly database: Database;
  private readonly tables = new Map<TableName, SqlTable>();
  private readonly topicsByName = new Map<string, TopicRow>();
  private readonly dumps = new Set<Dump>();

  constructor(private readonly path: string) {
    this.database = createDatabase(path);
    for (const name of TABLE_NAMES) {
      this.tables.set(name, new SqlTable(this.database, name, RESIDENCE[name] === 'memory' ? new Map() : undefined));
    }
    const segments = this.table('segments');
    this.view = {
      ...(Object.fromEntries(this.tables) as unknown as Tables),
      topicByName: (name) => this.topicsByName.get(name),
      segmentsOfStreams: (first, last) =>
        segments.where(
          'last_stream_id >= ? AND first_stream_id <= ?',
          first,
          last,
        ) as Iterable<unknown> as Iterable<SegmentRow>,
    };
  }

  /** What keeps these effects from being applied here, if anything. Completes rows that an older release wrote. */
  misfit(effects: readonly Effect[]): string | undefined {
    for (const effect of effects) {
      const table = this.tables.get(effect.table);
      if (!table) return `the table ${effect.table}`;
      let field: string | undefined;
      if (effect.op === 'patch') field = table.misfit(effect.fields);
      else if (effect.op === 'put') for (const row of effect.rows) field ??= table.complete(row) ?? table.misfit(row);
      else if (effect.op !== 'delete') return `an operation on ${(effect as Effect).table}`;
      if (field !== undefined) return `the field ${effect.table}.${field}`;
    }
    return undefined;
  }

  apply(effects: readonly Effect[]): RowChange[] {
    this.admit(effects);
    return this.commit(changesOf(effects, (name) => this.table(name)));
  }

  /** Replaces all rows with the result of `history`, and returns the difference. */
  rebuild(history: readonly (readonly Effect[])[]): RowChange[] {
    for (const effects of history) this.admit(effects);
    const rowsOf = replay(history);
    const changes: AnyChange[] = [];
    for (const [table, current] of this.tables) {
      const rows = rowsOf(table);
      for (const before of current.all()) {
        if (!rows.has(before.id)) changes.push({ table, id: before.id, before, after: undefined });
      }
      for (const [id, after] of rows) {
        const before = current.size > 0 ? current.get(id) : undefined;
        if (!isDeepStrictEqual(before, after)) changes.push({ table, id, before, after });
      }
    }
    const committed = this.commit(changes);
    for (const [name, table] of this.tables) table.reorder(rowsOf(name).keys());
    return committed;
  }

  /** Gives `use` the effects that bring an empty replica to the present state. Entries may be applied while it reads. */
  async dump<T>(use: (effects: Iterable<Effect>) => Promise<T>): Promise<T> {
    const dump = new Dump(this.tables);
    this.dumps.add(dump);
    try {
      return await use(dump);
    } finally {
      this.dumps.delete(dump);
    }
  }

  close(): void {
    this.database.close();
  }

  private table(name: TableName): SqlTable {
    return this.tables.get(name)!;
  }

  private admit(effects: readonly Effect[]): void {
    const misfit = this.misfit(effects);
    if (misfit) throw corrupt(`the metadata uses ${misfit} in a way that this release does not know; upgrade Weir`);
  }

  private commit(changes: AnyChange[]): RowChange[] {
    try {
      this.database.transaction(() => {
        for (const change of changes) this.table(change.table).write(change);
      })();
    } catch (error) {
      throw isDiskFull(error) ? retriable('KAFKA_STORAGE_ERROR', `the disk that holds ${this.path} is full`) : error;
    }
    for (const change of changes) this.table(change.table).show(change);
    for (const dump of this.dumps) dump.note(changes);
    const typed = changes as unknown as RowChange[];
    for (const { table, before, after } of typed) {
      if (table !== 'topics') continue;
      if (before && this.topicsByName.get(before.name) === before) this.topicsByName.delete(before.name);
      if (after) this.topicsByName.set(after.name, after);
    }
    return typed;
  }
}
