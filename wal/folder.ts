/**
 * A broker's WAL folder.
 *
 * - The lock is held before anything is read or changed.
 * - A log is built under `NAME.new` and taken apart under `NAME.old`, so `NAME.log` is always a whole log, and anything
 *   missing from it is damage.
 * - Changes run one at a time, in the order of the calls, so a seal and a creation of one name cannot cross.
 */
import { dirname } from 'node:path';
import { assert } from '#runtime/assert';
import type { Disk, Lock } from '#runtime/disk';
import { corrupt, kindOf, WeirError } from '#runtime/errors';
import { randomId } from '#runtime/random';
import { type Identity, identityPath, readIdentity, writeIdentity } from './identity.ts';
import { makeLogParts, OpenLog, type WalRuntime } from './log.ts';
import { scanLog } from './scan.ts';
import type { Frame, FrameLog, LogOptions, WalFolder } from './types.ts';

type Suffix = 'log' | 'seal' | 'new' | 'old';

/** Locks the folder at `path`, and makes it if it is missing. */
export async function openWalFolder(runtime: WalRuntime, path: string): Promise<WalFolder> {
  const { disk } = runtime;
  await disk.makeFolder(path);
  const lock = disk.lock(`${path}/lock`);
  if (!lock) {
    throw new WeirError('invalid', `another broker is using ${path}: stop it, or give this one its own --data-dir`);
  }
  try {
    const entries = await disk.list(path);
    let identity = await readIdentity(disk, path);
    if (identity) {
      // The last process may have died between a change and its sync. What is seen now must stay.
      await disk.syncFolder(path);
    } else {
      if (namesWith('log', entries).length + namesWith('seal', entries).length > 0) {
        throw corrupt(`the WAL file ${identityPath(path)} is missing`);
      }
      identity = { id: randomId(runtime.random), clusterId: undefined };
      await syncAncestors(disk, path);
      await writeIdentity(disk, path, identity);
    }
    for (const entry of entries) if (/\.(new|old)$/.test(entry)) await disk.remove(`${path}/${entry}`);
    return new LockedFolder(runtime, { path, lock }, identity, entries);
  } catch (error) {
    lock.release();
    throw error;
  }
}

/** Any of them may be new. One that this user may not read was not made by a broker. */
async function syncAncestors(disk: Disk, path: string): Promise<void> {
  const ancestors: string[] = [];
  for (let child = path; dirname(child) !== child; child = dirname(child)) ancestors.push(dirname(child));
  const sync = (folder: string): Promise<void> =>
    disk.syncFolder(folder).catch((error: unknown) => {
      if (kindOf(error) !== 'invalid') throw error;
    });
  await Promise.all(ancestors.map(sync));
}

function namesWith(suffix: Suffix, entries: readonly string[]): string[] {
  return entries.filter((entry) => entry.endsWith(`.${suffix}`)).map((entry) => entry.slice(0, -suffix.length - 1));
}

class LockedFolder implements WalFolder {
  private readonly disk: Disk;
  private readonly logs: Set<string>;
  private readonly seals: Set<string>;
  private readonly opened = new Map<string, OpenLog>();
  private lastChange: Promise<unknown> = Promise.resolve();
  private closing: Promise<void> | undefined;

  constructor(
    private readonly runtime: WalRuntime,
    private readonly place: { path: string; lock: Lock },
    private identity: Identity,
    entries: readonly string[],
  ) {
    this.disk = runtime.disk;
    this.logs = new Set(namesWith('log', entries));
    this.seals = new Set(namesWith('seal', entries));
  }

  get id(): string {
    return this.identity.id;
  }

  get clusterId(): string | undefined {
    return this.identity.clusterId;
  }

  bind(clusterId: string): Promise<void> {
    return this.change(async () => {
      if (this.clusterId === clusterId) return;
      if (this.clusterId !== undefined) {
        const problem = `${this.place.path} belongs to cluster ${this.clusterId}, not to ${clusterId}`;
        throw new WeirError('invalid', `${problem}: use that cluster's bucket, or another --data-dir`);
      }
      const identity = { id: this.id, clusterId };
      await writeIdentity(this.disk, this.place.path, identity);
      this.identity = identity;
    });
  }

  names(): string[] {
    return [...this.logs].sort();
  }

  create(name: string, options: LogOptions): Promise<FrameLog> {
    return this.change(async () => {
      if (this.seals.has(name)) throw new WeirError('invalid', `the WAL ${name} is sealed`);
      if (this.logs.has(name)) throw new WeirError('invalid', `the WAL ${name} exists already`);
      const draft = this.pathOf(name, 'new');
      await this.disk.makeFolder(draft);
      const log = new OpenLog(this.runtime, this.pathOf(name, 'log'), await makeLogParts(this.runtime, draft, options));
      try {
        await this.disk.rename({ from: draft, to: this.pathOf(name, 'log') });
        this.logs.add(name);
        await this.disk.syncFolder(this.place.path);
      } catch (error) {
        await log.close();
        throw error;
      }
      this.opened.set(name, log);
      return log;
    });
  }

  async *scan(name: string, fromPosition?: number): AsyncIterable<Frame[]> {
    const log = this.opened.get(name);
    assert(!log || log.closed, 'a log is closed before it is scanned');
    await log?.close();
    yield* scanLog(this.disk, this.pathOf(name, 'log'), fromPosition);
  }

  remove(name: string): Promise<void> {
    return this.change(async () => {
      await this.closeLog(name);
      if (!this.logs.has(name)) return;
      await this.disk.rename({ from: this.pathOf(name, 'log'), to: this.pathOf(name, 'old') });
      this.logs.delete(name);
      await this.disk.syncFolder(this.place.path);
      await this.disk.remove(this.pathOf(name, 'old'));
    });
  }

  seal(name: string): Promise<void> {
    return this.change(async () => {
      await this.closeLog(name);
      if (this.seals.has(name)) return;
      const file = await this.disk.open(this.pathOf(name, 'seal'));
      await file.sync().finally(() => file.close());
      await this.disk.syncFolder(this.place.path);
      this.seals.add(name);
    });
  }

  sealedNames(): string[] {
    return [...this.seals].sort();
  }

  forgetSeal(name: string): Promise<void> {
    return this.change(async () => {
      if (!this.seals.has(name)) return;
      await this.disk.remove(this.pathOf(name, 'seal'));
      this.seals.delete(name);
      await this.disk.syncFolder(this.place.path);
    });
  }

  async whenQuiet(): Promise<void> {
    await this.lastChange;
  }

  close(): Promise<void> {
    return (this.closing ??= this.change(async () => {
      await Promise.all([...this.opened.keys()].map((name) => this.closeLog(name)));
      this.place.lock.release();
    }));
  }

  private async closeLog(name: string): Promise<void> {
    await this.opened.get(name)?.close();
    this.opened.delete(name);
  }

  private change<T>(work: () => Promise<T>): Promise<T> {
    if (this.closing) return Promise.reject(new WeirError('retriable', `the WAL folder ${this.place.path} is closed`));
    const result = this.lastChange.then(work);
    // The caller gets the failure; the next change only waits its turn.
    this.lastChange = result.catch(() => {});
    return result;
  }

  private pathOf(name: string, suffix: Suffix): string {
    assert(/^[A-Za-z0-9-]+$/.test(name), 'the name of a log is letters, digits and dashes');
    return `${this.place.path}/${name}.${suffix}`;
  }
}
