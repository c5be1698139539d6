/** A real kube-apiserver, with no controllers and no kubelet, and the part of a kubelet's work that turns a pod into a command. */
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { processLauncher } from '#cli/programs/launcher';
import { freePort, LOOPBACK } from '#cli/programs/ports';
import { dataFolder, Server, startGroup } from '#cli/programs/server';
import type { Container } from './containers.ts';
import { makeCertificate } from './etcd-secure.ts';
import { startEtcd } from './etcd.ts';
import { runClient } from './kafka-tools.ts';
import { program } from './programs.ts';

export async function startKubernetes() {
  const etcd = await startEtcd();
  const folder = await dataFolder('kubernetes', undefined);
  const { cert, key } = makeCertificate(folder.path);
  const [ca, token, port] = [readFileSync(cert, 'utf8'), randomUUID(), await freePort()];
  const url = `https://${LOOPBACK}:${port}`;
  const [tokens, kubeconfig] = [join(folder.path, 'tokens.csv'), join(folder.path, 'kubeconfig')];
  writeFileSync(tokens, `${token},admin,admin,system:masters\n`);
  const config = {
    clusters: [{ name: 'test', cluster: { server: url, 'certificate-authority': cert } }],
    users: [{ name: 'test', user: { token } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    'current-context': 'test',
  };
  writeFileSync(kubeconfig, JSON.stringify(config), { mode: 0o600 });

  /** GET, or POST with a body. Rejects with the server's refusal. */
  async function api(path: string, body?: object) {
    const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
    const call = request(url + path, { ca, headers, method: body ? 'POST' : 'GET' }).end(body && JSON.stringify(body));
    const [response] = await once(call, 'response');
    const answer = await text(response);
    if (response.statusCode >= 300) throw new Error(`${path}: ${answer}`);
    return answer.startsWith('{') ? JSON.parse(answer) : answer;
  }

  const server = new Server({
    name: 'kube-apiserver',
    launcher: processLauncher(await program('kube-apiserver')),
    args: [
      `--etcd-servers=${etcd.endpoints[0]}`,
      `--bind-address=${LOOPBACK}`,
      `--advertise-address=${LOOPBACK}`,
      '--endpoint-reconciler-type=none',
      `--secure-port=${port}`,
      `--tls-cert-file=${cert}`,
      `--tls-private-key-file=${key}`,
      `--token-auth-file=${tokens}`,
      '--authorization-mode=RBAC',
      `--service-account-issuer=${url}`,
      `--service-account-key-file=${cert}`,
      `--service-account-signing-key-file=${key}`,
      '--service-cluster-ip-range=10.96.0.0/24',
    ],
    env: {},
    ports: [port],
    dataDir: folder.path,
    isReady: () => api('/readyz').then(Boolean, () => false),
  });
  const group = await startGroup([server], folder).catch((error) => etcd.close().then(() => Promise.reject(error)));

  /** The process that a kubelet would start for a pod's first container. `fields` are the pod's own, by path. */
  async function containerOf(namespace: string, spec, fields: Record<string, string>): Promise<Container> {
    const core = `/api/v1/namespaces/${namespace}`;
    const secretData = async (name) => {
      const entries = Object.entries((await api(`${core}/secrets/${name}`)).data);
      return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]));
    };
    async function filesOf(volume) {
      if (volume?.configMap) return (await api(`${core}/configmaps/${volume.configMap.name}`)).data;
      if (volume?.secret) return secretData(volume.secret.secretName);
      if (!volume?.projected) return {};
      const { status } = await api(`${core}/serviceaccounts/${spec.serviceAccountName}/token`, { spec: {} });
      return { token: status.token, 'ca.crt': ca };
    }

    const [container] = spec.containers;
    const env = { KUBERNETES_SERVICE_HOST: LOOPBACK, KUBERNETES_SERVICE_PORT: `${port}` };
    const expand = (value) => value.replace(/\$\((\w+)\)/g, (whole, variable) => env[variable] ?? whole);
    for (const { name, value = '', valueFrom: { fieldRef, secretKeyRef } = {} } of container.env) {
      if (secretKeyRef) env[name] = (await secretData(secretKeyRef.name))[secretKeyRef.key];
      else env[name] = fieldRef ? fields[fieldRef.fieldPath] : expand(value);
    }
    const mounts = {};
    for (const { name, mountPath } of container.volumeMounts ?? []) {
      mounts[mountPath] = await filesOf(spec.volumes?.find((volume) => volume.name === name));
    }
    return { name: fields['metadata.name'], command: container.command.map(expand), env, mounts };
  }

  return {
    api,
    containerOf,
    helm: async (...args: string[]) => runClient(await program('helm'), ['--kubeconfig', kubeconfig, ...args]),
    async close() {
      await server.kill();
      await Promise.all([group.close(), etcd.close()]);
    },
  };
}
