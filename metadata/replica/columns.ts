import type { Database } from 'better-sqlite3';
import { present } from '#runtime/assert';

interface ColumnType {
  holds(value: unknown): boolean;
  toSql?(value: unknown): unknown;
  fromSql?(value: unknown): unknown;
}

const COLUMN_TYPES: Record<string, ColumnType> = {
  TEXT: { holds: (value) => typeof value === 'string' },
  INTEGER: { holds: (value) => Number.isFinite(value) },
  BLOB: { holds: (value) => Buffer.isBuffer(value) },
  BOOLEAN: { holds: (value) => typeof value === 'boolean', toSql: Number, fromSql: Boolean },
  JSON_TEXT: {
    holds: (value) => value !== undefined,
    toSql: (value) => JSON.stringify(value),
    fromSql: (value) => JSON.parse(value as string) as unknown,
  },
};

interface ColumnInfo {
  name: string;
  type: string;
  notnull: number;
  dflt_value: string | null;
}

/** One field of a row, and how SQLite stores it. */
export class Column {
  readonly name: string;
  readonly field: string;
  /** The value in rows that were written before the column existed. Undefined if it was always there. */
  readonly fallback: unknown;
  private readonly type: ColumnType;
  private readonly nullable: boolean;

  constructor(database: Database, info: ColumnInfo) {
    this.name = info.name;
    this.field = info.name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    this.type = present(COLUMN_TYPES[info.type], `the column type ${info.type}`);
    this.nullable = info.notnull === 0;
    if (info.dflt_value !== null)
      this.fallback = this.fromSql(database.prepare(`SELECT ${info.dflt_value}`).pluck().get());
    else if (this.nullable) this.fallback = null;
  }

  holds(value: unknown): boolean {
    return value === null ? this.nullable : this.type.holds(value);
  }

  toSql(value: unknown): unknown {
    return value !== null && this.type.toSql ? this.type.toSql(value) : value;
  }

  fromSql(value: unknown): unknown {
    return value !== null && this.type.fromSql ? this.type.fromSql(value) : value;
  }
}

export function columnsOf(database: Database, table: string): Column[] {
  return (database.pragma(`table_info(${table})`) as ColumnInfo[]).map((info) => new Column(database, info));
}
