/** A certificate authority, by OpenSSL, and an issuer of tokens with its keys on loopback. */
import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';

export function newAuthority(folder: string) {
  function make(name: string, extra: string[]) {
    const [certFile, keyFile] = ['crt', 'key'].map((ending) => join(folder, `${randomUUID()}.${ending}`));
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', keyFile];
    const args = ['req', '-x509', ...key, '-days', '2', '-subj', `/O=Tests/CN=${name}`, '-out', certFile, ...extra];
    execFileSync('openssl', args, { stdio: 'pipe' });
    return { certFile, keyFile, cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') };
  }
  const root = make(randomUUID(), []);
  const signing = ['-CA', root.certFile, '-CAkey', root.keyFile, '-addext', 'basicConstraints=CA:FALSE'];
  return {
    ca: root.cert,
    caFile: root.certFile,
    issue: (name: string, host = 'IP:127.0.0.1') => make(name, [...signing, '-addext', `subjectAltName=${host}`]),
  };
}

/** Any POST gets a token for the user in its Basic header, as from OAuth's client credentials grant. */
export async function startIssuer() {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const keys = [{ ...(await exportJWK(publicKey)), kid: 'one' }];
  const token = (sub: string, claims = {}, key = privateKey) => {
    const iat = Math.floor(Date.now() / 1000);
    return new SignJWT({ sub, iss: 'tests', aud: 'weir', iat, exp: iat + 3600, ...claims })
      .setProtectedHeader({ alg: 'ES256', kid: 'one' })
      .sign(key);
  };
  const server = createServer(async ({ method, headers }, response) => {
    const [user] = Buffer.from(headers.authorization?.slice('Basic '.length) ?? '', 'base64')
      .toString()
      .split(':');
    const body = method === 'POST' ? { access_token: await token(user) } : { keys };
    response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}/`;
  return {
    url,
    token,
    args: ['--oauth-jwks', url, '--oauth-issuer', 'tests', '--oauth-audience', 'weir'],
    close: () => void server.close().closeAllConnections(),
  };
}
