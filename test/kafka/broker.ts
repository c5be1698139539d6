/** What each file of this tier starts from: the shared broker, and connections that close with the file. */
import { afterAll, inject, test } from 'vitest';
import { Member, untilCoordinating } from '../support/kafka-groups.ts';
import { TARGET, uniqueName } from '../support/kafka-target.ts';
import { connectKafka } from '../support/kafka-wire.ts';

export const bootstrap = inject('bootstrap');
export const NODE = { nodeId: 1, host: bootstrap.split(':')[0], port: Number(bootstrap.split(':')[1]) };

const opened = [];
afterAll(() => opened.forEach((connection) => connection.close()));

export async function connect() {
  const connection = await connectKafka(bootstrap);
  opened.push(connection);
  return connection;
}

/** For requests that are answered at once. One that waits holds up those behind it, so it needs its own connection. */
export const wire = await connect();
await untilCoordinating(wire);

export async function newMember(groupId = uniqueName(), settings?, versions?) {
  return new Member(await connect(), groupId, settings, versions);
}

/** For what Apache Kafka 4 cannot run, or where Weir differs on purpose. The test's name or a comment says which. */
export const weirOnly = test.runIf(TARGET === 'weir');

export const MISSING_TOPIC = { name: 'no-such-topic', topicId: 'bm8tc3VjaC10b3BpYy1pZA' };
