//! The `nodereg` command.

fn main() -> std::process::ExitCode {
    nodereg::main()
}
