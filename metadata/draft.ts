import { assert } from '#runtime/assert';
import type { AnyRow, Effect } from './replica/effects.ts';
import type { Rows } from './rows.ts';
import type { Draft, IdOf, TableName, View } from './types.ts';

/** Collects one decision's effects, in order. */
export class EffectDraft implements Draft {
  private readonly drafted: Effect[] = [];
  /** The next free number of each counter that was used, by the id of its setting. */
  private readonly counters = new Map<string, number>();

  constructor(private readonly view: View) {}

  put<T extends TableName>(table: T, row: Rows[T]): void {
    const copy = { ...row } as unknown as AnyRow;
    const last = this.drafted.at(-1);
    if (last?.op === 'put' && last.table === table) last.rows.push(copy);
    else this.drafted.push({ op: 'put', table, rows: [copy] });
  }

  patch<T extends TableName>(table: T, ids: readonly IdOf<T>[], fields: Partial<Omit<Rows[T], 'id'>>): void {
    assert(!('id' in fields), 'a patch keeps the id');
    const given = Object.entries(fields).filter(([, value]) => value !== undefined);
    if (ids.length === 0 || given.length === 0) return;
    this.drafted.push({ op: 'patch', table, ids: [...ids], fields: Object.fromEntries(given) });
  }

  delete<T extends TableName>(table: T, ids: readonly IdOf<T>[]): void {
    if (ids.length > 0) this.drafted.push({ op: 'delete', table, ids: [...ids] });
  }

  allocate(counter: string, count: number): number {
    assert(Number.isSafeInteger(count) && count >= 0, 'a count of ids is a whole number');
    const id = `next.${counter}`;
    const first = this.counters.get(id) ?? Number(this.view.settings.get(id)?.value ?? 1);
    if (count > 0) this.counters.set(id, first + count);
    return first;
  }

  effects(): Effect[] {
    if (this.counters.size === 0) return this.drafted;
    const rows = [...this.counters].map(([id, next]) => ({ id, value: String(next) }));
    return [...this.drafted, { op: 'put', table: 'settings', rows }];
  }
}
