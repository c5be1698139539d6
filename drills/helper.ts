/** Clients in processes of their own: to be killed, or to keep their work out of the latency that a drill measures. */
import { type ChildProcess, fork } from 'node:child_process';
import { lastLines } from '#cli/programs/install';
import { refusal } from '#cli/settings/values';
import type { Drill } from './drill.ts';

const ROLES = {
  reader: () => import('./replay/reader.ts'),
  worker: () => import('./workers/worker.ts'),
};

export class Helper<Told, Heard> {
  /** Rejects if it ends with an error of its own. */
  readonly exited: Promise<void>;
  private readonly child: ChildProcess;

  constructor(drill: Drill, role: keyof typeof ROLES, plan: object, onMessage: (message: Heard) => void) {
    // Its own process group, so that Ctrl-C reaches only the drill.
    const stdio = ['ignore', 'ignore', 'pipe', 'ipc'] as const;
    this.child = fork(drill.programs.weir, ['drill', 'helper'], { stdio: [...stdio], execArgv: [], detached: true });
    let output = '';
    this.child.stderr!.setEncoding('utf8').on('data', (text: string) => (output = (output + text).slice(-4096)));
    this.child.on('message', (message) =>
      message === 'ready' ? this.send({ role, plan }) : onMessage(message as Heard),
    );
    this.exited = new Promise((resolve, reject) => {
      this.child.on('error', reject).once('close', (code) => {
        if (code) reject(refusal(`a ${role} gave up: ${lastLines(output).replace(/^weir: /, '')}`));
        else resolve();
      });
    });
    this.exited.catch(() => undefined);
    drill.defer(() => this.kill());
  }

  tell(message: Told): void {
    this.send(message as object);
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited.catch(() => undefined);
  }

  private send(message: object): void {
    this.child.send(message, () => undefined);
  }
}

/** The other side: `weir drill helper`. It ends with the drill that started it. */
export async function serveAsHelper(): Promise<void> {
  if (!process.send) throw refusal('only a drill starts this command');
  process.once('disconnect', () => process.exit(0));
  const { role, plan } = await new Promise<{ role: keyof typeof ROLES; plan: never }>((resolve) => {
    process.once('message', resolve).send!('ready');
  });
  await (await ROLES[role]()).run(plan);
}
