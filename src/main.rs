//! The entry point of the `dormouse` binary.

fn main() -> std::process::ExitCode {
    dormouse::cli::main()
}
