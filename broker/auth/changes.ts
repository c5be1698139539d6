import type { Draft, View } from '#metadata/types';
import { withTimeLimit } from '#runtime/clock';
import { spreadNews } from '../cluster/news.ts';
import type { BrokerContext } from '../context.ts';

const CHANGE_MS = 15_000;

/** Changes the metadata, and gives the other brokers a moment to see it: the next connection may go to any of them. */
export async function changeEverywhere<T>(context: BrokerContext, decide: (draft: Draft, view: View) => T): Promise<T> {
  const { runtime, metadata } = context;
  const result = await withTimeLimit(runtime.clock, CHANGE_MS, (signal) => metadata.change(decide, { signal }));
  await spreadNews(context);
  return result;
}
