/**
 * A group's committed offset on one partition, which one client writes and reads in turn. A read must show a commit that
 * no later acknowledged or shown one has replaced. A commit that got no answer may still land for as long as the process
 * that it was sent to lives, so until then nothing replaces it.
 */
import type { History, Witness } from './history.ts';
import type { PartitionModel } from './partition.ts';
import { check } from './violation.ts';

export interface Commit {
  /** Sent as the commit's metadata. 0 stands for no commit at all. */
  readonly serial: number;
  readonly offset: number;
  /** Undefined once it has been answered. */
  pendingAt: Witness | undefined;
  replacedAtMs?: number;
}

export class CommitModel {
  /** What was known by then is in the bucket. */
  flushedAtMs = -1;
  private readonly all: Commit[] = [{ serial: 0, offset: -1, pendingAt: undefined }];
  /** Those that could no longer land when the present request was sent. */
  private over: Commit[] = [];

  constructor(
    private readonly history: History,
    readonly groupId: string,
    readonly partition: PartitionModel,
  ) {}

  /** Call it right before each read. */
  beginRead(): void {
    this.over = this.all.filter(({ pendingAt }) => !pendingAt || pendingAt.dead);
  }

  beginCommit(offset: number, witness: Witness): Commit {
    this.beginRead();
    const commit = { serial: this.all.length, offset, pendingAt: witness };
    this.all.push(commit);
    return commit;
  }

  /** `commit` was acknowledged or shown. */
  confirm(commit: Commit, witness: Witness): void {
    if (witness.era !== this.history.era && this.history.defaultDurability === 'wal') return;
    for (const other of this.over) if (other !== commit) other.replacedAtMs ??= this.history.world.elapsedMs;
  }

  sawRead(shown: { offset: number; metadata: string | null }, witness: Witness): void {
    const commit = this.all[Number(shown.metadata)];
    const what = `group ${this.groupId} on ${this.partition.name} shows commit "${shown.metadata}" at ${shown.offset}`;
    const mayBeClamped = this.history.era > 0 && shown.offset >= 0 && shown.offset < commit?.offset;
    check(commit && (shown.offset === commit.offset || mayBeClamped), `${what}, which nobody made`);
    if (witness.mayBeStale || witness.era !== this.history.era) return;
    check(commit.replacedAtMs === undefined, `${what}, so a later one, acknowledged or read, was lost`);
    this.confirm(commit, witness);
  }

  forgetUnflushed(): void {
    if (this.history.defaultDurability === 'object') return;
    for (const commit of this.all) if (commit.replacedAtMs! > this.flushedAtMs) commit.replacedAtMs = undefined;
  }
}
