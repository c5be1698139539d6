/** Starts the one broker that this tier shares. */
import { startTarget } from '../support/kafka-target.ts';

export default async function setup(project) {
  const broker = await startTarget();
  project.provide('bootstrap', broker.bootstrap);
  return async () => {
    if (process.exitCode) console.error(`The broker's output ended with:\n${broker.output().slice(-4000)}`);
    await broker.close();
  };
}
