/**
 * Turns subscriptions into topics. Patterns are RE2's, matched in linear time, and each is tried on a topic only once.
 *
 * - `version` changes whenever a topic is made, grown or deleted.
 * - `matching` is always right. It is quick too if `prepare` has run since the last change.
 */
import type * as Re2 from 're2js';
import type { TopicRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { lazyLibrary } from '#protocol/compression/codec';
import { yieldToLoop, type Clock } from '#runtime/clock';
import { invalid, messageOf } from '#runtime/errors';
import { MAX_CACHED_PATTERNS, MAX_PATTERN_INSTRUCTIONS, MAX_PATTERN_LENGTH } from './limits.ts';

/** Characters times instructions, the worst case of matching, between two pauses. */
const STEPS_PER_SLICE = 200_000;

/** What a group needs to know of topics. */
export interface TopicSource {
  readonly version: number;
  byName(name: string): TopicRow | undefined;
  byId(id: string): TopicRow | undefined;
  matching(pattern: string): TopicRow[];
}

interface Pattern {
  readonly regex: Re2.RE2JS;
  /** It has been tried on this many of `topicIds`. */
  tried: number;
  matchedIds: string[];
}

const re2 = lazyLibrary<typeof Re2>('re2js');

function compile(pattern: string): Re2.RE2JS {
  const refuse = (why: string): Error => invalid('INVALID_REGULAR_EXPRESSION', `the subscription's pattern ${why}`);
  if (pattern.length > MAX_PATTERN_LENGTH) throw refuse(`is longer than ${MAX_PATTERN_LENGTH} characters`);
  if (expandedLength(pattern) > 16 * MAX_PATTERN_INSTRUCTIONS) throw refuse('repeats too much');
  const { RE2JS } = re2();
  let regex;
  try {
    regex = RE2JS.compile(pattern);
  } catch (error) {
    throw refuse(`is not valid RE2 syntax: ${messageOf(error)}`);
  }
  if (regex.programSize() > MAX_PATTERN_INSTRUCTIONS) throw refuse('repeats too much');
  return regex;
}

/** Bounds the cost of compiling, which writes out counted repeats. RE2 lets nested counts multiply to 1,000 at most. */
function expandedLength(pattern: string): number {
  const counts = Array.from(pattern.matchAll(/\{(?:\d*,)?(\d+),?\}/g), ([, count]) => Math.max(1, Number(count)));
  const factor = counts.reduce((product, count) => Math.min(1000, product * count), 1);
  return pattern.length * factor;
}

export class TopicIndex implements TopicSource {
  version = 0;
  /** In order of creation. It keeps deleted topics until they are half of it. */
  private topicIds: string[] = [];
  /** The least recently used comes first. */
  private readonly patterns = new Map<string, Pattern>();
  readonly stop: () => void;

  constructor(
    private readonly clock: Clock,
    private readonly metadata: Metadata,
  ) {
    this.rebuild();
    this.stop = metadata.onChange((changes) => {
      for (const change of changes) {
        if (change.table !== 'topics') continue;
        const { before, after } = change;
        if (before?.shardIds.length !== after?.shardIds.length) this.version++;
        if (after && !before) this.topicIds.push(after.id);
      }
      if (this.topicIds.length > 2 * metadata.view.topics.size + 100) this.rebuild();
    });
  }

  byName(name: string): TopicRow | undefined {
    return this.metadata.view.topicByName(name);
  }

  byId(id: string): TopicRow | undefined {
    return this.metadata.view.topics.get(id);
  }

  matching(pattern: string): TopicRow[] {
    const entry = this.entryOf(pattern);
    this.advance(entry, Infinity);
    return entry.matchedIds.flatMap((id) => this.byId(id) ?? []);
  }

  /** Tries patterns on the topics that are new to them, pausing for other work. Rejects if one is not valid. */
  async prepare(patterns: Iterable<string>): Promise<void> {
    for (const pattern of patterns) {
      const entry = this.entryOf(pattern);
      while (this.advance(entry, STEPS_PER_SLICE)) await yieldToLoop(this.clock);
    }
  }

  /** Returns whether there was anything to do. */
  private advance(entry: Pattern, maxSteps: number): boolean {
    const from = entry.tried;
    for (let steps = 0; steps < maxSteps && entry.tried < this.topicIds.length;) {
      const topic = this.byId(this.topicIds[entry.tried++]!);
      if (!topic) continue;
      steps += topic.name.length * entry.regex.programSize();
      if (entry.regex.matches(topic.name)) entry.matchedIds.push(topic.id);
    }
    return entry.tried > from;
  }

  private entryOf(pattern: string): Pattern {
    const entry = this.patterns.get(pattern) ?? { regex: compile(pattern), tried: 0, matchedIds: [] };
    this.patterns.delete(pattern);
    this.patterns.set(pattern, entry);
    if (this.patterns.size > MAX_CACHED_PATTERNS) this.patterns.delete(this.patterns.keys().next().value!);
    return entry;
  }

  private rebuild(): void {
    this.topicIds = Array.from(this.metadata.view.topics.all(), ({ id }) => id);
    for (const entry of this.patterns.values()) Object.assign(entry, { tried: 0, matchedIds: [] });
  }
}
