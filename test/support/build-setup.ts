// Tests that start the `weir` command run what is in dist/, so they build it first.
export { build as setup } from '../../scripts/checkout.js';
