//! The list of tasks, printed for `help` and for arguments that make no sense.

pub(crate) const USAGE: &str = "\
usage: cargo xtask TASK

  test             every test that needs only Rust, with doctests and examples
  lint             rustfmt, clippy, rustdoc, the layering of the crates, and import circles
  wasm             checks that the portable crates compile for WebAssembly
  macos            checks that the command and the packages compile for macOS
  workflow         actionlint, which micromamba fetches
  web              builds the verifier for browsers, target/web/verify.html, and its hash
  browser [ARG...] the same, then tsc and its tests in Chromium and Firefox, with these arguments for Node
  outside          ruff, mypy, ESLint, and the tests that need Node, Python or Chromium
  postgres [NAME]  the tests that need PostgreSQL and pgbouncer, or those with NAME in their name
  postgres --newest [NAME]
                   the same against the newest PostgreSQL of conda-forge, if micromamba is here
  signers [NAME]   the tests that need OpenSSH, SoftHSM and Vault, which micromamba can fetch
  witness [NAME]   the tests against an independent witness, which Cargo installs
  python [ARG...]  the Python package's tests, from its wheel, with these arguments for pytest
  node             the Node package on Node 20 and 24: ESLint, tsc, its tests, and installs from a
                   tarball and from git
  installs         installs from git, with Cargo and with pip
  release --dry-run
                   builds the crates, the wheel and the source distribution
  ci               all of the above
  dist [--debug]   builds this platform's command, wheel and Node addon into target/dist
  release FOLDER...
                   PUBLISHES the crates, and the packages with what dist built in these folders
  bench [NAME...]  the benchmarks, or those named
  fuzz [NAME...]   five minutes of libFuzzer for each target, or for those named
  faults [PART] [--seed N] [--runs N]
                   the long runs of kill, power, disk, properties, model, fuzz and limits";
