/** What the parts of the governance drill share: a cluster with authentication, its administrator, and new users. */
import { randomUUID } from 'node:crypto';
import type { Kafka } from 'kafkajs';
import type { Client, NewAcl } from '#client/index';
import { Connection } from '#proto/connection';
import { UserService } from '#proto/generated/weir/v1/user_pb';
import { messageOf } from '#runtime/errors';
import type { Drill } from '../drill.ts';
import { kafkaFor } from '../load/kafka.ts';
import type { LocalCluster } from '../local-cluster.ts';

export interface Login {
  username: string;
  password: string;
}

export interface User {
  readonly principal: string;
  /** One gRPC client at each broker. */
  readonly clients: readonly Client[];
  readonly weir: Client;
  readonly kafka: Kafka;
}

/** `ok`, or the code of the failure. */
export function outcomeOf(work: Promise<unknown>): Promise<string> {
  return work.then(
    () => 'ok',
    (error: { code?: unknown; type?: string; cause?: { type?: string } }) =>
      error.type ?? error.cause?.type ?? (typeof error.code === 'string' ? error.code : messageOf(error)),
  );
}

export async function valuesOf(records: AsyncIterable<{ value?: Buffer | null }>): Promise<string[]> {
  const values: string[] = [];
  for await (const { value } of records) values.push(String(value));
  return values;
}

export class Stage {
  readonly admin: Client;
  /** Passwords and erased keys, none of which may reach the audit topic. */
  readonly secrets: string[];
  private readonly connection: Connection;

  private constructor(
    readonly drill: Drill,
    readonly cluster: LocalCluster,
    adminLogin: Login,
  ) {
    this.admin = drill.connect(cluster, adminLogin);
    this.secrets = [adminLogin.password];
    this.connection = new Connection(cluster.servers[0]!, adminLogin);
    drill.defer(() => this.connection.close());
  }

  static async start(drill: Drill): Promise<Stage> {
    const password = randomUUID();
    const env = { WEIR_AUTH: 'true', WEIR_ADMIN_PASSWORD: password };
    const cluster = await drill.startCluster({ brokers: drill.quick ? 2 : 3, env });
    return new Stage(drill, cluster, { username: 'admin', password });
  }

  /** Each right is an operation, a type of resource and a name, as in `read topic invoices`. */
  async newUser(username: string, rights: readonly string[] = []): Promise<User> {
    const login = { username, password: randomUUID() };
    const principal = `User:${username}`;
    this.secrets.push(login.password);
    await this.connection.unary(UserService.method.setUserPassword, { name: username, password: login.password });
    const acls = rights.map((right): NewAcl => {
      const [operation = '', resourceType = '', resourceName = ''] = right.split(' ');
      return { principal, operation, resourceType, resourceName };
    });
    await this.admin.access.addAcls(acls);
    const clients = this.cluster.servers.map((server) => this.drill.connect({ servers: [server] }, login));
    const kafka = kafkaFor(this.cluster, { sasl: { mechanism: 'scram-sha-256', ...login } });
    return { principal, clients, weir: clients.at(-1)!, kafka };
  }

  deleteUser(name: string): Promise<unknown> {
    return this.connection.unary(UserService.method.deleteUser, { name });
  }

  /** One check of several attempts, each given as what it is, the outcome that it must have, and itself. */
  async expect(name: string, attempts: readonly [string, string, () => Promise<unknown>][]): Promise<void> {
    const faults: string[] = [];
    for (const [what, wanted, attempt] of attempts) {
      const outcome = await outcomeOf(attempt());
      if (outcome !== wanted) faults.push(`${what}: ${outcome}, not ${wanted}`);
    }
    this.drill.report.checkNone(name, faults, attempts.map(([what, wanted]) => `${what}: ${wanted}`).join('; '));
  }
}
