/** The file that says which WAL a folder is, and whose. */
import { crc32c } from '#runtime/crc32c';
import type { Disk } from '#runtime/disk';
import { corrupt } from '#runtime/errors';
import { checkVersion, WAL_VERSION } from './layout.ts';

export interface Identity {
  readonly id: string;
  readonly clusterId: string | undefined;
}

export function identityPath(folder: string): string {
  return `${folder}/identity.json`;
}

export async function readIdentity(disk: Disk, folder: string): Promise<Identity | undefined> {
  const path = identityPath(folder);
  const bytes = await disk.readFile(path);
  if (!bytes) return undefined;
  const { version, id, clusterId, checksum } = parseFields(bytes);
  if (typeof version === 'number') {
    checkVersion(version, path);
    if (typeof id === 'string' && (typeof clusterId === 'string' || clusterId === undefined)) {
      if (checksum === checksumOf({ id, clusterId })) return { id, clusterId };
    }
  }
  throw corrupt(`the WAL file ${path} is damaged`);
}

/** Replaces the file durably and all at once. */
export async function writeIdentity(disk: Disk, folder: string, identity: Identity): Promise<void> {
  const text = JSON.stringify({ version: WAL_VERSION, ...identity, checksum: checksumOf(identity) });
  const draft = `${folder}/identity.new`;
  await disk.remove(draft);
  const file = await disk.open(draft);
  try {
    await file.write([Buffer.from(`${text}\n`)], 0);
    await file.sync();
  } finally {
    await file.close();
  }
  await disk.rename({ from: draft, to: identityPath(folder) });
  await disk.syncFolder(folder);
}

function checksumOf({ id, clusterId }: Identity): number {
  return crc32c(Buffer.from(`${id}/${clusterId ?? ''}`));
}

/** No fields if the text is not a JSON object. */
function parseFields(bytes: Buffer): Record<string, unknown> {
  try {
    return { ...(JSON.parse(bytes.toString()) as object) };
  } catch {
    return {};
  }
}
