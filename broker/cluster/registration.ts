/** How a start of a broker becomes an incarnation. */
import type { IncarnationRow } from '#metadata/rows';
import type { Metadata, View } from '#metadata/types';
import { WeirError } from '#runtime/errors';
import { FORMATS } from '../formats.ts';
import type { BrokerSettings } from '../settings.ts';

export interface Applicant {
  metadata: Metadata;
  settings: BrokerSettings;
  walId: string;
  mode: IncarnationRow['mode'];
  /** The live incarnations that this one replaces. Throws if it may not start. Runs inside decisions. */
  predecessors: (view: View) => IncarnationRow[];
  signal: AbortSignal;
}

/** Takes an id. It counts as fenced until `register`, so its log and its lease can be made first. */
export function reserveIncarnation({ metadata, signal }: Pick<Applicant, 'metadata' | 'signal'>): Promise<number> {
  return metadata.change((draft) => draft.allocate('incarnation', 1), { signal });
}

/** Fences the predecessors and adds the new incarnation, in one entry. All later changes are made in its name. */
export async function register(applicant: Applicant, id: number): Promise<IncarnationRow> {
  const { metadata, settings, walId, mode, signal } = applicant;
  const row: IncarnationRow = {
    id,
    nodeId: settings.nodeId,
    zone: settings.zone,
    endpoints: settings.endpoints,
    walId,
    mode,
    state: 'live',
    draining: false,
    mirror: null,
    mirrorEpoch: 0,
    damagedWalIds: [],
    committedPosition: 0,
    uploadFloor: 0,
    formats: FORMATS,
  };
  await metadata.change(
    (draft, view) => {
      const fenced = applicant.predecessors(view).map((predecessor) => predecessor.id);
      if (fenced.length > 0) draft.patch('incarnations', fenced, { state: 'fenced' });
      draft.put('incarnations', row);
    },
    { signal },
  );
  metadata.actAs(id);
  return row;
}

/** Calls `onFenced` as soon as the replica shows that the incarnation has been replaced. Returns the way to stop. */
export function watchFence(metadata: Metadata, id: number, onFenced: (error: WeirError) => void): () => void {
  const check = (): void => {
    if (metadata.view.incarnations.get(id)?.state === 'live') return;
    stop();
    onFenced(new WeirError('fenced', 'this broker was fenced: another has taken over its partitions'));
  };
  const stop = metadata.onChange(check);
  check();
  return stop;
}
