/** A worker of the workers drill, in its own process. The drill plays its database: it hears of each job, and answers. */
import { type ClientOptions, connect } from '#client/index';

export interface WorkerPlan {
  servers: string[];
  client: ClientOptions;
  subscription: string;
  concurrency: number;
}

/** `work` is answered by an `Answer` with the same `ticket`. `acked` is not. */
export interface Call {
  kind: 'work' | 'acked';
  ticket: number;
  sequence: number;
  attempt: number;
}

export interface Answer {
  ticket: number;
  outcome: 'done' | 'throw';
}

export async function run({ servers, client, subscription, concurrency }: WorkerPlan): Promise<void> {
  const waiting = new Map<number, (outcome: Answer['outcome']) => void>();
  let tickets = 0;
  process.on('message', ({ ticket, outcome }: Answer) => {
    waiting.get(ticket)!(outcome);
    waiting.delete(ticket);
  });
  const call = (kind: Call['kind'], job: { header(name: string): string | undefined; attempt: number }): number => {
    process.send!({
      kind,
      ticket: ++tickets,
      sequence: Number(job.header('sequence')),
      attempt: job.attempt,
    } satisfies Call);
    return tickets;
  };
  await connect(servers, client).worker(
    subscription,
    async (job) => {
      const outcome = await new Promise((resolve) => waiting.set(call('work', job), resolve));
      if (outcome === 'throw') throw new Error('this record is poison');
    },
    { concurrency, onAcked: (job) => call('acked', job), onError: () => undefined },
  ).done;
}
