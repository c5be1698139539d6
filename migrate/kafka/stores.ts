/** From Kafka's `ssl.*` settings to Node's. A store's kind is taken from its bytes, as Java takes JKS and PKCS12. */
import { X509Certificate } from 'node:crypto';
import { type ConnectionOptions as TlsOptions, createSecureContext } from 'node:tls';
import { parseJks, toPem } from 'jks-js';
import forge from 'node-forge';
import { refusal } from '#cli/settings/values';
import { messageOf } from '#runtime/errors';
import type { Properties } from './properties.ts';

const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]*)-----END \1-----/g;
const DER_SEQUENCE = 0x30;

function kindOf(store: Buffer): 'jks' | 'pkcs12' | 'pem' {
  if (store.toString('hex', 0, 4) === 'feedfeed') return 'jks';
  if (store.includes('-----BEGIN ')) return 'pem';
  if (store[0] === DER_SEQUENCE) return 'pkcs12';
  throw refusal(
    'it is not a PEM, PKCS12 or JKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`',
  );
}

/** A properties file joins a block's lines into one, which OpenSSL does not read. */
function pemBlocks(text: string, label: string): string[] {
  const blocks = [...text.matchAll(PEM_BLOCK)].filter(([, name]) => name!.endsWith(label));
  if (blocks.length === 0) throw refusal(`it holds no ${label.toLowerCase()} in PEM`);
  return blocks.map(([, name, body]) => {
    const lines = body!.replace(/\s/g, '').replace(/.{1,64}/g, '$&\n');
    return `-----BEGIN ${name}-----\n${lines}-----END ${name}-----\n`;
  });
}

function pkcs12Certificates(store: Buffer, password: string): string[] {
  const { asn1, pem, pkcs12, pki } = forge;
  const { safeContents } = pkcs12.pkcs12FromAsn1(asn1.fromDer(store.toString('binary')), password);
  const bags = safeContents.flatMap(({ safeBags }) => safeBags).filter(({ type }) => type === pki.oids.certBag);
  return bags.map((bag) =>
    bag.cert ? pki.certificateToPem(bag.cert) : pem.encode({ type: 'CERTIFICATE', body: asn1.toDer(bag.asn1).data }),
  );
}

/** As in Java, a key's own certificate is trusted too, and the key stays locked. */
function jksCertificates(store: Buffer, password: string): string[] {
  const certificates = parseJks(store, password).flatMap((entry) =>
    'cert' in entry ? entry.cert : entry.chain.slice(0, 1),
  );
  return certificates.map(({ value }) => new X509Certificate(value).toString());
}

function naming<T>(setting: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw refusal(`cannot use ${setting}: ${messageOf(error)}`);
  }
}

function trusted(properties: Properties): string[] | undefined {
  const inline = properties.get('ssl.truststore.certificates', 'ssl.ca.pem');
  if (inline) return naming('ssl.truststore.certificates', () => pemBlocks(inline, 'CERTIFICATE'));
  const setting = properties.get('ssl.ca.location') ? 'ssl.ca.location' : 'ssl.truststore.location';
  const store = properties.file(setting);
  if (!store) return undefined;
  const password = properties.get('ssl.truststore.password') ?? '';
  return naming(setting, () => {
    const kind = kindOf(store);
    if (kind === 'pem') return pemBlocks(store.toString(), 'CERTIFICATE');
    const certificates = kind === 'pkcs12' ? pkcs12Certificates(store, password) : jksCertificates(store, password);
    if (certificates.length === 0) throw refusal('it holds no certificate');
    return certificates;
  });
}

function identity(properties: Properties): TlsOptions {
  const passphrase = properties.get('ssl.key.password');
  const fromPem = (key: string, chain: string): TlsOptions => ({
    key: pemBlocks(key, 'PRIVATE KEY')[0],
    cert: pemBlocks(chain, 'CERTIFICATE').join(''),
    passphrase,
  });
  const key = properties.get('ssl.keystore.key', 'ssl.key.pem') ?? properties.file('ssl.key.location')?.toString();
  if (key) {
    const inline = properties.get('ssl.keystore.certificate.chain', 'ssl.certificate.pem');
    const chain = inline ?? properties.file('ssl.certificate.location')?.toString() ?? '';
    return naming("the client's key and certificate", () => fromPem(key, chain));
  }
  const store = properties.file('ssl.keystore.location');
  if (!store) return {};
  const password = properties.get('ssl.keystore.password') ?? '';
  return naming('ssl.keystore.location', () => {
    const kind = kindOf(store);
    if (kind === 'pem') return fromPem(store.toString(), store.toString());
    if (kind === 'pkcs12') return { pfx: store, passphrase: password };
    const entry = Object.values(toPem(store, password, passphrase)).find((each) => each.key);
    if (!entry) throw refusal('it holds no private key');
    return { key: entry.key, cert: entry.cert };
  });
}

export function tlsOptionsOf(properties: Properties): TlsOptions {
  const options = { ca: trusted(properties), ...identity(properties) };
  const secureContext = naming("the client's key (is its password right?)", () => createSecureContext(options));
  const checksName = !/^(|none)$/i.test(properties.get('ssl.endpoint.identification.algorithm') ?? 'https');
  return checksName ? { secureContext } : { secureContext, checkServerIdentity: () => undefined };
}
