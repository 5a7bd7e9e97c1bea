//! The `handseal` command.

fn main() -> std::process::ExitCode {
    handseal_cli::run(std::env::args_os()).into()
}
