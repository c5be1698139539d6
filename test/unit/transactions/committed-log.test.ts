import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CommittedLog } from '#broker/topics/committed-log';
import { ProducerCheckpoint, takeSnapshot } from '#broker/topics/producer-checkpoint';
import { setBaseOffset, TRANSACTIONAL } from '#protocol/batch-header';
import { buildMarker } from '#protocol/markers';
import { buildBatch } from '#protocol/records';

const step = fc.record({
  action: fc.constantFrom(
    'write',
    'write',
    'write',
    'plain',
    'commit',
    'abort',
    'sync',
    'checkpoint',
    'renew',
    'reopen',
  ),
  producerId: fc.nat(2),
});

/** A partition's derived state, opened from the entries of a journal and the batches after its checkpoint. */
function open(log, entries, batches) {
  const [committed, checkpoint] = [new CommittedLog(log), new ProducerCheckpoint()];
  for (const { id, entry } of entries) (id === checkpoint.id ? checkpoint : committed.aborted).replay(entry);
  const producers = checkpoint.restore(committed);
  for (const batch of batches.slice(checkpoint.offset)) producers.record(batch, 0, 0);
  return { committed, checkpoint, producers };
}

test('the stable offset and the aborted ranges agree with a search of the log, across checkpoints and openings', () => {
  const property = fc.property(fc.array(step, { maxLength: 50, size: 'max' }), (steps) => {
    const log = { startOffset: 0, safeOffset: 0 };
    const [written, batches] = [[], []];
    let entries = [];
    const journal = { append: ({ id }, ...more) => entries.push(...more.map((entry) => ({ id, entry }))) };
    let state = open(log, entries, batches);
    for (const { action, producerId } of steps) {
      const records = [{ timestamp: 0, value: null }];
      let batch;
      if (action === 'plain') batch = buildBatch({ records });
      if (action === 'write')
        batch = buildBatch({
          records,
          attributes: TRANSACTIONAL,
          producer: { id: producerId, epoch: 0, baseSequence: 0 },
        });
      if (action === 'commit' || action === 'abort') {
        batch = buildMarker(
          { producerId, producerEpoch: 0, verdict: action, coordinatorEpoch: 0, number: batches.length + 1 },
          0,
        );
      }
      if (batch) {
        setBaseOffset(batch, 0, batches.length);
        state.producers.record(batch, 0, 0);
        batches.push(batch);
        written.push({ action, producerId });
      } else {
        log.safeOffset = batches.length;
      }
      if (action === 'checkpoint') {
        state.committed.aborted.storeBelow(journal, batches.length);
        state.checkpoint.store(journal, takeSnapshot(state.producers, batches.length));
      } else if (action === 'renew') {
        entries = [];
        for (const section of [state.checkpoint, state.committed.aborted])
          journal.append(section, ...section.checkpoint());
      } else if (action === 'reopen') {
        state = open(log, entries, batches);
      }
      expectAgreement(state.committed, written.slice(0, log.safeOffset), batches);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

function expectAgreement(committed, safe, batches) {
  const fates = safe.map(({ action, producerId }, offset) => {
    if (action !== 'write') return action === 'plain' ? 'commit' : 'marker';
    const isItsEnd = (later) => later.producerId === producerId && /commit|abort/.test(later.action);
    return safe.slice(offset).find(isItsEnd)?.action ?? 'open';
  });
  const stable = fates.slice(0, [...fates, 'open'].indexOf('open'));
  const isListed = (offset) =>
    committed.abortedBetween(offset, offset + 1).some(({ producerId }) => producerId === safe[offset].producerId);
  const seen = stable.map((fate, offset) => {
    if (committed.isCommittedData(batches[offset]))
      return safe[offset].action === 'write' && isListed(offset) ? 'listed' : 'commit';
    return fate !== 'marker' && isListed(offset) ? 'abort' : 'marker';
  });
  expect([committed.stableOffset, seen]).toEqual([stable.length, stable]);
}
