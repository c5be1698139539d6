import { expect, test } from 'vitest';
import { judge } from '../../../drills/load/judge.ts';

const logOf = (ids: string) => [[...ids].map((id, offset) => ({ offset, id: id === '?' ? undefined : id }))];

/** Writer 0 sent "ab" and then "c"; writer 1 sent "x", and has "yz" in doubt. */
const history = {
  sends: [
    { writer: 0, partition: 0, ids: ['a', 'b'], baseOffset: 0 },
    { writer: 1, partition: 0, ids: ['x'], baseOffset: 2 },
    { writer: 0, partition: 0, ids: ['c'], baseOffset: 3 },
    { writer: 1, partition: 0, ids: ['y', 'z'] },
  ],
  shown: logOf('abx'),
};

test.each(['abxc', 'abxcyz'])('the judge accepts %s, with or without the send in doubt', (ids) => {
  expect(judge(history, logOf(ids))).toEqual([]);
});

test.each([
  ['a lost record', 'abx', 'c was acknowledged at offset 3'],
  ['a duplicate', 'abxcc', 'c out of turn at offset 4'],
  ['a moved record', 'abcx', 'x was acknowledged at offset 2'],
  ['half a batch', 'abxcy', 'in place of z'],
  ['a damaged record', 'abxc?', 'a damaged record'],
])('the judge finds %s', (_, ids, fault) => {
  expect(judge(history, logOf(ids)).join('\n')).toContain(fault);
});

test('the judge finds a record that was shown and then went missing', () => {
  expect(judge({ ...history, shown: logOf('abxcyz') }, logOf('abxc'))[0]).toContain('y was shown at offset 4');
});

test('an accepted loss excuses a missing tail and nothing else', () => {
  expect(judge(history, logOf('ab'), [2])).toEqual([]);
  expect(judge(history, logOf('xc'), [2])).not.toEqual([]);
});
