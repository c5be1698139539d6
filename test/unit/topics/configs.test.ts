import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { TOPIC_CONFIGS } from '#broker/topics/config-table';
import { describeTopicConfigs, editConfigs } from '#broker/topics/topic-configs';

const refusal = (code, text) => expect.objectContaining({ code, message: expect.stringContaining(text) });

describe('topic configs', () => {
  test('every default can be set explicitly, as tools that copy a topic do', () => {
    const defaults = [...TOPIC_CONFIGS].map(([name, { defaultValue }]) => ({ name, value: defaultValue }));
    expect(Object.entries(editConfigs({}, defaults))).toEqual(defaults.map(({ name, value }) => [name, value]));
  });

  test.each([
    ['retention.ms', '7d'],
    ['retention.ms', '-2'],
    ['retention.ms', ''],
    ['retention.ms', '9223372036854775808'],
    ['retention.ms', null],
    ['max.message.bytes', '2147483648'],
    ['min.cleanable.dirty.ratio', '1.5'],
    ['preallocate', 'yes'],
    ['cleanup.policy', 'shred'],
    ['weir.durability', 'disk'],
    ['leader.replication.throttled.replicas', '0:1,'.repeat(2000) + '0:1'],
    ['no.such.config', '1'],
    ['__proto__', '1'],
    ['constructor', '1'],
  ])('a bad %s is refused by name (%#)', (name, value) => {
    expect(() => editConfigs({}, [{ name, value }])).toThrow(refusal('INVALID_CONFIG', name));
  });

  test('values are stored in one spelling, and 64-bit ones exactly', () => {
    const edits = [
      { name: 'retention.ms', value: ' +09223372036854775807 ' },
      { name: 'preallocate', value: 'TRUE' },
    ];
    expect(editConfigs({}, edits)).toEqual({ 'retention.ms': '9223372036854775807', preallocate: 'true' });
  });

  test('lists can be appended to and subtracted from, starting at the default', () => {
    const edit = (configs, operation, name, value) => editConfigs(configs, [{ name, value, operation }]);
    const emptied = edit({}, 'subtract', 'cleanup.policy', 'delete');
    expect(emptied).toEqual({ 'cleanup.policy': '' });
    expect(edit(emptied, 'append', 'cleanup.policy', 'delete,delete')).toEqual({ 'cleanup.policy': 'delete' });
    expect(edit(emptied, 'delete', 'cleanup.policy', null)).toEqual({});
    expect(() => edit({}, 'append', 'retention.ms', '1')).toThrow(refusal('INVALID_CONFIG', 'not a list'));
  });

  test('the least compaction lag may not pass the greatest', () => {
    const configs = editConfigs({}, [{ name: 'max.compaction.lag.ms', value: '5' }]);
    expect(() => editConfigs(configs, [{ name: 'min.compaction.lag.ms', value: '6' }])).toThrow(
      refusal('INVALID_CONFIG', 'max.compaction.lag.ms'),
    );
  });

  test("the manual lists each of Kafka's configs, as one with an effect or as one without", () => {
    const page = readFileSync(new URL('../../../docs/topics.md', import.meta.url), 'utf8');
    const [honoured, ignored] = page.split('## Configs')[1].split('\n## ')[0].split('have no effect');
    const lists = (text, name) =>
      [...text.matchAll(/^\|[^|]+/gm)]
        .flatMap(([cell]) => cell.match(/[a-z*][a-z.*]+/g) ?? [])
        .some((pattern) => new RegExp(`^${pattern.replaceAll('.', '\\.').replaceAll('*', '.+')}$`).test(name));
    for (const [name, { documentation }] of TOPIC_CONFIGS) {
      if (name.startsWith('weir.')) continue;
      const hasEffect = !documentation.startsWith('No effect');
      expect([name, lists(honoured, name), lists(ignored, name)]).toEqual([name, hasEffect, !hasEffect]);
    }
  });

  test('a config given twice is refused', () => {
    const edit = { name: 'retention.ms', value: '1' };
    expect(() => editConfigs({}, [edit, edit])).toThrow(refusal('INVALID_REQUEST', 'twice'));
  });

  test('each value is described with its true source, and the values behind it', () => {
    const described = new Map(describeTopicConfigs({ 'retention.ms': '5' }, 'object').map((each) => [each.name, each]));
    expect(described.get('retention.ms').synonyms).toEqual([
      { name: 'retention.ms', value: '5', source: 'topic' },
      { name: 'log.retention.ms', value: '604800000', source: 'default' },
    ]);
    expect(described.get('retention.ms')).toMatchObject({ value: '5', source: 'topic', type: 'long' });
    expect(described.get('retention.bytes')).toMatchObject({ value: '-1', source: 'default' });
    expect(described.get('weir.durability')).toMatchObject({ value: 'object', source: 'static-broker' });
  });
});
