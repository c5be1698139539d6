/** Real Chromium, headless, with nothing to say to the network by itself. */
import { chromium } from 'playwright-core';
import { expect, onTestFinished } from 'vitest';
import { program } from './programs.ts';

export async function launchBrowser(args: string[] = []) {
  return chromium.launch({
    executablePath: await program('chromium'),
    args: ['--disable-gpu', '--disable-quic', ...args],
  });
}

/** A tab for this test, which fails if a script throws or the page breaks its own content policy. */
export async function openTab(browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  onTestFinished(() => context.close().then(() => expect(faults).toEqual([])));
  return page;
}
