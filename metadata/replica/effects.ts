import type { TableName } from '../types.ts';

export type RowId = string | number;
export type Fields = Record<string, unknown>;
export type AnyRow = Fields & { id: RowId };

/** What a decision does to the tables. Applying an effect decides nothing. */
export type Effect =
  | { op: 'put'; table: TableName; rows: AnyRow[] }
  | { op: 'patch'; table: TableName; ids: RowId[]; fields: Fields }
  | { op: 'delete'; table: TableName; ids: RowId[] };

export interface AnyChange {
  table: TableName;
  id: RowId;
  before: AnyRow | undefined;
  after: AnyRow | undefined;
}

export interface RowSource {
  get(id: RowId): AnyRow | undefined;
}

/** The net change that `effects` make to each row, in the order in which the rows are first touched. */
export function changesOf(effects: readonly Effect[], rowsOf: (table: TableName) => RowSource): AnyChange[] {
  const changes: AnyChange[] = [];
  const touched = new Map<TableName, Map<RowId, AnyChange>>();
  for (const effect of effects) {
    const { table } = effect;
    const source = rowsOf(table);
    const byId = touched.get(table) ?? new Map<RowId, AnyChange>();
    touched.set(table, byId);
    const touch = (id: RowId): AnyChange => {
      let change = byId.get(id);
      if (!change) {
        const before = source.get(id);
        change = { table, id, before, after: before };
        byId.set(id, change);
        changes.push(change);
      }
      return change;
    };
    if (effect.op === 'put') {
      for (const row of effect.rows) touch(row.id).after = row;
      continue;
    }
    for (const id of effect.ids) {
      const change = touch(id);
      change.after = effect.op === 'patch' && change.after ? { ...change.after, ...effect.fields } : undefined;
    }
  }
  return changes.filter(({ before, after }) => before !== after);
}

export function applyChange(rows: Map<RowId, AnyRow>, { id, after }: AnyChange): void {
  if (after) rows.set(id, after);
  else rows.delete(id);
}

/** The tables that result from a whole history: one list of effects for each entry. */
export function replay(history: Iterable<readonly Effect[]>): (table: TableName) => Map<RowId, AnyRow> {
  const tables = new Map<TableName, Map<RowId, AnyRow>>();
  const rowsOf = (table: TableName): Map<RowId, AnyRow> => {
    if (!tables.has(table)) tables.set(table, new Map());
    return tables.get(table)!;
  };
  for (const effects of history) {
    for (const change of changesOf(effects, rowsOf)) applyChange(rowsOf(change.table), change);
  }
  return rowsOf;
}
