/**
 * Listing and redriving dead letters. Each queue knows the places of its own that have not been redriven, so a topic may
 * serve several subscriptions, and a letter that a crash wrote twice counts once.
 */
import type { SubscriptionRow, TopicRow } from '#metadata/rows';
import { sleep } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { quoted } from '#broker/topics/outcome';
import { LIST_LETTERS, type LetterPlace, READ, REVIVE, type Revival, SPAN } from '../calls.ts';
import { about } from '../catalog.ts';
import { isLetterOf, readLetter } from '../dead-letter.ts';
import { DEFAULT_RECEIVE_BYTES, MAX_DEAD_LETTER_PAGE, MAX_REDRIVE_IDS } from '../limits.ts';
import type { DeadLetter, DeadLetterPage, DeadLetterQuery, RedriveOptions } from '../types.ts';
import { badRequest, checkInteger } from '../validation.ts';
import type { Front } from './front.ts';

const REDRIVE_PAGE = 1000;
const FULL_REST_MS = 100;

interface Subject {
  row: SubscriptionRow;
  topic: TopicRow;
}

interface Page {
  letters: { place: LetterPlace; letter: DeadLetter }[];
  next: LetterPlace | undefined;
}

/** The letters from `from` on, out of one partition of one dead-letter topic. */
async function readPage(
  front: Front,
  { row, topic }: Subject,
  from: LetterPlace,
  limit: number,
  signal: AbortSignal,
): Promise<Page> {
  const { router, context } = front;
  const lists = await Promise.all(
    topic.shardIds.map((shardId) =>
      router.ask(shardId, LIST_LETTERS, { ...about(row), shardId, from, limit: limit + 1 }, signal),
    ),
  );
  const places = lists.flat().sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  if (places.length === 0) return { letters: [], next: undefined };
  const [shardId] = places[0]!;
  if (!context.metadata.view.shards.get(shardId)) await context.metadata.catchUp(signal);
  const shard = context.metadata.view.shards.get(shardId);
  // The letters went with their topic.
  if (!shard) return readPage(front, { row, topic }, [shardId + 1, 0], limit, signal);
  const { startOffset } = await router.ask(shardId, SPAN, { shardId }, signal);
  if (places[0]![1] < startOffset) return readPage(front, { row, topic }, [shardId, startOffset], limit, signal);
  const offsets = places.slice(0, limit).flatMap((place) => (place[0] === shardId ? place[1] : []));
  const records = await router.ask(shardId, READ, { shardId, offsets, maxBytes: DEFAULT_RECEIVE_BYTES }, signal);
  return {
    letters: records.flatMap((record, at) =>
      record && isLetterOf(record, row.name) ? { place: places[at]!, letter: readLetter(record, shard.number) } : [],
    ),
    next: places[records.length],
  };
}

export async function listDeadLetters(
  front: Front,
  subject: Subject,
  { limit = 100, pageToken }: DeadLetterQuery,
  signal: AbortSignal,
): Promise<DeadLetterPage> {
  checkInteger('limit', limit, 1);
  const token = /^(\d{1,15})-(\d{1,16})$/.exec(pageToken || '0-0');
  if (!token) throw badRequest(`${quoted(pageToken ?? '')} is not a page token`);
  const from: LetterPlace = [Number(token[1]), Number(token[2])];
  const { letters, next } = await readPage(front, subject, from, Math.min(limit, MAX_DEAD_LETTER_PAGE), signal);
  return { deadLetters: letters.map(({ letter }) => letter), nextPageToken: next?.join('-') };
}

/** Returns how many had not been redriven before. While the queue can carry no more, it waits for its workers. */
async function reviveIn(
  front: Front,
  row: SubscriptionRow,
  shardId: number,
  revivals: Revival[],
  options: RedriveOptions,
): Promise<number> {
  const { router, context } = front;
  let count = 0;
  while (revivals.length > 0) {
    const { done, revived } = await router.within(options, async (signal) => {
      for (;;) {
        const answer = await router.ask(shardId, REVIVE, { ...about(row), shardId, revivals }, signal);
        if (answer.done > 0) return answer;
        await sleep(context.runtime.clock, FULL_REST_MS, signal).catch(() => {
          throw retriable(
            'REQUEST_TIMED_OUT',
            'The subscription is full of redriven records; redrive again when workers have finished some',
          );
        });
      }
    });
    count += revived;
    revivals = revivals.slice(done);
  }
  return count;
}

export async function redrive(front: Front, name: string, options: RedriveOptions): Promise<{ redriven: number }> {
  const { router, catalog, context } = front;
  if (options.ids && options.ids.length > MAX_REDRIVE_IDS)
    throw badRequest(`One redrive may name at most ${MAX_REDRIVE_IDS} ids`);
  const badId = options.ids?.find((id) => !/^\d{1,9}-\d{1,16}$/.test(id));
  if (badId !== undefined) throw badRequest(`${quoted(badId)} is not the id of a delivery, such as 0-42`);
  const wanted = options.ids && new Set(options.ids);
  // Letters that come after these ends may be of records that this call has brought back.
  const ends = new Map<number, number>();
  const subject = await router.within(options, async (signal) => {
    await context.metadata.catchUp(signal);
    const found = await catalog.find(name, signal);
    const shardIds = context.metadata.view.topicByName(found.row.settings.deadLetterTopic)?.shardIds ?? [];
    for (const shardId of shardIds) ends.set(shardId, (await router.ask(shardId, SPAN, { shardId }, signal)).endOffset);
    return found;
  });
  let redriven = 0;
  for (let from: LetterPlace | undefined = [0, 0]; from && wanted?.size !== 0;) {
    const start: LetterPlace = from;
    const page: Page = await router.within(options, (signal) => readPage(front, subject, start, REDRIVE_PAGE, signal));
    const lots = new Map<number, Revival[]>();
    for (const { place, letter } of page.letters) {
      if (place[1] >= (ends.get(place[0]) ?? Infinity) || wanted?.delete(letter.id) === false) continue;
      const { origin, key, value, headers } = letter;
      if (origin.timestamp < (options.oldestTimestamp ?? -Infinity)) continue;
      const shardId = subject.topic.shardIds[origin.partition]!;
      if (!lots.has(shardId)) lots.set(shardId, []);
      lots
        .get(shardId)
        ?.push({ place, record: { offset: origin.offset, timestamp: origin.timestamp, key, value, headers } });
    }
    const counts = await Promise.all(
      Array.from(lots, ([shardId, lot]) => reviveIn(front, subject.row, shardId, lot, options)),
    );
    for (const count of counts) redriven += count;
    if (lots.size > 0) options.onProgress?.(redriven);
    from = page.next;
    if (from && from[1] >= (ends.get(from[0]) ?? Infinity)) from = [from[0] + 1, 0];
  }
  return { redriven };
}
