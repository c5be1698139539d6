import type { Database, Statement } from 'better-sqlite3';
import { type Column, columnsOf } from './columns.ts';
import { type AnyChange, type AnyRow, type Fields, type RowId, applyChange } from './effects.ts';

const PAGE_ROWS = 128;

/** One table of the replica. With `cache`, reads never reach SQLite. */
export class SqlTable {
  private readonly columns: Column[];
  private readonly byField: Map<string, Column>;
  private readonly statements = new Map<string, Statement>();
  private readonly putSql: string;
  private readonly deleteSql: string;
  private rowCount = 0;

  constructor(
    private readonly database: Database,
    private readonly name: string,
    private readonly cache: Map<RowId, AnyRow> | undefined,
  ) {
    this.columns = columnsOf(database, name);
    this.byField = new Map(this.columns.map((column) => [column.field, column]));
    this.putSql = `INSERT OR REPLACE INTO ${name} VALUES (${this.columns.map(() => '?').join(', ')})`;
    this.deleteSql = `DELETE FROM ${name} WHERE id = ?`;
  }

  get size(): number {
    return this.rowCount;
  }

  get(id: RowId): AnyRow | undefined {
    if (this.cache) return this.cache.get(id);
    const values = this.statement(`SELECT * FROM ${this.name} WHERE id = ?`).raw().get(id);
    return values === undefined ? undefined : this.rowOf(values as unknown[]);
  }

  all(): Iterable<AnyRow> {
    return this.cache ? this.cache.values() : this.where('TRUE');
  }

  /** The rows that meet a condition, by id. Read in pages, so that an abandoned iterator leaves no statement open. */
  *where(condition: string, ...parameters: unknown[]): Generator<AnyRow> {
    const select = this.statement(
      `SELECT * FROM ${this.name} WHERE id > ? AND ${condition} ORDER BY id LIMIT ${PAGE_ROWS}`,
    ).raw();
    // SQLite sorts every number before every text.
    for (let lastId: RowId = -Infinity; ;) {
      const page = select.all(lastId, ...parameters) as unknown[][];
      for (const values of page) {
        const row = this.rowOf(values);
        lastId = row.id;
        yield row;
      }
      if (page.length < PAGE_ROWS) return;
    }
  }

  /** The first of these fields that has no column, or a value that its column cannot hold. */
  misfit(fields: Fields): string | undefined {
    for (const field in fields) if (!this.byField.get(field)?.holds(fields[field])) return field;
    return undefined;
  }

  /** Gives a row from an older release the columns that were added since. Returns a field that stays missing. */
  complete(row: AnyRow): string | undefined {
    for (const { field, fallback } of this.columns) {
      if (row[field] !== undefined) continue;
      if (fallback === undefined) return field;
      row[field] = fallback;
    }
    return undefined;
  }

  /** Writes to SQLite. Once the transaction has committed, `show` must follow. */
  write({ id, after }: AnyChange): void {
    if (after) this.statement(this.putSql).run(this.columns.map((column) => column.toSql(after[column.field])));
    else this.statement(this.deleteSql).run(id);
  }

  show(change: AnyChange): void {
    this.rowCount += Number(change.after !== undefined) - Number(change.before !== undefined);
    if (this.cache) applyChange(this.cache, change);
  }

  /** Makes `all` follow the order of `ids`, which are those of all rows. */
  reorder(ids: Iterable<RowId>): void {
    if (!this.cache) return;
    const rows = Array.from(ids, (id) => this.cache!.get(id)!);
    this.cache.clear();
    for (const row of rows) this.cache.set(row.id, row);
  }

  private rowOf(values: unknown[]): AnyRow {
    const row: Fields = {};
    for (const [at, column] of this.columns.entries()) row[column.field] = column.fromSql(values[at]);
    return row as AnyRow;
  }

  private statement(sql: string): Statement {
    if (!this.statements.has(sql)) this.statements.set(sql, this.database.prepare(sql));
    return this.statements.get(sql)!;
  }
}
