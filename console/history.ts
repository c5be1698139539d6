/** The last minutes of a few figures, kept in the page. */
import { useEffect, useRef, useState } from 'preact/hooks';
import type { PulseView } from '#gateway/http/console/shapes';

export const HISTORY_MS = 5 * 60_000;

export type Point<Name extends string> = Record<Name | 'atMs', number>;

/** Adds a point whenever `latest` changes. `measure` also gets the value before. */
export function useHistory<T, Name extends string>(
  latest: T | undefined,
  measure: (latest: T, before: T | undefined) => Record<Name, number> | undefined,
): Point<Name>[] {
  const [points, setPoints] = useState<Point<Name>[]>([]);
  const before = useRef<T>();
  useEffect(() => {
    const figures = latest === undefined ? undefined : measure(latest, before.current);
    before.current = latest;
    if (!figures) return;
    const atMs = Date.now();
    setPoints((last) => [...last.filter((point) => point.atMs > atMs - HISTORY_MS), { ...figures, atMs }]);
  }, [latest]);
  return points;
}

const COUNTERS = ['recordsIn', 'recordsOut', 'bytesIn', 'bytesOut'] as const;

export type Traffic = Record<(typeof COUNTERS)[number] | 'groupLag' | 'queueReady', number>;

/**
 * Rates are taken for each broker by its own clock. When one has joined, restarted or missed an answer there is no
 * figure, rather than a false spike or dip.
 */
export function trafficOf(latest: PulseView[], before: PulseView[] | undefined): Traffic | undefined {
  if (before?.length !== latest.length) return undefined;
  const traffic = { recordsIn: 0, recordsOut: 0, bytesIn: 0, bytesOut: 0, groupLag: 0, queueReady: 0 };
  for (const now of latest) {
    traffic.groupLag += now.groupLag;
    traffic.queueReady += now.queueReady;
    const then = before.find(({ nodeId }) => nodeId === now.nodeId);
    if (!then || now.atMs <= then.atMs) return undefined;
    for (const name of COUNTERS) traffic[name] += (Math.max(0, now[name] - then[name]) * 1000) / (now.atMs - then.atMs);
  }
  return traffic;
}
