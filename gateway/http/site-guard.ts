/** Keeps another site's page from using a browser's access to this listener. */
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { HttpError } from './errors.ts';
import type { Section } from './routes.ts';

/** Names that nobody can register: one label, and the suffixes of the machine, of Kubernetes and of private networks. */
const PRIVATE_NAME = /^[^.]+$|\.(localhost|svc|cluster\.local|internal)$/;

function parsed(url: string): URL | undefined {
  return URL.canParse(url) ? new URL(url) : undefined;
}

function isKnown(host: string, names: readonly string[]): boolean {
  const name = parsed(`http://${host}`)?.hostname.replace(/^\[|\]$|\.$/g, '');
  if (!name) return false;
  return isIP(name) !== 0 || PRIVATE_NAME.test(name) || names.some((known) => known.toLowerCase() === name);
}

export function checkSite(headers: IncomingHttpHeaders, section: Section, names: readonly string[]): void {
  const { host = '', origin } = headers;
  // A page whose own name now resolves to this broker (DNS rebinding) is of the same origin, and differs only in Host.
  if ((section.hosts === 'known' || origin !== undefined) && !isKnown(host, names)) {
    throw new HttpError(403, `this broker is not known as ${JSON.stringify(host)}; add the name to --http-hosts`);
  }
  const site = headers['sec-fetch-site'];
  // A link may lead here. A form's POST is a navigation too, but it has an Origin.
  const isLink = headers['sec-fetch-dest'] === 'document' && origin === undefined;
  const isForeign =
    site === undefined
      ? origin !== undefined && parsed(origin)?.host !== host.toLowerCase()
      : site !== 'same-origin' && site !== 'none' && !isLink;
  if (isForeign) throw new HttpError(403, 'requests from the pages of other sites are refused');
}
