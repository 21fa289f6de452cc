fn main() -> std::process::ExitCode {
    ackcheck::cli::main()
}
