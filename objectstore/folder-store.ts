/**
 * A bucket in a folder.
 *
 * - An object is written and synced under a temporary name, then renamed or linked into place, and its folder synced.
 * - Removing another process's temporary file only fails that write, as `retriable`. So opening removes them all.
 * - A missing file means absence only while the bucket's own folder is still there.
 */
import { randomUUID } from 'node:crypto';
import { link, mkdir, open, readFile, readdir, rename, rm, stat, unlink } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { assert } from '#runtime/assert';
import { WeirError, corrupt, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { errnoOf, syncFolder, writeNewFile } from './folder-files.ts';
import type { CallOptions, ListedObject, ObjectStore } from './store.ts';

const TEMP_FOLDER = '.tmp';
/** A broker inside a user's process may have only Node's four I/O threads, and the WAL's fsync must find one free. */
const COLD_CALLS = 2;

/** Creates the folder if it is missing. One that cannot serve as a bucket is `invalid`. */
export async function openFolderStore(path: string): Promise<ObjectStore> {
  const store = new FolderStore(resolve(path));
  try {
    await store.prepare();
  } catch (cause) {
    throw new WeirError('invalid', `cannot use the folder ${path} as a bucket: ${messageOf(cause)}`, { cause });
  }
  return store;
}

class FolderStore implements ObjectStore {
  private readonly tempFolder: string;
  /** Folders whose own entries are known to be durable. */
  private readonly madeFolders = new Set<string>();
  private coldCalls = 0;
  private readonly coldWaiters = new Queue<() => void>();

  constructor(readonly location: string) {
    this.tempFolder = join(location, TEMP_FOLDER);
  }

  async prepare(): Promise<void> {
    const firstMade = await mkdir(this.tempFolder, { recursive: true });
    for (let made = this.tempFolder; made.length >= (firstMade ?? this.tempFolder).length; made = dirname(made)) {
      await syncFolder(dirname(made));
    }
    this.madeFolders.add(this.location);
    for (const name of await readdir(this.tempFolder)) await rm(join(this.tempFolder, name), { force: true });
    // Finds out now if the folder is read-only, or its file system has no hard links.
    const probe = join(this.tempFolder, randomUUID());
    await (await open(probe, 'wx')).close();
    await link(probe, `${probe}.link`).catch(undefinedIfMissing);
    for (const path of [probe, `${probe}.link`]) await unlink(path).catch(undefinedIfMissing);
  }

  put(key: string, parts: readonly Buffer[], options?: CallOptions): Promise<void> {
    return this.call(`write ${key}`, options, () => this.publish(key, parts, rename));
  }

  create(key: string, body: Buffer, options?: CallOptions): Promise<'created' | 'exists'> {
    return this.call(`create ${key}`, options, () =>
      this.publish(key, [body], async (temp, path) => {
        let outcome: 'created' | 'exists' = 'created';
        try {
          await link(temp, path);
        } catch (error) {
          if (errnoOf(error) !== 'EEXIST') throw error;
          outcome = 'exists';
        }
        await discard(temp);
        return outcome;
      }),
    );
  }

  get(key: string, options?: CallOptions): Promise<Buffer | undefined> {
    return this.call(`read ${key}`, options, () => this.ifPresent(readFile(this.pathOf(key))));
  }

  read(key: string, position: number, target: Buffer, options?: CallOptions): Promise<boolean> {
    return this.call(`read ${key}`, options, async () => {
      const file = await this.ifPresent(open(this.pathOf(key), 'r'));
      if (!file) return false;
      try {
        for (let filled = 0; filled < target.length;) {
          const { bytesRead } = await file.read(target, filled, target.length - filled, position + filled);
          if (bytesRead === 0) throw corrupt(`${key} in ${this.location} ends before byte ${position + target.length}`);
          filled += bytesRead;
        }
        return true;
      } finally {
        await file.close();
      }
    });
  }

  async *list(prefix: string, options?: CallOptions): AsyncIterable<ListedObject> {
    const folderKey = prefix.slice(0, prefix.lastIndexOf('/') + 1);
    const keys = await this.call(`list ${prefix}`, options, () => this.keysUnder(folderKey, prefix));
    for (const key of keys.sort()) {
      const stats = await this.call(`list ${prefix}`, options, () => this.ifPresent(stat(this.pathOf(key))));
      if (stats) yield { key, sizeBytes: stats.size };
    }
  }

  delete(keys: readonly string[], options?: CallOptions): Promise<void> {
    return this.call('delete objects', options, async () => {
      const paths = keys.map((key) => this.pathOf(key));
      for (const path of paths) await this.ifPresent(unlink(path));
      for (const folder of new Set(paths.map((path) => dirname(path)))) await this.ifPresent(syncFolder(folder));
    });
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  private pathOf(key: string): string {
    assert(
      key.split('/').every((name) => name !== '' && !name.startsWith('.')),
      'a key names a file in the bucket',
    );
    return join(this.location, key);
  }

  /** Names that start with a dot are never keys: they are ours, or the operating system's. */
  private async keysUnder(folderKey: string, prefix: string, keys: string[] = []): Promise<string[]> {
    const entries = await this.ifPresent(readdir(join(this.location, folderKey), { withFileTypes: true }));
    for (const entry of entries ?? []) {
      const key = folderKey + entry.name;
      if (entry.name.startsWith('.') || !key.startsWith(prefix)) continue;
      if (entry.isDirectory()) await this.keysUnder(`${key}/`, prefix, keys);
      else keys.push(key);
    }
    return keys;
  }

  private async publish<T>(
    key: string,
    parts: readonly Buffer[],
    place: (temp: string, path: string) => Promise<T>,
  ): Promise<T> {
    const path = this.pathOf(key);
    const temp = join(this.tempFolder, randomUUID());
    let outcome: T;
    try {
      await writeNewFile(temp, parts);
      await this.makeFolder(dirname(path));
      outcome = await place(temp, path);
    } catch (error) {
      this.madeFolders.clear();
      this.madeFolders.add(this.location);
      await discard(temp);
      throw error;
    }
    await syncFolder(dirname(path)).catch((cause: unknown) => {
      throw new WeirError('unknown-outcome', `cannot sync ${path}: ${messageOf(cause)}`, { cause });
    });
    return outcome;
  }

  private async makeFolder(folder: string): Promise<void> {
    if (this.madeFolders.has(folder)) return;
    await this.makeFolder(dirname(folder));
    await mkdir(folder, { recursive: true });
    await syncFolder(dirname(folder));
    this.madeFolders.add(folder);
  }

  private async ifPresent<T>(work: Promise<T>): Promise<T | undefined> {
    try {
      return await work;
    } catch (error) {
      undefinedIfMissing(error);
      await stat(this.tempFolder);
      return undefined;
    }
  }

  /** File I/O cannot be cancelled, so the signal is heeded only before it starts. */
  private async call<T>(action: string, options: CallOptions | undefined, work: () => Promise<T>): Promise<T> {
    const cold = options?.lane === 'cold';
    if (cold && ++this.coldCalls > COLD_CALLS) await new Promise<void>((start) => this.coldWaiters.push(start));
    try {
      options?.signal?.throwIfAborted();
      return await work();
    } catch (error) {
      if (error instanceof WeirError) throw error;
      throw retriable('KAFKA_STORAGE_ERROR', `cannot ${action} in ${this.location}: ${messageOf(error)}`);
    } finally {
      if (cold) {
        this.coldCalls--;
        this.coldWaiters.shift()?.();
      }
    }
  }
}

function undefinedIfMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}

/** What stays behind is removed by the next opening. */
function discard(temp: string): Promise<void> {
  return unlink(temp).catch(() => undefined);
}
