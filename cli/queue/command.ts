/** `weir queue` */
import type { Command } from 'commander';
import type { DeadLetter, Position } from '#client/index';
import { exitWith } from '../exit.ts';
import { jsonOf } from '../records/record-json.ts';
import { showing } from '../remote/action.ts';
import { withClient } from '../remote/client.ts';
import { withCounter } from '../remote/counter.ts';
import { remoteCommand, type RemoteOptions } from '../remote/options.ts';
import { counted, printResult } from '../remote/output.ts';
import { parseCount, parseDuration, parsePosition, parsePositive, POSITIONS, repeated } from '../remote/values.ts';
import { refusal } from '../settings/values.ts';
import { addSettingOptions, settingLines, settingsFrom } from './settings.ts';
import { deadLetterLines, headline, listLines, listWithStats, statsLines } from './show.ts';
import type { WorkOptions } from './work.ts';

const OWN_OPTIONS = 'if it is for the command, put -- before the command';

export function addQueueCommand(program: Command): void {
  const queue = program.command('queue').description('Make, work on and look after queues (subscriptions)');
  addDefining(queue);
  addWork(queue);
  addWatching(queue);
  addSteering(queue);
}

function addDefining(queue: Command): void {
  const create = remoteCommand(queue, 'create <name>', {
    description: 'Make a topic a work queue, leaving its other readers alone',
    examples: [
      'weir queue create emails --topic invoices --from earliest --max-attempts 3 --backoff 100ms',
      "weir queue create eu-sync --topic orders --mode key_shared --filter 'header.region=de|fr'",
    ],
  })
    .requiredOption('--topic <name>', 'the topic, which is made with one partition if it does not exist')
    .option('--from <position>', `${POSITIONS} (default: latest)`, parsePosition);
  addSettingOptions(create, 'create').action(
    showing(
      async (weir, name, options: { topic: string; from?: Position }) => {
        const subscription = { topic: options.topic, from: options.from, ...settingsFrom(options) };
        try {
          return await weir.queues.create(name, subscription);
        } catch (error) {
          if ((error as { code?: string }).code !== 'UNKNOWN_TOPIC_OR_PARTITION') throw error;
        }
        await weir.topics.create(options.topic);
        process.stderr.write(`Created topic ${options.topic}, which did not exist.\n`);
        return weir.queues.create(name, subscription);
      },
      ({ name, topic }, _, { from = 'latest' }) => [
        `Created queue ${name} on topic ${topic}${from === 'latest' ? ', for the records published from now on' : ''}.`,
      ],
    ),
  );

  const update = remoteCommand(queue, 'update <name>', {
    description: "Change a queue's settings",
    examples: ['weir queue update emails --max-per-second 50'],
  });
  addSettingOptions(update, 'update').action(
    showing(
      (weir, name, options: Record<string, unknown>) => weir.queues.update(name, settingsFrom(options)),
      ({ settings }) => settingLines(settings),
    ),
  );

  remoteCommand(queue, 'delete <name>', {
    description: 'Delete a queue; its topic and its dead-letter topic stay',
    examples: ['weir queue delete emails'],
  }).action(
    showing(
      (weir, name) => weir.queues.delete(name).then(() => ({ deleted: name })),
      ({ deleted }) => [`Deleted queue ${deleted}.`],
    ),
  );
}

function addWork(queue: Command): void {
  remoteCommand(queue, 'work <name> <command...>', {
    description: 'Run a command for each job, with the payload on its standard input; exit status 0 acks the job',
    examples: [
      'weir queue work emails --concurrency 8 -- ./send-email.py',
      `weir queue work emails --until-empty -- sh -c 'cat > "$WEIR_JOB_ID.json"'`,
    ],
  })
    .usage('<name> [options] -- <command...>')
    .configureOutput({
      outputError: (message) =>
        exitWith(refusal(message.replace(/^error: /, '').replace(/^unknown option '.*'/, `$&; ${OWN_OPTIONS}`))),
    })
    .option('--concurrency <count>', 'how many commands run at once', parsePositive, 1)
    .option('--timeout <time>', 'kill a command that runs longer, and nack its job', parseDuration)
    .option('--reject-status <status>', 'the exit status that makes a job a dead letter at once', parsePositive)
    .option('--until-empty', 'end once no job is ready, in flight or delayed')
    .action(async (name: string, command: string[], options: WorkOptions) => {
      await (await import('./work.ts')).work(name, command, options);
    });
}

function addWatching(queue: Command): void {
  remoteCommand(queue, 'list', { description: 'List queues and their backlogs', examples: ['weir queue list'] })
    .option('--topic <name>', 'only those on this topic')
    .action(showing((weir, _, { topic }: { topic?: string }) => listWithStats(weir, topic), listLines));

  remoteCommand(queue, 'describe <name>', {
    description: "Show a queue's counts and settings",
    examples: ['weir queue describe emails'],
  }).action(
    showing(
      async (weir, name) => ({ ...(await weir.queues.describe(name)), stats: await weir.queues.stats(name) }),
      (found) => [headline(found), '', ...statsLines(found.stats), '', ...settingLines(found.settings)],
    ),
  );

  remoteCommand(queue, 'stats <name>', {
    description: 'Count what waits and what has happened',
    examples: ['weir queue stats emails --json | jq .ready'],
  }).action(showing((weir, name) => weir.queues.stats(name), statsLines));

  remoteCommand(queue, 'dead-letters <name>', {
    description: 'List the dead letters that have not been redriven',
    examples: ['weir queue dead-letters emails --json'],
  })
    .option('--max <count>', 'the most to list', parseCount, 100)
    .action((name: string, options: RemoteOptions & { max: number }) =>
      withClient(options, async (weir) => {
        const letters: DeadLetter[] = [];
        for await (const letter of weir.queues.deadLetters(name)) {
          if (letters.length === options.max) {
            process.stderr.write(`There are more than ${options.max}; raise --max to see them.\n`);
            break;
          }
          letters.push(letter);
        }
        const asJson = letters.map((letter) => {
          const { id, attempts, reason, lastError, deadAtMs } = letter;
          return { id, attempts, reason, lastError, deadAtMs, ...jsonOf(letter) };
        });
        printResult(options, asJson, () => deadLetterLines(letters));
      }),
    );
}

function addSteering(queue: Command): void {
  remoteCommand(queue, 'redrive <name>', {
    description: 'Put dead letters back into this queue alone',
    examples: ['weir queue redrive emails', 'weir queue redrive emails --id 0-17'],
  })
    .option('--id <id>', 'only the dead letter with this id; repeatable', repeated(String))
    .action(
      showing(
        async (weir, name, { id: ids }: { id?: string[] }) => {
          let count = 0;
          const redriven = await withCounter(
            () => `${counted(count, 'dead letter')} redriven`,
            () => weir.queues.redrive(name, { ids, onProgress: (soFar) => (count = soFar) }),
          );
          if (ids && redriven === 0) throw refusal(`queue ${name} has no dead letter with the id ${ids.join(' or ')}`);
          return { redriven };
        },
        ({ redriven }, name) => [`Put ${counted(redriven, 'dead letter')} back into queue ${name}.`],
      ),
    );

  remoteCommand(queue, 'pause <name>', {
    description: 'Stop deliveries; running jobs can still end',
    examples: ['weir queue pause emails'],
  }).action(
    showing(
      (weir, name) => weir.queues.pause(name),
      ({ name }) => [`Paused queue ${name}.`],
    ),
  );

  remoteCommand(queue, 'resume <name>', {
    description: 'Start deliveries again',
    examples: ['weir queue resume emails'],
  }).action(
    showing(
      (weir, name) => weir.queues.resume(name),
      ({ name }) => [`Resumed queue ${name}.`],
    ),
  );

  remoteCommand(queue, 'purge <name>', {
    description: 'Drop every unfinished job; the topic keeps the records',
    examples: ['weir queue purge emails'],
  }).action(
    showing(
      async (weir, name) => ({ purged: await weir.queues.purge(name) }),
      ({ purged }, name) => [`Dropped ${counted(purged, 'job')} from queue ${name}.`],
    ),
  );

  remoteCommand(queue, 'seek <name>', {
    description: 'Deliver every record from a position on, forgetting leases and retries',
    examples: ['weir queue seek emails --to 2h', 'weir queue seek emails --to 0:1500'],
  })
    .requiredOption('--to <position>', POSITIONS, parsePosition)
    .action(
      showing(
        (weir, name, { to }: { to: Position }) => weir.queues.seek(name, to).then(() => ({ moved: name })),
        ({ moved }) => [`Moved queue ${moved}.`],
      ),
    );
}
