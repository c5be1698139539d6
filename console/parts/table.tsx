import type { ComponentChildren, JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Page } from '#gateway/http/console/shapes';
import { type Loaded, type Query, useApi } from '../api.ts';
import { count } from '../format.ts';

const ROWS_AT_ONCE = 100;

/** A title, the cell of a row, and how it is set. */
export type Column<Row> = [string, (row: Row) => ComponentChildren, ('number' | 'tight' | 'wide')?];

interface TableProps<Row> {
  rows: readonly Row[];
  columns: Column<Row>[];
  /** What to say when there are no rows. */
  empty?: string;
  /** For rows that hold state, such as an opened record. */
  keyOf?: (row: Row) => string | number;
}

export function Table<Row>({ rows, columns, empty, keyOf }: TableProps<Row>): JSX.Element {
  const [shown, setShown] = useState(ROWS_AT_ONCE);
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            {columns.map(([title, , kind]) => (
              <th class={kind}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row, index) => (
            <tr key={keyOf?.(row) ?? index}>
              {columns.map(([, cell, kind]) => (
                <td class={kind}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <footer>
          <button onClick={() => setShown(shown * 4)}>Show more of {count(rows.length)}</button>
        </footer>
      )}
    </div>
  );
}

/** A list that the broker gives a page at a time. Another query starts at its first page. */
export function usePages<Item>(
  path: string,
  query: Query,
  everyMs?: number,
): Loaded<Page<Item>> & { pager: ComponentChildren } {
  const list = JSON.stringify(query);
  const [trails, setTrails] = useState<Record<string, string[]>>({});
  const trail = trails[list] ?? [];
  const loaded = useApi<Page<Item>>(path, { ...query, after: trail.at(-1) }, everyMs);
  const next = loaded.data?.next ?? null;
  const pager = (trail.length > 0 || next !== null) && (
    <footer>
      <button disabled={trail.length === 0} onClick={() => setTrails({ [list]: trail.slice(0, -1) })}>
        Previous
      </button>
      <button disabled={next === null} onClick={() => setTrails({ [list]: [...trail, next!] })}>
        Next
      </button>
    </footer>
  );
  return { ...loaded, pager };
}

export function Search({ onChange }: { onChange: (text: string) => void }): JSX.Element {
  return (
    <input
      type="search"
      placeholder="Filter by name"
      aria-label="Filter by name"
      onInput={({ currentTarget }) => onChange(currentTarget.value.trim())}
    />
  );
}
