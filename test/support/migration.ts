/** An Apache Kafka with TLS, SASL and ACLs to migrate from, and the stores of a client of it. */
import { execFile } from 'node:child_process';
import { createPrivateKey, generateKeyPairSync, pbkdf2Sync, randomBytes } from 'node:crypto';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import forge from 'node-forge';
import { QUICK_JVM } from '../../cli/programs/kafka.ts';
import { freePort } from '../../cli/programs/ports.ts';
import { KAFKA_PROPERTIES } from '../../drills/migration/migration.ts';
import { startKafka } from './kafka.ts';
import { connectKafka } from './kafka-wire.ts';

export const STORE_PASSWORD = 'store-secret';
export const KEY_PASSWORD = 'key-secret';
/** Of the user `mover`. */
export const PASSWORD = 'p=ss, "wörd';

/** One self-signed identity serves the broker and its clients. */
export function newIdentity() {
  const pem = { format: 'pem', type: 'pkcs8' } as const;
  const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export(pem) as string;
  const privateKey = forge.pki.privateKeyFromPem(key);
  const certificate = forge.pki.createCertificate();
  certificate.publicKey = forge.pki.setRsaPublicKey(privateKey.n, privateKey.e);
  certificate.serialNumber = '01';
  certificate.validity = { notBefore: new Date(Date.now() - 86_400_000), notAfter: new Date(Date.now() + 86_400_000) };
  certificate.setSubject([{ name: 'commonName', value: 'mover' }]);
  certificate.setIssuer([{ name: 'commonName', value: 'mover' }]);
  certificate.setExtensions([{ name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] }]);
  certificate.sign(privateKey, forge.md.sha256.create());
  const store = forge.asn1.toDer(
    forge.pkcs12.toPkcs12Asn1(privateKey, certificate, STORE_PASSWORD, { friendlyName: 'mover' }),
  );
  const lockedKey = createPrivateKey(key).export({ ...pem, cipher: 'aes-256-cbc', passphrase: KEY_PASSWORD }) as string;
  return { key, lockedKey, cert: forge.pki.certificateToPem(certificate), store: Buffer.from(store.data, 'binary') };
}

/** As Kafka's documentation writes PEM in a properties file. */
export const inlined = (pem: string) => pem.trim().replace(/\r?\n/g, ' \\\n  ');

async function writeStores(folder: string, { cert, store }) {
  const keytool = (...args: string[]) =>
    promisify(execFile)('keytool', ['-J-XX:TieredStopAtLevel=1', '-noprompt', ...args], { cwd: folder });
  await writeFile(join(folder, 'ca.pem'), cert);
  await writeFile(join(folder, 'key.p12'), store);
  await keytool('-importcert', '-file', 'ca.pem', '-keystore', 'trust.p12', '-storepass', STORE_PASSWORD);
  await keytool(
    ...['-importkeystore', '-srckeystore', 'key.p12', '-srcstorepass', STORE_PASSWORD, '-srcalias', 'mover'],
    ...[
      '-destkeystore',
      'key.jks',
      '-deststoretype',
      'JKS',
      '-deststorepass',
      STORE_PASSWORD,
      '-destkeypass',
      KEY_PASSWORD,
    ],
  );
}

export async function startSourceKafka() {
  const folder = await mkdtemp(join(tmpdir(), 'weir-stores-'));
  const identity = newIdentity();
  const listeners = { SSL: await freePort(), SASL_SSL: await freePort() };
  const jaas = (mechanism: string, module: string, options = '') => ({
    [`listener.name.sasl_ssl.${mechanism}.sasl.jaas.config`]: `org.apache.kafka.common.security.${module} required ${options};`,
  });
  const properties = {
    ...KAFKA_PROPERTIES,
    'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
    'super.users': 'User:ANONYMOUS;User:mover;User:CN=mover',
    'ssl.keystore.type': 'PEM',
    'ssl.keystore.key': inlined(identity.key),
    'ssl.keystore.certificate.chain': inlined(identity.cert),
    'ssl.truststore.type': 'PEM',
    'ssl.truststore.certificates': inlined(identity.cert),
    'ssl.client.auth': 'required',
    'sasl.enabled.mechanisms': 'PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER',
    ...jaas('plain', 'plain.PlainLoginModule', 'user_mover="plain-secret"'),
    ...jaas('scram-sha-256', 'scram.ScramLoginModule'),
    ...jaas('scram-sha-512', 'scram.ScramLoginModule'),
    ...jaas('oauthbearer', 'oauthbearer.OAuthBearerLoginModule', 'unsecuredLoginStringClaim_sub="broker"'),
  };
  const [kafka] = await Promise.all([
    startKafka({ properties, listeners, heap: '512m', jvmFlags: QUICK_JVM }),
    writeStores(folder, identity),
  ]);
  const wire = await connectKafka(kafka.bootstrap);
  const salt = randomBytes(16);
  for (const [mechanism, hash, sizeBytes] of [
    [1, 'sha256', 32],
    [2, 'sha512', 64],
  ] as const) {
    const saltedPassword = pbkdf2Sync(PASSWORD, salt, 4096, sizeBytes, hash);
    await wire.call('AlterUserScramCredentials', {
      upsertions: [{ name: 'mover', mechanism, iterations: 4096, salt, saltedPassword }],
    });
  }
  const close = async () => {
    wire.close();
    await kafka.close();
    await rm(folder, { recursive: true });
  };
  return { bootstrap: kafka.bootstrap, node: kafka.nodes[0], listeners, wire, identity, folder, close };
}
