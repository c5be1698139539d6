import { spawn } from 'node:child_process';
import type { Writable } from 'node:stream';
import { LOOPBACK } from './ports.ts';

export interface Launch {
  args: readonly string[];
  env: Readonly<Record<string, string>>;
  /** The ports that the program listens on, and the folder that it writes. A container has to expose them. */
  ports: readonly number[];
  dataDir: string;
  onOutput: (text: string) => void;
}

export interface Launched {
  /** Undefined for a container. */
  readonly pid: number | undefined;
  readonly exited: Promise<void>;
  signal(signal: NodeJS.Signals): Promise<void>;
}

/** A way to run one program: as a child process, or in a container. */
export interface Launcher {
  /** The address that the program should bind, so that it can be reached on this machine's loopback. */
  readonly bindHost: string;
  /** The address at which the program reaches other instances of itself. */
  readonly peerHost: string;
  launch(launch: Launch): Promise<Launched>;
}

// The shell becomes the program, and leaves a watcher on a pipe from this process. A line on the pipe dismisses the
// watcher. The pipe closing without one means that this process died, even by SIGKILL, and the watcher ends the program.
const GUARDED_EXEC = '(read -r _ <&3 || kill -9 $$) >/dev/null 2>&1 & exec "$@" 3<&-';

/** Runs `command` as a child that cannot outlive this process. */
export function processLauncher(command: string): Launcher {
  return { bindHost: LOOPBACK, peerHost: LOOPBACK, launch: (launch) => Promise.resolve(spawnGuarded(command, launch)) };
}

function spawnGuarded(command: string, { args, env, onOutput }: Launch): Launched {
  const child = spawn('/bin/sh', ['-c', GUARDED_EXEC, 'sh', command, ...args], {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
    // Its own process group: Ctrl-C must leave the bucket running until the broker has flushed.
    detached: true,
  });
  const watcher = child.stdio[3] as Writable;
  watcher.on('error', () => watcher.destroy());
  child.stdout?.setEncoding('utf8').on('data', onOutput);
  child.stderr?.setEncoding('utf8').on('data', onOutput);
  child.once('error', (error) => onOutput(error.message));
  child.once('exit', () => watcher.end('\n'));
  return {
    pid: child.pid,
    exited: new Promise((resolve) => child.once('close', () => resolve())),
    signal(signal) {
      child.kill(signal);
      return Promise.resolve();
    },
  };
}
