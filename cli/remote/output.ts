/** How commands print. Results go to standard output; progress goes to standard error, so that pipes stay clean. */

export type Cell = string | number | null | undefined;

/** Names come from users and peers, and must not steer a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** Lines of aligned columns. A column of numbers is aligned right, and a missing value shows as a dash. */
export function table(headings: readonly string[], rows: readonly (readonly Cell[])[]): string[] {
  const texts = [headings, ...rows].map((row) => row.map((cell) => printable(String(cell ?? '-'))));
  const columns = headings.map((_, at) => ({
    width: texts.reduce((width, row) => Math.max(width, row[at]!.length), 0),
    pad: rows.some((row) => typeof row[at] === 'number') ? ('padStart' as const) : ('padEnd' as const),
  }));
  return texts.map((row) =>
    columns
      .map(({ width, pad }, at) => row[at]![pad](width))
      .join('  ')
      .trimEnd(),
  );
}

/** Such as `1 partition` or `10,000 partitions`. */
export function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

export function printLines(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** Prints `value` for a program if `--json` was given, and otherwise its lines for a person. */
export function printResult<T>({ json }: { json?: boolean }, value: T, linesOf: (value: T) => readonly string[]): void {
  if (json) process.stdout.write(`${JSON.stringify(value, null, 2)}\n`);
  else printLines(linesOf(value));
}
