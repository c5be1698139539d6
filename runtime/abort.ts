interface Listeners {
  readonly all: Set<() => void>;
  readonly callAll: () => void;
}

const listenersOf = new WeakMap<AbortSignal, Listeners>();

/**
 * Calls `listener` when `signal` aborts, unless it has already, and returns the way to stop listening. Node walks all of
 * a signal's listeners to add or remove one. These share one, so ten thousand waits on a signal cost no more each than one.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  let listeners = listenersOf.get(signal);
  if (!listeners) {
    const all = new Set<() => void>();
    listenersOf.set(signal, (listeners = { all, callAll: () => all.forEach((each) => each()) }));
  }
  const { all, callAll } = listeners;
  if (all.size === 0) signal.addEventListener('abort', callAll, { once: true });
  all.add(listener);
  return () => {
    if (all.delete(listener) && all.size === 0) signal.removeEventListener('abort', callAll);
  };
}
