import { WeirError } from '#runtime/errors';
import { deferred, type Deferred } from '#runtime/waiting';
import type { Answer } from './effects.ts';

/** Requests that wait for a group's answer, by ticket. */
export class Parked<Result> {
  private readonly waiting = new Map<number, Deferred<Result>>();

  park(ticket: number): Promise<Result> {
    const answer = deferred<Result>();
    this.waiting.set(ticket, answer);
    return answer.promise;
  }

  answer(answers: readonly Answer<Result>[]): void {
    for (const { ticket, outcome } of answers) {
      if (outcome instanceof WeirError) this.waiting.get(ticket)?.reject(outcome);
      else this.waiting.get(ticket)?.resolve(outcome);
      this.waiting.delete(ticket);
    }
  }

  refuseAll(reason: unknown): void {
    for (const answer of this.waiting.values()) answer.reject(reason);
    this.waiting.clear();
  }
}
