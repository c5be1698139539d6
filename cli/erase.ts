/** `weir topic erase` and `weir topic erasure` */
import type { Command } from 'commander';
import type { Client, Erasure } from '#client/index';
import { parsedBy } from './arguments.ts';
import { showing } from './remote/action.ts';
import { type WaitOptions, addWaitOptions, remoteCommand } from './remote/options.ts';
import { counted } from './remote/output.ts';
import { showProgress } from './remote/progress.ts';
import { parsePositive } from './remote/values.ts';
import { refusal } from './settings/values.ts';

/** An erasure reads the whole topic. */
const WAIT_MINUTES = 60;

interface EraseOptions extends WaitOptions {
  key?: string;
  keyHex?: Buffer;
}

const parseHex = parsedBy((text) => {
  if (!/^([0-9a-f]{2})*$/i.test(text)) throw refusal('it must be pairs of hexadecimal digits');
  return Buffer.from(text, 'hex');
});

function activityOf({ stage, partitionsLeft }: Erasure): string | undefined {
  const left = `${counted(partitionsLeft, 'partition')} left`;
  return {
    records: `erasing records, ${left}`,
    'dead-letters': `erasing dead letters, ${left}`,
    disks: "overwriting the copies on brokers' disks",
    bucket: 'deleting the old objects from the bucket',
    done: undefined,
  }[stage];
}

function erasureLines(erasure: Erasure): string[] {
  const { id, topics, erasedRecords, warnings, problem } = erasure;
  const activity = activityOf(erasure);
  return [
    activity === undefined
      ? `Erasure ${id} is done: ${counted(erasedRecords, 'record')} erased from ${topics.join(', ')}.`
      : `Erasure ${id} is under way: ${activity}.`,
    ...(problem === undefined ? [] : [`It is held up: ${problem}.`]),
    ...warnings.map((warning) => `Warning: ${warning}`),
  ];
}

async function awaited(weir: Client, erasure: Erasure, { wait, timeout }: WaitOptions): Promise<Erasure> {
  if (!wait) return erasure;
  const advice = `it goes on; follow it with \`weir topic erasure ${erasure.id}\``;
  const remaining = async (): Promise<string | undefined> => {
    erasure = await weir.topics.erasure(erasure.id);
    if (erasure.problem !== undefined) throw refusal(`the erasure is held up (${erasure.problem}); ${advice}`);
    const activity = activityOf(erasure);
    return activity && `erasure ${erasure.id}: ${activity}`;
  };
  await showProgress(remaining, { timeoutMs: timeout, advice });
  return erasure;
}

export function addErasureCommands(topic: Command): void {
  const erase = remoteCommand(topic, 'erase <name>', {
    description: "Remove one key's records from a topic and its dead letters, for good",
    examples: ['weir topic erase orders --key customer-42', 'weir topic erase orders --key-hex 0000002a --no-wait'],
  })
    .option('--key <text>', 'the key, as UTF-8')
    .option('--key-hex <digits>', "the key's bytes", parseHex);
  addWaitOptions(erase, WAIT_MINUTES).action(
    showing(async (weir, name, options: EraseOptions) => {
      const [key, other] = [options.key, options.keyHex].filter((given) => given !== undefined);
      if (key === undefined || other !== undefined) throw refusal('give the key with either --key or --key-hex');
      return awaited(weir, await weir.topics.erase(name, key), options);
    }, erasureLines),
  );

  const follow = remoteCommand(topic, 'erasure', {
    description: 'Follow an erasure that has been started',
    examples: ['weir topic erasure 7 --no-wait'],
  }).argument('<id>', 'from `weir topic erase`', parsePositive);
  addWaitOptions(follow, WAIT_MINUTES).action(
    showing(
      async (weir, id, options: WaitOptions) => awaited(weir, await weir.topics.erasure(Number(id)), options),
      erasureLines,
    ),
  );
}
