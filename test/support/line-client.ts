/** Client programs that run beside a test and tell what they see, one line for each event. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { javaCommand } from './kafka-tools.ts';

/** `told(event)` gives the rest of each line that starts with that word. `stop` closes its input and awaits its end. */
export function startLineClient(command: string, args: string[]) {
  const child = spawn(command, args, { stdio: ['pipe', 'pipe', 'pipe'] });
  const exited = once(child, 'close');
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines: string[] = [];
  let complaints = '';
  createInterface({ input: child.stdout }).on('line', (line) => lines.push(line));
  child.stderr.setEncoding('utf8').on('data', (text) => (complaints = (complaints + text).slice(-8000)));
  const expectNoFailure = () => expect(child.exitCode ?? 0, complaints).toBe(0);
  return {
    lines,
    told(event: string) {
      expectNoFailure();
      return lines.flatMap((line) => (line.startsWith(`${event} `) ? line.slice(event.length + 1) : []));
    },
    async stop() {
      child.stdin.end();
      await exited;
      expectNoFailure();
    },
  };
}

export async function startJavaClient(mainClass: string, args: string[]) {
  const java = await javaCommand(mainClass);
  return startLineClient(java.command, [...java.args, ...args]);
}
