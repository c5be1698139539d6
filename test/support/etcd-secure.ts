import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { freePort, LOOPBACK } from '#cli/programs/ports';
import { dataFolder, Server, startGroup } from '#cli/programs/server';
import { program } from './programs.ts';

/** One self-signed certificate, which serves as the authority, the server's and the client's. */
export function makeCertificate(folder: string) {
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const subject = ['-subj', '/CN=nobody', '-addext', `subjectAltName=IP:${LOOPBACK}`];
  const files = ['-out', cert, '-keyout', key];
  execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '2', ...subject, ...files], {
    stdio: 'pipe',
  });
  return { cert, key };
}

/** A real etcd that wants a client certificate, and a password for a user who may use only `/weir/`. */
export async function startSecureEtcd() {
  const launcher = await program('etcd');
  const folder = await dataFolder('etcd', undefined);
  const files = makeCertificate(folder.path);
  const tls = { ca: readFileSync(files.cert), cert: readFileSync(files.cert), key: readFileSync(files.key) };
  const [port, peerPort] = [await freePort(), await freePort()];
  const [url, peerUrl] = [`https://${LOOPBACK}:${port}`, `http://${LOOPBACK}:${peerPort}`];
  const asAdmin = async (work: (client: Etcd3) => Promise<unknown>) => {
    const credentials = { rootCertificate: tls.ca, certChain: tls.cert, privateKey: tls.key };
    const client = new Etcd3({ hosts: url, credentials, grpcOptions: { 'grpc.use_local_subchannel_pool': 1 } });
    await work(client).finally(() => client.close());
  };
  const server = new Server({
    name: 'etcd with TLS',
    launcher,
    args: [
      `--data-dir=${join(folder.path, 'data')}`,
      `--listen-client-urls=https://${launcher.bindHost}:${port}`,
      `--advertise-client-urls=${url}`,
      `--listen-peer-urls=${peerUrl}`,
      `--initial-advertise-peer-urls=${peerUrl}`,
      `--initial-cluster=default=${peerUrl}`,
      `--cert-file=${files.cert}`,
      `--key-file=${files.key}`,
      `--trusted-ca-file=${files.cert}`,
      '--client-cert-auth',
      '--bcrypt-cost=4',
    ],
    env: {},
    ports: [port],
    dataDir: folder.path,
    isReady: () =>
      asAdmin((client) => client.get('ready').string()).then(
        () => true,
        (error) => /permission denied|user name is empty/.test(error.message),
      ),
  });
  const group = await startGroup([server], folder);
  const user = { username: 'weir', password: 'pass word' };
  try {
    await asAdmin(async (client) => {
      const role = await client.role('weir').create();
      await role.grant({ permission: 'Readwrite', range: client.range({ prefix: '/weir/' }) });
      await (await client.user(user.username).create(user.password)).addRole('weir');
      await client.role('root').create();
      await (await client.user('root').create('root word')).addRole('root');
      await client.auth.authEnable();
    });
  } catch (error) {
    await group.close();
    throw error;
  }
  return { options: { urls: [url], tls, ...user }, files, restart: () => server.restart(), close: () => group.close() };
}
