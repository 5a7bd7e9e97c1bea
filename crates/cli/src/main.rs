//! The `handseal` command.

/// Requests are read on one thread and freed on another, at which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    handseal_cli::run(std::env::args_os()).into()
}
