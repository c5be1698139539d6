import { SocketAddress, isIPv6 } from 'node:net';

/** One spelling for each address: Java writes IPv6 in full, and a dual-stack listener shows IPv4 inside IPv6. */
export function canonicalHost(host: string): string {
  if (!isIPv6(host)) return host;
  return new SocketAddress({ address: host.replace(/%.*/, ''), family: 'ipv6' }).address.replace(
    /^::ffff:(?=.*\.)/,
    '',
  );
}
