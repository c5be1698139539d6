import { mkdir, open, readdir, readFile, rename, rm } from 'node:fs/promises';
import Database from 'better-sqlite3';
import { alignedBuffer } from '../aligned.ts';
import type { Disk, Lock } from '../disk.ts';
import { codeOf, diskError, diskFailure } from './disk-errors.ts';
import { openDurableFile, openFile } from './files.ts';

/** Keeps them from the garbage collector, which would close them and so release their locks. */
const lockHolders = new Set<Database.Database>();

/** Node has no file locks, but SQLite takes the system's: they work on macOS too, and end with the process. */
function lock(path: string): Lock | undefined {
  let database: Database.Database | undefined;
  try {
    const holder = (database = new Database(path, { timeout: 0 }));
    holder.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
    lockHolders.add(holder);
    return { release: () => void lockHolders.delete(holder.close()) };
  } catch (error) {
    database?.close();
    if (codeOf(error) === 'SQLITE_BUSY') return undefined;
    throw diskError(path, error);
  }
}

async function syncFolder(folder: string): Promise<void> {
  const handle = await at(folder, open(folder, 'r'));
  try {
    await handle.sync();
  } catch (error) {
    // Read-only file systems, and some that are shared with a virtual machine, have no such call for folders.
    if (codeOf(error) !== 'EINVAL') throw diskFailure(folder, error);
  } finally {
    await handle.close();
  }
}

function at<T>(path: string, work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => Promise.reject(diskError(path, error)));
}

function unlessMissing<T>(work: Promise<T>): Promise<T | undefined> {
  return work.catch((error: unknown) => (codeOf(error) === 'ENOENT' ? undefined : Promise.reject(error)));
}

export const nodeDisk: Disk = {
  open: (path) => at(path, openFile(path)),
  openDurable: (path) => at(path, openDurableFile(path)),
  allocate: alignedBuffer,
  readFile: (path) => at(path, unlessMissing(readFile(path))),
  list: async (folder) => (await at(folder, unlessMissing(readdir(folder))))?.sort() ?? [],
  makeFolder: async (folder) => void (await at(folder, mkdir(folder, { recursive: true }))),
  rename: ({ from, to }) => at(to, rename(from, to)),
  remove: (path) => at(path, rm(path, { recursive: true, force: true })),
  syncFolder,
  lock,
};
