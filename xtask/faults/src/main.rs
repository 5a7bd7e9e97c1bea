//! The `handseal` command again, so that Cargo builds it afresh for the tests of this package.

fn main() -> std::process::ExitCode {
    handseal_cli::run(std::env::args_os()).into()
}
