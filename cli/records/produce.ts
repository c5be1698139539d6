/** `weir produce` */
import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import type { Producer } from '#client/index';
import { kindOf, messageOf } from '#runtime/errors';
import { withClient } from '../remote/client.ts';
import { withCounter } from '../remote/counter.ts';
import type { RemoteOptions } from '../remote/options.ts';
import { counted, printable, printResult } from '../remote/output.ts';
import { refusal } from '../settings/values.ts';
import { type InputOptions, recordsIn } from './input.ts';

export type ProduceOptions = RemoteOptions & Partial<InputOptions> & { create: boolean };

function formatOf(file: string | undefined, { format, keyField }: ProduceOptions): InputOptions['format'] {
  if (keyField !== undefined && (format ?? 'jsonl') !== 'jsonl') throw refusal('--key-field needs --format jsonl');
  return format ?? (keyField !== undefined || /\.(jsonl?|ndjson)$/i.test(file ?? '') ? 'jsonl' : 'lines');
}

/** A file is read twice, so that a bad line publishes nothing. Resolves with its count of records, if it has one. */
async function check(file: string, options: InputOptions): Promise<number | undefined> {
  const status = await stat(file).catch((error: NodeJS.ErrnoException) => {
    throw refusal(`cannot read ${file}: ${error.code === 'ENOENT' ? 'there is no such file' : error.message}`);
  });
  if (status.isDirectory()) throw refusal(`cannot read ${file}: it is a folder`);
  if (!status.isFile()) return undefined;
  let count = 0;
  const records = recordsIn(createReadStream(file), options);
  try {
    await withCounter(
      () => `${counted(count, 'record')} checked`,
      async () => {
        while (!(await records.next()).done) count++;
      },
    );
  } catch (error) {
    throw refusal(printable(`${file}: ${messageOf(error)}; nothing was published`));
  }
  return count;
}

/** Stops reading at the first failure. The tally counts what is safe. */
async function publish(
  producer: Producer,
  input: Readable,
  options: InputOptions,
  tally: { published: number },
): Promise<void> {
  let refused: { error: unknown; first: number; last: number } | undefined;
  let unreadable: unknown;
  const onSafe = (): void => void tally.published++;
  try {
    for await (const { line, record } of recordsIn(input, options)) {
      await producer.ready();
      if (refused) break;
      producer.send(record).then(onSafe, (error: unknown) => {
        refused ??= { error, first: line, last: line };
        if (refused.error === error) refused.last = line;
        input.destroy();
      });
    }
  } catch (error) {
    unreadable = error;
  }
  await producer.close();
  const outcome = (which: string): string =>
    tally.published === 0 ? 'nothing was published' : `published ${counted(tally.published, 'record')} ${which}`;
  if (refused) {
    const { error, first, last } = refused;
    const lines = first === last ? `line ${first}` : `lines ${first} to ${last}`;
    const fate =
      kindOf(error) === 'unknown-outcome' ? `${tally.published} are known to be safe` : outcome('of other lines');
    throw refusal(printable(`${lines}: ${messageOf(error)}; ${fate}`));
  }
  if (unreadable) throw refusal(printable(`${messageOf(unreadable)}; ${outcome('before it')}`));
}

export async function produce(topic: string, path: string | undefined, given: ProduceOptions): Promise<void> {
  const file = path === '-' ? undefined : path;
  const options = { ...given, format: formatOf(file, given) };
  const total = file === undefined ? undefined : await check(file, options);
  const isTyped = file === undefined && process.stdin.isTTY;
  if (isTyped) process.stderr.write('Type a record on each line. Ctrl-D ends.\n');
  await withClient(options, async (weir) => {
    const producer = weir.producer(topic, { createTopic: options.create });
    const tally = { topic, published: 0 };
    const work = (): Promise<void> =>
      publish(producer, file === undefined ? process.stdin : createReadStream(file), options, tally);
    const share = total === undefined ? '' : ` of ${total.toLocaleString('en-US')}`;
    await (isTyped ? work() : withCounter(() => `${counted(tally.published, 'record')}${share} published`, work));
    printResult(options, tally, () => [`Published ${counted(tally.published, 'record')} to ${topic}.`]);
  });
}
