/**
 * Finds outside programs, and installs missing ones into a tools folder.
 *
 * Invariant: `<tools>/<name>` is either absent or a link to a finished install. Each attempt builds in a folder of
 * its own, which never moves (conda and Python environments hold their own path), and then creates the link. So any
 * number of processes may install at once, and one that dies leaves nothing that counts as installed.
 */
import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, delimiter, join } from 'node:path';
import { WeirError } from '#runtime/errors';
import { MiB } from '#runtime/sizes';

const INSTALL_TIMEOUT_MS = 15 * 60_000;
const CONDA_CLIENTS = ['micromamba', 'mamba', 'conda'];

/** A program that cannot be had here. The message ends with the remedy. */
export function missingProgram(name: string, remedy: string): WeirError {
  return new WeirError('invalid', `${name} is not available: ${remedy}`);
}

/** `WEIR_TOOLS_DIR`, else a folder in the user's cache. */
export function defaultToolsDir(): string {
  return process.env.WEIR_TOOLS_DIR ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'weir', 'tools');
}

/** The full path of the first of `commands` that PATH holds. */
export function findOnPath(...commands: string[]): string | undefined {
  const folders = (process.env.PATH ?? '').split(delimiter).filter((folder) => folder !== '');
  return commands.flatMap((command) => folders.map((folder) => join(folder, command))).find(isExecutable);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** Returns the folder of the install called `name`, which `build` fills if there is none yet. */
export async function installOnce(
  toolsDir: string,
  name: string,
  build: (folder: string) => Promise<void>,
): Promise<string> {
  const link = join(toolsDir, name);
  if (existsSync(link)) return link;
  await mkdir(toolsDir, { recursive: true });
  const folder = await mkdtemp(join(toolsDir, `.${name}-`));
  try {
    await build(folder);
    await symlink(basename(folder), link);
  } catch (error) {
    await rm(folder, { recursive: true, force: true });
    if (!existsSync(link)) throw error;
  }
  return link;
}

/** Runs one step of an install. A failure quotes the end of the step's output. */
export function runInstaller(command: string, args: readonly string[], cwd?: string): Promise<void> {
  return new Promise((resolve, reject) => {
    execFile(command, args, { cwd, timeout: INSTALL_TIMEOUT_MS, maxBuffer: 64 * MiB }, (error, stdout, stderr) => {
      if (!error) return resolve();
      const detail = lastLines(`${stdout}\n${stderr}`) || error.message;
      reject(new WeirError('retriable', `${basename(command)} ${args.join(' ')} failed: ${detail}`, { cause: error }));
    });
  });
}

/** The end of a program's output, as one line. */
export function lastLines(output: string): string {
  const lines = output.split('\n').map((line) => line.trim());
  return lines.filter(Boolean).slice(-6).join(' | ');
}

export interface CondaProgram {
  command: string;
  /** The conda-forge package that holds the command. */
  packageName: string;
}

/** The program's path: from PATH, else from conda-forge through whichever conda client is installed. */
export async function findOrInstall({ command, packageName }: CondaProgram, toolsDir: string): Promise<string> {
  const onPath = findOnPath(command);
  if (onPath) return onPath;
  const installed = await installOnce(toolsDir, packageName, async (folder) => {
    const conda = findOnPath(...CONDA_CLIENTS);
    if (!conda) {
      throw missingProgram(command, `put it on PATH, or install micromamba, which gets conda-forge's ${packageName}`);
    }
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    await runInstaller(conda, ['create', '--yes', '--quiet', '--prefix', join(folder, 'env'), ...channel, packageName]);
  });
  return join(installed, 'env', 'bin', command);
}
