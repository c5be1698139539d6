/** Changes to topics. A request is one metadata entry, in which each topic succeeds or fails on its own. */
import type { TopicRow } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import { randomId } from '#runtime/random';
import { spreadNews } from '../cluster/news.ts';
import type { BrokerContext } from '../context.ts';
import { withTimeout } from './deadline.ts';
import { type ConfigChange, type CreatedTopic, Decision, type NewTopic, type TopicGrowth } from './decisions.ts';
import { MAX_TOPICS_PER_CHANGE } from './limits.ts';
import { type TopicRef, findTopic } from './lookup.ts';
import { type Outcome, asRefusal, attempt, quoted } from './outcome.ts';

export interface AdminOptions {
  timeoutMs?: number;
  /** Says what would happen, and changes nothing. */
  validateOnly?: boolean;
}

function repeatedIn(names: readonly string[]): Set<string> {
  const seen = new Set<string>();
  return new Set(names.filter((name) => seen.size === seen.add(name).size));
}

export class Admin {
  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
    private readonly defaultPartitions: number,
  ) {}

  create(topics: readonly NewTopic[], options: AdminOptions): Promise<Outcome<CreatedTopic>[]> {
    const { random, clock } = this.context.runtime;
    const nowMs = clock.nowMs();
    const ids = topics.slice(0, MAX_TOPICS_PER_CHANGE).map(() => randomId(random));
    return this.change(topics, options, (decision, topic, index) =>
      decision.create(topic, { id: ids[index]!, nowMs, defaultPartitions: this.defaultPartitions }),
    );
  }

  grow(topics: readonly TopicGrowth[], options: AdminOptions): Promise<Outcome<undefined>[]> {
    return this.change(topics, options, (decision, topic) => decision.grow(topic));
  }

  configure(changes: readonly ConfigChange[], options: AdminOptions): Promise<Outcome<undefined>[]> {
    return this.change(changes, options, (decision, change) => decision.configure(change));
  }

  delete(refs: readonly TopicRef[], options: AdminOptions): Promise<Outcome<TopicRow>[]> {
    const { view } = this.context.metadata;
    const items = refs.map((ref) => ({
      ref,
      name: typeof ref === 'string' ? ref : (findTopic(view, ref)?.name ?? `with the id ${ref.id}`),
    }));
    return this.change(items, options, (decision, { ref }) => decision.delete(ref));
  }

  private async change<Item extends { name: string }, Result>(
    items: readonly Item[],
    { timeoutMs, validateOnly }: AdminOptions,
    decide: (decision: Decision, item: Item, index: number) => Result,
  ): Promise<Outcome<Result>[]> {
    if (items.length === 0) return [];
    const { metadata, runtime } = this.context;
    try {
      if (items.length > MAX_TOPICS_PER_CHANGE) {
        throw invalid('POLICY_VIOLATION', `One request may change at most ${MAX_TOPICS_PER_CHANGE} topics`);
      }
      const repeated = repeatedIn(items.map((item) => item.name));
      const decideAll = (decision: Decision): Outcome<Result>[] =>
        items.map((item, index) =>
          repeated.has(item.name)
            ? invalid('INVALID_REQUEST', `The topic ${quoted(item.name)} is named twice`)
            : attempt(() => decide(decision, item, index)),
        );
      const outcomes = await withTimeout({ clock: runtime.clock, stop: this.stop, timeoutMs }, (signal) =>
        metadata.change(
          (draft, view) => decideAll(new Decision(this.context, view, validateOnly ? undefined : draft)),
          {
            signal,
          },
        ),
      );
      if (!validateOnly) await spreadNews(this.context);
      return outcomes;
    } catch (error) {
      const refusal = asRefusal(error);
      return items.map(() => refusal);
    }
  }
}
