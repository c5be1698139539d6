import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { GroupView, ResetRequest } from '#gateway/http/console/shapes';
import { post } from '../api.ts';
import { UNKNOWN, count } from '../format.ts';
import { Dialog } from '../parts/dialog.tsx';
import { Notice } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';

type Offsets = { partition: number; offset: number }[];

const TARGETS = {
  earliest: 'The oldest record',
  latest: 'The end',
  time: 'A time',
  offset: 'An offset in one partition',
};

interface ResetProps {
  group: GroupView;
  onDone: () => void;
  onClose: () => void;
}

function effectOf(from: number | undefined, to: number): string {
  if (from === undefined) return UNKNOWN;
  if (from === to) return 'no change';
  return to < from ? `reads ${count(from - to)} again` : `skips ${count(to - from)}`;
}

/** Two steps: the broker says where the group would go, and exactly those offsets are then stored. */
export function ResetOffsets({ group, onDone, onClose }: ResetProps): JSX.Element {
  const { partitions } = group.stats;
  const topics = [...new Set(partitions.map((each) => each.topic))];
  const [form, setForm] = useState({
    topic: topics[0] ?? '',
    target: 'earliest',
    time: '',
    partition: '0',
    offset: '',
  });
  const [plan, setPlan] = useState<Offsets>();
  const { topic, target } = form;
  const field = (name: keyof typeof form): { value: string; required: true; onInput: (event: Event) => void } => ({
    value: form[name],
    required: true,
    onInput: ({ currentTarget }) => {
      const { value } = currentTarget as HTMLInputElement;
      setForm((last) => ({ ...last, [name]: value }));
    },
  });
  const send = (request: Omit<ResetRequest, 'topic'>): Promise<Offsets> =>
    post('group/reset', { name: group.groupId }, { topic, ...request });

  if (plan) {
    const committed = new Map(partitions.flatMap((p) => (p.topic === topic ? [[p.partition, p.committedOffset]] : [])));
    const store = (): Promise<void> => send({ to: plan, effect: 'store' }).then(onDone);
    return (
      <Dialog
        key="store"
        title={`Move ${group.groupId} in ${topic}?`}
        verb="Reset offsets"
        act={store}
        onClose={onClose}
      >
        <Table
          rows={plan}
          columns={[
            ['Partition', (row) => row.partition],
            ['From', (row) => count(committed.get(row.partition)), 'number'],
            ['To', (row) => count(row.offset), 'number'],
            ['Effect', (row) => effectOf(committed.get(row.partition), row.offset)],
          ]}
        />
      </Dialog>
    );
  }

  const destination = (): ResetRequest['to'] => {
    if (target === 'earliest' || target === 'latest') return target;
    return target === 'time'
      ? Date.parse(form.time)
      : [{ partition: Number(form.partition), offset: Number(form.offset) }];
  };
  const preview = (): Promise<void> => send({ to: destination(), effect: 'plan' }).then(setPlan);
  return (
    <Dialog key="plan" title="Reset offsets" verb="Preview" tone="primary" act={preview} onClose={onClose}>
      {group.members.length > 0 && (
        <Notice tone="warn">Stop the group's members first, or the reset is refused.</Notice>
      )}
      <label>
        Topic
        <select {...field('topic')}>
          {topics.map((name) => (
            <option>{name}</option>
          ))}
        </select>
      </label>
      <label>
        Go on from
        <select {...field('target')}>
          {Object.entries(TARGETS).map(([value, label]) => (
            <option value={value}>{label}</option>
          ))}
        </select>
      </label>
      {target === 'time' && (
        <label>
          Local time <input type="datetime-local" step="1" {...field('time')} />
        </label>
      )}
      {target === 'offset' && (
        <>
          <label>
            Partition <input type="number" min="0" {...field('partition')} />
          </label>
          <label>
            Offset <input type="number" min="0" {...field('offset')} />
          </label>
        </>
      )}
    </Dialog>
  );
}
