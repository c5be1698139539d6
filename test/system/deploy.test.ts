/** The Dockerfile, the Compose file and the chart, as far as they can be run without a container engine or a kubelet. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { dataFolder } from '#cli/programs/server';
import { configFileSource } from '#cli/settings/config-file';
import { checkSecurity } from '#cli/settings/security';
import { resolveSettings } from '#cli/settings/sources';
import { buildImages, Containers, imageSettings, ROOT } from '../support/containers.ts';
import { runClient } from '../support/kafka-tools.ts';
import { startKubernetes } from '../support/kubernetes.ts';
import { describeWith } from '../support/programs-suite.ts';
import { program } from '../support/programs.ts';
import { loadOn, scratchFolder } from '../support/system.ts';

const CHART = join(ROOT, 'helm');
const onLinux = test.runIf(process.platform === 'linux');
const set = (values: object) =>
  Object.entries(values).flatMap(([key, value]) => ['--set-json', `${key}=${JSON.stringify(value)}`]);

let images;
beforeAll(async () => {
  images = await dataFolder('image', undefined);
  await buildImages(images.path);
});
afterAll(() => images.release());

/** A checked load through `bootstrap`, across the SIGTERM of one broker. */
async function passTraffic(bootstrap: string, leaver) {
  const load = await loadOn([{ bootstrap }], { partitions: 6 });
  await load.progress();
  await leaver.signal('SIGTERM');
  await leaver.exited;
  await load.progress();
  await load.finish();
  expect(await load.verify()).toBeGreaterThan(0);
}

await describeWith(['docker-compose', 'kcat'], 'the Compose file', () => {
  onLinux('runs three brokers that a client on the host reaches by the published ports', async () => {
    const args = ['--file', join(ROOT, 'docker-compose.yml'), 'config', '--format', 'json'];
    const { services } = JSON.parse(await runClient(await program('docker-compose'), args));
    const containers = new Containers(images.path, await scratchFolder());
    const host = containers.address('127.0.0.1');
    for (const name of Object.keys(services)) containers.address(name);
    const start = async (name) => {
      const { build, entrypoint, environment, volumes, ports = [] } = services[name];
      const image = build ? imageSettings() : { command: entrypoint };
      const mounts = Object.fromEntries(volumes.map(({ target }) => [target, {}]));
      for (const { host_ip, published, target } of ports) {
        await containers.forward({ name: host_ip, port: Number(published) }, { name, port: target });
      }
      return containers.start({ name, command: image.command, env: { ...image.env, ...environment }, mounts });
    };
    await Promise.all(['minio', 'etcd'].map(start));
    await containers.whenAnswering('minio', 9000, '/minio/health/cluster');
    await containers.whenAnswering('etcd', 2379, '/health');
    const names = ['weir-1', 'weir-2', 'weir-3'];
    const brokers = await Promise.all(names.map(start));
    for (const name of names) await containers.whenAnswering(name, 9090, '/readyz');

    await expect.poll(() => brokersAt(`${host}:9092`)).toEqual([9092, 9192, 9292].map((port) => `${host}:${port}`));
    expect(await brokersAt(`${containers.address('weir-1')}:9092`)).toEqual(
      names.map((name) => `${containers.address(name)}:9092`),
    );
    await passTraffic(`${host}:9092`, brokers[2]);
    expect(containers.output('weir-3')).toContain('Everything is in the bucket');
  });
});

async function brokersAt(bootstrap: string) {
  const { brokers } = JSON.parse(await runClient(await program('kcat'), ['-b', bootstrap, '-L', '-J']));
  return brokers.sort((a, b) => a.id - b.id).map(({ name }) => name);
}

await describeWith(['helm', 'kube-apiserver', 'etcd', 'kcat'], 'the chart', () => {
  const TRIAL = { 'minio.enabled': true, 'external.enabled': true, 'auth.allowAnonymous': true };
  const PRODUCTION = {
    'bucket.url': 's3://events/weir',
    'bucket.existingSecret': 'bucket',
    'clusterSecret.existingSecret': 'peers',
    'serviceAccount.annotations': { 'eks.amazonaws.com/role-arn': 'arn:aws:iam::111122223333:role/weir' },
    auth: { adminSecret: 'admin', oauth: { jwksUrl: 'https://id.example.com/keys', issuer: 'id', audience: 'weir' } },
    tls: { existingSecret: 'weir-tls', clientAuth: 'required' },
    'wal.volume': 'emptyDir',
    'zones.discover': false,
    'autoscaling.enabled': true,
    external: { enabled: true, type: 'LoadBalancer', host: 'weir-{n}.example.com', annotations: { name: 'weir-{n}' } },
    etcd: { bundled: false, external: { urls: ['https://etcd:2379'], tlsSecret: 'tls', authSecret: 'user' } },
    monitoring: { serviceMonitor: true, alerts: true, dashboard: true },
    settings: { 'flush-interval': '1s' },
  };
  let kubernetes;
  beforeAll(async () => void (kubernetes = await startKubernetes()));
  afterAll(() => kubernetes?.close());

  /** Installs into a namespace that admits only restricted pods, and has each pod's template admitted. */
  async function install(namespace: string, values: object) {
    const { api, helm } = kubernetes;
    const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
    await api('/api/v1/namespaces', { metadata: { name: namespace, labels } });
    await api(`/api/v1/namespaces/${namespace}/serviceaccounts`, { metadata: { name: 'default' } });
    await helm('lint', '--strict', CHART, ...set(values));
    await helm('install', 'weir', CHART, '--namespace', namespace, ...set(values));
    const { items: sets } = await api(`/apis/apps/v1/namespaces/${namespace}/statefulsets`);
    const [hook] = parseAllDocuments(await helm('get', 'hooks', 'weir', '--namespace', namespace));
    const testPod = hook.toJS();
    const pods = sets.map(({ metadata: { name }, spec: { template, volumeClaimTemplates: claims = [] } }) => {
      const claimed = claims.map(({ metadata }) => ({
        name: metadata.name,
        persistentVolumeClaim: { claimName: name },
      }));
      return {
        metadata: { name },
        spec: { ...template.spec, volumes: [...(template.spec.volumes ?? []), ...claimed] },
      };
    });
    for (const pod of [...pods, testPod])
      await api(`/api/v1/namespaces/${namespace}/pods?dryRun=All&fieldValidation=Strict`, pod);
    return { sets: Object.fromEntries(sets.map((each) => [each.metadata.name, each.spec])), testPod };
  }

  test.each([
    [{}, 'set bucket.url'],
    [{ 'minio.enabled': true }, 'set either auth.adminSecret'],
    [{ ...TRIAL, 'auth.oauth.issuer': 'id' }, 'auth.oauth needs'],
    [{ ...TRIAL, replica: 3 }, 'replica'],
    [{ ...TRIAL, 'autoscaling.minReplicas': 2 }, 'minReplicas'],
    [{ ...TRIAL, 'wal.size': '4Gi' }, 'wal.volumeSize must be at least'],
    [{ ...TRIAL, 'etcd.bundled': false }, 'etcd.external.urls'],
    [{ ...TRIAL, 'external.type': 'LoadBalancer' }, 'needs external.host'],
  ])('refuses %j', async (values, cause) => {
    await expect(kubernetes.helm('template', CHART, ...set(values))).rejects.toThrow(new RegExp(`\n.*${cause}`));
  });

  test('installs with an external etcd, existing secrets, autoscaling and monitoring', async () => {
    const { api } = kubernetes;
    // Stand-ins for the Prometheus operator's definitions.
    for (const kind of ['ServiceMonitor', 'PrometheusRule']) {
      const [group, plural] = ['monitoring.coreos.com', `${kind.toLowerCase()}s`];
      const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
      const versions = [{ name: 'v1', served: true, storage: true, schema }];
      await api('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', {
        metadata: { name: `${plural}.${group}` },
        spec: { group, scope: 'Namespaced', names: { kind, plural }, versions },
      });
      await expect.poll(() => api(`/apis/${group}/v1/${plural}`)).toBeTruthy();
    }
    const { sets } = await install('production', PRODUCTION);
    expect(Object.keys(sets)).toEqual(['weir']);
    expect(sets.weir.replicas).toBe(3);
    const [{ readinessProbe, env }] = sets.weir.template.spec.containers;
    expect(readinessProbe.httpGet.scheme).toBe('HTTPS');
    expect(env.find(({ name }) => name === 'WEIR_ADMIN_PASSWORD').valueFrom.secretKeyRef.name).toBe('admin');
    const file = join(await scratchFolder(), 'weir.yaml');
    await writeFile(file, (await api('/api/v1/namespaces/production/configmaps/weir')).data['weir.yaml']);
    const settings = resolveSettings([await configFileSource(file)]);
    checkSecurity(settings);
    expect(settings).toMatchObject({ auth: true, allowAnonymous: false, tlsClientAuth: 'required', oauthIssuer: 'id' });
    const { items: services } = await api('/api/v1/namespaces/production/services');
    const outside = services.filter(({ spec }) => spec.type === 'LoadBalancer');
    expect(outside.map(({ metadata }) => metadata.annotations.name).sort()).toEqual(
      Array.from({ length: 12 }, (_, number) => `weir-${number}`).sort(),
    );
    // The ports that Kubernetes picks by itself leave those of the chart's NodePort default free.
    expect(Math.min(...outside.map(({ spec }) => spec.ports[0].nodePort))).toBeGreaterThan(30085);
  });

  onLinux('starts a cluster that finds its zones, passes its own test and serves clients outside', async () => {
    const { api, helm, containerOf } = kubernetes;
    const { sets, testPod } = await install('trial', TRIAL);
    const secrets = async () =>
      Promise.all(
        ['cluster', 'minio'].map(async (name) => (await api(`/api/v1/namespaces/trial/secrets/weir-${name}`)).data),
      );
    const generated = await secrets();
    await helm('upgrade', 'weir', CHART, '--namespace', 'trial', ...set(TRIAL));
    expect(await secrets()).toEqual(generated);

    const containers = new Containers(images.path, await scratchFolder());
    const podsOf = (name) => Array.from({ length: sets[name].replicas }, (_, number) => `${name}-${number}`);
    for (const [name, { serviceName }] of Object.entries(sets)) {
      for (const pod of podsOf(name)) containers.address(`${pod}.${serviceName}.trial.svc.cluster.local`, pod);
      containers.address(`${name}.trial.svc.cluster.local`, `${name}-0`);
    }
    for (const [number, zone] of ['a', 'b', 'c'].entries()) {
      await api('/api/v1/nodes', {
        metadata: { name: `node-${number}`, labels: { 'topology.kubernetes.io/zone': zone } },
      });
      const { spec } = await api(`/api/v1/namespaces/trial/services/weir-external-${number}`);
      const { containerPort } = sets.weir.template.spec.containers[0].ports.find(
        ({ name }) => name === spec.ports[0].targetPort,
      );
      const pod = spec.selector['statefulset.kubernetes.io/pod-name'];
      await containers.forward(
        { name: `node-${number}`, port: spec.ports[0].nodePort },
        { name: pod, port: containerPort },
      );
    }
    const start = (name) =>
      Promise.all(
        podsOf(name).map(async (pod, number) => {
          const { spec } = sets[name].template;
          const node = `node-${number}`;
          const fields = { 'metadata.name': pod, 'spec.nodeName': node, 'status.hostIP': containers.address(node) };
          const running = await containers.start(await containerOf('trial', spec, fields));
          const [{ ports, readinessProbe }] = spec.containers;
          const { containerPort } = ports.find((port) => port.name === readinessProbe.httpGet.port);
          await containers.whenAnswering(pod, containerPort, readinessProbe.httpGet.path);
          return running;
        }),
      );
    await Promise.all(['weir-etcd', 'weir-minio'].map(start));
    const brokers = await start('weir');
    expect(podsOf('weir').map((pod) => /as node \d+ in zone \w/.exec(containers.output(pod))?.[0])).toEqual([
      'as node 0 in zone a',
      'as node 1 in zone b',
      'as node 2 in zone c',
    ]);

    const fields = { 'metadata.name': 'test', 'metadata.uid': '1' };
    expect(await containers.run(await containerOf('trial', testPod.spec, fields))).toContain('helm-test-1');
    const outside = [0, 1, 2].map((number) => `${containers.address(`node-${number}`)}:${30010 + number}`);
    await expect.poll(() => brokersAt(outside[0])).toEqual(outside);
    await passTraffic(outside[0], brokers[2]);
  });
});
