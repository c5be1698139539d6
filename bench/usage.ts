/** What processes consume: from /proc on Linux, and from ps elsewhere. */
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const SAMPLE_INTERVAL_MS = 100;
/** The unit of times in /proc, whatever the kernel's own tick. */
const TICKS_PER_SECOND = 100;

export interface Usage {
  cpuSeconds: number;
  residentBytes: number;
}

function fromProc(pid: number): Usage {
  const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  const [userTicks, systemTicks] = stat
    .slice(stat.lastIndexOf(')') + 2)
    .split(' ')
    .slice(11, 13)
    .map(Number);
  const residentKiB = /^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
  return { cpuSeconds: (userTicks + systemTicks) / TICKS_PER_SECOND, residentBytes: Number(residentKiB) * 1024 };
}

function fromPs(pid: number): Usage {
  const [time, residentKiB] = execFileSync('ps', ['-o', 'time=,rss=', '-p', `${pid}`], { encoding: 'utf8' })
    .trim()
    .split(/\s+/);
  const cpuSeconds = time.split(':').reduce((sum, part) => sum * 60 + Number(part), 0);
  return { cpuSeconds, residentBytes: Number(residentKiB) * 1024 };
}

function usageOf(pids: readonly number[]): Usage {
  const each = pids.map(process.platform === 'linux' ? fromProc : fromPs);
  const sumOf = (field: keyof Usage) => each.reduce((sum, usage) => sum + usage[field], 0);
  return { cpuSeconds: sumOf('cpuSeconds'), residentBytes: sumOf('residentBytes') };
}

/** Watches processes until `stop`, which gives the CPU time that they used together and their peak memory. */
export function watchUsage(pids: readonly number[]): { stop(): Usage } {
  const atStart = usageOf(pids);
  let peakBytes = atStart.residentBytes;
  const sample = () => {
    const usage = usageOf(pids);
    peakBytes = Math.max(peakBytes, usage.residentBytes);
    return usage;
  };
  const timer = setInterval(() => {
    try {
      sample();
    } catch {
      clearInterval(timer); // A process has gone. `stop` fails in the same way, where the caller can see it.
    }
  }, SAMPLE_INTERVAL_MS).unref();
  return {
    stop() {
      clearInterval(timer);
      return { cpuSeconds: sample().cpuSeconds - atStart.cpuSeconds, residentBytes: peakBytes };
    },
  };
}
