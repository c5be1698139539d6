/** Answers "which topics are there", and creates those that a client may have for the asking. */
import type { TopicRow } from '#metadata/rows';
import { withDeadline } from '#runtime/clock';
import { WeirError, retriable } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Admin } from './admin.ts';
import { withTimeout } from './deadline.ts';
import type { NewTopic } from './decisions.ts';
import { MAX_TOPICS_PER_CHANGE } from './limits.ts';
import { type TopicRef, findTopic, unknownTopic } from './lookup.ts';
import { checkTopicName, isReservedName } from './names.ts';
import { type Outcome, asRefusal, attempt } from './outcome.ts';

/** A Metadata request also carries the leaders of other topics, so it does not wait out an outage. */
const CATCH_UP_WAIT_MS = 500;
const CREATION_WAIT_MS = 2000;

function beingCreated(name: string): WeirError {
  return retriable('LEADER_NOT_AVAILABLE', `The topic ${name} is being created`);
}

export class Catalog {
  /** Creations under way, by name. Each gives the refusal, if there was one. */
  private readonly creating = new Map<string, Promise<WeirError | undefined>>();
  private catchingUp: Promise<unknown> | undefined;

  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
    private readonly admin: Admin,
  ) {}

  /** Finds topics, also one that another broker made a moment ago. */
  async find(refs: readonly TopicRef[]): Promise<Outcome<TopicRow>[]> {
    const { metadata, directory } = this.context;
    if (refs.some((ref) => !findTopic(metadata.view, ref)) && directory.nodes().length > 1) await this.catchUp();
    return refs.map((ref) => this.findNow(ref));
  }

  async findOrCreate(refs: readonly TopicRef[], configs?: NewTopic['configs']): Promise<Outcome<TopicRow>[]> {
    const missing = new Set(refs.filter((ref) => this.isCreatable(ref)));
    if (missing.size === 0) return this.find(refs);
    this.startCreating([...missing], configs);
    const refusals = new Map<string, WeirError | undefined>();
    const creations = [...missing].map(async (name) => refusals.set(name, await this.creating.get(name)));
    const tooSlow = (): WeirError => retriable('REQUEST_TIMED_OUT', 'Creating topics takes long');
    await withDeadline(this.context.runtime.clock, CREATION_WAIT_MS, Promise.all(creations), tooSlow).catch(asRefusal);
    return refs.map((ref) => (this.isCreatable(ref) ? (refusals.get(ref) ?? beingCreated(ref)) : this.findNow(ref)));
  }

  private findNow(ref: TopicRef): Outcome<TopicRow> {
    return attempt(() => {
      const topic = findTopic(this.context.metadata.view, ref);
      if (!topic && typeof ref === 'string') checkTopicName(ref);
      return topic ?? unknownTopic(ref);
    });
  }

  private isCreatable(ref: TopicRef): ref is string {
    if (typeof ref !== 'string' || isReservedName(ref) || findTopic(this.context.metadata.view, ref)) return false;
    return attempt(() => checkTopicName(ref)) === undefined;
  }

  /** Names past the limit are left to the client's next request. */
  private startCreating(wanted: readonly string[], configs: NewTopic['configs']): void {
    const names = wanted
      .filter((name) => !this.creating.has(name))
      .slice(0, MAX_TOPICS_PER_CHANGE - this.creating.size);
    const topics = names.map((name) => ({ name, configs }));
    const outcomes = this.admin.create(topics, {});
    names.forEach((name, index) => {
      const refusal = outcomes.then(({ [index]: outcome }) => {
        this.creating.delete(name);
        const refused = outcome instanceof WeirError && outcome.kind === 'invalid';
        return refused && outcome.code !== 'TOPIC_ALREADY_EXISTS' ? outcome : undefined;
      });
      this.creating.set(name, refusal);
    });
  }

  private catchUp(): Promise<unknown> {
    const { runtime, metadata } = this.context;
    const limit = { clock: runtime.clock, stop: this.stop, timeoutMs: CATCH_UP_WAIT_MS };
    this.catchingUp ??= withTimeout(limit, (signal) => metadata.catchUp(signal))
      .catch(asRefusal)
      .finally(() => (this.catchingUp = undefined));
    return this.catchingUp;
  }
}
