/** What transactional clients did and were told, and what readers of committed records then saw. */
import { check } from './violation.ts';

export class TransactionModel {
  /** Its acknowledged records. */
  readonly places: { partition: number; offset: number }[] = [];
  hasOffset = false;
  /** Whether a commit has been sent. */
  mayCommit = false;
  /** The first evidence of each outcome. Evidence of both is a violation. */
  readonly evidence: { committed?: string; aborted?: string } = {};

  constructor(
    readonly number: number,
    readonly transactionalId: string,
  ) {}

  saw(outcome: 'committed' | 'aborted', how: string): void {
    const { evidence, number } = this;
    evidence[outcome] ??= how;
    check(outcome === 'aborted' || this.mayCommit, `transaction ${number} was never asked to commit, but ${how}`);
    check(
      !evidence.committed || !evidence.aborted,
      `transaction ${number} is torn: ${evidence.committed}, and ${evidence.aborted}`,
    );
  }
}

export class TransactionHistory {
  readonly all: TransactionModel[] = [];

  begin(transactionalId: string): TransactionModel {
    return (this.all[this.all.length] = new TransactionModel(this.all.length, transactionalId));
  }

  /** A reader went from `startOffset` to `endOffset` and got `records`, each with its transaction's number as its value. */
  read(partition: number, startOffset: number, endOffset: number, records): void {
    const unexplained = new Map(records.map(({ offset, value }) => [offset, this.all[Number(value)]]));
    for (const [offset, transaction] of unexplained) transaction.saw('committed', `${partition}@${offset} was read`);
    for (const transaction of this.all) {
      for (const { partition: its, offset } of transaction.places) {
        if (its !== partition || offset < startOffset || offset >= endOffset) continue;
        if (unexplained.get(offset) === transaction) unexplained.delete(offset);
        else transaction.saw('aborted', `${partition}@${offset} was passed over`);
      }
    }
    check(unexplained.size === 0, () => `${partition}@${[...unexplained.keys()]} is a copy, or was never acknowledged`);
  }

  /** The offset that the group of this id must have, once every record has been read. */
  finalOffset(transactionalId: string): number {
    const counts = (each) => each.transactionalId === transactionalId && each.hasOffset && each.evidence.committed;
    return this.all.findLast(counts)?.number ?? -1;
  }
}
