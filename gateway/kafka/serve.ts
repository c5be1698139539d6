import type { Broker } from '#broker/create-broker';
import type { Timer } from '#runtime/clock';
import { type Address, type Listener, type Network, type Socket, formatAddress } from '#runtime/network';
import type { Runtime } from '#runtime/runtime';
import { deferred } from '#runtime/waiting';
import { authRequests } from './auth-requests.ts';
import { Budget } from './budget.ts';
import { Connection, type ConnectionHost, type Entrance } from './connection.ts';
import { type KafkaError, reportError } from './errors.ts';
import { groupRequests } from './group-requests.ts';
import type { Handler } from './handler.ts';
import { DEFAULT_KAFKA_LIMITS, type KafkaLimits } from './limits.ts';
import type { LoginPolicy } from './login.ts';
import { Router } from './router.ts';
import { topicRequests } from './topic-requests.ts';
import { transactionRequests } from './transaction-requests.ts';

const CHECK_INTERVAL_MS = 1000;
/** Closes beyond this many in one interval are counted but not logged. */
const MAX_LOGS_PER_CHECK = 20;

export interface ListenerSecurity extends LoginPolicy {
  /** In place of the runtime's, for TLS. */
  network?: Network;
}

export interface KafkaGateway {
  /** The address bound, with the real port where 0 was asked for. */
  readonly address: Address;
  /** Binds a further listener, whose clients are told each broker's address of that name. Returns the address bound. */
  listen(name: string, address: Address, security?: ListenerSecurity): Promise<Address>;
  /** Starts serving. Clients that connected earlier have been waiting, unread. */
  attach(broker: Broker): void;
  /** Stops listening, ends long polls, lets the answers under way go out for a bounded time, and closes. */
  stop(): Promise<void>;
}

export interface KafkaOptions {
  limits?: Partial<KafkaLimits>;
  /** Of the main listener. */
  security?: ListenerSecurity;
  /** In place of the broker's own tables. */
  handlers?: readonly Handler[];
}

/** The open connections of all listeners, and what they share. */
class Connections implements ConnectionHost {
  readonly limits: KafkaLimits;
  readonly router: Router;
  readonly requestBudget: Budget;
  readonly answerBudget: Budget;
  readonly traffic = { receivedBytes: 0, sentBytes: 0 };

  private broker: Broker | undefined;
  private readonly early: { socket: Socket; entrance: Entrance }[] = [];
  private readonly countsByHost = new Map<string, number>();
  private readonly open = new Set<Connection>();
  private flushing: Connection[] = [];
  private checkTimer: Timer | undefined;
  private forcedCloses = 0;
  private recentLogs = 0;
  private isStopping = false;
  private readonly emptied = deferred();

  constructor(
    readonly runtime: Runtime,
    { limits, handlers = [...topicRequests, ...groupRequests, ...transactionRequests, ...authRequests] }: KafkaOptions,
  ) {
    this.limits = { ...DEFAULT_KAFKA_LIMITS, ...limits };
    this.router = new Router(handlers);
    this.requestBudget = new Budget(this.limits.requestBytes);
    this.answerBudget = new Budget(this.limits.answerBytes);
  }

  readonly errorOf = (error: unknown): KafkaError => reportError(this.runtime, error);

  accept(socket: Socket, entrance: Entrance): void {
    if (this.isStopping) return socket.destroy();
    if (this.open.size + this.early.length >= this.limits.connections) {
      this.logClose(socket, `${this.limits.connections} connections are open, which is the limit`);
      return socket.destroy();
    }
    if (this.broker === undefined) return void this.early.push({ socket, entrance });
    const ofHost = this.countsByHost.get(socket.remote.host) ?? 0;
    if (ofHost >= this.limits.connectionsPerAddress) {
      this.logClose(socket, `${ofHost} connections from its address are open, which is the limit`);
      return socket.destroy();
    }
    this.countsByHost.set(socket.remote.host, ofHost + 1);
    const connection = new Connection(this, this.broker, socket, entrance);
    this.open.add(connection);
    socket.start(connection);
  }

  attach(broker: Broker): void {
    if (this.isStopping) return;
    this.broker = broker;
    broker.access.onChange(() => this.runtime.clock.defer(() => this.open.forEach((each) => each.checkIdentity())));
    this.registerMetrics();
    this.scheduleCheck();
    for (const { socket, entrance } of this.early.splice(0)) this.accept(socket, entrance);
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    this.checkTimer?.cancel();
    for (const { socket } of this.early.splice(0)) socket.destroy();
    if (this.open.size === 0) return;
    for (const connection of this.open) connection.finish();
    const deadline = this.runtime.clock.after(this.limits.closeMs, () => {
      for (const connection of this.open) connection.destroy('the broker stopped before its last answers went out');
      // A request that ignores its signal ends when the broker stops, which comes after this.
      this.emptied.resolve();
    });
    await this.emptied.promise;
    deadline.cancel();
  }

  flushSoon(connection: Connection): void {
    if (this.flushing.push(connection) === 1) this.runtime.clock.defer(this.flush);
  }

  logClose(socket: Socket, reason: string): void {
    this.forcedCloses++;
    if (this.recentLogs++ >= MAX_LOGS_PER_CHECK) return;
    this.runtime.log.warn({ client: formatAddress(socket.remote) }, `closed a Kafka connection: ${reason}`);
  }

  forget(connection: Connection): void {
    if (!this.open.delete(connection)) return;
    const { host } = connection.socket.remote;
    const ofHost = this.countsByHost.get(host)! - 1;
    if (ofHost === 0) this.countsByHost.delete(host);
    else this.countsByHost.set(host, ofHost);
    if (this.isStopping && this.open.size === 0) this.emptied.resolve();
  }

  private readonly flush = (): void => {
    const due = this.flushing;
    this.flushing = [];
    for (const connection of due) connection.flush();
  };

  /** Counts intervals rather than reading the clock, so that a pause of this process is not held against clients. */
  private scheduleCheck(): void {
    this.checkTimer = this.runtime.clock.after(CHECK_INTERVAL_MS, () => {
      this.recentLogs = 0;
      for (const connection of this.open) connection.check(CHECK_INTERVAL_MS);
      this.scheduleCheck();
    });
  }

  private registerMetrics(): void {
    const { metrics } = this.runtime;
    const named = (name: string, help: string): { name: string; help: string } => ({
      name: `weir_kafka_${name}`,
      help,
    });
    metrics.counter(named('requests_total', 'Kafka requests received, by API.'), () => this.router.requestCounts());
    metrics.counter(named('received_bytes_total', 'Bytes read from Kafka clients.'), () => this.traffic.receivedBytes);
    metrics.counter(named('sent_bytes_total', 'Bytes written to Kafka clients.'), () => this.traffic.sentBytes);
    metrics.counter(
      named('forced_closes_total', 'Connections closed for a fault or a limit.'),
      () => this.forcedCloses,
    );
    metrics.gauge(named('connections', 'Open Kafka connections.'), () => this.open.size);
    metrics.gauge(named('request_bytes', 'Memory held by unanswered requests.'), () => this.requestBudget.usedBytes);
    metrics.gauge(named('unsent_bytes', 'Memory held by answers not yet sent.'), () => this.answerBudget.usedBytes);
  }
}

/** Binds the Kafka listener. This comes before the broker starts, which must know the port that it advertises. */
export async function serveKafka(
  runtime: Runtime,
  address: Address,
  options: KafkaOptions = {},
): Promise<KafkaGateway> {
  const connections = new Connections(runtime, options);
  const bind = (
    at: Address,
    { network = runtime.network, ...entrance }: ListenerSecurity & Entrance,
  ): Promise<Listener> => network.listen(at, (socket) => connections.accept(socket, entrance));
  const listener = await bind(address, options.security ?? {});
  const listeners = [listener];
  return {
    address: listener.address,
    async listen(name, further, security) {
      listeners.push(await bind(further, { ...security, name }));
      return listeners.at(-1)!.address;
    },
    attach: (broker) => connections.attach(broker),
    async stop() {
      await Promise.all([...listeners.map((each) => each.close()), connections.stop()]);
    },
  };
}
