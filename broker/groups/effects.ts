import type { WeirError } from '#runtime/errors';
import type { Member } from './roster.ts';
import type { Generation, JoinResult, SyncResult } from './types.ts';

/** The answer to the request that was given `ticket`. */
export interface Answer<Result> {
  readonly ticket: number;
  readonly outcome: Result | WeirError;
}

/** What a classic group has decided. Its caller journals `generation`, and sends the answers once that is safe. */
export class Effects {
  readonly joins: Answer<JoinResult>[] = [];
  readonly syncs: Answer<SyncResult>[] = [];
  generation: Generation | undefined;

  /** Answers the member's waiting join, if it has one. */
  answerJoin(member: Member, outcome: JoinResult | WeirError): void {
    if (member.joinTicket !== undefined) this.joins.push({ ticket: member.joinTicket, outcome });
    member.joinTicket = undefined;
  }

  /** Answers the member's waiting sync, if it has one. */
  answerSync(member: Member, outcome: SyncResult | WeirError): void {
    if (member.syncTicket !== undefined) this.syncs.push({ ticket: member.syncTicket, outcome });
    member.syncTicket = undefined;
  }

  refuseWaiting(member: Member, reason: WeirError): void {
    this.answerJoin(member, reason);
    this.answerSync(member, reason);
  }
}
