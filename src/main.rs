//! The one binary.

fn main() -> std::process::ExitCode {
    ticketpod::cli::main()
}
