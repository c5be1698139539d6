/** The names of the logs in a WAL folder: one for each of the broker's own incarnations, one for each copy it holds. */

export function ownLogName(incarnationId: number): string {
  return `own-${incarnationId}`;
}

export function copyLogName(incarnationId: number, mirrorEpoch: number): string {
  return `copy-${incarnationId}-${mirrorEpoch}`;
}

/** Undefined for a name that this release did not make. `mirrorEpoch` is undefined for an own log. */
export function parseLogName(name: string): { incarnationId: number; mirrorEpoch: number | undefined } | undefined {
  const match = /^(?:own-(\d+)|copy-(\d+)-(\d+))$/.exec(name);
  if (!match) return undefined;
  return { incarnationId: Number(match[1] ?? match[2]), mirrorEpoch: match[3] ? Number(match[3]) : undefined };
}
