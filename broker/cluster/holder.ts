/**
 * A broker's duties to the logs in its WAL folder that it no longer writes: its own from earlier starts, and its copies
 * of its peers'.
 *
 * - A log is sealed, durably, before it is read for recovery. So its writer can acknowledge nothing that is not in it.
 * - A log is removed only when a settled entry says that nobody needs it. Never while it is read.
 *   Its seal stays until its writer is forgotten.
 */
import type { IncarnationRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { corrupt } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import type { Frame, WalFolder } from '#wal/types';
import { commitSealedCopy } from '../streams/recovery.ts';
import type { Uploads } from '../streams/uploads.ts';
import { copyLogName, ownLogName, parseLogName } from './log-names.ts';
import { awaitsRecovery } from './loss.ts';

export interface HolderOptions {
  runtime: Runtime;
  metadata: Metadata;
  folder: WalFolder;
  uploads: Uploads;
  segmentBytes: number;
  incarnationId: number;
  /** Stops taking frames into a copy, and resolves once the writes in flight have ended. */
  closeCopy: (name: string) => Promise<void>;
}

export class Holder {
  /** By the name of the log that is being read. */
  private readonly recoveries = new Map<string, Promise<unknown>>();

  constructor(private readonly options: HolderOptions) {}

  /** The fenced incarnations whose unflushed writes this folder vouches for. */
  recoverable(): IncarnationRow[] {
    const { metadata, folder } = this.options;
    return [...metadata.view.incarnations.all()].filter(
      (row) => awaitsRecovery(row) && [row.walId, row.mirror?.walId].includes(folder.id),
    );
  }

  /** Commits what this folder holds of a fenced incarnation, and marks it recovered. Rejects as `corrupt` on damage. */
  async recover(row: IncarnationRow, signal: AbortSignal): Promise<void> {
    const { metadata, folder } = this.options;
    // Another holder may have got there first, and then this log may be gone.
    if (metadata.view.incarnations.get(row.id)?.state !== 'fenced') return;
    const name = row.walId === folder.id ? ownLogName(row.id) : copyLogName(row.id, row.mirrorEpoch);
    const recovery = this.recoverFrom(name, row, signal).finally(() => this.recoveries.delete(name));
    this.recoveries.set(name, Promise.allSettled([recovery]));
    await recovery;
  }

  private async recoverFrom(name: string, row: IncarnationRow, signal: AbortSignal): Promise<void> {
    const { runtime, metadata, folder, closeCopy } = this.options;
    const own = row.walId === folder.id;
    await closeCopy(name);
    await folder.seal(name);
    const exists = folder.names().includes(name);
    // An incarnation makes its log before it registers. A mirror makes its copy only when the first frames come.
    if (own && !exists) throw corrupt(`the WAL folder has lost the log "${name}"`);
    const scan = (): AsyncIterable<Frame[]> | Frame[][] =>
      exists ? folder.scan(name, own ? row.committedPosition : undefined) : [];
    await commitSealedCopy({ ...this.options, owner: row.id, scan, signal });
    await metadata.change(
      (draft, view) => {
        if (view.incarnations.get(row.id)?.state !== 'fenced') return;
        draft.patch('incarnations', [row.id], { state: 'recovered' });
      },
      { signal },
    );
    runtime.log.info({ nodeId: row.nodeId, from: own ? 'own WAL' : 'mirror copy' }, 'recovered unflushed writes');
  }

  /** Removes the logs and seals that nobody needs. */
  async tidy(signal: AbortSignal): Promise<void> {
    const { metadata, folder, closeCopy } = this.options;
    const logs = folder.names().filter((name) => !this.isNeeded(name));
    const seals = folder.sealedNames().filter((name) => !this.isNeeded(name) && !this.writerOf(name));
    if (logs.length + seals.length === 0) return;
    await metadata.whenSettled(signal);
    for (const name of logs) {
      await this.recoveries.get(name);
      await closeCopy(name);
      await folder.remove(name);
    }
    for (const name of seals) await folder.forgetSeal(name);
  }

  private writerOf(name: string): IncarnationRow | undefined {
    return this.options.metadata.view.incarnations.get(parseLogName(name)?.incarnationId ?? 0);
  }

  private isNeeded(name: string): boolean {
    const parsed = parseLogName(name);
    if (!parsed || name === ownLogName(this.options.incarnationId)) return true;
    const writer = this.writerOf(name);
    if (!writer || writer.state === 'recovered') return false;
    return parsed.mirrorEpoch === undefined || parsed.mirrorEpoch >= writer.mirrorEpoch;
  }
}
