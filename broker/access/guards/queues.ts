/** A subscription is a group by its name. Whatever gives or moves its records also needs Read on its topic. */
import type { Principal } from '#broker/principal';
import type { Queues } from '#broker/queues/queues';
import type { Delivery, WorkerSession } from '#broker/queues/types';
import { defaultSettings } from '#broker/queues/validation';
import { shareGroupOf } from '#broker/share/naming';
import { DEAD_LETTERS_CONFIG } from '#broker/topics/config-table';
import { asRefusal } from '#broker/topics/outcome';
import type { WeirError } from '#runtime/errors';
import { type Operation, type Resource, groupNamed, topicNamed } from '../model.ts';
import { guard, maySee } from './guard.ts';
import { letterTopicRefusal } from './letters.ts';
import { REPLAY_PRINCIPAL, horizonOf } from './replay.ts';
import { type SeekParts, checkSeek, replayDenial } from './seeks.ts';

const TOO_OLD = ', and the subscription holds some; seek it forward, or give it a time to live';
const AS_LETTERS = ', as it could in a dead-letter topic of its choice';

function resourceOf(name: string): Resource {
  return groupNamed(shareGroupOf({ name }) ?? name);
}

class SubscriptionChecks {
  constructor(
    private readonly parts: SeekParts,
    private readonly queues: Queues,
  ) {}

  /** Checks the operation and Read on the topic, whose name it gives. */
  async require(principal: Principal, operation: Operation, name: string): Promise<string> {
    const { access } = this.parts;
    const { catalog, router } = this.queues.front;
    access.require(principal, operation, resourceOf(name));
    const topic = this.topicOf(name) ?? (await router.within({}, (signal) => catalog.find(name, signal))).topic.name;
    access.require(principal, 'read', topicNamed(topic));
    return topic;
  }

  /** The broker makes the subscription's own dead-letter topic for anyone. Any other takes rights, and no replay limit. */
  requireLetterTopic(principal: Principal, name: string, topic: string, letterTopic: string | undefined): void {
    if (!letterTopic) return;
    const existing = this.parts.context.metadata.view.topicByName(letterTopic);
    const takesLetters = !existing || existing.configs[DEAD_LETTERS_CONFIG] === 'true';
    if (takesLetters && letterTopic === defaultSettings(name).deadLetterTopic) return;
    const refusal = letterTopicRefusal(this.parts, principal, letterTopic);
    if (refusal) throw refusal;
    if (horizonOf(this.parts, principal, topic) !== undefined)
      throw replayDenial(this.parts, principal, topic, AS_LETTERS);
  }

  /** The deliveries that the principal may have now. The others are released uncounted, for another worker. */
  async handOut(principal: Principal, name: string, deliveries: Delivery[]): Promise<Delivery[]> {
    const refusal = this.workRefusal(principal, name);
    const topic = this.topicOf(name) ?? '';
    const horizon = refusal ? Infinity : (horizonOf(this.parts, principal, topic) ?? -Infinity);
    const withheld = deliveries.filter(({ timestamp }) => timestamp < horizon);
    if (withheld.length > 0) {
      const releases = withheld.map(({ lease }) => ({ action: 'release', lease }) as const);
      await this.queues.settle(REPLAY_PRINCIPAL, name, releases).catch(asRefusal);
    }
    if (refusal) throw refusal;
    if (withheld.length === 0) return deliveries;
    if (withheld.length === deliveries.length) throw replayDenial(this.parts, principal, topic, TOO_OLD);
    return deliveries.filter(({ timestamp }) => timestamp >= horizon);
  }

  /** A session that ends, even while it waits, once its principal has lost a right. */
  watch(principal: Principal, name: string, session: WorkerSession): WorkerSession {
    let revocation: WeirError | undefined;
    const unwatch = this.parts.access.onChange(() => {
      revocation ??= this.workRefusal(principal, name);
      if (revocation) this.parts.context.runtime.clock.defer(() => void session.close());
    });
    return {
      receive: async (options) => {
        const deliveries = await this.handOut(principal, name, revocation ? [] : await session.receive(options));
        if (revocation && deliveries.length === 0) throw revocation;
        return deliveries;
      },
      close(unsent) {
        unwatch();
        return session.close(unsent);
      },
    };
  }

  private workRefusal(principal: Principal, name: string): WeirError | undefined {
    const { access } = this.parts;
    const topic = this.topicOf(name);
    const refusal = access.refusal(principal, 'read', resourceOf(name));
    return refusal ?? (topic === undefined ? undefined : access.refusal(principal, 'read', topicNamed(topic)));
  }

  private topicOf(name: string): string | undefined {
    const { catalog } = this.queues.front;
    const row = catalog.named(name);
    return row && catalog.topicOf(row).name;
  }
}

export function guardQueues(parts: SeekParts, queues: Queues): void {
  const { access } = parts;
  const checks = new SubscriptionChecks(parts, queues);
  const audit = (principal: Principal, deed: string, name: string, details?: object): void =>
    access.audit(principal, { action: `subscription.${deed}`, resource: { type: 'subscription', name }, details });
  const simple =
    (operation: Operation, deed?: string) =>
    async <Options, Result>(
      proceed: (principal: Principal, name: string, options?: Options) => Promise<Result>,
      principal: Principal,
      name: string,
      options?: Options,
    ): Promise<Result> => {
      access.require(principal, operation, resourceOf(name));
      const result = await proceed(principal, name, options);
      if (deed) audit(principal, deed, name);
      return result;
    };

  guard(queues, {
    describe: simple('describe'),
    stats: simple('describe'),
    pause: simple('alter-configs', 'pause'),
    resume: simple('alter-configs', 'resume'),
    delete: simple('delete', 'delete'),

    async list(proceed, principal, options) {
      const found = await proceed(principal, options);
      return found.filter(({ name }) => access.allows(principal, 'describe', resourceOf(name)));
    },

    async create(proceed, principal, subscription, options) {
      const { name, topic, from = { at: 'latest' }, settings } = subscription;
      access.require(principal, 'alter-configs', groupNamed(name));
      access.require(principal, 'read', topicNamed(topic));
      checks.requireLetterTopic(
        principal,
        name,
        topic,
        settings?.deadLetterTopic ?? defaultSettings(name).deadLetterTopic,
      );
      await checkSeek(parts, principal, topic, from);
      const created = await proceed(principal, subscription, options);
      audit(principal, 'create', name, { topic, from, settings: withoutFilterValues(settings) });
      return created;
    },

    async update(proceed, principal, name, settings, options) {
      const topic = await checks.require(principal, 'alter-configs', name);
      checks.requireLetterTopic(principal, name, topic, settings.deadLetterTopic);
      const updated = await proceed(principal, name, settings, options);
      audit(principal, 'update', name, withoutFilterValues(settings));
      return updated;
    },

    async purge(proceed, principal, name, options) {
      access.require(principal, 'delete', resourceOf(name));
      const outcome = await proceed(principal, name, options);
      audit(principal, 'purge', name, outcome);
      return outcome;
    },

    async seek(proceed, principal, name, to, options) {
      await checkSeek(parts, principal, await checks.require(principal, 'alter-configs', name), to);
      await proceed(principal, name, to, options);
      audit(principal, 'seek', name, { to });
    },

    async deadLetters(proceed, principal, name, query) {
      const topic = await checks.require(principal, 'read', name);
      const page = await proceed(principal, name, query);
      const horizon = horizonOf(parts, principal, topic) ?? -Infinity;
      return { ...page, deadLetters: page.deadLetters.filter(({ origin }) => origin.timestamp >= horizon) };
    },

    async redrive(proceed, principal, name, options) {
      const oldestTimestamp = horizonOf(parts, principal, await checks.require(principal, 'alter-configs', name));
      let redriven = 0;
      const onProgress = (count: number): void => {
        redriven = count;
        options?.onProgress?.(count);
      };
      // A redrive that fails midway has still moved letters.
      return proceed(principal, name, { ...options, oldestTimestamp, onProgress }).finally(() =>
        audit(principal, 'redrive', name, { redriven }),
      );
    },

    async groupStats(proceed, principal, group, options) {
      access.require(principal, 'describe', groupNamed(group));
      const stats = await proceed(principal, group, options);
      return { ...stats, partitions: stats.partitions.filter(({ topic }) => maySee(parts, principal, topic)) };
    },

    async openWorker(proceed, principal, name, options) {
      await checks.require(principal, 'read', name);
      return checks.watch(principal, name, await proceed(principal, name, options));
    },

    async receive(proceed, principal, name, options) {
      await checks.require(principal, 'read', name);
      return checks.handOut(principal, name, await proceed(principal, name, options));
    },

    async settle(proceed, principal, name, settlements, options) {
      await checks.require(principal, 'read', name);
      return proceed(principal, name, settlements, options);
    },
  });
}

/** A filter's values are keys and headers of records, which the audit topic must not hold. */
function withoutFilterValues({ filters, ...settings }: { filters?: readonly object[] } = {}): object {
  return { ...settings, filters: filters?.length };
}
