/**
 * A steady load that remembers every acknowledgement: a Kafka producer, a gRPC producer, and a reader at the tail.
 *
 * Invariant: `history` holds all that clients were told until the load ended, and nothing from after that.
 */
import { counted } from '#cli/remote/output';
import { formatSize } from '#cli/remote/values';
import { refusal } from '#cli/settings/values';
import type { Client, Configs, Reader, StoredRecord } from '#client/index';
import { messageOf } from '#runtime/errors';
import { KiB } from '#runtime/sizes';
import { CannotRun, type Drill } from '../drill.ts';
import { formatNumber } from '../result.ts';
import type { Target } from '../target.ts';
import { faultsByKind, type History } from './judge.ts';
import type { LoadOptions, Protocol } from './options.ts';
import { Payloads } from './payload.ts';
import { ALWAYS, percentile, plot, type Span, Timetable } from './timetable.ts';
import { writeByGrpc, writeByKafka, type Writing } from './writers.ts';

/** The judge keeps about 300 bytes of each. */
export const MAX_RECORDS = 4_000_000;
const SAMPLE_MS = 250;
const PROGRESS_MS = 5000;
const PROTOCOL_NAMES = { kafka: 'Kafka', grpc: 'gRPC' };

export interface Shape {
  rate: number;
  sizeBytes: number;
  partitions: number;
}

export interface LoadPlan {
  /** Tells it from another load of the same drill. */
  label?: string;
  configs?: Configs;
  /** Records a second, unless the user says otherwise. */
  rate?: number;
  /** How long it will run, roughly. */
  plannedMs: number;
}

export function shapeOf({ options, quick }: Drill<LoadOptions>, plan: Pick<LoadPlan, 'rate' | 'plannedMs'>): Shape {
  const rate = options.rate ?? plan.rate ?? (quick ? 100 : 1000);
  if ((rate * plan.plannedMs) / 1000 > MAX_RECORDS) {
    throw new CannotRun(`a drill checks at most ${counted(MAX_RECORDS, 'record')}; lower --rate or --duration`);
  }
  return { rate, sizeBytes: options.recordSize ?? KiB, partitions: options.partitions ?? 6 };
}

export class Load {
  acked = 0;
  /** The records that are acknowledged and not read yet, over time. */
  readonly lags: [atMs: number, records: number][] = [];
  private begun = 0;
  private state: ReturnType<Writing['state']> = 'running';
  private readonly history: History;
  private readonly payloads: Payloads;
  private readonly writers: { protocol: Protocol; timetable: Timetable; acked: number; isDone: boolean }[];
  private readonly failures: string[] = [];
  private readonly startMs: number;
  private readonly reader: Reader;
  private readonly stops: (() => void)[] = [];
  private isReading = true;

  private constructor(
    private readonly drill: Drill<LoadOptions>,
    private readonly target: Target,
    weir: Client,
    readonly topic: string,
    readonly shape: Shape,
    private readonly label: string | undefined,
  ) {
    const { report, options } = drill;
    const { protocol = 'both' } = options;
    const protocols: Protocol[] = protocol === 'both' ? ['kafka', 'grpc'] : [protocol];
    this.startMs = report.nowMs();
    this.history = { sends: [], shown: Array.from({ length: shape.partitions }, () => []) };
    this.payloads = new Payloads(shape.sizeBytes);
    this.writers = protocols.map((protocol, index) => {
      const timetable = new Timetable(report, this.startMs + 5 * index, shape.rate / protocols.length);
      return { protocol, timetable, acked: 0, isDone: false };
    });
    this.writers.forEach((writer, index) => {
      const writing = this.writingOf(index);
      void (writer.protocol === 'kafka' ? writeByKafka(target, writing) : writeByGrpc(weir, writing))
        .catch((error: unknown) => this.fail(`the ${PROTOCOL_NAMES[writer.protocol]} producer`, error))
        .finally(() => (writer.isDone = true));
    });
    this.reader = weir.read(topic, { follow: true });
    void this.follow()
      .catch((error: unknown) => this.fail('the reader', error))
      .finally(() => (this.isReading = false));

    this.stops.push(
      drill.every(SAMPLE_MS, () => this.lags.push([report.nowMs(), this.lag])),
      drill.every(PROGRESS_MS, () => this.acked > 0 && report.step(this.summary())),
    );
    drill.defer(() => this.abandon());
    const by = protocols.map((each) => PROTOCOL_NAMES[each]).join(' and ');
    const what = `${counted(shape.rate, 'record')} of ${formatSize(shape.sizeBytes)} a second`;
    report.describe(
      this.named('Load'),
      `${what} by ${by}, to ${counted(shape.partitions, 'partition')}, with a live reader`,
    );
  }

  /** Makes a topic, and resolves once every producer has had acknowledgements. */
  static async start(drill: Drill<LoadOptions>, target: Target, plan: LoadPlan): Promise<Load> {
    const shape = shapeOf(drill, plan);
    const weir = drill.connect(target);
    const topic = await drill.createTopic(weir, plan.label ?? 'load', {
      partitions: shape.partitions,
      configs: plan.configs,
    });
    const load = new Load(drill, target, weir, topic, shape, plan.label);
    await load.progress();
    return load;
  }

  get lag(): number {
    return Math.max(0, this.acked - this.history.shown.reduce((sum, { length }) => sum + length, 0));
  }

  /** Waits until each producer has had new records acknowledged, and the reader has seen all that was before. */
  async progress(): Promise<void> {
    const [nowMs, acked] = [this.drill.report.nowMs(), this.acked];
    await this.drill.until(
      'producers and the reader to make progress',
      () =>
        this.writers.every(({ timetable, acked, isDone }) => isDone || timetable.dueMs(acked - 1) > nowMs) &&
        (!this.isReading || this.acked - this.lag >= acked),
    );
  }

  /** Lets it run for at least this long, and until it has caught up. */
  async run(durationMs: number): Promise<Span> {
    const fromMs = this.drill.report.nowMs();
    await this.drill.sleep(durationMs);
    const span = { fromMs, toMs: this.drill.report.nowMs() };
    await this.progress();
    return span;
  }

  /** In milliseconds, over the records that were due in `span`. */
  ackLatency(share: number, span: Span = ALWAYS): number {
    return percentile(
      this.writers.flatMap(({ timetable }) => timetable.during('ack', span)),
      share,
    );
  }

  /** Begins nothing new, and waits until all that was begun is acknowledged and read. */
  async finish(): Promise<void> {
    if (this.state !== 'running') return;
    this.state = 'finishing';
    await this.drill.until('the last acknowledgements', () => this.writers.every(({ isDone }) => isDone));
    await this.drill
      .until('the last records', () => !this.isReading || this.lag === 0)
      .catch((error: unknown) => this.fail('the reader', error));
    this.abandon();
  }

  /** Ends it at once, as when the cluster is gone. What is not acknowledged stays in doubt. */
  abandon(): void {
    if (this.state === 'abandoned') return;
    this.state = 'abandoned';
    this.reader.stop();
    for (const stop of this.stops) stop();
    this.draw();
  }

  /**
   * Finishes, reads the topic back, and reports on every record. With `loss: 'tail'` a partition may end early; the
   * result then has the times at which the lost records were due.
   */
  async verify({ loss }: { loss?: 'tail' } = {}): Promise<{ lostDueMs: number[] }> {
    const { report } = this.drill;
    await this.finish();
    report.step(`Checking ${counted(this.acked, 'acknowledged record')}`);
    const stored = await this.readBack();
    const ends = stored.map(({ length }) => length);
    const faults = faultsByKind(this.history, stored, loss === 'tail' ? ends : []);
    const lostDueMs = this.history.sends
      .filter(({ partition, baseOffset = -1 }) => baseOffset >= ends[partition]!)
      .flatMap(({ writer, ids }) => ids.map((id) => this.writers[writer]!.timetable.dueMs(Number(id.split('/')[1]))));
    const skips = this.history.shown.flatMap((records, partition) => {
      const at = records.findIndex(({ offset }, index) => offset !== index);
      return at < 0 ? [] : `it got offset ${records[at]!.offset} of partition ${partition} in place of ${at}`;
    });

    const kept = loss === 'tail' ? "Only a partition's last records are lost" : 'No acknowledged record is lost';
    const found = `${formatNumber(this.acked - lostDueMs.length)} of ${formatNumber(this.acked)} read back intact, at the offsets of their acks`;
    const total = (lists: unknown[][]): string =>
      counted(
        lists.reduce((sum, { length }) => sum + length, 0),
        'record',
      );
    report.checkNone(this.named(kept), faults.acknowledged, found);
    report.checkNone(
      this.named('No record is doubled or out of order'),
      faults.order,
      `${total(stored)}, each in its producer's turn`,
    );
    report.checkNone(
      this.named('The live reader saw what is stored, once and in order'),
      [...skips, ...faults.shown],
      total(this.history.shown),
    );
    report.checkNone(this.named('Clients ride it out'), this.failures, 'no error that a retry does not mend');
    report.figure(this.label ? `${this.label}Records` : 'records', this.named('Records checked'), this.acked);
    return { lostDueMs };
  }

  /** Each partition's records by offset. One that cannot be read has no id. */
  private async readBack(): Promise<History['shown']> {
    const logs: History['shown'] = this.history.shown.map(() => []);
    try {
      for await (const records of this.drill.connect(this.target).read(this.topic).batches()) {
        this.drill.signal.throwIfAborted();
        for (const record of records) {
          const log = logs[record.partition]!;
          if (record.offset < log.length)
            throw refusal(`offset ${record.offset} of partition ${record.partition} came twice`);
          while (log.length < record.offset) log.push({ offset: log.length, id: undefined });
          log.push({ offset: record.offset, id: this.payloads.identify(record)?.id });
        }
      }
    } catch (error) {
      this.drill.signal.throwIfAborted();
      this.failures.push(`reading back failed: ${messageOf(error)}`);
    }
    return logs;
  }

  private named(text: string): string {
    return this.label ? `${text} (${this.label})` : text;
  }

  private fail(who: string, error: unknown): void {
    if (this.state === 'abandoned') return;
    this.failures.push(`${who} gave up: ${messageOf(error)}`);
    this.drill.report.step(this.named(`Miss: ${this.failures.at(-1)}`));
  }

  private writingOf(index: number): Writing {
    const writer = this.writers[index]!;
    return {
      writer: index,
      topic: this.topic,
      partitions: this.shape.partitions,
      timeoutMs: this.drill.timeoutMs,
      payloads: this.payloads,
      timetable: writer.timetable,
      // Faults that drag on can take it past its plan.
      state: () => (this.state === 'running' && this.begun > 1.25 * MAX_RECORDS ? 'finishing' : this.state),
      begun: (send) => {
        this.begun += send.ids.length;
        this.history.sends.push(send);
      },
      acknowledged: (send, firstSequence, baseOffset) => {
        if (this.state === 'abandoned') return;
        send.baseOffset = baseOffset;
        send.ids.forEach((_, at) => writer.timetable.note('ack', firstSequence + at));
        writer.acked += send.ids.length;
        this.acked += send.ids.length;
      },
    };
  }

  private async follow(): Promise<void> {
    const see = (record: StoredRecord): void => {
      const sound = this.payloads.identify(record);
      this.history.shown[record.partition]!.push({ offset: record.offset, id: sound?.id });
      if (sound) this.writers[sound.writer]?.timetable.note('delivery', sound.sequence);
    };
    for await (const records of this.reader.batches()) records.forEach(see);
  }

  private summary(): string {
    const p99 = this.ackLatency(0.99, { fromMs: this.drill.report.nowMs() - PROGRESS_MS, toMs: Infinity });
    const latency = Number.isNaN(p99) ? 'producers wait' : `ack p99 ${formatNumber(p99)} ms`;
    return this.named(`${formatNumber(this.acked)} acknowledged, ${latency}, lag ${formatNumber(this.lag)}`);
  }

  private draw(): void {
    const { report } = this.drill;
    const span = { fromMs: this.startMs, toMs: report.nowMs() };
    for (const [kind, title] of [
      ['ack', 'Ack latency, p99'],
      ['delivery', 'End-to-end latency, p99'],
    ] as const) {
      for (const { protocol, timetable } of this.writers) {
        const add = report.series(title, this.named(PROTOCOL_NAMES[protocol]), 'ms');
        plot(add, span, (step) => percentile(timetable.during(kind, step), 0.99));
      }
    }
    const add = report.series('Lag', this.named('live reader'), 'records');
    plot(add, span, ({ fromMs, toMs }) =>
      percentile(
        this.lags.flatMap(([atMs, lag]) => (atMs >= fromMs - SAMPLE_MS && atMs < toMs ? lag : [])),
        1,
      ),
    );
  }
}
