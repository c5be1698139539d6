import { inDoubt } from '#broker/routing/forwarding';
import { Queue } from '#runtime/queue';
import { Condition } from '#runtime/waiting';
import { MAX_UNANSWERED_BYTES, MAX_UNANSWERED_REQUESTS } from './limits.ts';
import type { CallContext, Requests } from './method.ts';

/**
 * Starts a stream's requests one by one without waiting for their results, and sends those in the same order. At the
 * first failure, or when the broker is stopping, it takes no more, answers those before, and rejects.
 */
export async function pipeline<Request, Response>(
  { signal, closing }: CallContext,
  requests: Requests<Request>,
  start: (request: Request) => Promise<{ result: Promise<Response> }>,
  send: (response: Response) => Promise<void>,
): Promise<void> {
  const unanswered = new Queue<{ result: Promise<Response>; sizeBytes: number }>();
  const changed = new Condition();
  let held = { count: 0, bytes: 0 };
  let isTaking = true;
  let hasFailed = false;
  const hasRoom = (): boolean => held.count < MAX_UNANSWERED_REQUESTS && held.bytes < MAX_UNANSWERED_BYTES;
  const hold = (count: number, bytes: number): void => {
    held = { count: held.count + count, bytes: held.bytes + bytes };
    changed.notify();
  };

  async function take(): Promise<void> {
    for (;;) {
      await changed.until(hasRoom, closing);
      const request = await requests.next(closing);
      if (request === undefined || hasFailed) return;
      const sizeBytes = requests.lastSizeBytes;
      const { result } = await start(request);
      // The failure is told when its turn comes.
      result.catch(() => (hasFailed = true));
      unanswered.push({ result, sizeBytes });
      hold(1, sizeBytes);
    }
  }

  const taking = take().finally(() => {
    isTaking = false;
    changed.notify();
  });
  taking.catch(() => {});
  for (;;) {
    await changed.until(() => unanswered.length > 0 || !isTaking, signal);
    const first = unanswered.shift();
    if (!first) return taking;
    const response = await first.result.catch((error: unknown) => {
      throw unanswered.length > 0 ? inDoubt(error) : error;
    });
    void send(response).then(() => hold(-1, -first.sizeBytes));
  }
}
