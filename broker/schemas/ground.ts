import type { Draft, Metadata, View } from '#metadata/types';
import { type Clock, withTimeLimit } from '#runtime/clock';
import { WeirError, invalid, isTransient, messageOf, retriable } from '#runtime/errors';
import type { Access } from '../access/access.ts';
import { CLUSTER, type Operation, type Resource, topicNamed } from '../access/model.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { Catalog, GLOBAL } from './catalog.ts';
import type { Evaluator } from './evaluator.ts';
import { MAX_NAME_LENGTH, METADATA_TIMEOUT_MS } from './limits.ts';

const CATCH_UP_MS = 2000;

export type Deed = 'read' | 'register' | 'manage';

const ON_TOPIC: Record<Deed, Operation> = { read: 'describe', register: 'write', manage: 'alter-configs' };
const ON_CLUSTER: Record<Deed, Operation> = { read: 'describe', register: 'alter', manage: 'alter-configs' };

/** The subjects `T-key` and `T-value` go by the rights on the topic T, and all else by those on the cluster. */
function rightFor(deed: Deed, subject: string): [Operation, Resource] {
  const topic = /^(.+)-(?:key|value)$/.exec(subject)?.[1];
  return topic === undefined ? [ON_CLUSTER[deed], CLUSTER] : [ON_TOPIC[deed], topicNamed(topic)];
}

export function checkSubject(subject: string): void {
  if (subject === GLOBAL || subject.length > MAX_NAME_LENGTH || /[\p{Cc}\p{Cs}]/u.test(subject)) {
    throw invalid('INVALID_SUBJECT', `A subject has 1 to ${MAX_NAME_LENGTH} characters, and no control character`);
  }
}

/** What the parts of the registry share: its rows, the way to read and change them, and who may. */
export class Ground {
  readonly catalog: Catalog;
  readonly metadata: Metadata;
  private readonly clock: Clock;

  constructor(
    { metadata, runtime }: BrokerContext,
    private readonly access: Access,
    readonly evaluator: Evaluator,
  ) {
    this.metadata = metadata;
    this.clock = runtime.clock;
    this.catalog = new Catalog(metadata);
  }

  allows(principal: Principal, deed: Deed, subject: string): boolean {
    return this.access.allows(principal, ...rightFor(deed, subject));
  }

  require(principal: Principal, deed: Deed, subject: string): void {
    this.access.require(principal, ...rightFor(deed, subject));
  }

  audit(principal: Principal, action: string, subject: string, details: object): void {
    this.access.audit(principal, { action, resource: rightFor('read', subject)[1], details: { subject, ...details } });
  }

  change<T>(decide: (draft: Draft, view: View) => T): Promise<T> {
    return withTimeLimit(this.clock, METADATA_TIMEOUT_MS, (signal) => this.metadata.change(decide, { signal }));
  }

  /**
   * Reads after catching up, so that a change made through one broker is seen through all. While the log cannot be
   * reached, what the replica has is served, and what it lacks is not called absent.
   */
  async read<T>(look: () => T): Promise<T> {
    try {
      await withTimeLimit(this.clock, CATCH_UP_MS, (signal) => this.metadata.catchUp(signal));
    } catch (outage) {
      if (!isTransient(outage)) throw outage;
      try {
        return look();
      } catch (error) {
        if (!(error instanceof WeirError) || error.code?.endsWith('AUTHORIZATION_FAILED')) throw error;
        throw retriable('NOT_ENOUGH_REPLICAS', `This broker's schemas may be out of date: ${messageOf(outage)}`);
      }
    }
    return look();
  }
}
