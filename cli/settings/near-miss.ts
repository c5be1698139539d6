/** Counts insertions, deletions, replacements and swaps of neighbours. */
function editDistance(one: string, other: string): number {
  const rows = [Array.from({ length: other.length + 1 }, (_, column) => column)];
  for (let i = 1; i <= one.length; i++) {
    const [above, row] = [rows[i - 1]!, [i]];
    for (let j = 1; j <= other.length; j++) {
      const swapped = i > 1 && j > 1 && one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1];
      const replacing = above[j - 1]! + (one[i - 1] === other[j - 1] ? 0 : 1);
      row.push(Math.min(above[j]! + 1, row[j - 1]! + 1, replacing, swapped ? rows[i - 2]![j - 2]! + 1 : Infinity));
    }
    rows.push(row);
  }
  return rows[one.length]![other.length]!;
}

function letters(name: string): string {
  return name.toLowerCase().replace(/[^a-z0-9]/g, '');
}

/** The known name that `given` most likely misspells. Case and separators do not count. */
export function nearMiss<T extends string>(given: string, known: readonly T[]): T | undefined {
  if (known.includes(given as T)) return given as T;
  const typed = letters(given).slice(0, 64);
  return known
    .map((name) => ({ name, distance: editDistance(typed, letters(name)) }))
    .filter(({ name, distance }) => distance <= (letters(name).length < 8 ? 1 : 2))
    .sort((one, other) => one.distance - other.distance)[0]?.name;
}
