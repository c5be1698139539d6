/** Writes a queue's dying records to its dead-letter topic. A record is finished only once its letter is safe there. */
import type { TopicRow } from '#metadata/rows';
import { type NewRecord, buildBatch } from '#protocol/records';
import { retriable } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { abortable } from '#runtime/waiting';
import { shareLetterForm } from '#broker/share/letters';
import { asRefusal } from '#broker/topics/outcome';
import { settingsOf } from '#broker/topics/topic-configs';
import { APPEND } from '../calls.ts';
import { draftDeadLetterTopic, letterPartitionOf, writeLetter } from '../dead-letter.ts';
import type { PartitionQueue } from './partition-queue.ts';

const LETTERS_PER_BATCH = 200;
const BATCH_BYTES = 256 * KiB;

export class Undertaker {
  /** Why dead letters are not being written, for an operator. */
  problem: string | undefined;
  private state: 'idle' | 'writing' | 'resting' = 'idle';
  /** After a refusal, letters go one at a time from here, so that one which is too large holds up no other. */
  private singlyFrom: number | undefined;

  constructor(private readonly queue: PartitionQueue) {}

  resume(): void {
    if (this.state === 'resting') this.state = 'idle';
  }

  start(): void {
    const { queue } = this;
    if (queue.ledger.backlog.dying.size === 0) this.problem = this.singlyFrom = undefined;
    if (this.state !== 'idle' || queue.ledger.backlog.dying.size === 0) return;
    const { tasks, router } = queue.site.services;
    this.state = 'writing';
    tasks.spawn('writing dead letters', async () => {
      try {
        await router.within({ signal: queue.site.shard.signal }, (signal) => this.bury(signal));
        this.state = 'idle';
      } catch (error) {
        const { kind, message } = asRefusal(error);
        this.problem = `Dead letters are waiting, since they cannot be written: ${message}`;
        this.state = 'resting';
        if (kind === 'invalid') this.singlyFrom ??= 0;
      }
      queue.wake();
    });
  }

  private nextOffsets(): number[] {
    const { dying } = this.queue.ledger.backlog;
    if (this.singlyFrom === undefined) return dying.list(0, LETTERS_PER_BATCH);
    const offset = dying.next(this.singlyFrom) === Infinity ? dying.first : dying.next(this.singlyFrom);
    this.singlyFrom = offset + 1;
    return [offset];
  }

  private async bury(signal: AbortSignal): Promise<void> {
    const { queue } = this;
    const { site, machine, ledger, row } = queue;
    const { backlog } = ledger;
    // A seek or a purge replaces the backlog.
    const isCurrent = (): boolean => !queue.closed && ledger.backlog === backlog;
    const offsets = this.nextOffsets();
    if (row.settings.deadLetterTopic === '') return machine.buried(offsets);

    // A death that a crash undid would leave a letter for a record that lives on.
    await abortable(site.commit(), signal);
    const topic = await this.topicNamed(row.settings.deadLetterTopic, signal);
    const records = await abortable(
      queue.read(offsets, Math.min(BATCH_BYTES, settingsOf(topic).maxBatchBytes / 2)),
      signal,
    );
    if (!isCurrent()) return;
    const { router, context } = site.services;
    const origin = { subscription: row.name, topic: site.topic.name, partition: site.partition };
    const form = shareLetterForm(context.metadata.view, origin);
    const written: number[] = [];
    const letters: NewRecord[] = [];
    for (const [index, record] of records.entries()) {
      const offset = offsets[index]!;
      const death = machine.deathOf(offset);
      if (death && !record) machine.lose(offset);
      if (!death || !record) continue;
      written.push(offset);
      const letter = writeLetter(record, origin, death, context.runtime.clock.nowMs());
      letters.push(form?.restate(letter, offset, death) ?? letter);
    }
    if (letters.length === 0) return;
    const partition = letterPartitionOf(topic, site.partition);
    const shardId = topic.shardIds[partition]!;
    const batch = buildBatch({ records: letters });
    const offset = await router.ask(shardId, APPEND, { topicId: topic.id, partition, batch }, signal);
    if (isCurrent()) machine.buried(written, form?.hasRecord === false ? undefined : { shardId, offset });
  }

  /** Makes the topic again if it has been deleted. */
  private async topicNamed(name: string, signal: AbortSignal): Promise<TopicRow> {
    const { context } = this.queue.site.services;
    const { metadata } = context;
    if (!metadata.view.topicByName(name)) {
      await metadata.change((draft, view) => draftDeadLetterTopic(context, draft, view, name, this.queue.site.topic), {
        signal,
      });
    }
    const topic = metadata.view.topicByName(name);
    if (!topic) throw retriable('UNKNOWN_TOPIC_OR_PARTITION', `The topic ${name} has been deleted`);
    return topic;
  }
}
