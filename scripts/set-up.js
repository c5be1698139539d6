// Runs before `npm start` and `npm test`, and as the `prepare` script of an install or a pack.
import { build, buildTypes, hasBuild, hasCompiler, installAddons, installPackages } from './checkout.js';

try {
  if (process.env.npm_lifecycle_event !== 'prepare') {
    await installPackages();
    await Promise.all([installAddons(), build()]);
  } else if (hasCompiler() || !hasBuild()) {
    // A package needs only the compiler. A built tree without one is an install with --omit=dev.
    if (!hasCompiler()) await installPackages();
    await build();
    await buildTypes();
  }
} catch (error) {
  console.error(`weir: ${error.message}`);
  process.exitCode = 1;
}
