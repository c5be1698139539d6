import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { onTestFailed, onTestFinished } from 'vitest';
import { processLauncher } from '../../cli/programs/launcher.ts';
import { freePort, LOOPBACK } from '../../cli/programs/ports.ts';
import { answersOk, Server } from '../../cli/programs/server.ts';
import { QUICK_JVM } from './kafka-tools.ts';
import { program } from './programs.ts';
import { scratchFolder } from './system.ts';

const JSON_CONVERTER = 'org.apache.kafka.connect.json.JsonConverter';

/** One worker of Kafka Connect in distributed mode, for the rest of the test. All its state is in Kafka topics. */
export async function startConnect(bootstrap: string, properties = {}) {
  const { java, classpath } = await program('connect');
  const dataDir = await scratchFolder();
  const port = await freePort();
  const url = `http://${LOOPBACK}:${port}`;
  const settings = {
    'bootstrap.servers': bootstrap,
    'group.id': 'connect',
    listeners: url,
    'plugin.discovery': 'service_load',
    'config.storage.topic': 'connect-configs',
    'offset.storage.topic': 'connect-offsets',
    'status.storage.topic': 'connect-status',
    'key.converter': JSON_CONVERTER,
    'key.converter.schemas.enable': false,
    'value.converter': JSON_CONVERTER,
    'value.converter.schemas.enable': false,
    ...properties,
  };
  const file = join(dataDir, 'worker.properties');
  await writeFile(
    file,
    Object.entries(settings).map(([name, value]) => `${name}=${value}\n`),
  );
  const worker = new Server({
    name: 'Kafka Connect',
    launcher: processLauncher(java),
    args: [...QUICK_JVM, '-Xmx512m', '-cp', classpath, 'org.apache.kafka.connect.cli.ConnectDistributed', file],
    env: {},
    ports: [port],
    dataDir,
    isReady: () => answersOk(`${url}/health`),
  });
  onTestFailed(() => console.error(worker.output().slice(-8000)));
  onTestFinished(() => worker.kill());
  await worker.start();

  /** A call to its REST API, which must succeed. */
  async function rest(path: string, method = 'GET', body?) {
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(url + path, { method, headers, body: body && JSON.stringify(body) });
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
    return response.json();
  }
  return { worker, rest };
}
