import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { PartitionView, RecordsView } from '#gateway/http/console/shapes';
import { useApi } from '../api.ts';
import { bytes, count, time } from '../format.ts';
import { Await, Card } from '../parts/layout.tsx';
import { Preview, RecordDetails } from '../parts/record.tsx';
import { Table } from '../parts/table.tsx';

/** With none of these, the newest records. */
type Place = { offset?: number; time?: number; before?: number };

/** Digits are an offset; anything else has to be a time. */
function placeOf(text: string): Place | undefined {
  if (/^\d[\d,]*$/.test(text)) return { offset: Number(text.replaceAll(',', '')) };
  const ms = /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text.length === 10 ? `${text}T00:00` : text) : NaN;
  return ms >= 0 ? { time: ms } : undefined;
}

export function RecordBrowser({ name, partitions }: { name: string; partitions: PartitionView[] }): JSX.Element {
  const firstFilled = partitions.find(({ extent }) => extent && extent.endOffset > extent.startOffset);
  const [partition, setPartition] = useState(firstFilled?.partition ?? 0);
  const [place, setPlace] = useState<Place>({});
  const loaded = useApi<RecordsView>('topic/records', { name, partition, ...place });
  const page = loaded.data;
  const go = (to: Place): void => {
    setPlace(to);
    loaded.reload();
  };
  const jump = (event: JSX.TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    const field = event.currentTarget.querySelector('input')!;
    const to = placeOf(field.value.trim());
    if (to) return go(to);
    field.setCustomValidity('Give an offset, or a time such as 2026-01-31 14:00');
    field.reportValidity();
  };
  const choose = ({ currentTarget }: JSX.TargetedEvent<HTMLSelectElement>): void => {
    setPartition(Number(currentTarget.value));
    setPlace({});
  };
  const actions = (
    <>
      <select aria-label="Partition" value={partition} onChange={choose}>
        {partitions.map((each) => (
          <option value={each.partition}>Partition {each.partition}</option>
        ))}
      </select>
      <form onSubmit={jump}>
        <input
          aria-label="Go to an offset or a time"
          placeholder="Go to an offset or a time"
          onInput={({ currentTarget }) => currentTarget.setCustomValidity('')}
        />
      </form>
      <button onClick={() => go({ offset: 0 })}>Oldest</button>
      <button disabled={!page || page.fromOffset <= page.startOffset} onClick={() => go({ before: page?.fromOffset })}>
        Older
      </button>
      <button disabled={!page || page.nextOffset >= page.endOffset} onClick={() => go({ offset: page?.nextOffset })}>
        Newer
      </button>
      <button onClick={() => go({})}>Newest</button>
    </>
  );
  return (
    <Card title="Records" actions={actions}>
      <Await on={loaded}>
        {({ records, startOffset, endOffset }) => (
          <div class="records">
            <Table
              rows={records.toReversed()}
              keyOf={(row) => row.offset}
              empty={
                startOffset === endOffset
                  ? 'This partition is empty.'
                  : 'There are no committed records at these offsets.'
              }
              columns={[
                ['Offset', (row) => count(row.offset), 'number'],
                ['Time', (row) => time(row.timestamp), 'tight'],
                ['Key', (row) => <Preview of={row.key} />, 'tight'],
                ['Value', (row) => <RecordDetails of={row} />, 'wide'],
                ['Size', (row) => bytes(row.value?.sizeBytes), 'number'],
              ]}
            />
          </div>
        )}
      </Await>
    </Card>
  );
}
